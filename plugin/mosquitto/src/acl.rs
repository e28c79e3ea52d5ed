//! Mosquitto's ACL file, judged as Mosquitto judges it. A plugin cannot ask for Mosquitto's own verdict.

use std::collections::HashMap;

use anyhow::anyhow;
use tildemq_plugin::topic_matches;
use tildemq_sources::acl_file::{self, Line, Permission, Syntax};

use crate::version::Version;

#[derive(Clone, Copy)]
pub struct Who<'a> {
    pub id: &'a str,
    pub user: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// A line's topic filter, and what it allows.
type Entry = (String, Permission);

#[derive(PartialEq)]
pub struct Acl {
    version: Version,
    anonymous: Vec<Entry>,
    users: HashMap<String, Vec<Entry>>,
    patterns: Vec<Entry>,
}

impl Acl {
    /// It grants nothing.
    pub fn empty(version: Version) -> Acl {
        Acl { version, anonymous: Vec::new(), users: HashMap::new(), patterns: Vec::new() }
    }

    pub fn parse(text: &str, version: Version) -> anyhow::Result<Acl> {
        let (mut acl, mut user) = (Acl::empty(version), None::<&str>);
        for (number, line) in acl_file::parse(text, Syntax::Mosquitto) {
            match (line.map_err(|cause| anyhow!("line {number}: {cause}"))?, user) {
                (Line::User(name), _) => user = Some(name),
                (Line::Pattern(permission, filter), _) => acl.patterns.push((filter.into(), permission)),
                (Line::Topic(permission, filter), None) => acl.anonymous.push((filter.into(), permission)),
                (Line::Topic(permission, filter), Some(user)) => {
                    acl.users.entry(user.into()).or_default().push((filter.into(), permission))
                }
            }
        }
        Ok(acl)
    }

    /// `None` where no line speaks of it, which is a no.
    pub fn verdict(&self, who: Who<'_>, access: Access, topic: &str) -> Option<bool> {
        let own = who.user.map_or(Some(&self.anonymous), |user| self.users.get(user));
        let by_own = judge(own.into_iter().flatten(), access, |filter| topic_matches(filter, topic));
        if by_own.is_some() || who.user.into_iter().chain([who.id]).any(|name| name.contains(['+', '#'])) {
            return by_own;
        }
        judge(self.patterns.iter(), access, |pattern| {
            fill_in(pattern, who, self.version).is_some_and(|filter| topic_matches(&filter, topic))
        })
    }
}

/// The filter that a pattern is for a client. `None` if it does not apply to that one.
fn fill_in(pattern: &str, who: Who<'_>, version: Version) -> Option<String> {
    let user = if pattern.contains("%u") { who.user? } else { "" };
    if version == Version::V2_0 {
        let parts: Vec<_> = pattern.split("%u").map(|part| part.replace("%c", who.id)).collect();
        return Some(parts.join(user));
    }
    // Since 2.1, a name fills in exactly one whole level.
    let as_level = |name| Some(name).filter(|name: &&str| !name.is_empty() && !name.contains('/'));
    let levels = pattern.split('/').map(|level| match level {
        "%u" => as_level(user),
        "%c" => as_level(who.id),
        _ => Some(level),
    });
    Some(levels.collect::<Option<Vec<_>>>()?.join("/"))
}

fn judge<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    access: Access,
    fits: impl Fn(&str) -> bool,
) -> Option<bool> {
    let verdicts = entries.filter_map(|(filter, permission)| {
        let is_allowed = match (permission, access) {
            (Permission::Deny, _) => false,
            (Permission::ReadWrite, _)
            | (Permission::Read, Access::Read)
            | (Permission::Write, Access::Write) => true,
            _ => return None,
        };
        fits(filter).then_some(is_allowed)
    });
    // A denial wins over a grant.
    verdicts.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_filled_in_as_each_version_does() {
        for (pattern, id, user, topic, expected) in [
            ("a/%u/%c/#", "c", Some("u"), "a/u/c", [true, true]),
            ("a/dev-%c", "c", None, "a/dev-c", [true, false]),
            ("a/dev-%c", "c", None, "a/dev-%c", [false, true]),
            ("a/dev-%u", "c", None, "a/dev-%u", [false, false]),
            ("a/%c/#", "c/d", None, "a/c/d", [true, false]),
            ("a/%u/b", "c", Some(""), "a//b", [true, false]),
            ("a/%u/b", "c", None, "a//b", [false, false]),
            ("a/%c", "%u", Some("u"), "a/u", [false, false]),
        ] {
            let may_read = [Version::V2_0, Version::V2_1].map(|version| {
                let acl = Acl::parse(&format!("pattern read {pattern}"), version).unwrap();
                acl.verdict(Who { id, user }, Access::Read, topic) == Some(true)
            });
            assert_eq!(may_read, expected, "{pattern} for {id} and {user:?} on {topic}");
        }
    }
}
