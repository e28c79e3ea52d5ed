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
use crate::transport::{Endpoint, Transport};

/// Enough that their own limits add up to more than the limit for all.
const SUBSCRIBERS: usize = 40;
/// Each also costs the kernel a few megabytes.
const STALLED: usize = 100;
/// More than may wait for their CONNECT.
const PENDING: usize = 1_100;
/// What most connections send of their packet.
const PACKET_START: usize = 32 << 10;
const WILL_BYTES: usize = 65_000;
/// The most that a TLS record holds.
const RECORD_BYTES: usize = 16 << 10;

/// A refusal is `None`. Any other failure stays an error.
fn unless_refused<T>(outcome: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<Refused>() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Halves a packet until the gateway takes it.
pub fn packet_bytes(to: Endpoint) -> anyhow::Result<usize> {
    let is_taken = |&bytes: &usize| {
        let message = Publish::new("large", QoS::AtLeastOnce, vec![0; bytes]);
        Client::connect(to, "large", false).and_then(|mut client| client.publish(message)).is_ok()
    };
    (10..=23).rev().map(|power| (1 << power) - 100).find(is_taken).context("no packet is taken")
}

/// Each has a topic of its own, and goes away.
pub fn sessions(filling: &mut Filling) -> anyhow::Result<String> {
    let attempts = filling.until_full(|filling, number| {
        let id = format!("absent {number}");
        let Some(mut client) = unless_refused(Client::connect(filling.gateway.endpoint(), &id, true))? else {
            return Ok(true);
        };
        unless_refused(client.subscribe(&format!("backlog/{number}"), QoS::AtLeastOnce))?;
        client.write(&Packet::Disconnect)?;
        Ok(false)
    })?;
    filling.sessions = attempts - 1;
    Ok(format!("refused after {}", filling.sessions))
}

pub fn wills(filling: &mut Filling) -> anyhow::Result<String> {
    let attempts = filling.until_full(|filling, number| {
        let last_will = Some(LastWill::new("will", vec![0; WILL_BYTES], QoS::AtMostOnce, false));
        let request = Connect { last_will, keep_alive: 0, ..Connect::new(format!("will {number}")) };
        let outcome = Client::connect_with(filling.gateway.endpoint(), request, Duration::from_secs(60));
        Ok(unless_refused(outcome)?.map(|client| filling.idle.push(client)).is_none())
    })?;
    Ok(format!("refused after {}", attempts - 1))
}

pub fn connections(filling: &mut Filling) -> anyhow::Result<String> {
    filling.until_full(|filling, number| {
        let id = format!("connected {number}");
        let Some(mut client) = unless_refused(Client::connect(filling.gateway.endpoint(), &id, false))?
        else {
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
    let will = LastWill::new("large", vec![0; filling.packet_bytes.min(WILL_BYTES)], QoS::AtMostOnce, false);
    Connect { last_will: Some(will), ..Connect::new("pending") }.write(&mut connect)?;

    // Over TLS each also leaves a record unfinished, and the others never finish their ClientHello.
    let is_tls = filling.gateway.endpoint().transport == Transport::Tls;
    let unfinished_record = if is_tls { records(23, &[0; RECORD_BYTES]) } else { Vec::new() };
    let hello = [&[1, 0, 0xfa, 0][..], &[0; 0xfa00]].concat();
    let opening = if is_tls { records(22, &hello) } else { connect.into() };

    // The gateway may stop reading or disconnect, and either is a fair answer.
    let timeout = Some(Duration::from_millis(50));
    let offer = |mut socket: &TcpStream, bytes: &[u8]| {
        socket.write(&bytes[..bytes.len().saturating_sub(1)]).unwrap_or(0)
    };
    // Twice the gateway's memory in packets that lack only their last byte.
    let (nearly_whole, mut sent) = (2 * MEGABYTES * 1_000_000 / filling.packet_bytes, 0);
    for (number, client) in filling.idle.iter_mut().enumerate() {
        let length = if number < nearly_whole { publish.len() - 1 } else { PACKET_START };
        client.socket().set_write_timeout(timeout)?;
        if client.send_bytes(&publish[..length]).is_ok() {
            sent += length + offer(client.socket(), &unfinished_record);
        }
    }
    for _ in 0..PENDING {
        let socket = TcpStream::connect(("127.0.0.1", filling.gateway.port))?;
        socket.set_write_timeout(timeout)?;
        sent += offer(&socket, &opening);
        filling.pending.push(socket);
    }
    Ok(format!("{} MB sent, of packets of {} kB", sent / 1_000_000, filling.packet_bytes / 1_000))
}

/// These bytes in TLS records of a content type, as in RFC 8446, section 5.1.
fn records(content_type: u8, bytes: &[u8]) -> Vec<u8> {
    let record = |fragment: &[u8]| {
        [&[content_type, 3, 3][..], &(fragment.len() as u16).to_be_bytes(), fragment].concat()
    };
    bytes.chunks(RECORD_BYTES).flat_map(record).collect()
}
