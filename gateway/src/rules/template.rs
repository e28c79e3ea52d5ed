//! `{{name}}` placeholders in an action. Text from a device is escaped for the place where it is inserted.

use anyhow::{Context, ensure};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::notifications::wording::one_line;

const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const IN_TOPIC: &AsciiSet = &CONTROLS.add(b'+').add(b'#').add(b'/');

pub type LookUp<'a> = &'a dyn Fn(&str) -> anyhow::Result<Value>;

#[derive(Clone, Copy)]
pub enum Place<'a> {
    Text,
    /// A text for people, in which a value starts no new line.
    Line,
    Json,
    /// With a test for the names whose values are topics from the site's own files.
    Topic(&'a dyn Fn(&str) -> bool),
    Url,
    Header,
}

/// Those between its braces.
pub fn names(template: &str) -> impl Iterator<Item = &str> {
    template.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.trim()))
}

/// Whether a template is JSON once its places are filled.
pub fn is_json(template: &str) -> bool {
    let filled = fill(template, Place::Json, &|_| Ok(1.into()));
    filled.is_ok_and(|text| {
        text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<Value>(&text).is_ok()
    })
}

/// Inserted text is never expanded again.
pub fn fill(template: &str, place: Place<'_>, look_up: LookUp<'_>) -> anyhow::Result<String> {
    let (mut filled, mut rest, mut is_in_string) = (String::new(), template, false);
    while let Some((before, after)) = rest.split_once("{{") {
        let (name, after) = after.split_once("}}").context("a `{{` is never closed")?;
        is_in_string ^= before.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
        let (name, value) = (name.trim(), look_up(name.trim())?);
        let text = match &value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let escape = |text: &str| -> String {
            let escaped = |c: char| {
                if c.is_ascii() || c.is_control() {
                    utf8_percent_encode(&c.to_string(), IN_TOPIC).collect()
                } else {
                    c.to_string()
                }
            };
            text.chars().map(escaped).collect()
        };
        let is_term = |name: &str| look_up(&format!("values.{name}")).is_ok_and(|term| term == value);
        ensure!(
            !text.is_empty() || !matches!(place, Place::Topic(_) | Place::Url),
            "the delivery has no `{name}`"
        );
        filled += before;
        filled += &match place {
            Place::Text => text,
            Place::Line => one_line(&text),
            Place::Json if is_in_string => Value::from(text)
                .to_string()
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'))
                .unwrap_or_default()
                .into(),
            Place::Json => value.to_string(),
            Place::Topic(is_site_topic)
                if name == "topic"
                    || name == "source"
                    || name == "device" && !is_term(name)
                    || is_site_topic(name) =>
            {
                text.split('/').map(escape).collect::<Vec<_>>().join("/")
            }
            Place::Topic(_) => escape(&text),
            Place::Url => utf8_percent_encode(&text, IN_URL).collect(),
            Place::Header => utf8_percent_encode(&text, CONTROLS).collect(),
        };
        rest = after;
    }
    Ok(filled + rest)
}

/// A text that is one `{{name}}` and nothing else takes the value as it is, so that a number stays one.
pub fn fill_table(template: &Value, look_up: LookUp<'_>) -> anyhow::Result<Value> {
    Ok(match template {
        Value::String(text) => match text
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .filter(|name| !name.contains('{'))
        {
            Some(name) => look_up(name.trim())?,
            None => fill(text, Place::Text, look_up)?.into(),
        },
        Value::Array(items) => {
            items.iter().map(|item| fill_table(item, look_up)).collect::<Result<_, _>>()?
        }
        Value::Object(members) => {
            let filled = members.iter().map(|(key, value)| Ok((key.clone(), fill_table(value, look_up)?)));
            Value::Object(filled.collect::<anyhow::Result<_>>()?)
        }
        other => other.clone(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::facts::look_up;

    const TOPIC: Place<'_> = Place::Topic(&|_| false);

    #[test]
    fn a_devices_text_stays_text_in_every_place() {
        let facts = json!({"topic": "a/b", "values": {"Room": "é\"/+#\r\n{{topic}}&..", "t": 21.5}});
        let look_up = |name: &str| Ok(look_up(&facts, name));
        for (template, place, expected) in [
            ("{{ t }} in {{room}}", Place::Text, "21.5 in é\"/+#\r\n{{topic}}&.."),
            (
                r#"{"a\"": "x{{room}}", "b": {{t}}, "c": {{topic}}}"#,
                Place::Json,
                r#"{"a\"": "xé\"/+#\r\n{{topic}}&..", "b": 21.5, "c": "a/b"}"#,
            ),
            ("x/{{room}}/{{topic}}", TOPIC, "x/é\"%2F%2B%23%0D%0A{{topic}}&../a/b"),
            ("/{{room}}", Place::Url, "/%C3%A9%22%2F%2B%23%0D%0A%7B%7Btopic%7D%7D%26%2E%2E"),
            ("{{room}}", Place::Header, "%C3%A9\"/+#%0D%0A{{topic}}&.."),
        ] {
            assert_eq!(is_json(template), matches!(place, Place::Json), "{template}");
            assert_eq!(fill(template, place, &look_up).unwrap(), expected);
        }
        assert_eq!(
            fill_table(&json!({"a": ["{{t}}", "{{t}} °C"]}), &look_up).unwrap(),
            json!({"a": [21.5, "21.5 °C"]})
        );
        assert!(fill("x/{{floor}}", TOPIC, &look_up).is_err());
    }

    #[test]
    fn a_term_called_device_goes_before_the_deliverys_device() {
        for (values, expected) in [(json!({}), "hub/a7"), (json!({"device": "tv/radio"}), "tv%2Fradio")] {
            let facts = json!({"device": "hub/a7", "values": values});
            assert_eq!(fill("{{device}}", TOPIC, &|name| Ok(look_up(&facts, name))).unwrap(), expected);
        }
    }
}
