//! Deliveries that are published again, as a rule's alarm is. Such a message is no device and no new measurement.

use super::Query;

/// Whether a query is written for deliveries: it asks for `state = fired`, or for a path that only they have.
pub fn asks_for_deliveries(query: &Query) -> bool {
    query.predicates.iter().any(|predicate| {
        let term = predicate.term.as_ref().map_or(String::new(), |term| term.text.to_lowercase());
        let value = predicate.comparison.as_ref().map(|(_, operand)| operand.written.text.to_lowercase());
        matches!(value.as_deref(), Some("fired" | "cleared"))
            || term == "score"
            || ["values.", "aggregate.", "matches.", "events."].iter().any(|key| term.starts_with(key))
    })
}
