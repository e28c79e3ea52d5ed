//! How a point is set: the topic and the payload that its device takes. `docs/control.md` explains each key.

use serde::Deserialize;

use super::Lexicon;

/// Where a payload has the value.
pub const VALUE: &str = "{{value}}";

/// As an override, a profile or a vendor's convention writes it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    pub topic: String,
    pub payload: Option<String>,
    /// That of the numbers here, if it is not the field's.
    pub unit: Option<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub step: Option<f64>,
    pub on: Option<String>,
    pub off: Option<String>,
    /// One of those in `data/control.txt`.
    pub kind: Option<String>,
}

impl Command {
    pub fn check(&self, lexicon: &Lexicon) -> Result<(), String> {
        let Command { topic, payload, unit, min, max, step, on, off, kind } = self;
        let address = ["x"; 9];
        if self.topic_for(&address.join("/"), &address).is_none() {
            return Err(format!("`{topic}` is no topic for a command"));
        } else if payload.as_ref().is_some_and(|payload| !payload.contains(VALUE)) {
            return Err(format!("a command's `payload` needs `{VALUE}`"));
        } else if on.is_some() != off.is_some() {
            return Err("a command has both `on` and `off`, or neither".into());
        } else if [min, max, step].into_iter().flatten().any(|number| !number.is_finite())
            || min.zip(*max).is_some_and(|(min, max)| min > max)
            || step.is_some_and(|step| step <= 0.0)
        {
            return Err(
                "a command's `min` must not be above its `max`, and its `step` must be above 0".into()
            );
        } else if let Some(kind) = kind.as_ref().filter(|kind| names_of(kind).next().is_none()) {
            return Err(format!("`{kind}` is not `switch`, `light`, `fan`, `cover` or `valve`"));
        }
        unit.as_ref().map_or(Ok(()), |unit| lexicon.check_unit(unit, None))
    }

    /// For a field that is reported on `state_topic`. Its `address` is that topic's levels, and then its keys.
    pub fn topic_for(&self, state_topic: &str, address: &[&str]) -> Option<String> {
        let mut levels: Vec<&str> = Vec::new();
        let mut written = self.topic.split('/').peekable();
        if matches!(written.peek(), Some(&"." | &"..")) {
            levels.extend(state_topic.split('/'));
            while let Some(step) = written.next_if(|step| [".", ".."].contains(step)) {
                levels.truncate(levels.len().checked_sub(usize::from(step == ".."))?);
            }
        }
        for level in written {
            levels.push(match level.strip_prefix("{{-").and_then(|rest| rest.strip_suffix("}}")) {
                Some(count) => address
                    .get(address.len().checked_sub(count.parse().ok()?)?)
                    .filter(|one| !one.contains('/'))?,
                None => Some(level).filter(|level| !level.contains("{{"))?,
            });
        }
        Some(levels.join("/")).filter(|topic| is_command_topic(topic))
    }
}

pub fn is_command_topic(topic: &str) -> bool {
    !topic.is_empty()
        && !topic.starts_with('$')
        && !topic.contains(|c: char| c.is_control() || "+#".contains(c))
}

/// The words of one line of `data/control.txt`.
pub fn names_of(key: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("../../data/control.txt").lines();
    lines.filter_map(move |line| line.strip_prefix(key)?.strip_prefix(':')).flat_map(str::split_whitespace)
}

/// Whether it says what equipment is doing, and so changes as soon as a command is obeyed.
pub fn is_output(quantity: &str) -> bool {
    names_of("output quantities").any(|output| output == quantity)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn topic(written: &str, state_topic: &str, keys: &[&str]) -> Option<String> {
        let address: Vec<_> = state_topic.split('/').chain(keys.iter().copied()).collect();
        Command { topic: written.into(), ..Command::default() }.topic_for(state_topic, &address)
    }

    #[test]
    fn a_commands_topic_may_start_from_the_fields_own() {
        for (written, keys, expected) in [
            ("hvac/set", &[][..], Some("hvac/set")),
            ("./set", &[], Some("a/stat/pump/set")),
            ("../../cmnd/{{-2}}/{{-1}}", &["POWER"], Some("a/cmnd/pump/POWER")),
            ("./set/{{-1}}", &["x/y"], None),
            ("./set/{{-1}}", &["#"], None),
            ("../../../../set", &[], None),
            ("./{{-0}}", &[], None),
            ("./{{room}}", &[], None),
            ("$SYS/x", &[], None),
        ] {
            assert_eq!(topic(written, "a/stat/pump", keys).as_deref(), expected, "{written}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2048))]

        #[test]
        fn no_key_makes_a_wildcard(written in r"(\.\.?/|a/|\{\{-[0-4]\}\}/?){0,5}", key in "[a+#$/]{0,3}") {
            prop_assert!(topic(&written, "s/t", &[&key]).is_none_or(|topic| !topic.contains(['+', '#'])));
        }
    }
}
