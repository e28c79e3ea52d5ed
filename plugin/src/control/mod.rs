//! From a term and a value back to each device's own command. It is not public, and may change in any release.
#![allow(missing_docs, reason = "it is hidden from the docs")]

mod goal;
mod search;
mod writable;

pub use goal::Goal;
pub use search::{Scope, Search, Target};
pub use writable::{Encoding, Writable};

use crate::engine::Engine;
use crate::matcher::QueryId;
use crate::situation::Held;

impl Engine {
    /// Keeps a group that has fired from clearing by what its rule's commands bring about. `points` are those commanded,
    /// each with its device.
    ///
    /// A situation that is about nothing else could then never clear, so it is held only if its clearing `is_undone`.
    #[doc(hidden)]
    pub fn hold(&mut self, query: QueryId, group: &str, points: Vec<(String, u64)>, is_undone: bool) {
        let Some(watch) = self.situations.watches.get(&query).filter(|watch| watch.can_be_held()) else {
            return;
        };
        let Some(row) = watch.row(group) else { return };
        let definition = &watch.definition;
        // `clear=` is how a main meter's rule sheds loads, and takes them on again.
        let held = Held::new(points, definition.options.clear.is_some());
        let causes = definition.sides.iter().fold(0, |all, side| all | side.positions & !side.selectors);
        let mut has_other_cause = false;
        for one in row.contributions.iter().flat_map(|one| one.earlier.iter().chain([one])) {
            let at = self.read_record(&one.record);
            let evaluation = self.evaluation(at);
            for position in (0..u32::BITS).filter(|position| (causes & one.positions) >> position & 1 == 1) {
                evaluation.for_answers(query, position as usize, |reading, _, _| {
                    let message = evaluation.message();
                    has_other_cause |= reading.context.is_none()
                        && !held.is_effect(message, reading.node, message.point(reading));
                });
            }
        }
        if let Some(watch) = self.situations.watches.get_mut(&query).filter(|_| has_other_cause || is_undone)
        {
            watch.hold(group, held);
        }
    }

    /// Lets a group hear what it was [kept](Self::hold) from. Take the occurrences afterwards.
    #[doc(hidden)]
    pub fn release(&mut self, query: QueryId, group: &str) {
        if let Some(watch) = self.situations.watches.get_mut(&query) {
            watch.release(group, &mut self.situations.shared);
        }
    }
}
