//! An MQTT 5 client that does only what it is told, packet by packet: it can stall, or fail to acknowledge.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::{
    self, Connect, ConnectProperties, DisconnectReasonCode, Filter, LastWill, Packet, Publish, Subscribe,
};
use rumqttc::v5::mqttbytes::{Error, QoS};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Login, TIMEOUT};

pub struct Stepper {
    socket: TcpStream,
    unread: BytesMut,
}

impl Stepper {
    /// Sends the CONNECT and no more.
    pub async fn send_connect(port: u16, login: Login) -> Stepper {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut stepper = Stepper { socket, unread: BytesMut::new() };
        let properties =
            ConnectProperties { session_expiry_interval: Some(login.session_expiry), ..Default::default() };
        let connect = Connect {
            keep_alive: login.keep_alive,
            client_id: login.id,
            clean_start: login.clean,
            properties: Some(properties),
        };
        let will =
            login.will.map(|will| LastWill::new(will.topic, will.payload, will.qos, will.retain, None));
        let credentials = login.credentials.map(|(user, password)| v5::Login::new(user, password));
        stepper.write(Packet::Connect(connect, will, credentials)).await;
        stepper
    }

    pub async fn connect(port: u16, login: Login) -> Stepper {
        let mut stepper = Stepper::send_connect(port, login).await;
        assert!(matches!(stepper.read().await, Some(Packet::ConnAck(_))));
        stepper
    }

    /// Subscribes at QoS 2.
    pub async fn subscribe(&mut self, filter: &str) {
        let subscribe = Subscribe { pkid: 1, ..Subscribe::new(Filter::new(filter, QoS::ExactlyOnce), None) };
        self.write(Packet::Subscribe(subscribe)).await;
        assert!(matches!(self.read().await, Some(Packet::SubAck(_))));
    }

    pub async fn write(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, None).unwrap();
        self.write_bytes(&bytes).await;
    }

    pub async fn write_bytes(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).await.unwrap();
    }

    /// The next packet, or `None` when the gateway has closed the connection.
    pub async fn read(&mut self) -> Option<Packet> {
        loop {
            match Packet::read(&mut self.unread, None) {
                Err(Error::InsufficientBytes(_)) => {}
                packet => return Some(packet.unwrap()),
            }
            let read = tokio::time::timeout(TIMEOUT, self.socket.read_buf(&mut self.unread)).await;
            read.expect("the gateway sent nothing").ok().filter(|&count| count > 0)?;
        }
    }

    pub async fn message(&mut self) -> Publish {
        match self.read().await {
            Some(Packet::Publish(message)) => message,
            other => panic!("expected a message, got {other:?}"),
        }
    }

    /// Waits for a DISCONNECT with a reason string, and then for the connection to end.
    pub async fn disconnected(mut self) -> DisconnectReasonCode {
        let packet = match self.read().await {
            Some(Packet::Disconnect(packet)) => packet,
            other => panic!("expected a DISCONNECT, got {other:?}"),
        };
        let reason = packet.properties.and_then(|properties| properties.reason_string);
        assert!(reason.is_some_and(|reason| !reason.is_empty()), "{:?}", packet.reason_code);
        assert_eq!(self.read().await, None);
        packet.reason_code
    }

    /// Ends the connection with a TCP reset, as a device that loses power and returns does.
    pub fn reset(self) {
        self.socket.set_zero_linger().unwrap();
    }
}
