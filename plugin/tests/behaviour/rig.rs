//! Two engines that hear the same messages and must agree: one with caches, and one without.

use std::time::{Duration, SystemTime};

use serde_json::Value;
use tildemq_plugin::{Delivery, Engine, Message, QueryId, Settings, Site, Table};

/// When every message arrives: 2026-03-02T09:00:00Z.
pub fn arrival() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_772_442_000)
}

pub fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

pub fn engine(config: &str) -> Result<Engine, String> {
    let settings: Settings = toml::from_str(config).map_err(|error| error.to_string())?;
    Engine::new(&settings, Table::builtin()).map_err(|error| error.to_string())
}

pub struct Rig {
    engines: [(Engine, Option<QueryId>); 2],
}

pub struct Heard {
    pub inspection: Value,
    pub delivery: Option<Delivery>,
}

impl Rig {
    pub fn new(config: &str) -> Rig {
        let zone = if config.contains("zone =") { "" } else { "zone = 'UTC'" };
        let engine = |cache_mb| (engine(&format!("cache_mb = {cache_mb}\n{zone}\n{config}")).unwrap(), None);
        Rig { engines: [24, 0].map(engine) }
    }

    pub fn set_site(&mut self, site: &Site) {
        self.engines.iter_mut().for_each(|(engine, _)| drop(engine.set_site(site.clone())));
    }

    /// Takes the place of the last query.
    pub fn ask(&mut self, query: &str) {
        for (engine, standing) in &mut self.engines {
            let id = engine.subscribe(query).unwrap_or_else(|error| panic!("{query}: {error}"));
            standing.replace(id).into_iter().for_each(|old| engine.unsubscribe(old));
        }
    }

    pub fn publish(&mut self, topic: &str, payload: &[u8], tags: &[String]) -> Heard {
        let message = Message::new(topic, payload, arrival()).with_tags(tags);
        // The first engine hears it twice, the second time from its caches.
        let [first, again, uncached] = [0, 0, 1].map(|index| {
            let (engine, query) = &mut self.engines[index];
            engine.is_prepared_for(&message);
            let event = engine.publish(&message);
            let delivery = query.and_then(|query| event.render(query));
            assert_eq!(event.matched().next(), query.filter(|_| delivery.is_some()), "{topic}");
            Heard { inspection: json(&event.inspect()), delivery }
        });
        for other in [again, uncached] {
            assert_eq!(first.inspection, other.inspection);
            assert_eq!(
                first.delivery.as_ref().map(|d| &d.payload),
                other.delivery.as_ref().map(|d| &d.payload)
            );
        }
        first
    }

    pub fn deliver(&mut self, query: &str, topic: &str, payload: &str) -> Delivery {
        self.ask(query);
        self.publish(topic, payload.as_bytes(), &[]).delivery.unwrap_or_else(|| panic!("{query}: {payload}"))
    }

    pub fn explain(&self, query: &str, may_read: impl Fn(&str) -> bool) -> Value {
        let [cached, uncached] =
            self.engines.each_ref().map(|(engine, _)| json(&engine.explain(query, &may_read)));
        assert_eq!(cached, uncached);
        cached
    }
}

/// A reading's value and unit, as in `21.5 °C`, with the value to six digits.
pub fn amount(reading: &Value) -> String {
    let value = match &reading["value"] {
        _ if reading["suspect"] == true => return "suspect".into(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.5e}", number.as_f64().unwrap()).parse::<f64>().unwrap().to_string()
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    reading["unit"].as_str().map_or(value.clone(), |unit| format!("{value} {unit}"))
}
