//! The limits on what clients hold: sessions, connections, subscriptions and packets that are still arriving.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Context;
use bytes::BytesMut;
use rumqttc::{Connect, LastWill, Packet, Publish, QoS};

use super::{Filling, MEGABYTES};
use crate::client::{Client, Refused};
use crate::queries::word;

/// Enough that their own limits add up to more than the limit for all.
const SUBSCRIBERS: usize = 40;
/// Each also costs the kernel a few megabytes.
const STALLED: usize = 100;
/// More than may wait for their CONNECT.
const PENDING: usize = 1_100;
/// What most connections send of their packet.
const PACKET_START: usize = 32 << 10;

/// A refusal is `None`. Any other failure stays an error.
fn unless_refused<T>(outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<Refused>() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Halves a packet until the gateway takes it.
pub fn packet_bytes(port: u16) -> anyhow::Result<usize> {
    let is_taken = |&bytes: &usize| {
        let message = Publish::new("large", QoS::AtLeastOnce, vec![0; bytes]);
        Client::connect(port, "large", false).and_then(|mut client| client.publish(message)).is_ok()
    };
    (10..=23).rev().map(|power| (1 << power) - 100).find(is_taken).context("no packet is taken")
}

/// Each has a topic of its own, and goes away.
pub fn sessions(filling: &mut Filling) -> anyhow::Result<String> {
    let attempts = filling.until_full(|filling, number| {
        let id = format!("absent {number}");
        let Some(mut client) = unless_refused(Client::connect(filling.gateway.port, &id, true))? else {
            return Ok(true);
        };
        unless_refused(client.subscribe(&format!("backlog/{number}"), QoS::AtLeastOnce))?;
        client.write(&Packet::Disconnect)?;
        Ok(false)
    })?;
    filling.sessions = attempts - 1;
    Ok(format!("refused after {}", filling.sessions))
}

pub fn connections(filling: &mut Filling) -> anyhow::Result<String> {
    filling.until_full(|filling, number| {
        let id = format!("connected {number}");
        let Some(mut client) = unless_refused(Client::connect(filling.gateway.port, &id, false))? else {
            return Ok(true);
        };
        if filling.subscribers.len() < SUBSCRIBERS {
            filling.subscribers.push(client);
        } else if filling.stalled.len() < STALLED {
            client.subscribe(&format!("unread/{}", filling.stalled.len()), QoS::AtMostOnce)?;
            filling.stalled.push(client);
        } else {
            filling.idle.push(client);
        }
        Ok(false)
    })?;
    Ok(format!("refused after {}", filling.gateway.metric("clients")?))
}

/// Queries and filters in turn, until every subscriber is refused both.
pub fn subscriptions(filling: &mut Filling) -> anyhow::Result<String> {
    filling.until_full(|filling, round| {
        let mut is_full = true;
        for (index, client) in filling.subscribers.iter_mut().enumerate() {
            let word = word(round * SUBSCRIBERS + index);
            for filter in
                [format!("$match/{word}~ > {round}, kind = {word}~/quiet/#"), format!("quiet/{word}/+/state")]
            {
                is_full &= unless_refused(client.subscribe(&filter, QoS::AtMostOnce))?.is_none();
            }
        }
        Ok(is_full)
    })?;
    let count = |series| filling.gateway.metric(series);
    Ok(format!("refused after {}, with {} queries", count("subscriptions")?, count("queries")?))
}

/// Every idle connection starts a packet of the largest size, and so do sockets that have not logged in.
pub fn partial_packets(filling: &mut Filling) -> anyhow::Result<String> {
    let (mut publish, mut connect) = (BytesMut::new(), BytesMut::new());
    Publish::new("large", QoS::AtMostOnce, vec![0; filling.packet_bytes]).write(&mut publish)?;
    let will = LastWill::new("large", vec![0; filling.packet_bytes.min(65_000)], QoS::AtMostOnce, false);
    Connect { last_will: Some(will), ..Connect::new("pending") }.write(&mut connect)?;

    // The gateway may stop reading or disconnect, and either is a fair answer.
    let offer = |mut socket: &TcpStream, packet: &[u8], most: usize| {
        socket.set_write_timeout(Some(Duration::from_millis(50)))?;
        anyhow::Ok(socket.write(&packet[..most.min(packet.len() - 1)]).unwrap_or(0))
    };
    // Twice the gateway's memory in packets that lack only their last byte.
    let (nearly_whole, mut sent) = (2 * MEGABYTES * 1_000_000 / filling.packet_bytes, 0);
    for (number, client) in filling.idle.iter().enumerate() {
        sent +=
            offer(client.socket(), &publish, if number < nearly_whole { usize::MAX } else { PACKET_START })?;
    }
    for _ in 0..PENDING {
        let socket = TcpStream::connect(("127.0.0.1", filling.gateway.port))?;
        sent += offer(&socket, &connect, usize::MAX)?;
        filling.pending.push(socket);
    }
    Ok(format!("{} MB sent, of packets of {} kB", sent / 1_000_000, filling.packet_bytes / 1_000))
}
