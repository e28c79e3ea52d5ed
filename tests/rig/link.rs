//! `rumqttc`'s two clients behind one interface. MQTT 5's types serve for both.

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Filter, LastWill, LastWillProperties, PubAckReason, SubscribeProperties, SubscribeReasonCode,
};
use rumqttc::{NetworkOptions, TlsConfiguration, Transport, v5};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::{Login, Outgoing, Received, TIMEOUT, Version};

const REQUESTS: usize = 100;

#[derive(Debug)]
pub enum Event {
    Connected { session_present: bool },
    Subscribed(SubscribeReasonCode),
    Unsubscribed,
    Published { accepted: bool },
    Message(Box<Received>),
    Closed,
}

enum Handle {
    V3(rumqttc::AsyncClient),
    V5(v5::AsyncClient),
}

/// Dropping it cuts the connection without a DISCONNECT.
pub struct Link {
    handle: Handle,
    events: UnboundedReceiver<Event>,
    task: JoinHandle<()>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Link {
    pub fn open(port: u16, login: Login) -> Link {
        let (sender, events) = unbounded_channel();
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        network.set_connection_timeout(TIMEOUT.as_secs());
        let (handle, task) = match login.version {
            Version::V3 => open_v3(port, login, network, sender),
            Version::V5 => open_v5(port, login, network, sender),
        };
        Link { handle, events, task }
    }

    pub async fn event(&mut self) -> Event {
        let event = tokio::time::timeout(TIMEOUT, self.events.recv()).await;
        event.expect("the gateway sent nothing").unwrap_or(Event::Closed)
    }

    pub async fn subscribe(&self, filter: Filter, id: Option<usize>) {
        match &self.handle {
            Handle::V3(client) => client.subscribe(filter.path, v3_qos(filter.qos)).await.unwrap(),
            Handle::V5(client) => {
                let properties = SubscribeProperties { id, user_properties: Vec::new() };
                client.subscribe_many_with_properties([filter], properties).await.unwrap();
            }
        }
    }

    pub async fn unsubscribe(&self, filter: &str) {
        match &self.handle {
            Handle::V3(client) => client.unsubscribe(filter).await.unwrap(),
            Handle::V5(client) => client.unsubscribe(filter).await.unwrap(),
        }
    }

    pub async fn publish(&self, message: Outgoing) {
        let Outgoing { topic, payload, qos, retain, properties } = message;
        match &self.handle {
            Handle::V3(client) => client.publish(topic, v3_qos(qos), retain, payload).await.unwrap(),
            Handle::V5(client) => {
                client.publish_with_properties(topic, qos, retain, payload, properties).await.unwrap();
            }
        }
    }

    pub async fn disconnect(&self) {
        match &self.handle {
            Handle::V3(client) => client.disconnect().await.unwrap(),
            Handle::V5(client) => client.disconnect().await.unwrap(),
        }
    }
}

fn v3_qos(qos: QoS) -> rumqttc::QoS {
    rumqttc::qos(qos as u8).unwrap()
}

fn v5_qos(qos: rumqttc::QoS) -> QoS {
    v5::mqttbytes::qos(qos as u8).unwrap()
}

fn open_v3(
    port: u16,
    login: Login,
    network: NetworkOptions,
    events: UnboundedSender<Event>,
) -> (Handle, JoinHandle<()>) {
    use rumqttc::Event::{Incoming, Outgoing};
    use rumqttc::Packet;

    let mut options = rumqttc::MqttOptions::new(login.id, "127.0.0.1", port);
    options.set_clean_session(login.clean).set_max_packet_size(1 << 24, 1 << 24);
    login.credentials.map(|(user, password)| options.set_credentials(user, password));
    login.tls.map(|tls| options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls))));
    if let Some(will) = login.will {
        options.set_last_will(rumqttc::LastWill::new(
            will.topic,
            will.payload,
            v3_qos(will.qos),
            will.retain,
        ));
    }
    let (client, mut connection) = rumqttc::AsyncClient::new(options, REQUESTS);
    connection.set_network_options(network);
    let task = tokio::spawn(async move {
        while let Ok(event) = connection.poll().await {
            let _ = events.send(match event {
                Incoming(Packet::ConnAck(ack)) => Event::Connected { session_present: ack.session_present },
                Incoming(Packet::SubAck(ack)) => Event::Subscribed(match ack.return_codes[0] {
                    rumqttc::SubscribeReasonCode::Success(qos) => SubscribeReasonCode::Success(v5_qos(qos)),
                    rumqttc::SubscribeReasonCode::Failure => SubscribeReasonCode::Failure,
                }),
                Incoming(Packet::UnsubAck(_)) => Event::Unsubscribed,
                Incoming(Packet::PubAck(_) | Packet::PubComp(_)) => Event::Published { accepted: true },
                Incoming(Packet::Publish(packet)) => Event::Message(Box::new(Received {
                    topic: packet.topic,
                    payload: packet.payload.to_vec(),
                    qos: v5_qos(packet.qos),
                    retain: packet.retain,
                    properties: Default::default(),
                })),
                Outgoing(rumqttc::Outgoing::Disconnect) => return,
                _ => continue,
            });
        }
    });
    (Handle::V3(client), task)
}

fn open_v5(
    port: u16,
    login: Login,
    network: NetworkOptions,
    events: UnboundedSender<Event>,
) -> (Handle, JoinHandle<()>) {
    use v5::Event::{Incoming, Outgoing};
    use v5::mqttbytes::v5::Packet;

    let mut options = v5::MqttOptions::new(login.id, "127.0.0.1", port);
    options.set_clean_start(login.clean).set_session_expiry_interval(Some(login.session_expiry));
    options.set_max_packet_size(Some(login.largest_packet));
    login.credentials.map(|(user, password)| options.set_credentials(user, password));
    login.tls.map(|tls| options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls))));
    options.set_network_options(network).set_connection_timeout(TIMEOUT.as_secs());
    if let Some(will) = login.will {
        let properties = LastWillProperties {
            delay_interval: login.will_delay,
            payload_format_indicator: None,
            message_expiry_interval: None,
            content_type: None,
            response_topic: None,
            correlation_data: None,
            user_properties: will.properties.user_properties,
        };
        options.set_last_will(LastWill::new(
            will.topic,
            will.payload,
            will.qos,
            will.retain,
            Some(properties),
        ));
    }
    let (client, mut connection) = v5::AsyncClient::new(options, REQUESTS);
    let task = tokio::spawn(async move {
        while let Ok(event) = connection.poll().await {
            let _ = events.send(match event {
                Incoming(Packet::ConnAck(ack)) => Event::Connected { session_present: ack.session_present },
                Incoming(Packet::SubAck(ack)) => Event::Subscribed(ack.return_codes[0]),
                Incoming(Packet::UnsubAck(_)) => Event::Unsubscribed,
                Incoming(Packet::PubAck(ack)) => Event::Published {
                    accepted: matches!(
                        ack.reason,
                        PubAckReason::Success | PubAckReason::NoMatchingSubscribers
                    ),
                },
                Incoming(Packet::PubComp(_)) => Event::Published { accepted: true },
                Incoming(Packet::Publish(packet)) => Event::Message(Box::new(Received {
                    topic: String::from_utf8(packet.topic.to_vec()).unwrap(),
                    payload: packet.payload.to_vec(),
                    qos: packet.qos,
                    retain: packet.retain,
                    properties: packet.properties.unwrap_or_default(),
                })),
                Outgoing(rumqttc::Outgoing::Disconnect) => return,
                _ => continue,
            });
        }
    });
    (Handle::V5(client), task)
}
