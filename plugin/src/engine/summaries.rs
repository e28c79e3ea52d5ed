//! Says whose and where a delivery is, for people.

use jiff::Timestamp;

use super::{Engine, Event};
use crate::matcher::{QueryId, Term};
use crate::query::{Form, Micros};
use crate::render::{Naming, RenderedContribution, Summary, quoted};
use crate::situation::{Contribution, Pending, Record};

/// The terms `room~` and `floor~`.
pub(super) type Places = [Option<Term>; 2];

impl Engine {
    /// Has a situation's occurrences come with their summaries.
    #[doc(hidden)]
    pub fn summarise(&mut self, query: QueryId) {
        if let Some(watch) = self.situations.watches.get_mut(&query) {
            watch.is_summarised = true;
        }
    }

    /// With the latest values of a group, if it is active.
    #[doc(hidden)]
    pub fn summary_now(&mut self, query: QueryId, group: &str) -> Option<Summary> {
        let row = self.situations.watches.get(&query)?.row(group)?;
        let rendered = self.render_contributions(query, &row.contributions);
        let naming = self.naming_of(&row.contributions).unwrap_or_default();
        let definition = &self.situations.watches.get(&query)?.definition;
        let summary = Summary::of_situation(definition, row.aggregate.flatten(), &rendered, naming);
        Some(self.dated(summary, row.measured, 0))
    }

    /// Whether a situation's group has fired, and not cleared.
    #[doc(hidden)]
    pub fn is_active(&self, query: QueryId, group: &str) -> bool {
        let entry = self.situations.watches.get(&query).and_then(|watch| watch.groups.get(group));
        entry.is_some_and(|entry| entry.group.active.is_some())
    }

    pub(super) fn summary(
        &mut self,
        pending: &Pending,
        rendered: &[RenderedContribution],
    ) -> Option<Box<Summary>> {
        self.situations.watches.get(&pending.id).filter(|watch| watch.is_summarised)?;
        let transition = &pending.transition;
        let naming = self.naming_of(&transition.contributions)?;
        let definition = &self.situations.watches.get(&pending.id)?.definition;
        let total = transition.aggregate.and_then(|(value, _)| value);
        let mut summary = Summary::of_situation(definition, total, rendered, naming);
        let reason = transition.ending.as_ref().map(|(reason, _)| serde_json::json!(reason));
        summary.reason = reason.and_then(|reason| reason.as_str().map(String::from));
        let lasted = match definition.form {
            Form::Silence(time) | Form::Unchanged(time) => time,
            _ => definition.hold,
        };
        Some(self.dated(summary, pending.time, if transition.has_fired { lasted } else { 0 }).into())
    }

    fn naming_of(&mut self, all: &[Contribution]) -> Option<Naming> {
        let (last, places) = (all.iter().rfind(|one| !one.is_from_hub).or(all.last())?, self.places());
        Some(self.naming(&last.record, &places))
    }

    pub(super) fn dated(&self, summary: Summary, time: Micros, lasted: Micros) -> Summary {
        let utc_offset = self.zone.to_offset(Timestamp::from_microsecond(time).unwrap_or_default()).seconds();
        Summary { time, since: time - lasted, utc_offset, ..summary }
    }

    pub(super) fn places(&self) -> Places {
        ["room~", "floor~"]
            .map(|text| self.matcher.read(text, &self.lexicon).ok().and_then(|(_, mut terms)| terms.pop()))
    }

    pub(super) fn naming(&mut self, record: &Record, places: &Places) -> Naming {
        let at = self.read_record(record);
        let event = Event::new(self, record.message(), None, None);
        event.parts().nth(at).map(|part| part.naming(places)).unwrap_or_default()
    }
}

impl Event<'_> {
    /// One for each of a plain query's [deliveries](Self::deliveries).
    #[doc(hidden)]
    pub fn summaries(&self, query: QueryId) -> Vec<Summary> {
        let places = self.engine.places();
        let summary = |at: usize| {
            let (values, entries) = quoted(&self.engine.evaluation(at).evidence(query)?);
            let part = self.parts().nth(at)?;
            let summary = Summary {
                device: Some(part.device().into()),
                topics: Some(vec![self.message.topic.into()]),
                ..Summary::of_values(values, &Vec::from_iter(&entries), part.naming(&places))
            };
            Some(self.engine.dated(summary, part.time(), 0))
        };
        self.parts_matching(query).filter_map(summary).collect()
    }
}
