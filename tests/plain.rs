//! Ordinary MQTT, as clients of any other broker expect it.

use rumqttc::v5::mqttbytes::v5::{
    DisconnectReasonCode, Filter, Packet, Publish, Subscribe, SubscribeReasonCode,
};

use crate::rig::Version::{V3, V5};
use crate::rig::*;

const EVERY_QOS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

#[tokio::test]
async fn both_versions_share_a_port_and_get_the_lower_of_two_qos() {
    let gateway = Gateway::start();
    for (from, to) in [(V3, V3), (V3, V5), (V5, V3), (V5, V5)] {
        let (mut publisher, mut subscriber) =
            (gateway.client(from, "p").await, gateway.client(to, "s").await);
        for granted in EVERY_QOS {
            subscriber.subscribe_with(Filter::new("a/+", granted), None).await;
            for sent in EVERY_QOS {
                publisher.send(Outgoing::new("a/b", "x").qos(sent)).await;
                let message = subscriber.only().await;
                assert_eq!(
                    (message.qos as u8, message.text()),
                    ((sent as u8).min(granted as u8), "x".into())
                );
            }
        }
    }
}

#[tokio::test]
async fn a_level_that_starts_with_a_dollar_is_delivered_and_retained() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        let names = ["a/$aws/b", "homie/d/$state", "é/$"];
        let mut publisher = gateway.client(version, "p").await;
        let mut early = gateway.subscriber(version, "early", "#").await;
        for topic in names {
            publisher.retain(topic, "ready").await;
        }
        assert_eq!(early.topics().await, names);
        for (filter, topic) in [("homie/+/$state", names[1]), ("homie/d/+", names[1]), ("a/$aws/#", names[0])]
        {
            let message = gateway.subscriber(version, "late", filter).await.only().await;
            assert_eq!((message.topic.as_str(), message.retain), (topic, true));
        }
    }
}

#[tokio::test]
async fn a_leading_wildcard_leaves_out_dollar_topics() {
    let gateway = Gateway::start();
    let mut wild = gateway.subscriber(V3, "wild", "#").await;
    wild.subscribe("+/+").await;
    let mut named = gateway.subscriber(V3, "named", "$vendor/+").await;
    gateway.client(V3, "p").await.publish("$vendor/a", "x").await;
    assert_eq!(named.topics().await, ["$vendor/a"]);
    wild.has_nothing().await;
}

#[tokio::test]
async fn filters_that_other_brokers_reserve_are_ordinary() {
    for version in VERSIONS {
        let gateway = Gateway::start();
        for topic in ["$limit/1/a", "$exclusive/a"] {
            let mut client = gateway.subscriber(version, topic, topic).await;
            client.publish(topic, "x").await;
            assert_eq!(client.topics().await, [topic]);
        }
    }
}

#[tokio::test]
async fn an_undecodable_payload_arrives_untouched_and_is_counted_and_logged_once() {
    let gateway = Gateway::start();
    let rubbish = b"\xff\xfe\x00{\"temp";
    let mut subscriber = gateway.subscriber(V3, "s", "lab/#").await;
    let mut matcher = gateway.subscriber(V3, "m", "$match/*").await;
    gateway.client(V3, "p").await.send_all(vec![Outgoing::new("lab/broken", rubbish); 50]).await;
    let payloads: Vec<_> = subscriber.received().await.into_iter().map(|message| message.payload).collect();
    assert_eq!(payloads, vec![rubbish; 50]);
    matcher.has_nothing().await;
    gateway.counts("messages/undecodable", 50).await;
    gateway.counts("messages/received", 50).await;
    assert_eq!(gateway.stop().await.matches("lab/broken").count(), 1);
}

#[tokio::test]
async fn a_publishers_properties_pass_but_not_its_topic_alias() {
    let gateway = Gateway::start();
    let mut subscriber = gateway.subscriber(V5, "s", "a").await;
    let mut publisher = gateway.client(V5, "p").await;
    let mut message = Outgoing::new("a", "x").property("k", "1").property("k", "2");
    message.properties.content_type = Some("text/plain".into());
    message.properties.response_topic = Some("reply".into());
    message.properties.correlation_data = Some("7".into());
    message.properties.payload_format_indicator = Some(1);
    message.properties.topic_alias = Some(9);
    publisher.send_all([message.clone(), Outgoing { topic: String::new(), ..message.clone() }]).await;
    message.properties.topic_alias = None;
    let received = subscriber.received().await;
    assert_eq!(topics(&received), ["a", "a"]);
    assert!(received.iter().all(|got| got.properties == message.properties), "{received:?}");
}

#[tokio::test]
async fn a_malformed_filter_is_refused_and_the_connection_lives() {
    let gateway = Gateway::start();
    let mut client = Stepper::connect(gateway.port, Login::new(V5, "s")).await;
    let deep = "/".repeat(60_000);
    for filter in ["a/#/b", "a+", "a/b#", "a\0", &deep, "$share//a", "$share/+/a", "$share/g", &hot("#/a")] {
        let subscribe = Subscribe { pkid: 1, ..Subscribe::new(Filter::new(filter, QoS::AtMostOnce), None) };
        client.write(Packet::Subscribe(subscribe)).await;
        let Some(Packet::SubAck(answer)) = client.read().await else { panic!("no SUBACK for {filter:?}") };
        assert_eq!(answer.return_codes, [SubscribeReasonCode::TopicFilterInvalid], "{filter:?}");
    }
}

#[tokio::test]
async fn publishing_on_a_wildcard_closes_the_connection_and_reaches_nobody() {
    let gateway = Gateway::start();
    let mut subscriber = gateway.subscriber(V3, "s", "#").await;
    let mut publisher = Stepper::connect(gateway.port, Login::new(V5, "p")).await;
    publisher.write(Packet::Publish(Publish::new("a/+", QoS::AtMostOnce, "x", None))).await;
    assert_eq!(publisher.disconnected().await, DisconnectReasonCode::TopicNameInvalid);
    subscriber.has_nothing().await;
}

#[tokio::test]
async fn a_packet_over_the_limit_closes_the_connection_and_the_log_says_why() {
    let mut gateway = Gateway::with_config("limits.packet_bytes = 1000");
    let mut publisher = Stepper::connect(gateway.port, Login::new(V5, "camera")).await;
    publisher.write(Packet::Publish(Publish::new("a", QoS::AtMostOnce, vec![0; 2000], None))).await;
    assert_eq!(publisher.disconnected().await, DisconnectReasonCode::PacketTooLarge);
    let line = gateway.logged("camera");
    assert!(line.contains("limits.packet_bytes"), "{line}");
}

#[tokio::test]
async fn a_message_too_large_for_one_subscriber_is_dropped_for_that_one_alone() {
    let gateway = Gateway::start();
    let mut small = gateway.login(Login { largest_packet: 5000, ..Login::new(V5, "small") }).await;
    small.subscribe("#").await;
    let mut large = gateway.subscriber(V5, "large", "#").await;
    let messages = [Outgoing::new("photo", [b'a'; 6000]), Outgoing::new("note", "x")];
    gateway.client(V3, "p").await.send_all(messages).await;
    assert_eq!(small.topics().await, ["note"]);
    assert_eq!(large.topics().await, ["photo", "note"]);
    gateway.counts("dropped/too_large", 1).await;
}

#[tokio::test]
async fn many_qos_2_messages_may_be_in_flight_and_each_arrives_once_in_order() {
    let gateway = Gateway::start();
    let mut subscriber = gateway.client(V3, "s").await;
    subscriber.subscribe_with(Filter::new("a", QoS::ExactlyOnce), None).await;
    let numbers: Vec<_> = (0..500).map(|number| number.to_string()).collect();
    let messages = numbers.iter().map(|number| Outgoing::new("a", number).qos(QoS::ExactlyOnce));
    gateway.client(V3, "p").await.send_all(messages).await;
    assert_eq!(subscriber.texts().await, numbers);
}

#[tokio::test]
async fn what_is_not_mqtt_is_logged_once() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let gateway = Gateway::start();
    for _ in 0..3 {
        let mut browser = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port)).await.unwrap();
        browser.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        assert_eq!(browser.read(&mut [0]).await.unwrap_or(0), 0);
    }
    assert_eq!(gateway.stop().await.matches("connection refused").count(), 1);
}
