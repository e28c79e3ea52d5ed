//! The simulated building, whose ground truth is known.

use tildemq_firmware_sim::{Building, DEFAULT_DEVICES, Truth};
use tildemq_plugin::Message;

use crate::rig::{engine, json};

type Holds = fn(f64) -> bool;

const QUERIES: [(&str, &str, Holds); 8] = [
    ("temperature~ > 26 °C", "temperature", |value| value > 26.0 + 1e-9),
    ("temperature~ <= 68 °F", "temperature", |value| value <= 20.0 + 1e-9),
    ("co2~ > 1000 ppm", "co2", |value| value > 1000.0),
    ("power~ > 1 kW", "power", |value| value > 1000.0),
    ("humidity~ >= 55 %", "humidity", |value| value >= 55.0),
    ("battery level~ < 20 %", "battery_level", |value| value < 20.0),
    ("contact~ = open", "contact", |value| value == 1.0),
    ("occupancy~ = true", "occupancy", |value| value == 1.0),
];

fn delivers_exactly_the_right_messages(config: &str, seed: u64, messages: usize) {
    let mut engine = engine(config).unwrap();
    let ids = QUERIES.map(|(query, ..)| engine.subscribe(query).unwrap());
    let mut delivered = [0; QUERIES.len()];
    for publication in Building::new(seed, DEFAULT_DEVICES).take(messages) {
        let event = engine.publish(&Message::new(&publication.topic, &publication.payload, publication.time));
        assert_eq!(event.decode_error(), None, "{}", publication.topic);
        for (index, (query, quantity, holds)) in QUERIES.into_iter().enumerate() {
            let satisfies =
                |truth: &&Truth| truth.quantity == quantity && !truth.internal && holds(truth.value);
            let right: Vec<_> = publication.truth.iter().filter(satisfies).collect();
            let context = || format!("{query}: {}", String::from_utf8_lossy(&event.inspect()));
            assert_eq!(event.matched().any(|id| id == ids[index]), !right.is_empty(), "{}", context());
            delivered[index] += usize::from(!right.is_empty());
            if let Some(delivery) = event.render(ids[index]).filter(|_| index == 0) {
                let value = json(&delivery.payload)["values"]["temperature"].as_f64().unwrap();
                assert!(right.iter().any(|truth| (truth.value - value).abs() < 1e-4), "{}", context());
            }
        }
    }
    assert!(delivered.iter().all(|count| (1..messages / 2).contains(count)), "{delivered:?}");
}

#[test]
fn queries_deliver_exactly_the_right_messages() {
    (1..=3).for_each(|seed| delivers_exactly_the_right_messages("", seed, 15_000));
}

#[test]
fn queries_deliver_exactly_the_right_messages_without_caches() {
    delivers_exactly_the_right_messages("cache_mb = 0", 4, 600);
}
