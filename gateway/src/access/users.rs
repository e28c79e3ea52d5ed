//! The password file: `name:hash` on each line, as Mosquitto's.

use std::collections::BTreeMap;
use std::path::Path;

use super::Hash;
use crate::diagnostics::{Faults, text};

pub struct Users(BTreeMap<String, Hash>);

impl Users {
    pub fn read(path: &Path, faults: &mut Faults) -> Users {
        let text = faults.check("password_file", text::read(path)).unwrap_or_default();
        let mut users = BTreeMap::new();
        for (number, line) in text::entries(&text) {
            // The line is not repeated, since it may hold a password.
            let Some((name, hash)) = Users::entry(line) else {
                faults.add_in(path, number, "expected `name:hash`");
                continue;
            };
            match Hash::parse(hash).map(|hash| users.insert(name.to_string(), hash)) {
                Some(None) => {}
                Some(Some(_)) => faults.add_in(path, number, format_args!("`{name}` is listed twice")),
                None => {
                    let cause = format_args!(
                        "`{name}` has no hash of a known kind; `tildemq user password` writes one"
                    );
                    faults.add_in(path, number, cause);
                }
            }
        }
        Users(users)
    }

    /// A line's name and hash.
    pub fn entry(line: &str) -> Option<(&str, &str)> {
        let (name, hash) = line.split_once(':').filter(|_| !line.trim_start().starts_with('#'))?;
        Some((name.trim(), hash.trim())).filter(|(name, _)| !name.is_empty())
    }

    pub fn hash(&self, user: &str) -> Option<&Hash> {
        self.0.get(user)
    }
}
