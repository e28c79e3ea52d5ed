//! Clients that would make an unguarded broker grow.

use crate::client::Client;
use crate::gateway::Gateway;
use crate::queries::word;
use crate::transport::Transport;
use anyhow::{anyhow, ensure};
use rumqttc::{Publish, QoS};

use super::number;

const STALLED_BYTES: usize = 200_000_000;
const MESSAGE_BYTES: usize = 1000;
const PEAK_MEGABYTES: f64 = 64.0;
const STEPS: usize = 10;
const TOPICS: usize = 1_000_000;
const QUERIES: usize = 100_000;
/// How much the second half of the churn may add to the memory of the first.
const LEVEL: f64 = 1.05;

pub fn stalled_subscriber(transport: Transport) -> anyhow::Result<()> {
    for (qos, is_persistent) in [(QoS::AtMostOnce, false), (QoS::AtLeastOnce, true)] {
        let folder = tempfile::tempdir()?;
        let (gateway, count) = (Gateway::over(transport, folder.path(), "")?, STALLED_BYTES / MESSAGE_BYTES);
        let mut stalled = Client::connect(gateway.endpoint(), "stalled", is_persistent)?;
        let mut healthy = Client::connect(gateway.endpoint(), "healthy", false)?;
        stalled.subscribe("flood", qos).and(healthy.subscribe("flood", QoS::AtMostOnce))?;
        let reader = std::thread::spawn(move || {
            (0..count)
                .take_while(|&next| {
                    healthy.receive(|message| number(&message.payload)).is_ok_and(|n| n == Some(next))
                })
                .count()
        });
        let messages =
            (0..count).map(|number| Publish::new("flood", qos, format!("{number:MESSAGE_BYTES$}")));
        Client::connect(gateway.endpoint(), "flood", false)?.publish_all(messages, drop)?;
        let received = reader.join().map_err(|_| anyhow!("the reader failed"))?;
        let (peak, dropped) = (gateway.process.megabytes("VmHWM")?, gateway.dropped("backlog_full")?);
        println!(
            "  {qos:?}: peak {peak:.1} MB, {dropped} dropped for the stalled one; another got {received} of {count} in order"
        );
        ensure!(peak <= PEAK_MEGABYTES && received == count && dropped > 0);
    }
    Ok(())
}

pub fn churn(transport: Transport) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::over(transport, folder.path(), "")?;
    let mut client = Client::connect(gateway.endpoint(), "churn", false)?;
    client.subscribe("$match/temperature~ > 500 °C or room~ = kitchen~", QoS::AtMostOnce)?;
    let mut sizes = Vec::new();
    for step in 0..STEPS {
        let share = |total: usize| step * total / STEPS..(step + 1) * total / STEPS;
        let message = |number| {
            let payload = format!(r#"{{"temp": 20, "{}": 1}}"#, word(number));
            Publish {
                retain: number % 4 == 0,
                ..Publish::new(format!("churn/{number}"), QoS::AtMostOnce, payload)
            }
        };
        client.publish_all(share(TOPICS).map(message), drop)?;
        for number in share(QUERIES) {
            let filter = format!("$match/{0}~ > {number}, kind = {0}~/probe", word(number));
            client.subscribe(&filter, QoS::AtMostOnce)?;
            client.write(&rumqttc::Packet::Publish(Publish::new(
                "probe",
                QoS::AtMostOnce,
                r#"{"kind": "probe"}"#,
            )))?;
            client.unsubscribe(&filter)?;
        }
        sizes.push(gateway.process.megabytes("VmRSS")?);
    }
    println!("  MB after each tenth of {TOPICS} topics and keys, and {QUERIES} queries: {sizes:.1?}");
    ensure!(gateway.metric("queries")? == 1 && sizes[STEPS - 1] <= LEVEL * sizes[STEPS / 2 - 1]);
    Ok(())
}
