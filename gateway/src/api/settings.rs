//! The `[console]` table.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The users who may correct fields and change rules. A rule can read and write every topic.
    pub admins: Vec<String>,
    /// Those who may acknowledge and shelve the alarms that they can read, besides the admins.
    pub operators: Vec<String>,
    /// The names by which browsers reach it, besides its addresses and the machine's own name.
    pub hosts: Vec<String>,
    /// With `key`, in place of the first TLS listener's.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub overrides_file: Option<PathBuf>,
}
