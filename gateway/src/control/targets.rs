//! Looks through devices' last messages for the points that `set` means.

use foldhash::HashMap;
use serde_json::{Value, json};
use tildemq_plugin::Engine;
use tildemq_plugin::control::{Scope, Search, Target};

use crate::devices::LastMessage;

const MAX_TERMS: usize = 16;

/// It remembers which kinds of message a term means nothing in, so that a firing reads only the others.
#[derive(Default)]
pub struct Finder {
    revision: u64,
    is_about: HashMap<(String, String), HashMap<u64, bool>>,
}

impl Finder {
    pub fn find<'m>(
        &mut self,
        engine: &mut Engine,
        (set, to): (&str, &str),
        scope: Scope<'_>,
        messages: &mut dyn Iterator<Item = &'m LastMessage>,
        sees: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Target>, String> {
        if std::mem::replace(&mut self.revision, engine.revision()) != self.revision
            || self.is_about.len() > MAX_TERMS
        {
            self.is_about.clear();
        }
        let goal = engine.read_goal(set, to)?;
        let (known, mut search) =
            (self.is_about.entry((set.into(), to.into())).or_default(), Search::new(engine, &goal, scope)?);
        let (earlier, mut entries) = (std::mem::take(known), Vec::new());
        for entry in messages.filter_map(LastMessage::entry) {
            let read = || search.is_about(engine, &entry.input(&entry.tags()).message());
            let is_about = earlier.get(&entry.kind).copied().unwrap_or_else(read);
            known.insert(entry.kind, is_about);
            entries.extend((is_about && sees(entry.topic)).then_some(entry));
        }
        tiny_sort::stable::sort_by_key(&mut entries, |entry| entry.arrival);
        entries.iter().for_each(|entry| search.add(engine, &entry.input(&entry.tags()).message()));
        Ok(search.finish(engine))
    }
}

/// What would be sent, and to which devices nothing can be, as the API lists them.
pub fn describe(targets: &mut dyn Iterator<Item = &Target>) -> Value {
    let (mut commands, mut skipped) = (Vec::new(), Vec::new());
    for Target { device, name, room, point, outcome, .. } in targets {
        let mut entry = json!({"device": device, "name": name, "room": room, "point": point});
        match outcome {
            Ok((writable, value, is_limited)) => {
                let shown =
                    |value: f64| if writable.is_on_off() { json!(value != 0.0) } else { json!(value) };
                (entry["topic"], entry["payload"]) =
                    (json!(writable.encoding.topic), json!(writable.payload(*value)));
                (entry["value"], entry["was"]) = (shown(*value), json!(writable.value.map(shown)));
                (entry["unit"], entry["limited"]) = (json!(writable.unit), json!(is_limited));
                commands.push(entry);
            }
            Err(reason) => {
                entry["reason"] = json!(reason);
                skipped.push(entry);
            }
        }
    }
    json!({"commands": commands, "skipped": skipped})
}
