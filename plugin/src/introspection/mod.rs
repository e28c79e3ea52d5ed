//! What the gateway's console and its announcer ask of an engine. It is not public, and may change in any release.
#![allow(missing_docs, reason = "it is hidden from the docs")]

mod draft;
mod fields;
mod measures;
mod trial;

pub use draft::ProfileDraft;
pub use fields::{Doubt, Field, Mark, Part, Times};
pub use measures::{Measure, Recency};
use serde::Serialize;
pub use trial::{Lead, Trial};

pub use crate::device::Cause;
pub use crate::engine::DeliveryKeys;
use crate::engine::{Engine, QUIET_DEVICE};
use crate::matcher::QueryId;
pub use crate::matcher::Warning;
pub use crate::natural_order::natural_order;
use crate::render::Occurrence;
pub use crate::render::{Quoted, Summary, Withheld};

/// A quantity, and the units that a device could send it in.
#[derive(Serialize)]
pub struct Choice {
    name: String,
    is_flag: bool,
    units: Vec<String>,
}

/// What is active of one situation.
pub struct Active {
    /// Of all groups.
    pub count: usize,
    /// The latest to have fired.
    pub latest: Vec<Occurrence>,
}

impl Engine {
    /// Changes whenever a message might be read differently.
    #[doc(hidden)]
    pub fn revision(&self) -> u64 {
        self.discovery.revision()
            + self.resolver.learnt.revision
            + self.resolver.generation
            + self.overrides_revision
            + self.senders.revision
    }

    /// Returns a closure that builds an engine which reads messages as this one does now. The call is quick, and the
    /// closure can run on another thread. Both engines share the cached shapes.
    #[doc(hidden)]
    pub fn snapshot(&self) -> impl FnOnce() -> Engine + Send + use<> {
        let (lexicon, zone, settings, table) =
            (self.lexicon.clone(), self.zone.clone(), self.settings.clone(), self.table.clone());
        let (decoder, discovery, resolver) =
            (self.decoder.clone(), self.discovery.clone(), self.resolver.clone());
        let (site, senders) = (self.matcher.enricher.site.clone(), self.senders.for_snapshot());
        let overrides = self.overrides.clone();
        move || {
            let mut snapshot = Engine {
                decoder,
                discovery,
                resolver,
                senders,
                overrides,
                ..Engine::with(lexicon, zone, &settings, table)
            };
            snapshot.matcher.set_site(site);
            snapshot
        }
    }

    /// Whether a message came before an admin had its device forgotten. `arrival` is in microseconds since 1970.
    #[doc(hidden)]
    pub fn has_forgotten(&self, device: &str, arrival: i64) -> bool {
        self.directory.has_forgotten(device, arrival)
    }

    /// How long a measurement counts, and how long a device that sends only states does.
    #[doc(hidden)]
    pub fn stale_times(&self) -> [std::time::Duration; 2] {
        let stale = self.situations.stale();
        [stale, stale.max(QUIET_DEVICE)].map(|micros| std::time::Duration::from_micros(micros as u64))
    }

    #[doc(hidden)]
    pub fn has_quantity(&self, name: &str) -> bool {
        self.lexicon.quantity(name).is_some()
    }

    #[doc(hidden)]
    pub fn quantities(&self) -> Vec<Choice> {
        let choice = |quantity: &crate::lexicon::Quantity| {
            let usual = || quantity.unit.iter().chain(&quantity.us_unit).chain(&quantity.other_units);
            let guessed = quantity.guesses.iter().map(|guess| &guess.unit);
            let mut units = Vec::new();
            for unit in usual()
                .chain(guessed)
                .chain(usual().flat_map(|unit| self.lexicon.units.listed(unit.dimension)))
            {
                units.extend((!units.contains(&unit.symbol)).then(|| unit.symbol.clone()));
            }
            Choice { name: quantity.name.clone(), is_flag: quantity.is_flag, units }
        };
        self.lexicon.quantities.iter().map(choice).collect()
    }

    /// Lists at most `limit` of the groups that `is_shown`. That is given the topics of a group's messages, if
    /// they are all known.
    #[doc(hidden)]
    pub fn active(
        &mut self,
        query: QueryId,
        limit: usize,
        is_shown: &dyn Fn(Option<Vec<&str>>) -> bool,
    ) -> Active {
        let mut count = 0;
        let latest = self.occurrences_of(|engine| {
            engine.situations.repeat_active(query);
            let pending = &mut engine.situations.shared.pending;
            pending.retain(|one| is_shown(one.transition.topics()));
            count = pending.len();
            tiny_sort::stable::sort_by_key(pending, |one| std::cmp::Reverse(one.time));
            pending.truncate(limit);
        });
        Active { count, latest }
    }
}
