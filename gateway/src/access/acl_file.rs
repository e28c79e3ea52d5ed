//! Mosquitto's ACL file, as access rules.

use std::path::Path;

use tildemq_sources::acl_file::{self, Line, Permission, Syntax};

use super::rules::{Name, Rule, Topics};
use crate::diagnostics::{Faults, text};
use crate::topic;

pub fn read(path: &Path, faults: &mut Faults) -> Vec<Rule> {
    let text = faults.check("acl_file", text::read(path)).unwrap_or_default();
    let mut patterns = Rule::default();
    // Topics before the first user are for clients without one.
    let (mut section, mut rules) = (Rule::default(), Vec::new());
    section.anonymous = true;
    for (number, line) in acl_file::parse(&text, Syntax::Lenient) {
        let outcome = line.and_then(|line| match line {
            Line::User(name) => {
                rules.push(std::mem::take(&mut section));
                section.user = Some(Name::Exactly(name.into()));
                Ok(())
            }
            Line::Topic(permission, filter) => {
                add(&mut section, permission, Topics { filter: filter.into(), is_pattern: false })
            }
            Line::Pattern(permission, filter) => {
                add(&mut patterns, permission, Topics { filter: filter.into(), is_pattern: true })
            }
        });
        if let Err(cause) = outcome {
            faults.add_in(path, number, cause);
        }
    }
    rules.extend([section, patterns]);
    rules
}

fn add(rule: &mut Rule, permission: Permission, topics: Topics) -> Result<(), String> {
    topic::check_filter(&topics.filter).map_err(|fault| format!("`{}`: {fault}", topics.filter))?;
    match permission {
        Permission::Read => rule.read.push(topics),
        Permission::Write => rule.write.push(topics),
        Permission::ReadWrite => {
            rule.read.push(topics.clone());
            rule.write.push(topics);
        }
        Permission::Deny => rule.deny.push(topics),
    }
    Ok(())
}
