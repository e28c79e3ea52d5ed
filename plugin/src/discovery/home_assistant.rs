//! Home Assistant's MQTT discovery, for one entity or for a whole device.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::template::{self, Cases, Extraction, Linear};
use super::{ANY_OTHER, About, Announced, Device, Hint, MAX_HINTS_A_TOPIC, MAX_TEXT_BYTES, UNKNOWN_TRUTH};
use crate::decode::{MAX_PAYLOAD_BYTES, MAX_TOPIC_BYTES};
use crate::lexicon::NO_QUANTITY;

const MAX_AVAILABILITY_TOPICS: usize = 4;
const COMPONENTS: [&str; 12] = [
    "sensor",
    "binary_sensor",
    "number",
    "climate",
    "water_heater",
    "humidifier",
    "device",
    "switch",
    "light",
    "fan",
    "cover",
    "valve",
];
/// No unit is spelt so, which makes the field's number suspect unless something else states its unit.
const UNKNOWN_UNIT: &str = "?";
pub(super) const STATE: [Key; 2] = [["state_topic", "stat_t"], ["value_template", "val_tpl"]];
/// The topics and templates of thermostats, water heaters and humidifiers, with the quantity of each.
#[rustfmt::skip]
pub(super) const CLIMATE: [([Key; 2], &str); 6] = [
    ([["current_temperature_topic", "curr_temp_t"], ["current_temperature_template", "curr_temp_tpl"]], "temperature"),
    ([["temperature_state_topic", "temp_stat_t"], ["temperature_state_template", "temp_stat_tpl"]], "temperature_setpoint"),
    ([["temperature_low_state_topic", "temp_lo_stat_t"], ["temperature_low_state_template", "temp_lo_stat_tpl"]], "temperature_setpoint"),
    ([["temperature_high_state_topic", "temp_hi_stat_t"], ["temperature_high_state_template", "temp_hi_stat_tpl"]], "temperature_setpoint"),
    ([["current_humidity_topic", "curr_hum_t"], ["current_humidity_template", "curr_hum_tpl"]], "humidity"),
    ([["target_humidity_state_topic", "hum_stat_t"], ["target_humidity_state_template", "hum_state_tpl"]], NO_QUANTITY),
];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceClasses {
    coarse: Vec<String>,
    sensor: HashMap<String, String>,
    binary_sensor: HashMap<String, String>,
}

/// The component of `prefix/component/[node/]object/config`. Any prefix will do for those that are read.
pub fn component(topic: &str) -> Option<&str> {
    let above = topic.strip_suffix("/config")?;
    let is_read = |level: &&str| COMPONENTS.contains(level);
    let named = above.rsplit('/').skip(1).take(2).filter(is_read).last();
    named.or_else(|| topic.strip_prefix("homeassistant/")?.split('/').next())
}

/// Whether a topic is `prefix/component/tildemq/object/config` or `state`, where a gateway repeats what it has read.
pub fn is_gateways_own(topic: &str) -> bool {
    let above = || topic.strip_suffix("/state").or_else(|| topic.strip_suffix("/config"));
    let node = above().and_then(|above| above.rsplit_once('/')).map_or("", |(node, _)| node);
    node.ends_with("/sensor/tildemq") || node.ends_with("/binary_sensor/tildemq")
}

/// `None` if this is some other message that happens to be on such a topic.
pub fn read(component: &str, text: &str, classes: &DeviceClasses) -> Option<Vec<Announced>> {
    let config: Map<String, Value> =
        serde_json::from_str(Some(text).filter(|text| text.len() <= MAX_PAYLOAD_BYTES)?).ok()?;
    let whole = Entity::alone(&config);
    let children = whole.get(["child_devices", "cdevs"]).and_then(Value::as_array);
    if children.is_none() && whole.components().is_none() {
        let names_topic = config.keys().any(|key| key.ends_with("_t") || key.ends_with("topic"));
        return names_topic.then(|| whole.announced(component, classes));
    }
    let children = children.into_iter().flatten().filter_map(Value::as_object).map(Some);
    let entities = [None].into_iter().chain(children).flat_map(|child| {
        let components =
            Entity::alone(child.unwrap_or(&config)).components().into_iter().flat_map(Map::values);
        components.filter_map(Value::as_object).map(move |own| Entity { own, child, ..whole })
    });
    Some(
        entities
            .take(MAX_HINTS_A_TOPIC)
            .flat_map(|entity| entity.announced(entity.text(["platform", "p"]).unwrap_or_default(), classes))
            .collect(),
    )
}

/// A key in full and abbreviated.
pub(super) type Key = [&'static str; 2];

#[derive(Clone, Copy)]
pub(super) struct Entity<'a> {
    own: &'a Map<String, Value>,
    /// The device's keys, which hold for all its components.
    shared: &'a Map<String, Value>,
    /// The child device that it is a component of.
    child: Option<&'a Map<String, Value>>,
}

impl<'a> Entity<'a> {
    fn alone(own: &'a Map<String, Value>) -> Entity<'a> {
        Entity { own, shared: own, child: None }
    }

    fn components(&self) -> Option<&'a Map<String, Value>> {
        self.get(["components", "cmps"])?.as_object()
    }

    pub(super) fn get(&self, key: Key) -> Option<&'a Value> {
        [self.own, self.shared].into_iter().find_map(|map| key.iter().find_map(|key| map.get(*key)))
    }

    pub(super) fn text(&self, key: Key) -> Option<&'a str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty() && text.len() <= MAX_TOPIC_BYTES)
    }

    fn announced(&self, component: &str, classes: &DeviceClasses) -> Vec<Announced> {
        let category = self.text(["entity_category", "ent_cat"]);
        let class = self.text(["device_class", "dev_cla"]).map(str::to_lowercase);
        let quantity = |known: &HashMap<String, String>| {
            let class = class.as_ref().filter(|class| !classes.coarse.contains(class))?;
            Some(known.get(class).map_or(NO_QUANTITY, String::as_str).to_string())
        };
        let hint = Hint {
            name: self.text(["name", "name"]).map(String::from),
            unit: self.text(["unit_of_measurement", "unit_of_meas"]).map(String::from),
            is_diagnostic: category == Some("diagnostic"),
            ..Hint::default()
        };
        let fields = match component {
            "sensor" => vec![self.amount(STATE, Hint { quantity: quantity(&classes.sensor), ..hint })],
            "number" => vec![self.amount(STATE, Hint { is_settable: true, ..hint })],
            "binary_sensor" => vec![self.truth(Hint { quantity: quantity(&classes.binary_sensor), ..hint })],
            "climate" | "water_heater" | "humidifier" => {
                let degrees = self.text(["temperature_unit", "temp_unit"]);
                let field = |(keys, quantity): ([Key; 2], &str)| {
                    let unit = if quantity.starts_with("temperature") { degrees } else { Some("%") };
                    let (quantity, unit) = (Some(quantity.into()), unit.map(String::from));
                    self.amount(keys, Hint { quantity, is_exact: true, unit, ..Hint::default() })
                };
                CLIMATE.map(field).into()
            }
            _ => Vec::new(),
        };
        let availability = self.availability();
        let device = Arc::new(self.device(availability.iter().map(|one| one.topic.clone()).collect()));
        let fields = fields
            .into_iter()
            .flatten()
            .map(|one| Announced { about: About::FieldOf(device.clone()), ..one });
        // The usual words need no announcing.
        let is_unusual = |one: &Announced| {
            one.hint.truths.as_ref().is_some_and(|[offline, _]| !offline.eq_ignore_ascii_case("offline"))
        };
        let commands = if category.is_none() { self.commands(component) } else { Vec::new() };
        fields.chain(availability.into_iter().filter(is_unusual)).chain(commands).collect()
    }

    fn device(&self, availability_topics: Vec<String>) -> Device {
        let Some(own) = self.child.or(self.get(["device", "dev"]).and_then(Value::as_object)) else {
            return Device { availability_topics, ..Device::default() };
        };
        let device = Entity::alone(own);
        let identifier = device.get(["identifiers", "ids"]).map(|ids| ids.get(0).unwrap_or(ids));
        let id = identifier.or_else(|| device.get(["connections", "cns"])?.get(0)?.get(1));
        let is_short = |text: &&str| (1..=MAX_TEXT_BYTES).contains(&text.len());
        let [id, name] = [id.and_then(Value::as_str), device.text(["name"; 2])]
            .map(|text| text.filter(is_short).map(String::from));
        Device { id, name, availability_topics }
    }

    fn availability(&self) -> Vec<Announced> {
        let announced = |entity: Entity<'_>, topic: Key, template: Key| {
            let offline = entity.written(["payload_not_available", "pl_not_avail"], "offline");
            let truths = Some([offline, entity.written(["payload_available", "pl_avail"], "online")]);
            let (topic, Extraction::Linear(Linear { path, .. })) =
                entity.source(topic, entity.get(template))?
            else {
                return None;
            };
            let field = Announced::field(topic, Some(path), Hint { truths, ..Hint::default() });
            Some(Announced { about: About::Availability, ..field })
        };
        let Some(list) = self.get(["availability", "avty"]) else {
            return announced(*self, ["availability_topic", "avty_t"], ["availability_template", "avty_tpl"])
                .into_iter()
                .collect();
        };
        // Only the base topic is taken over from the entity.
        let base = Map::from_iter(self.get(["~"; 2]).map(|base| ("~".to_string(), base.clone())));
        let entries = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice).iter();
        let entries = entries.filter_map(Value::as_object).take(MAX_AVAILABILITY_TOPICS);
        entries
            .filter_map(|own| {
                announced(
                    Entity { own, shared: &base, child: None },
                    ["topic", "t"],
                    ["value_template", "val_tpl"],
                )
            })
            .collect()
    }

    pub(super) fn written(&self, key: Key, usual: &str) -> String {
        self.get(key).map_or(usual.into(), |value| value.as_str().map_or(value.to_string(), String::from))
    }

    pub(super) fn topic(&self, key: Key) -> Option<String> {
        let (topic, base) = (self.text(key)?, self.text(["~"; 2]).unwrap_or("~"));
        Some(match (topic.strip_prefix('~'), topic.strip_suffix('~')) {
            (Some(rest), _) => format!("{base}{rest}"),
            (None, Some(rest)) => format!("{rest}{base}"),
            (None, None) => topic.into(),
        })
    }

    /// `None` if the topic is absent, or the template is not about one field.
    pub(super) fn source(&self, topic: Key, template: Option<&Value>) -> Option<(String, Extraction)> {
        Some((self.topic(topic)?, template::read(template.and_then(Value::as_str).unwrap_or("{{ value }}"))?))
    }

    fn amount(&self, [topic, template]: [Key; 2], hint: Hint) -> Option<Announced> {
        // A thermostat's `value_template` stands for any of its own that is left out.
        match self.source(topic, self.get(template).or(self.get(STATE[1])))? {
            (topic, Extraction::Linear(Linear { path, scale, offset, .. })) => {
                let scale_and_offset = (scale != 1.0 || offset != 0.0).then_some((scale, offset));
                Some(Announced::field(topic, Some(path), Hint { scale_and_offset, ..hint }))
            }
            // The class and the unit are the result's. Of the field they only say that its unit is not to be guessed.
            (topic, Extraction::Cases(Cases { path, .. }) | Extraction::Opaque(path)) => {
                let doubt = Hint { unit: Some(UNKNOWN_UNIT.into()), ..Hint::default() };
                (hint.unit.is_some() || has_quantity(&hint)).then(|| derived(topic, path, doubt))
            }
        }
    }

    fn truth(&self, hint: Hint) -> Option<Announced> {
        let payloads =
            [self.written(["payload_off", "pl_off"], "OFF"), self.written(["payload_on", "pl_on"], "ON")];
        let (topic, extraction) = self.source(STATE[0], self.get(STATE[1]))?;
        let (truths, path) = match extraction {
            Extraction::Linear(field) if field.is_identity() => {
                return Some(Announced::field(
                    topic,
                    Some(field.path),
                    Hint { truths: Some(payloads), ..hint },
                ));
            }
            _ if !has_quantity(&hint) => return None,
            Extraction::Cases(cases) => {
                (sent_for(&cases, &payloads[0]).zip(sent_for(&cases, &payloads[1])), cases.path)
            }
            Extraction::Linear(Linear { path, .. }) | Extraction::Opaque(path) => (None, path),
        };
        let hint = match truths {
            Some(truths) => Hint { truths: Some(truths.into()), ..hint },
            // The field may be an amount, as in `battery < 20`, so the class is not its own.
            None => Hint { truths: Some([UNKNOWN_TRUTH; 2].map(String::from)), ..Hint::default() },
        };
        Some(derived(topic, path, hint))
    }
}

fn has_quantity(hint: &Hint) -> bool {
    hint.quantity.as_ref().is_some_and(|quantity| quantity != NO_QUANTITY)
}

fn derived(topic: String, path: String, hint: Hint) -> Announced {
    Announced { is_derived: true, ..Announced::field(topic, Some(path), hint) }
}

/// The one value of the field for which a template gives this payload.
pub(super) fn sent_for(cases: &Cases, payload: &str) -> Option<String> {
    let mut values =
        cases.listed.iter().filter(|(_, text)| text.eq_ignore_ascii_case(payload)).map(|(value, _)| value);
    match (values.next(), values.next()) {
        (first, _) if cases.otherwise.eq_ignore_ascii_case(payload) => {
            (cases.listed.len() == 1 + usize::from(first.is_some())).then(|| ANY_OTHER.into())
        }
        (Some(value), None) => Some(value.clone()),
        _ => None,
    }
}
