//! One MQTT connection: the handshake, packet ids and pings.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Remote;
use super::codec::{self, Incoming, Login, Outgoing, PINGREQ};
use super::failure::Failure;
use super::remote_limits::RemoteLimits;
use super::transport::Transport;
use crate::bridge_settings::{self, Protocol};
use crate::store::records::Message;

/// MQTT gives a string's length in 16 bits.
const MAX_STRING_BYTES: usize = u16::MAX as usize;
/// More than the acknowledgements of every packet id, which is all that a broker can be owed.
const MAX_UNSENT_ACKNOWLEDGEMENT_BYTES: usize = 1 << 20;

pub struct Link {
    transport: Transport,
    protocol: Protocol,
    pub limits: RemoteLimits,
    last_packet_id: u16,
    pings_sent: u64,
    pings_answered: u64,
    next_ping: Instant,
    /// How much was waiting to be written after the last PUBLISH.
    backlog_bytes: usize,
}

/// Identifies a sent PUBLISH, to match it with its acknowledgement.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// There is none at QoS 0.
    pub packet_id: Option<u16>,
    /// The number of the first ping that was sent after it.
    ping: u64,
}

impl Link {
    pub async fn connect(
        remote: &Remote,
        node: &bridge_settings::Remote,
        login: &Login<'_>,
    ) -> Result<Link, Failure> {
        let settings = &remote.settings;
        let handshake = async {
            let mut transport = Transport::connect(remote, node).await?;
            Outgoing::connect(settings, login, remote.largest_incoming)
                .write(&mut transport.output)
                .map_err(Failure::of_link)?;
            let answer = read(&mut transport, settings.protocol).await?;
            Ok::<_, Failure>((transport, answer))
        };
        let (transport, answer) = timeout(Duration::from_secs(settings.keep_alive_seconds.into()), handshake)
            .await
            .map_err(|_| Failure::of_link("it did not answer in time"))??;
        let limits = match answer {
            Incoming::ConnAck { reason, has_session, properties } if reason.code == 0 => {
                RemoteLimits::new(settings, has_session, properties.as_deref())
            }
            Incoming::ConnAck { reason, .. } | Incoming::Disconnect(reason) => {
                return Err(Failure::of_link(reason));
            }
            _ => return Err(Failure::of_link("it sent no CONNACK")),
        };
        Ok(Link {
            transport,
            protocol: settings.protocol,
            next_ping: Instant::now() + limits.ping_interval,
            limits,
            last_packet_id: 0,
            pings_sent: 0,
            pings_answered: 0,
            backlog_bytes: 0,
        })
    }

    /// Writes what has been queued, until a packet comes. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Incoming, Failure> {
        let packet = read(&mut self.transport, self.protocol).await?;
        if matches!(packet, Incoming::PingResp) && self.pings_answered < self.pings_sent {
            self.pings_answered += 1;
        }
        Ok(packet)
    }

    /// `None` if it is too large for the other broker.
    pub fn publish(&mut self, mut message: Message) -> Option<Receipt> {
        if message.topic.len() > MAX_STRING_BYTES {
            return None;
        }
        message.retain &= self.limits.supports_retain;
        let packet_id = self.limits.supports_qos_1.then(|| self.next_packet_id());
        self.send(&Outgoing::publish(self.protocol, message, packet_id))?;
        self.backlog_bytes = self.transport.output.len();
        Some(Receipt { packet_id, ping: self.pings_sent + 1 })
    }

    /// Returns the packet id, or `None` if it is too large for the other broker.
    pub fn subscribe(&mut self, filters: &[&str]) -> Option<u16> {
        if filters.iter().any(|filter| filter.len() > MAX_STRING_BYTES) {
            return None;
        }
        let packet_id = self.next_packet_id();
        self.send(&Outgoing::subscribe(self.protocol, filters, packet_id)).and(Some(packet_id))
    }

    /// Does nothing for the id 0, which stands for QoS 0.
    pub fn acknowledge(&mut self, packet_id: u16) -> Result<(), Failure> {
        if self.transport.output.len() > self.backlog_bytes + MAX_UNSENT_ACKNOWLEDGEMENT_BYTES {
            return Err(Failure::of_link("it does not read its acknowledgements"));
        } else if packet_id != 0 {
            Outgoing::puback(packet_id).write(&mut self.transport.output).map_err(Failure::of_link)?;
        }
        Ok(())
    }

    pub fn ping(&mut self) {
        self.transport.output.extend_from_slice(&PINGREQ);
        self.pings_sent += 1;
        self.next_ping = Instant::now() + self.limits.ping_interval;
    }

    pub fn next_ping(&self) -> Instant {
        self.next_ping
    }

    pub fn has_answered_a_ping(&self) -> bool {
        self.pings_answered > 0
    }

    /// Whether the other broker has answered a ping that followed the message, and so has read it.
    pub fn was_read(&self, receipt: Receipt) -> bool {
        self.pings_answered >= receipt.ping
    }

    /// When the link counts as dead unless something is read. A link that silently drops packets gives no error.
    pub fn deadline(&self) -> Instant {
        self.transport.last_read + self.limits.timeout
    }

    fn send(&mut self, packet: &Outgoing) -> Option<()> {
        if packet.size() > self.limits.largest_packet {
            return None;
        }
        packet.write(&mut self.transport.output).ok()
    }

    fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
        self.last_packet_id
    }
}

async fn read(transport: &mut Transport, protocol: Protocol) -> Result<Incoming, Failure> {
    codec::decode(protocol, transport.next().await?)
        .map_err(|error| Failure::of_link(format_args!("it sent a packet that cannot be read: {error}")))
}
