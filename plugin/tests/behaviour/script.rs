//! Runs the files in `cases/`, which are model-written. Each line is one step:
//!
//! ```text
//! == title                     starts afresh
//! config TOML                  a line of settings, straight after the title
//! file NAME TEXT               a site's file, straight after the title; lines of one name add up
//! ? query                      takes the place of the last query
//! ! query => text              is refused, with an error that holds the text
//! w query => text              has a warning that holds the text, after the messages so far; `none` is no warning
//! + topic payload [=> values]  is published, and must be delivered, with these `values`
//! - topic payload              must not be delivered
//! > topic payload              is only published
//!   path: quantity value unit (unit_from)    a reading of the last message; `none` is no quantity
//!   path: absent
//!   path: withheld quantity
//!   .time, .source, .tags, .remark: text     its other properties; a remark need only contain the text
//!   .device, .online, .parts: text
//! ```
//!
//! A payload may be `hex:...`, and holds `\n` for a line break. A topic holds `␣` for a space, and may
//! end in `@tag`, which its publisher attaches.

use serde_json::Value;
use tildemq_plugin::{Site, Source};

use crate::rig::{Rig, amount, json};

const PREFIXES: &str = "@prefix b: <https://brickschema.org/schema/Brick#> . @prefix : <urn:site#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix unit: <http://qudt.org/vocab/unit/> .";

pub fn run(script: &str) {
    let (mut faults, mut checks) = (Vec::new(), 0);
    for scenario in script.split("\n== ").skip(1) {
        let mut lines = scenario.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let title = lines.next().unwrap();
        let (config, steps): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("config "));
        let config: Vec<_> = config.iter().map(|line| &line["config ".len()..]).collect();
        let (files, steps): (Vec<_>, Vec<_>) = steps.into_iter().partition(|line| line.starts_with("file "));
        let mut run = Run { rig: Rig::new(&config.join("\n")), last: Value::Null };
        run.rig.set_site(&site(&files));
        for step in steps {
            checks += usize::from(!step.starts_with(['?', '>']));
            faults.extend(run.step(step).err().map(|found| format!("{title}\n  {step}\n  found: {found}")));
        }
    }
    assert!(checks > 0 && faults.is_empty(), "\n{}", faults.join("\n"));
}

pub fn site(lines: &[&str]) -> Site {
    Site::new(&sources(lines), &[])
}

pub fn sources(lines: &[&str]) -> Vec<Source> {
    let lines: Vec<_> = lines.iter().map(|line| line["file ".len()..].split_once(' ').unwrap()).collect();
    let read = |lines: &[(&str, &str)]| {
        let text = lines.iter().map(|(_, text)| text.replace("\\n", "\n")).collect::<Vec<_>>().join("\n");
        let prefixes = if lines[0].0.ends_with(".ttl") { PREFIXES } else { "" };
        tildemq_sources::parse(lines[0].0, format!("{prefixes}{text}").as_bytes()).unwrap()
    };
    lines.chunk_by(|a, b| a.0 == b.0).map(read).collect()
}

/// Its topic, payload and tags.
pub fn read_message(message: &str) -> (String, Vec<u8>, Vec<String>) {
    let (address, payload) = message.split_once(' ').unwrap_or((message, ""));
    let address = address.replace('␣', " ");
    let (topic, tags) = match address.rsplit_once('@') {
        Some((topic, tag)) if !tag.contains('/') => (topic, vec![tag.to_string()]),
        _ => (address.as_str(), Vec::new()),
    };
    let payload = match payload.strip_prefix("hex:") {
        Some(digits) => hex::decode(digits.replace(' ', "")).unwrap(),
        None => payload.replace("\\n", "\n").into(),
    };
    (topic.into(), payload, tags)
}

struct Run {
    rig: Rig,
    last: Value,
}

impl Run {
    fn step(&mut self, line: &str) -> Result<(), String> {
        match line.split_at(2) {
            ("? ", query) => self.rig.ask(query),
            ("  ", expectation) => return self.check(expectation),
            (sign @ ("! " | "w "), rest) => {
                let (query, wanted) = rest.split_once(" => ").unwrap();
                let explanation = self.rig.explain(query, |_| true);
                let warnings = explanation["warnings"].as_array().into_iter().flatten();
                let found = match sign {
                    "! " => explanation["error"].as_str().unwrap_or("accepted").into(),
                    _ => warnings.map(|one| one["warning"].as_str().unwrap()).collect::<Vec<_>>().join(" | "),
                };
                let is_right = if wanted == "none" {
                    explanation["warnings"] == Value::Array(Vec::new())
                } else {
                    found.contains(wanted)
                };
                return if is_right { Ok(()) } else { Err(found) };
            }
            (sign @ ("+ " | "- " | "> "), rest) => {
                let (message, values) = rest.split_once(" => ").map_or((rest, None), |(m, v)| (m, Some(v)));
                let delivered = self.publish(message).map(|delivery| delivery["values"].clone());
                match (sign, delivered) {
                    ("+ ", None) => return Err(format!("no delivery, of {}", self.last["readings"])),
                    ("- ", Some(found)) => return Err(found.to_string()),
                    (_, Some(found)) if values.is_some_and(|values| json(values.as_bytes()) != found) => {
                        return Err(found.to_string());
                    }
                    _ => {}
                }
            }
            _ => panic!("no step: {line}"),
        }
        Ok(())
    }

    fn publish(&mut self, message: &str) -> Option<Value> {
        let (topic, payload, tags) = read_message(message);
        let heard = self.rig.publish(&topic, &payload, &tags);
        self.last = heard.inspection;
        heard.delivery.map(|delivery| json(&delivery.payload))
    }

    /// Each part as `device@time = values`, of the readings that have a quantity. The time is left out if it is the arrival's.
    fn parts(&self) -> String {
        let readings = self.last["readings"].as_array().unwrap().iter();
        let readings: Vec<_> = readings.filter(|reading| !reading["quantity"].is_null()).collect();
        let part = |own: &[&Value]| {
            let time = own[0]["time"].as_str().map(|time| &time[11..19]).filter(|time| *time != "09:00:00");
            let values: Vec<_> = own.iter().map(|reading| amount(reading)).collect();
            let time = time.map(|time| format!("@{time}")).unwrap_or_default();
            format!("{}{time} = {}", own[0]["device"].as_str().unwrap(), values.join(", "))
        };
        let parts = readings.chunk_by(|a, b| (&a["device"], &a["time"]) == (&b["device"], &b["time"]));
        parts.map(part).collect::<Vec<_>>().join("; ")
    }

    fn check(&self, expectation: &str) -> Result<(), String> {
        let (subject, wanted) = expectation.split_once(": ").unwrap();
        let texts = |key: &str| self.last[key].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
        let found = match subject {
            ".online" => self.last["online"].to_string(),
            ".parts" => self.parts(),
            ".time" | ".source" | ".device" => self.last[&subject[1..]].as_str().unwrap().to_string(),
            ".tags" => texts("tags").collect::<Vec<_>>().join(", "),
            ".remark" if texts("remarks").any(|remark| remark.contains(wanted)) => return Ok(()),
            ".remark" => self.last["remarks"].to_string(),
            path => {
                let mut readings = self.last["readings"].as_array().unwrap().iter();
                readings.rfind(|reading| reading["path"] == path).map_or("absent".into(), |reading| {
                    if !reading["withheld"].is_null() {
                        return format!("withheld {}", reading["quantity"].as_str().unwrap());
                    }
                    let from = reading["unit_from"].as_str().filter(|_| wanted.ends_with(')'));
                    let from = from.map(|from| format!(" ({from})")).unwrap_or_default();
                    format!("{} {}{from}", reading["quantity"].as_str().unwrap_or("none"), amount(reading))
                })
            }
        };
        if found == wanted { Ok(()) } else { Err(found) }
    }
}
