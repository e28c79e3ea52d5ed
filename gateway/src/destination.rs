//! What bridges and exports have in common: a name, a spool, and the routes that fill it.

use std::num::NonZeroU64;

use tildemq_plugin::uplink::Reduction;

/// Starts the name of an export's spool. No bridge's name has a colon.
pub const EXPORT: &str = "export:";

pub struct Destination {
    pub name: String,
    pub client_id: Option<String>,
    pub spool_bytes: Option<NonZeroU64>,
    pub outbound: Vec<Route>,
    pub inbound: Vec<Route>,
}

/// Topics that cross a bridge, or go to an export.
#[derive(Clone, Default)]
pub struct Route {
    /// On this side.
    pub filter: String,
    /// Empty, or ending in a slash.
    pub prefix: String,
    /// That of an export, whose filter is a plain one.
    pub query: Option<String>,
    pub reduction: Reduction,
}

impl Route {
    /// It is stored, to tell a new route from a known one.
    pub fn key(&self) -> (String, String) {
        (self.query.clone().unwrap_or(self.prefix.clone()), self.filter.clone())
    }
}

pub fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

/// One value, or a list of them.
#[derive(Clone, PartialEq, serde::Deserialize)]
#[serde(untagged, expecting = "expected one text, or a list of them")]
pub enum OneOrMore<T> {
    More(Vec<T>),
    One(T),
}

impl<T> OneOrMore<T> {
    pub fn all(&self) -> &[T] {
        match self {
            OneOrMore::More(all) => all,
            OneOrMore::One(one) => std::slice::from_ref(one),
        }
    }
}
