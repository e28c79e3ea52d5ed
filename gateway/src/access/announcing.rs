//! Which topics an announcement may describe.

use tildemq_plugin::{Engine, is_in_reach};

use crate::store::records::Announcement;

/// Gives an engine a stored announcement, with the rights that its publisher had.
pub fn restore(engine: &mut Engine, announcer: &str, announcement: &Announcement, has_access_rules: bool) {
    engine.learn(announcer, &announcement.payload, &|topic| match &announcement.forbidden {
        Some(forbidden) => !forbidden.contains(topic),
        None => !has_access_rules || is_in_reach(announcer, topic),
    });
}
