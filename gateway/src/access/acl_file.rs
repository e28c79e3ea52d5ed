//! Mosquitto's ACL file.

use std::path::Path;

use super::rules::{Name, Rule, Topics};
use crate::diagnostics::{Faults, text};
use crate::topic;

pub fn read(path: &Path, faults: &mut Faults) -> Vec<Rule> {
    let text = faults.check("acl_file", text::read(path)).unwrap_or_default();
    let mut patterns = Rule::default();
    // Topics before the first user are for clients without one.
    let (mut section, mut rules) = (Rule::default(), Vec::new());
    section.anonymous = true;
    for (number, line) in text::entries(&text) {
        let (keyword, rest) = first_word(line);
        let outcome = match keyword.to_ascii_lowercase().as_str() {
            _ if rest.is_empty() => {
                Err("expected `user NAME`, `topic [ACCESS] TOPIC` or `pattern [ACCESS] TOPIC`".into())
            }
            "user" => {
                rules.push(std::mem::take(&mut section));
                section.user = Some(Name::Exactly(rest.into()));
                Ok(())
            }
            "topic" => add(&mut section, rest, false),
            "pattern" => add(&mut patterns, rest, true),
            _ => Err(format!("`{keyword}` is not `user`, `topic` or `pattern`")),
        };
        outcome.unwrap_or_else(|cause: String| faults.add_in(path, number, cause));
    }
    rules.extend([section, patterns]);
    rules
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn add(rule: &mut Rule, entry: &str, is_pattern: bool) -> Result<(), String> {
    let (access, filter) = match first_word(entry) {
        (filter, "") => ("readwrite", filter),
        both => both,
    };
    topic::check_filter(filter).map_err(|fault| format!("`{filter}`: {fault}"))?;
    let lists = match access.to_ascii_lowercase().as_str() {
        "read" => vec![&mut rule.read],
        "write" => vec![&mut rule.write],
        "readwrite" => vec![&mut rule.read, &mut rule.write],
        "deny" => vec![&mut rule.deny],
        _ => return Err(format!("`{access}` is not `read`, `write`, `readwrite` or `deny`")),
    };
    lists.into_iter().for_each(|list| list.push(Topics { filter: filter.into(), is_pattern }));
    Ok(())
}
