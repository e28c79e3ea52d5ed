//! The typed calls that a broker makes around messages, and the older ones that they replace.

use std::time::Duration;

use tildemq_plugin::{DiscoveryUpdate, Engine, Message, RestoreError, SituationState};

use crate::rig::{arrival, engine};

const ALARM: &str = "a = 1; on=change";

fn message<'a>(topic: &'a str, payload: &'a str) -> Message<'a> {
    Message::new(topic, payload.as_bytes(), arrival())
}

fn states(engine: &mut Engine) -> Vec<Option<SituationState>> {
    engine.take_occurrences().iter().map(|one| one.delivery.situation_state()).collect()
}

#[test]
fn a_backfill_leaves_waiting_occurrences_alone() {
    let mut engine = engine("").unwrap();
    engine.subscribe(ALARM).unwrap();
    engine.publish(&message("x", r#"{"a": 1}"#));
    engine.publish(&message("x", r#"{"a": 0}"#));
    let later = engine.subscribe("b = 1; on=change").unwrap();
    let active = engine.backfill(later, [message("y", r#"{"b": 1}"#)]);
    assert_eq!(active.iter().map(|one| one.query).collect::<Vec<_>>(), [later]);
    assert_eq!(states(&mut engine), [Some(SituationState::Fired), Some(SituationState::Cleared)]);
}

#[test]
fn a_discovery_update_says_what_to_store() {
    let mut engine = engine("").unwrap();
    for (payload, expected) in
        [("K", Some(DiscoveryUpdate::Store(b"K"))), ("K", None), ("", Some(DiscoveryUpdate::Delete))]
    {
        assert_eq!(engine.publish(&message("lab/probe/unit", payload)).discovery_update(), expected);
    }
}

#[test]
fn restoring_says_why_it_failed() {
    let mut engine = engine("").unwrap();
    for (query, error) in [("a = 1", RestoreError::NotASituation), (ALARM, RestoreError::Unusable)] {
        let id = engine.subscribe(query).unwrap();
        assert_eq!(engine.restore_state(id, &[("", b"damaged")], Duration::ZERO), Err(error));
    }
}

#[test]
fn an_overflow_names_its_query() {
    let mut engine = engine("situations.states_per_query = 1").unwrap();
    let id = engine.subscribe_as(ALARM, "viewer", |_| true).unwrap();
    for topic in ["x", "y"] {
        engine.publish(&message(topic, r#"{"a": 1}"#));
    }
    assert_eq!(engine.take_overflowed(), [id]);
    assert_eq!(engine.query_text(id), Some(ALARM));
}

#[test]
#[expect(deprecated, reason = "released calls must keep working")]
fn the_older_calls_still_work() {
    let config = "situations.states_per_query = 1";
    let (mut first, mut second) = (engine(config).unwrap(), engine(config).unwrap());
    let (id, restored) = (first.subscribe(ALARM).unwrap(), second.subscribe(ALARM).unwrap());
    first.save(id, true);
    assert_eq!(first.publish(&message("lab/probe/unit", "K")).lesson(), Some(&b"K"[..]));
    assert!(first.publish(&message("x", "<a><b>")).undecodable().unwrap().contains("XML"));
    first.catch_up(id, ["x", "y"].map(|topic| message(topic, r#"{"a": 1}"#)));
    assert_eq!(first.take_occurrences()[0].delivery.state, Some("fired"));
    assert_eq!(first.take_overflows(), [ALARM]);

    let saved = first.save(id, true);
    let rows: Vec<_> = saved.iter().map(|(key, row)| (key.as_str(), row.as_deref().unwrap())).collect();
    second.advance(Duration::ZERO);
    assert!(second.restore(restored, &rows));
    second.publish(&message("x", r#"{"a": 0}"#));
    assert_eq!(states(&mut second), [Some(SituationState::Cleared)]);
}
