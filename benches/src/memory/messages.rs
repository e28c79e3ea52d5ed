//! The limits on what messages leave behind.

use anyhow::ensure;
use rumqttc::{Publish, QoS};
use serde_json::json;

use super::Filling;
use crate::client::Client;
use crate::queries::word;

/// Messages between two looks at the gateway's counters.
const BATCH: usize = 500;
/// The history, the announcements and the caches forget without a word, so each gets more than its largest limit.
const HISTORY_MESSAGES: usize = 5_000;
const ANNOUNCEMENTS: usize = 25_000;
const SHAPES: usize = 50_000;
/// One client may have only a quarter of the situations' state.
const SITUATION_CLIENTS: usize = 4;
const SITUATIONS_EACH: usize = 10;
/// For each stalled client. It is more than the kernel buffers.
const UNREAD_BYTES: usize = 6 << 20;

fn message(topic: String, payload: serde_json::Value) -> Publish {
    Publish::new(topic, QoS::AtMostOnce, payload.to_string())
}

/// Text that does not compress.
fn noise(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

/// Publishes numbered messages until some are dropped for this reason, and as many again as a quarter of that.
fn until_dropped(
    filling: &mut Filling,
    reason: &str,
    make: impl Fn(usize) -> Publish,
) -> anyhow::Result<String> {
    let count = BATCH
        * filling.until_full(|filling, batch| {
            filling.publisher.publish((batch * BATCH..(batch + 1) * BATCH).map(&make))?;
            Ok(filling.gateway.dropped(reason)? > 0)
        })?;
    // Several limits may share a reason.
    filling.publisher.publish((count..count + count / 4).map(make))?;
    Ok(format!("dropped by {count} messages"))
}

pub fn history(filling: &mut Filling) -> anyhow::Result<String> {
    let make =
        |number| message(format!("history/{}", number % 10), json!({"temp": 20, "trace": noise(4_000)}));
    filling.publisher.publish((0..HISTORY_MESSAGES).map(make))?;
    // The metric is renewed once a second.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    Ok(format!("{} MB kept", filling.gateway.metric("history_bytes")? / 1_000_000))
}

pub fn announcements(filling: &mut Filling) -> anyhow::Result<String> {
    let make = |number| {
        let config = json!({
            "name": format!("{} {}", word(number), "probe ".repeat(40)),
            "state_topic": format!("announced/{number}/state"),
            "device_class": "temperature",
            "unit_of_measurement": "°F",
            "value_template": format!("{{{{ value_json.{} }}}}", word(number)),
            "entity_picture": "x".repeat(1_000),
        });
        message(format!("homeassistant/sensor/{number}/config"), config)
    };
    filling.publisher.publish((0..ANNOUNCEMENTS).map(make))?;
    Ok(format!("{ANNOUNCEMENTS} sent, {} not stored", filling.gateway.dropped("announcements_full")?))
}

pub fn webhook_calls(filling: &mut Filling) -> anyhow::Result<String> {
    until_dropped(filling, "action_failed", |_| {
        message("calls".into(), json!({"call": 1, "trace": "x".repeat(4_000)}))
    })
}

pub fn entities(filling: &mut Filling) -> anyhow::Result<String> {
    until_dropped(filling, "entities_full", |number| {
        message(format!("entities/{number}"), json!({"temp": 20}))
    })
}

/// Each message is from a new source, starts a timer in every situation, and is remembered for the delivery.
pub fn situations(filling: &mut Filling) -> anyhow::Result<String> {
    for number in 0..SITUATION_CLIENTS {
        let mut client = Client::connect(filling.gateway.endpoint(), &format!("situations {number}"), false)?;
        for limit in number * SITUATIONS_EACH..(number + 1) * SITUATIONS_EACH {
            client.subscribe(&format!("$match/co2~ > {limit} ppm for 1 h/stuffy/#"), QoS::AtMostOnce)?;
        }
        filling.subscribers.push(client);
    }
    let make = |number| message(format!("stuffy/{number}"), json!({"co2": 900, "trace": "x".repeat(4_000)}));
    until_dropped(filling, "situation_full", make)
}

pub fn retained(filling: &mut Filling) -> anyhow::Result<String> {
    let make =
        |number| Publish { retain: true, ..message(format!("retained/{number}"), json!({"temp": 20})) };
    until_dropped(filling, "retained_full", make)
}

pub fn shapes(filling: &mut Filling) -> anyhow::Result<String> {
    let mut client = Client::connect(filling.gateway.endpoint(), "shapes", false)?;
    client.subscribe("$match/temperature~ > 500 °C or room~ = kitchen~", QoS::AtMostOnce)?;
    filling.subscribers.push(client);
    let make = |number| {
        message(format!("shapes/{number}"), json!({"temp": 20, word(number): 1, "room": word(number)}))
    };
    filling.publisher.publish((0..SHAPES).map(make))?;
    Ok(format!("{SHAPES} new ones"))
}

/// Each absent session gets messages of its own, until a whole round of them is dropped. A gateway may keep some room
/// for each session after the total is reached.
pub fn backlogs(filling: &mut Filling) -> anyhow::Result<String> {
    let sessions: Vec<_> = (0..filling.sessions).collect();
    filling.until_full(|filling, _| {
        let before = filling.gateway.metric("backlog_bytes")?;
        for burst in sessions.chunks(100) {
            let make = |session| Publish::new(format!("backlog/{session}"), QoS::AtLeastOnce, vec![0; 2_000]);
            let open = filling.producer.send_burst(burst.iter().map(make))?;
            filling.producer.await_acknowledgements(open)?;
        }
        Ok(filling.gateway.metric("backlog_bytes")? <= before)
    })?;
    ensure!(filling.gateway.dropped("backlog_full")? > 0, "nothing was dropped");
    Ok(format!("{} MB wait", filling.gateway.metric("backlog_bytes")? / 1_000_000))
}

/// The messages are small enough to pass a full backlog, as long as the socket takes them.
pub fn unread_output(filling: &mut Filling) -> anyhow::Result<String> {
    let (bytes, before) = (filling.packet_bytes.min(32 << 10), filling.gateway.dropped("backlog_full")?);
    for _ in 0..UNREAD_BYTES / bytes {
        let make = |number| Publish::new(format!("unread/{number}"), QoS::AtMostOnce, vec![0; bytes]);
        filling.producer.publish_all((0..filling.stalled.len()).map(make), drop)?;
    }
    let dropped = filling.gateway.dropped("backlog_full")? - before;
    ensure!(dropped > 0, "nothing was dropped");
    Ok(format!("{dropped} dropped for {} clients", filling.stalled.len()))
}
