//! A bridge over a link that is cut and that swallows traffic, with a crash of the gateway in the outage.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::client::Client;
use crate::gateway::Gateway;
use crate::peers;
use crate::proxy::Proxy;
use anyhow::{anyhow, ensure};
use rumqttc::{Publish, QoS};

use super::number;

const MESSAGES: usize = 50_000;
const TIMEOUT: Duration = Duration::from_secs(300);

pub fn to_rumqttd() -> anyhow::Result<()> {
    run(peers::rumqttd()?, "3.1.1")
}

pub fn to_mosquitto() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (port, _process) = peers::mosquitto(folder.path())?;
    run(port, "5")
}

fn run(upstream: u16, protocol: &str) -> anyhow::Result<()> {
    static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    ARRIVED.store(0, Ordering::Relaxed);
    let (runtime, folder) = (tokio::runtime::Runtime::new()?, tempfile::tempdir()?);
    let link = runtime.block_on(Proxy::to(upstream))?;
    let config = format!(
        "[[bridge]]\nname = 'up'\naddress = 'mqtt://127.0.0.1:{}'\nprotocol = '{protocol}'\n\
         keep_alive_seconds = 5\nprefix = 'site'\nout = ['meter']",
        link.port
    );
    let mut far = Client::connect(upstream, "far", false)?;
    far.subscribe("site/meter", QoS::AtMostOnce)?;
    let reader = std::thread::spawn(move || -> anyhow::Result<usize> {
        let mut repeats = 0;
        while let next @ ..MESSAGES = ARRIVED.load(Ordering::Relaxed) {
            let found = far.receive(|message| number(&message.payload))?;
            ensure!(found <= Some(next), "{found:?} came before {next}");
            repeats += usize::from(found < Some(next));
            ARRIVED.fetch_add(usize::from(found == Some(next)), Ordering::Relaxed);
        }
        Ok(repeats)
    });
    let arrives = |count| wait_until(|| Ok(ARRIVED.load(Ordering::Relaxed) >= count || reader.is_finished()));
    let notices =
        |gateway: &Gateway| wait_until(|| Ok(gateway.metric(r#"bridge_connected{bridge="up"}"#)? == 0));

    link.restore();
    let gateway = Gateway::start(folder.path(), &config)?;
    publish(&gateway, 0)?;
    arrives(2_000)?;
    link.swallow();
    publish(&gateway, 1)?;
    notices(&gateway)?;
    link.cut();
    publish(&gateway, 2)?;
    drop(gateway);

    let gateway = Gateway::start(folder.path(), &config)?;
    publish(&gateway, 3)?;
    link.restore();
    arrives(25_000)?;
    link.cut();
    notices(&gateway)?;
    link.restore();
    arrives(30_000)?;
    link.swallow();
    publish(&gateway, 4)?;
    link.restore();
    arrives(MESSAGES)?;
    let repeats = reader.join().map_err(|_| anyhow!("the reader failed"))??;
    println!("  MQTT {protocol}: all {MESSAGES} arrived, in order; {repeats} came twice");
    Ok(())
}

/// Publishes one fifth, at QoS 0 and 1 in turn. It ends on an acknowledged one.
fn publish(gateway: &Gateway, fifth: usize) -> anyhow::Result<()> {
    let message = |number: usize| {
        Publish::new("meter", [QoS::AtMostOnce, QoS::AtLeastOnce][number % 2], number.to_string())
    };
    Client::connect(gateway.port, "meter", false)?
        .publish_all((fifth * MESSAGES / 5..(fifth + 1) * MESSAGES / 5).map(message), drop)
}

fn wait_until(is_done: impl Fn() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let start = Instant::now();
    while !is_done()? {
        ensure!(start.elapsed() < TIMEOUT, "the bridge is stuck");
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
