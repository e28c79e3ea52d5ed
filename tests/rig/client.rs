//! A well-behaved client, whose every request waits for its answer.

use std::collections::VecDeque;
use std::sync::Arc;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Filter, PublishProperties, SubscribeReasonCode};

use super::link::{Event, Link};

/// Answered through the same queue as any message, so the answer marks the queue's end.
const END_MARK: &str = "$explain/end of queue";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V3,
    V5,
}

/// What a CONNECT says.
#[derive(Clone)]
pub struct Login {
    pub version: Version,
    pub id: String,
    pub clean: bool,
    pub session_expiry: u32,
    /// Only a `Stepper` sends it.
    pub keep_alive: u16,
    pub largest_packet: u32,
    pub will: Option<Outgoing>,
    pub will_delay: Option<u32>,
    pub credentials: Option<(String, String)>,
    pub tls: Option<Arc<rustls::ClientConfig>>,
}

impl Login {
    pub fn new(version: Version, id: &str) -> Login {
        let id = id.to_owned();
        Login {
            version,
            id,
            clean: true,
            session_expiry: 0,
            keep_alive: 0,
            largest_packet: 1 << 24,
            will: None,
            will_delay: None,
            credentials: None,
            tls: None,
        }
    }

    pub fn persistent(version: Version, id: &str) -> Login {
        Login { clean: false, session_expiry: 3600, ..Login::new(version, id) }
    }

    pub fn user(self, user: &str, password: &str) -> Login {
        Login { credentials: Some((user.into(), password.into())), ..self }
    }

    pub fn will(self, will: Outgoing) -> Login {
        Login { will: Some(will), ..self }
    }
}

#[derive(Clone)]
pub struct Outgoing {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: QoS,
    pub retain: bool,
    pub properties: PublishProperties,
}

impl Outgoing {
    /// A message at QoS 1.
    pub fn new(topic: &str, payload: impl AsRef<[u8]>) -> Outgoing {
        let (topic, payload) = (topic.to_owned(), payload.as_ref().to_vec());
        Outgoing { topic, payload, qos: QoS::AtLeastOnce, retain: false, properties: Default::default() }
    }

    pub fn qos(self, qos: QoS) -> Outgoing {
        Outgoing { qos, ..self }
    }

    pub fn retained(self) -> Outgoing {
        Outgoing { retain: true, ..self }
    }

    pub fn expiring(mut self, seconds: u32) -> Outgoing {
        self.properties.message_expiry_interval = Some(seconds);
        self
    }

    pub fn property(mut self, name: &str, value: &str) -> Outgoing {
        self.properties.user_properties.push((name.to_owned(), value.to_owned()));
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: QoS,
    pub retain: bool,
    pub properties: PublishProperties,
}

impl Received {
    pub fn text(&self) -> String {
        String::from_utf8(self.payload.clone()).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.payload).unwrap()
    }

    /// The values of a user property.
    pub fn property(&self, name: &str) -> Vec<&str> {
        let properties = self.properties.user_properties.iter();
        properties.filter(|(other, _)| other == name).map(|(_, value)| value.as_str()).collect()
    }
}

pub fn topics(messages: &[Received]) -> Vec<&str> {
    messages.iter().map(|message| message.topic.as_str()).collect()
}

/// Dropping it cuts the connection without a DISCONNECT.
pub struct Client {
    pub session_present: bool,
    link: Link,
    inbox: VecDeque<Received>,
}

impl Client {
    pub async fn connect(port: u16, login: Login) -> Client {
        Client::try_connect(port, login).await.expect("the gateway refused the client")
    }

    pub async fn try_connect(port: u16, login: Login) -> Option<Client> {
        let mut link = Link::open(port, login);
        let Event::Connected { session_present } = link.event().await else { return None };
        Some(Client { session_present, link, inbox: VecDeque::new() })
    }

    /// The next event that is no message. Messages go to the inbox.
    async fn answer(&mut self) -> Event {
        loop {
            match self.link.event().await {
                Event::Message(message) => self.inbox.push_back(*message),
                other => return other,
            }
        }
    }

    pub async fn request(&mut self, filter: Filter, id: Option<usize>) -> SubscribeReasonCode {
        self.link.subscribe(filter, id).await;
        match self.answer().await {
            Event::Subscribed(code) => code,
            other => panic!("expected a SUBACK, got {other:?}"),
        }
    }

    pub async fn subscribe_with(&mut self, filter: Filter, id: Option<usize>) {
        assert_eq!(
            self.request(filter.clone(), id).await,
            SubscribeReasonCode::Success(filter.qos),
            "{filter:?}"
        );
    }

    pub async fn subscribe(&mut self, filter: &str) {
        self.subscribe_with(Filter::new(filter, QoS::AtLeastOnce), None).await;
    }

    pub async fn is_refused(&mut self, filter: &str) -> bool {
        !matches!(
            self.request(Filter::new(filter, QoS::AtLeastOnce), None).await,
            SubscribeReasonCode::Success(_)
        )
    }

    pub async fn unsubscribe(&mut self, filter: &str) {
        self.link.unsubscribe(filter).await;
        assert!(matches!(self.answer().await, Event::Unsubscribed));
    }

    /// Returns once the gateway has dealt with the message: false if it said that it refused it.
    pub async fn send(&mut self, message: Outgoing) -> bool {
        self.send_all([message]).await
    }

    /// Sends without a pause, and then waits for the answers.
    pub async fn send_all(&mut self, messages: impl IntoIterator<Item = Outgoing>) -> bool {
        let mut answers = 0;
        for message in messages {
            answers += usize::from(message.qos != QoS::AtMostOnce);
            self.link.publish(message).await;
        }
        let mut all_accepted = true;
        for _ in 0..answers {
            match self.answer().await {
                Event::Published { accepted } => all_accepted &= accepted,
                // How an MQTT 3.1.1 acknowledgement is withheld.
                Event::Closed => return false,
                other => panic!("expected an acknowledgement, got {other:?}"),
            }
        }
        // QoS 0 has no answer of its own.
        self.unsubscribe("nothing").await;
        all_accepted
    }

    /// Sends to a gateway that may be killed meanwhile, until all are answered or the connection ends.
    pub async fn offer_all(&mut self, messages: impl IntoIterator<Item = Outgoing>) {
        let mut unanswered = 0;
        for message in messages {
            self.link.publish(message).await;
            unanswered += 1;
        }
        while unanswered > 0 && !matches!(self.answer().await, Event::Closed) {
            unanswered -= 1;
        }
    }

    pub async fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>) {
        assert!(self.send(Outgoing::new(topic, payload)).await, "{topic}");
    }

    pub async fn retain(&mut self, topic: &str, payload: impl AsRef<[u8]>) {
        assert!(self.send(Outgoing::new(topic, payload).retained()).await, "{topic}");
    }

    /// Waits for one message.
    pub async fn next(&mut self) -> Received {
        match self.inbox.pop_front() {
            Some(message) => message,
            None => match self.link.event().await {
                Event::Message(message) => *message,
                other => panic!("expected a message, got {other:?}"),
            },
        }
    }

    /// Every message that the gateway has queued for this client so far.
    pub async fn received(&mut self) -> Vec<Received> {
        self.subscribe_with(Filter::new(END_MARK, QoS::AtMostOnce), None).await;
        let mut messages = Vec::new();
        loop {
            match self.next().await {
                message if message.topic == END_MARK => return messages,
                message => messages.push(message),
            }
        }
    }

    pub async fn topics(&mut self) -> Vec<String> {
        self.received().await.into_iter().map(|message| message.topic).collect()
    }

    pub async fn texts(&mut self) -> Vec<String> {
        self.received().await.iter().map(Received::text).collect()
    }

    /// The one message that has been queued.
    pub async fn only(&mut self) -> Received {
        let mut messages = self.received().await;
        assert_eq!(messages.len(), 1, "{messages:?}");
        messages.remove(0)
    }

    pub async fn has_nothing(&mut self) {
        assert_eq!(self.received().await, []);
    }

    /// Waits for the connection to end, and returns the messages that came before.
    pub async fn closed(mut self) -> Vec<Received> {
        assert!(matches!(self.answer().await, Event::Closed));
        self.inbox.into()
    }

    pub async fn disconnect(self) {
        self.link.disconnect().await;
        self.closed().await;
    }
}
