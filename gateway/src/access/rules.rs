//! Access rules, and the rights that they give one client.

use bytestring::ByteString;
use serde::Deserialize;
use tildemq_plugin::{is_reserved, topic_matches};
use wildmatch::WildMatch;

use crate::topic;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub(super) user: Option<Name>,
    client: Option<Name>,
    /// For clients that have not logged in, and no others.
    pub(super) anonymous: bool,
    pub(super) read: Vec<Topics>,
    pub(super) write: Vec<Topics>,
    pub(super) deny: Vec<Topics>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub enum Name {
    Exactly(String),
    /// `*` stands for any text, and `?` for one character.
    Like(WildMatch),
}

impl From<String> for Name {
    fn from(pattern: String) -> Name {
        Name::Like(WildMatch::new(&pattern))
    }
}

impl Name {
    fn matches(&self, name: &str) -> bool {
        match self {
            Name::Exactly(wanted) => wanted == name,
            Name::Like(pattern) => pattern.matches(name),
        }
    }
}

/// A topic filter in a rule.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Topics {
    pub filter: String,
    /// `%u` and `%c` stand for the user name and the client id.
    pub is_pattern: bool,
}

impl TryFrom<String> for Topics {
    type Error = String;

    fn try_from(filter: String) -> Result<Self, String> {
        topic::check_filter(&filter).map_err(|fault| format!("`{filter}`: {fault}"))?;
        if is_reserved(&filter) || filter.starts_with("$share/") {
            return Err(format!("`{filter}`: a rule names the topics that devices publish on"));
        }
        Ok(Topics { filter, is_pattern: true })
    }
}

impl Topics {
    /// Substitutes `%u` and `%c`. `None` if a name is missing, or would widen a grant, as a wildcard does.
    fn filled(&self, client: &str, user: Option<&str>, is_grant: bool) -> Option<Box<str>> {
        if !self.is_pattern {
            return Some(self.filter.as_str().into());
        }
        let mut pieces = self.filter.split('%');
        let mut filter = String::from(pieces.next()?);
        for piece in pieces {
            let (name, rest) = match piece.split_at_checked(1) {
                Some(("c", rest)) => (client, rest),
                Some(("u", rest)) => (user?, rest),
                _ => ("%", piece),
            };
            if is_grant && (name.contains(['+', '#', '/']) || filter.is_empty() && name.starts_with('$')) {
                return None;
            }
            filter.extend([name, rest]);
        }
        Some(filter.into())
    }
}

impl Rule {
    pub fn names_user(&self) -> bool {
        self.user.is_some()
    }

    fn applies(&self, client: &str, user: Option<&str>) -> bool {
        self.client.as_ref().is_none_or(|name| name.matches(client))
            && self.user.as_ref().is_none_or(|name| user.is_some_and(|user| name.matches(user)))
            && !(self.anonymous && user.is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rights {
    All,
    Only { read: Filters, write: Filters, deny: Filters },
}

type Filters = std::sync::Arc<[Box<str>]>;

impl Rights {
    pub fn none() -> Rights {
        Rights::Only { read: [].into(), write: [].into(), deny: [].into() }
    }

    pub(super) fn of(rules: &[Rule], client: &str, user: Option<&str>) -> Rights {
        let own: Vec<&Rule> = rules.iter().filter(|rule| rule.applies(client, user)).collect();
        let gather = |list: fn(&Rule) -> &[Topics], is_grant| {
            own.iter()
                .flat_map(|rule| list(rule))
                .filter_map(|topics| topics.filled(client, user, is_grant))
                .collect()
        };
        Rights::Only {
            read: gather(|rule| &rule.read, true),
            write: gather(|rule| &rule.write, true),
            deny: gather(|rule| &rule.deny, false),
        }
    }

    /// Stands for the topic of a table that was made with these rights, and is only for those who may read at least as
    /// much. No real topic has its first character.
    pub fn seal(&self) -> ByteString {
        let filters =
            if let Rights::Only { read, deny, .. } = self { Some((&**read, &**deny)) } else { None };
        format!("\0{}", serde_json::json!(filters)).into()
    }

    pub fn may_read(&self, topic: &str) -> bool {
        match self {
            Rights::All => true,
            Rights::Only { read, deny, .. } if topic.starts_with('\0') => {
                serde_json::from_str::<(Vec<Box<str>>, Vec<Box<str>>)>(&topic[1..]).is_ok_and(
                    |(was_read, was_denied)| {
                        was_read.iter().all(|one| read.contains(one))
                            && deny.iter().all(|one| was_denied.contains(one))
                    },
                )
            }
            Rights::Only { read, deny, .. } => covers(read, topic) && !covers(deny, topic),
        }
    }

    /// A rule is not subject to access rules, so its result is shown only to one who may read every message behind it.
    /// `topics` are theirs, if all are known.
    pub fn may_see_result(&self, filter: &str, topics: Option<impl IntoIterator<Item: AsRef<str>>>) -> bool {
        self.may_read_all(filter)
            || topics.is_some_and(|all| all.into_iter().all(|topic| self.may_read(topic.as_ref())))
    }

    /// Whether every topic under a filter may be read. In doubt, false.
    pub fn may_read_all(&self, filter: &str) -> bool {
        match self {
            Rights::All => true,
            Rights::Only { read, deny, .. } => {
                deny.is_empty() && read.iter().any(|own| contains(own, filter))
            }
        }
    }

    pub fn may_write(&self, topic: &str) -> bool {
        match self {
            Rights::All => true,
            Rights::Only { write, deny, .. } => covers(write, topic) && !covers(deny, topic),
        }
    }
}

/// Whether one filter takes every topic that another does. A `+` in the inner one is then taken as a level's name.
fn contains(outer: &str, inner: &str) -> bool {
    let is_open_enough = outer.ends_with('#') && outer.split('/').count() <= inner.split('/').count();
    topic_matches(outer, inner) && (!inner.ends_with('#') || is_open_enough)
}

fn covers(filters: &Filters, topic: &str) -> bool {
    filters.iter().any(|filter| topic_matches(filter, topic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_only_for_those_who_may_read_at_least_as_much() {
        let filters = |all: &[&str]| all.iter().map(|one| Box::from(*one)).collect();
        let only = |read, deny| Rights::Only { read: filters(read), write: [].into(), deny: filters(deny) };
        let ascending =
            [only(&["a/#"], &["a/b"]), only(&["a/#"], &[]), only(&["a/#", "c"], &[]), Rights::All];
        for (made, maker) in ascending.iter().enumerate() {
            for (at, reader) in ascending.iter().enumerate() {
                assert_eq!(reader.may_read(&maker.seal()), at >= made, "{maker:?}, {reader:?}");
            }
        }
    }

    #[test]
    fn a_filter_contains_those_that_take_no_more() {
        for (outer, inner, expected) in [
            ("#", "#", true),
            ("#", "+/a", true),
            ("#", "$sparql/a", false),
            ("$sparql/#", "$sparql/a", true),
            ("a/+", "a/+", true),
            ("a/+", "a/#", false),
            ("a/+/#", "a/#", false),
            ("a/b", "a/+", false),
            ("a/#", "#", false),
        ] {
            assert_eq!(contains(outer, inner), expected, "{outer} {inner}");
        }
    }

    #[test]
    fn a_name_in_a_pattern_reaches_only_its_own_topics() {
        let rules =
            [toml::from_str("read = ['%c/#', 'home/%u/#', '100%/+']\ndeny = ['+/%c-secret']").unwrap()];
        for (client, user, topic, expected) in [
            ("lamp", None, "lamp/state", true),
            ("lamp", None, "door/state", false),
            ("lamp", None, "lamp/lamp-secret", false),
            ("lamp", None, "100%/a", true),
            ("lamp", None, "home/%u/a", false),
            ("lamp", None, "home//a", false),
            ("lamp", Some("ann"), "home/ann/a", true),
            ("bob", Some("%c"), "home/bob/a", false),
            ("+", None, "door/state", false),
            ("#", None, "door/state", false),
            ("door/lock", None, "door/lock/state", false),
            ("$SYS", None, "$SYS/tildemq/clients", false),
        ] {
            assert_eq!(
                Rights::of(&rules, client, user).may_read(topic),
                expected,
                "{client} {user:?} {topic}"
            );
        }
    }
}
