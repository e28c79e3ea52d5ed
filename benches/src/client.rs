//! A blocking MQTT 3.1.1 client that does only what it is told, so that it can stall, and hides no loss by retrying.

use std::net::TcpStream;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::BytesMut;
use rumqttc::{
    Connect, ConnectReturnCode, Packet, PubAck, Publish, QoS, Subscribe, SubscribeReasonCode, Unsubscribe,
};
use tildemq_firmware_sim::Publication;

use crate::transport::{Endpoint, Stream};

const LARGEST_PACKET: usize = 1 << 24;
const TIMEOUT: Duration = Duration::from_secs(120);
/// How many messages at QoS 1 are sent ahead of their acknowledgements.
const WINDOW: usize = 50;

/// The error for a CONNACK or SUBACK that says no.
#[derive(Debug)]
pub struct Refused(String);

impl std::fmt::Display for Refused {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} was refused", self.0)
    }
}

impl std::error::Error for Refused {}

/// A message of the simulator's.
pub fn as_publish(sent: &Publication, qos: QoS) -> Publish {
    Publish { retain: sent.retain, ..Publish::new(&sent.topic, qos, sent.payload.clone()) }
}

/// One connection.
pub struct Client {
    stream: Stream,
    unread: BytesMut,
    unsent: BytesMut,
}

impl Client {
    /// Connects with a clean session, or a persistent one.
    pub fn connect(to: impl Into<Endpoint>, id: &str, is_persistent: bool) -> anyhow::Result<Client> {
        let request = Connect { clean_session: !is_persistent, keep_alive: 3600, ..Connect::new(id) };
        Client::connect_with(to, request, TIMEOUT)
    }

    /// Sends this CONNECT. No read or write waits longer than `timeout`.
    pub fn connect_with(
        to: impl Into<Endpoint>,
        request: Connect,
        timeout: Duration,
    ) -> anyhow::Result<Client> {
        let stream = Stream::open(to.into(), timeout)?;
        let mut client = Client { stream, unread: BytesMut::new(), unsent: BytesMut::new() };
        client.write(&Packet::Connect(request))?;
        let Packet::ConnAck(answer) = client.read()? else { bail!("expected a CONNACK") };
        ensure!(answer.code == ConnectReturnCode::Success, Refused(format!("CONNECT ({:?})", answer.code)));
        Ok(client)
    }

    /// For sending what is no whole packet.
    pub fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }

    /// The same, inside TLS or WebSocket.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.stream.send(bytes)
    }

    /// Sends one packet.
    pub fn write(&mut self, packet: &Packet) -> anyhow::Result<()> {
        self.queue(packet)?;
        self.flush()
    }

    /// Holds a packet back until the next write, or until a read has to wait.
    pub fn queue(&mut self, packet: &Packet) -> anyhow::Result<()> {
        // The encoder assumes an empty buffer.
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, LARGEST_PACKET)?;
        self.unsent.unsplit(bytes);
        Ok(())
    }

    /// Sends what is queued, in one write.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        self.stream.send(&std::mem::take(&mut self.unsent))
    }

    /// Waits for one packet.
    pub fn read(&mut self) -> anyhow::Result<Packet> {
        loop {
            match Packet::read(&mut self.unread, LARGEST_PACKET) {
                Err(rumqttc::mqttbytes::Error::InsufficientBytes(_)) => {}
                packet => return Ok(packet?),
            }
            self.flush()?;
            self.stream.receive(&mut self.unread)?;
        }
    }

    /// Waits for the answer, which shows that the broker has read all that was sent before.
    pub fn ping(&mut self) -> anyhow::Result<()> {
        self.write(&Packet::PingReq)?;
        while self.read()? != Packet::PingResp {}
        Ok(())
    }

    /// Waits for the grant, and passes over messages that come first.
    pub fn subscribe(&mut self, filter: &str, qos: QoS) -> anyhow::Result<()> {
        self.write(&Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, qos) }))?;
        loop {
            if let Packet::SubAck(answer) = self.read()? {
                ensure!(answer.return_codes == [SubscribeReasonCode::Success(qos)], Refused(filter.into()));
                return Ok(());
            }
        }
    }

    /// Waits for the answer, and passes over messages that come first.
    pub fn unsubscribe(&mut self, filter: &str) -> anyhow::Result<()> {
        self.write(&Packet::Unsubscribe(Unsubscribe { pkid: 1, ..Unsubscribe::new(filter) }))?;
        while !matches!(self.read()?, Packet::UnsubAck(_)) {}
        Ok(())
    }

    /// Publishes each at its QoS, and tells of each acknowledgement, with the message's position.
    pub fn publish_all(
        &mut self,
        messages: impl Iterator<Item = Publish>,
        mut acknowledged: impl FnMut(usize),
    ) -> anyhow::Result<()> {
        let mut open = std::collections::VecDeque::new();
        let mut messages = messages.enumerate().peekable();
        while let Some((position, mut message)) = messages.next() {
            if message.qos != QoS::AtMostOnce {
                message.pkid = (position % 60_000 + 1) as u16;
                open.push_back((position, message.pkid));
            }
            self.write(&Packet::Publish(message))?;
            let most_open = if messages.peek().is_some() { WINDOW } else { 0 };
            while open.len() > most_open
                && let Some((position, id)) = open.pop_front()
            {
                ensure!(
                    self.read()? == Packet::PubAck(PubAck::new(id)),
                    "an acknowledgement is out of order"
                );
                acknowledged(position);
            }
        }
        self.ping()
    }

    /// Publishes one message, and waits for its PUBACK if it has QoS 1.
    pub fn publish(&mut self, message: Publish) -> anyhow::Result<()> {
        let open = self.send_burst([message])?;
        self.await_acknowledgements(open)
    }

    /// Sends the messages in one write, and returns how many acknowledgements are due.
    pub fn send_burst(&mut self, messages: impl IntoIterator<Item = Publish>) -> anyhow::Result<u16> {
        let mut open = 0;
        for mut message in messages {
            if message.qos != QoS::AtMostOnce {
                open += 1;
                message.pkid = open;
            }
            self.queue(&Packet::Publish(message))?;
        }
        self.flush()?;
        Ok(open)
    }

    /// Reads the PUBACKs of a burst.
    pub fn await_acknowledgements(&mut self, count: u16) -> anyhow::Result<()> {
        for id in 1..=count {
            ensure!(self.read()? == Packet::PubAck(PubAck::new(id)), "an acknowledgement is out of order");
        }
        Ok(())
    }

    /// Waits for a message, shows it to `take`, and only then acknowledges it. Messages that arrived together are
    /// acknowledged together.
    pub fn receive<T>(&mut self, take: impl FnOnce(&Publish) -> T) -> anyhow::Result<T> {
        let Packet::Publish(message) = self.read()? else { bail!("expected a message") };
        let taken = take(&message);
        if message.qos != QoS::AtMostOnce {
            self.queue(&Packet::PubAck(PubAck::new(message.pkid)))?;
        }
        if self.unread.is_empty() {
            self.flush()?;
        }
        Ok(taken)
    }
}
