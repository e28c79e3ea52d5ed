//! The fleet, against the broker's side of MQTT on a loopback socket.

use std::time::Duration;

use bytes::BytesMut;
use rumqttc::{ConnAck, Connect, ConnectReturnCode, Packet, Publish};
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES, Fleet};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub struct Peer {
    stream: TcpStream,
    unread: BytesMut,
}

impl Peer {
    pub async fn accept(listener: &TcpListener, answer: ConnectReturnCode) -> (Self, Connect) {
        let mut peer = Self { stream: listener.accept().await.unwrap().0, unread: BytesMut::new() };
        let Some(Packet::Connect(connect)) = peer.next().await else { panic!("no CONNECT") };
        peer.send(Packet::ConnAck(ConnAck::new(answer, false))).await;
        (peer, connect)
    }

    pub async fn send(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, usize::MAX).unwrap();
        self.stream.write_all(&bytes).await.unwrap();
    }

    pub async fn next(&mut self) -> Option<Packet> {
        loop {
            if let Ok(packet) = Packet::read(&mut self.unread, 4096) {
                return Some(packet);
            }
            if self.stream.read_buf(&mut self.unread).await.unwrap() == 0 {
                return None;
            }
        }
    }

    /// Everything published, and whether a DISCONNECT ended it.
    async fn read_to_end(mut self) -> (Vec<Publish>, bool) {
        let mut published = Vec::new();
        loop {
            match self.next().await {
                Some(Packet::Publish(publish)) => published.push(publish),
                last => return (published, last == Some(Packet::Disconnect)),
            }
        }
    }
}

async fn listen() -> (TcpListener, Fleet) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let fleet = Fleet { port: listener.local_addr().unwrap().port(), ..Fleet::default() };
    (listener, fleet)
}

async fn receive(listener: &TcpListener) -> (Vec<Publish>, bool) {
    Peer::accept(listener, ConnectReturnCode::Success).await.0.read_to_end().await
}

#[tokio::test]
async fn publishes_exactly_the_buildings_first_messages() {
    let (listener, fleet) = listen().await;
    let fleet = Fleet { seed: 9, rate: f64::INFINITY, count: Some(2000), ..fleet };
    let (outcome, (published, said_goodbye)) = tokio::join!(tokio::spawn(fleet.run()), receive(&listener));
    outcome.unwrap().unwrap();
    assert!(said_goodbye);
    assert_eq!(published.len(), 2000);
    for (sent, expected) in published.iter().zip(Building::new(9, DEFAULT_DEVICES)) {
        assert_eq!((&sent.topic, sent.retain), (&expected.topic, expected.retain));
        let has_timestamp = ["/SENSOR", "/up", "/switch:0", "/rpc", "_logger/telemetry"]
            .iter()
            .any(|end| sent.topic.ends_with(end));
        assert!(has_timestamp || sent.payload == expected.payload, "{}", sent.topic);
    }
}

#[tokio::test]
async fn the_duration_ends_even_a_long_wait_for_the_next_message() {
    let (listener, fleet) = listen().await;
    let fleet = Fleet { rate: 0.001, duration: Some(Duration::from_millis(200)), ..fleet };
    let (outcome, (published, said_goodbye)) = tokio::join!(fleet.run(), receive(&listener));
    outcome.unwrap();
    assert_eq!((published.len(), said_goodbye), (1, true));
}

#[tokio::test]
async fn reconnects_announces_again_and_stops_when_dropped() {
    let (listener, fleet) = listen().await;
    let broker = async {
        let (mut first, _) = Peer::accept(&listener, ConnectReturnCode::Success).await;
        let opening = first.next().await;
        assert!(matches!(opening, Some(Packet::Publish(_))));
        drop(first);
        Peer::accept(&listener, ConnectReturnCode::ServiceUnavailable).await;
        let (mut second, _) = Peer::accept(&listener, ConnectReturnCode::Success).await;
        assert_eq!(second.next().await, opening);
        second
    };
    let peer = tokio::select! {
        outcome = fleet.run() => panic!("stopped with {outcome:?}"),
        peer = broker => peer,
    };
    let (_, said_goodbye) = peer.read_to_end().await;
    assert!(!said_goodbye);
}

#[tokio::test]
async fn a_refused_password_is_not_tried_again() {
    let (listener, fleet) = listen().await;
    let fleet = Fleet { credentials: Some(("sim".into(), "wrong".into())), ..fleet };
    let (outcome, (_, connect)) =
        tokio::join!(fleet.run(), Peer::accept(&listener, ConnectReturnCode::NotAuthorized));
    assert!(connect.login.unwrap().validate("sim", "wrong"));
    assert!(outcome.unwrap_err().to_string().ends_with("check the user name and password"));
}

#[tokio::test]
async fn says_what_is_wrong() {
    // Bound but not listening: the port is ours, and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let fleet = Fleet { port, patience: Duration::ZERO, ..Fleet::default() };
    for (fleet, expected) in [
        (Fleet { devices: 0, ..fleet.clone() }, "the number of devices must be"),
        (Fleet { devices: usize::MAX, ..fleet.clone() }, "the number of devices must be"),
        (Fleet { rate: 0.0, ..fleet.clone() }, "the rate must be"),
        (Fleet { rate: f64::NAN, ..fleet.clone() }, "the rate must be"),
        (fleet, &format!("cannot connect to 127.0.0.1:{port}: Connection refused")),
    ] {
        let error = fleet.run().await.unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
