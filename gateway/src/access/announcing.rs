//! Which topics an announcement may describe.

use tildemq_plugin::Engine;

use crate::store::records::Announcement;

/// For a publisher whose rights are not known, such as a client of another broker.
///
/// A Home Assistant config can name any topic, so it is held to those below the levels before its `component/object/config`.
/// Every other kind of announcement can only describe its neighbours.
pub fn is_in_reach(announcer: &str, topic: &str) -> bool {
    let Some(above) = announcer.strip_suffix("/config") else { return true };
    let base = above.rsplitn(3, '/').nth(2);
    base.and_then(|base| topic.strip_prefix(base))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Gives an engine a stored announcement, with the rights that its publisher had.
pub fn teach(engine: &mut Engine, announcer: &str, announcement: &Announcement, has_access_rules: bool) {
    engine.learn(announcer, &announcement.payload, &|topic| match &announcement.forbidden {
        Some(forbidden) => !forbidden.contains(topic),
        None => !has_access_rules || is_in_reach(announcer, topic),
    });
}
