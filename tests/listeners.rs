//! TLS, client certificates and WebSocket.

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use rumqttc::{Connect, ConnectReturnCode, Packet, Publish, Subscribe};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Bytes, Message};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

const TLS: &str = "[[listener]]\naddress = '127.0.0.1:0'\ncertificate = 'server.pem'\nkey = 'server.key'\n";
const WEBSOCKET: &str = "[[listener]]\naddress = '127.0.0.1:0'\nwebsocket = true\n";

async fn is_let_in(gateway: &Gateway, tls: Option<std::sync::Arc<rustls::ClientConfig>>) -> bool {
    Client::try_connect(gateway.port, Login { tls, ..Login::new(V5, "visitor") }).await.is_some()
}

#[tokio::test]
async fn tls_carries_both_versions_and_a_reload_renews_its_certificate() {
    let (site, old, new) = (Site::with_users(TLS, &["ann"]), Authority::new(), Authority::new());
    let login = |version, authority: &Authority| Login {
        tls: authority.client(None),
        ..Login::new(version, &format!("{version:?}")).user("ann", "ann")
    };
    old.issue_to(&site, "server");
    let mut gateway = site.start();
    let mut subscriber = gateway.login(login(V3, &old)).await;
    subscriber.subscribe("a").await;
    assert!(!is_let_in(&gateway, old.client(None)).await && !is_let_in(&gateway, None).await);

    new.issue_to(&site, "server");
    gateway.reload();
    gateway.login(login(V5, &new)).await.publish("a", vec![7; 1 << 20]).await;
    assert_eq!(subscriber.only().await.payload, vec![7; 1 << 20]);
}

#[tokio::test]
async fn a_client_certificate_is_needed_and_names_the_user() {
    let rules = "[[access]]\nread = ['own/%u']";
    let site = Site::new(&format!("{TLS}client_ca = 'ca.pem'\nclient_crl = 'ca.crl'\n{rules}"));
    let (ours, theirs) = (Authority::new(), Authority::new());
    ours.issue_to(&site, "server");
    site.write("ca.pem", ours.pem());
    site.write("ca.crl", ours.revoking("stolen"));
    let gateway = site.start();
    let login = Login { tls: ours.client(Some((&ours, "pump"))), ..Login::new(V3, "c").user("admin", "") };
    let mut pump = gateway.login(login).await;
    assert!(!pump.is_refused("own/pump").await && pump.is_refused("own/admin").await);
    for identity in [None, Some((&theirs, "pump")), Some((&ours, "stolen"))] {
        assert!(!is_let_in(&gateway, ours.client(identity)).await);
    }
}

#[tokio::test]
async fn unfinished_tls_handshakes_count_among_the_buffers() {
    let (site, authority) = (Site::new(&format!("memory_mb = 96\n{TLS}")), Authority::new());
    authority.issue_to(&site, "server");
    let mut gateway = site.start();
    // Three records of a ClientHello that needs four.
    let hello = [&[1, 0, 0xfa, 0][..], &[0; 3 * 0x4000 - 4]].concat();
    let records: Vec<_> =
        hello.chunks(0x4000).flat_map(|part| [&[22, 3, 3, 0x40, 0], part].concat()).collect();
    let mut sockets = Vec::new();
    for _ in 0..100 {
        let mut socket = TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        // It may be closed already.
        let _ = socket.write_all(&records).await;
        sockets.push(socket);
    }
    gateway.logged("the connections' buffers are full");
    assert!(is_let_in(&gateway, authority.client(None)).await);
}

struct Browser {
    socket: WebSocketStream<TcpStream>,
    unread: BytesMut,
}

impl Browser {
    async fn open(port: u16, origin: &str) -> Browser {
        let mut request = format!("ws://127.0.0.1:{port}/mqtt").into_client_request().unwrap();
        request.headers_mut().insert("origin", origin.parse().unwrap());
        request.headers_mut().insert("sec-websocket-protocol", "mqttv3.1, mqtt".parse().unwrap());
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (socket, _) = tokio_tungstenite::client_async(request, socket).await.unwrap();
        Browser { socket, unread: BytesMut::new() }
    }

    /// Sends a packet in two messages with a ping between them, and returns the answer.
    async fn ask(&mut self, packet: Packet) -> Packet {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, 1 << 20).unwrap();
        for message in
            [Message::binary(bytes.split_to(3)), Message::Ping(Bytes::new()), Message::binary(bytes)]
        {
            self.socket.send(message).await.unwrap();
        }
        self.read().await
    }

    /// Packets need not be aligned with messages, by [MQTT-6.0.0-2].
    async fn read(&mut self) -> Packet {
        loop {
            match Packet::read(&mut self.unread, 1 << 20) {
                Err(rumqttc::Error::InsufficientBytes(_)) => {}
                packet => return packet.unwrap(),
            }
            let message = tokio::time::timeout(TIMEOUT, self.socket.next()).await.unwrap().unwrap().unwrap();
            if let Message::Binary(bytes) = message {
                self.unread.extend(bytes);
            }
        }
    }

    async fn connect(&mut self) -> ConnectReturnCode {
        let Packet::ConnAck(answer) = self.ask(Packet::Connect(Connect::new("page"))).await else {
            panic!("no CONNACK")
        };
        answer.code
    }
}

#[tokio::test]
async fn a_websocket_carries_queries() {
    let site = Site::new(WEBSOCKET);
    let gateway = site.start();
    let mut browser = Browser::open(gateway.port, "http://localhost:3000").await;
    assert_eq!(browser.connect().await, ConnectReturnCode::Success);
    let subscribe = Subscribe { pkid: 1, ..Subscribe::new(hot("#"), rumqttc::QoS::AtMostOnce) };
    assert!(matches!(browser.ask(Packet::Subscribe(subscribe)).await, Packet::SubAck(_)));
    let answer = browser.ask(Packet::Publish(Publish::new("probe", rumqttc::QoS::AtMostOnce, HOT))).await;
    assert!(matches!(answer, Packet::Publish(message) if message.topic == hot("probe")));
}

/// WebSocket messages of two masked frames each.
fn frames(bytes: &[u8], frame_length: usize) -> Vec<u8> {
    let mut stream = Vec::new();
    for message in bytes.chunks(2 * frame_length) {
        let (first, last) = message.split_at(frame_length.min(message.len()));
        for (part, kind, is_final) in [(first, Data::Binary, false), (last, Data::Continue, true)] {
            let mut frame = Frame::message(part.to_vec(), OpCode::Data(kind), is_final);
            frame.header_mut().mask = Some([1, 2, 3, 4]);
            frame.format(&mut stream).unwrap();
        }
    }
    stream
}

#[tokio::test]
async fn a_websockets_packets_may_be_split_across_frames_and_its_frames_across_reads() {
    let site = Site::new(&format!("[[listener]]\naddress = '127.0.0.1:0'\n{WEBSOCKET}"));
    let mut gateway = site.start();
    let websocket_port = gateway.next_port();
    let mut bystander = gateway.client(V5, "bystander").await;
    // A frame's length takes one, three and nine bytes.
    for (payload_length, frame_length, write_length) in [(20, 5, 1), (1000, 200, 7), (200_000, 70_000, 9001)]
    {
        let payload: Vec<_> = (0..payload_length).map(|index: usize| index as u8).collect();
        let mut packets = BytesMut::new();
        for packet in [
            Packet::Connect(Connect { keep_alive: 0, ..Connect::new("page") }),
            Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new("a", rumqttc::QoS::AtMostOnce) }),
            Packet::Publish(Publish::new("a", rumqttc::QoS::AtMostOnce, payload.clone())),
        ] {
            packet.write(&mut packets, 1 << 20).unwrap();
        }
        let mut browser = Browser::open(websocket_port, "http://localhost").await;
        for piece in frames(&packets, frame_length).chunks(write_length) {
            browser.socket.get_mut().write_all(piece).await.unwrap();
            // During another client's round trip, the gateway reads this piece by itself.
            bystander.unsubscribe("nothing").await;
        }
        assert!(
            matches!(browser.read().await, Packet::ConnAck(answer) if answer.code == ConnectReturnCode::Success)
        );
        assert!(matches!(browser.read().await, Packet::SubAck(_)));
        assert!(matches!(browser.read().await, Packet::Publish(message) if message.payload == payload));
    }
}

#[tokio::test]
async fn a_foreign_web_page_is_not_a_program_on_this_machine() {
    let site = Site::new(WEBSOCKET);
    let gateway = site.start();
    for origin in ["https://example.com", "http://localhost.example.com", "null"] {
        assert_eq!(
            Browser::open(gateway.port, origin).await.connect().await,
            ConnectReturnCode::NotAuthorized
        );
    }
}
