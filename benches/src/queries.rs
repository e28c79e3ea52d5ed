//! The standing queries of the benchmarks, on the simulator's traffic.

use tildemq_firmware_sim::Publication;
use tildemq_plugin::{Engine, Message, QueryId, Table};

/// Each pairs an approximate predicate with an exact one. All 100 differ.
pub fn hundred() -> Vec<String> {
    let pairs = |step: usize| {
        let room = ["bathroom", "kitchen", "meeting room", "office", "storeroom"][step % 5];
        let device = ["laptop", "heater", "refrigerator", "thermometer", "pump"][step % 5];
        [
            format!("temperature~ > {} °C, linkquality > 20", 20 + step),
            format!("temperature~ > {} °F, TempUnit = F", 68 + 2 * step),
            format!("humidity~ > {} %, battery > 10", 40 + 3 * step),
            format!("co2~ > {} ppm, floor = {}", 500 + 100 * step, step % 3),
            format!("power~ > {} W, voltage > 200", 50 + 150 * step),
            format!("energy~ > {step} kWh, output = true"),
            format!("battery level~ < {} %, linkquality > 20", 10 + 8 * step),
            format!("contact~ = open, battery > {}", 5 * step),
            format!("room~ = {room}~, device != node {step}"),
            format!("appliance~ = {device}~, room != room {step}"),
        ]
    };
    (0..10).flat_map(pairs).collect()
}

/// The hundred, and then others on the same terms that match nothing. All differ. In most of the others one predicate
/// often holds, and it is as often the exact one as not, so that no fixed choice of what to test first does well.
pub fn many(count: usize) -> Vec<String> {
    let others = |step: usize| {
        let (number, place) = (step as f64, ["garage", "attic", "cellar", "gym", "chapel"][step % 5]);
        [
            format!("temperature~ > {} °C, linkquality > {}", 120.0 + number / 100.0, number / 100.0),
            format!("temperature~ > {} °F, TempUnit = F", 250.0 + number / 100.0),
            format!("humidity~ > {} %, battery > {}", number / 100.0, 101 + step),
            format!("co2~ > {} ppm, floor = {}", 400.0 + number / 10.0, 50 + step),
            format!("power~ > {} kW, voltage > 200", 100 + step),
            format!("energy~ > {} MWh, output = true", 1000 + step),
            format!("battery level~ < {} %, linkquality > 20", number / 1e4),
            format!("contact~ = open, battery > {}", 101 + step),
            format!("room~ = {place} {}~, device != node {step}", 1000 + step),
            format!("temperature~ > 18 °C, room = {place} {step}"),
        ]
    };
    hundred().into_iter().chain((0..).flat_map(others)).take(count).collect()
}

/// An engine with these settings and queries.
pub fn engine(settings: &str, queries: &[String]) -> anyhow::Result<(Engine, Vec<QueryId>)> {
    let mut engine = Engine::new(&toml::from_str(settings)?, Table::builtin())?;
    let ids = subscribe(&mut engine, queries)?;
    Ok((engine, ids))
}

/// Returns each query's id.
pub fn subscribe(engine: &mut Engine, queries: &[String]) -> anyhow::Result<Vec<QueryId>> {
    Ok(queries.iter().map(|query| engine.subscribe(query)).collect::<Result<_, _>>()?)
}

/// For each event, the positions of the queries that it matches.
pub fn matches(engine: &mut Engine, ids: &[QueryId], events: &[Publication]) -> Vec<Vec<usize>> {
    let of_event = |sent: &Publication| {
        let event = engine.publish(&Message::new(&sent.topic, &sent.payload, sent.time));
        let mut positions: Vec<_> =
            event.matched().filter_map(|id| ids.iter().position(|one| *one == id)).collect();
        positions.sort_unstable();
        positions
    };
    events.iter().map(of_event).collect()
}

/// A different word of letters for each number.
pub fn word(number: usize) -> String {
    format!("q{number}")
        .bytes()
        .map(|byte| char::from(if byte == b'q' { byte } else { byte - b'0' + b'a' }))
        .collect()
}
