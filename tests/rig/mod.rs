//! The gateway under test, and clients for it.
//!
//! No test sleeps to show that a message did not come. A publish returns once the gateway has routed
//! it, and [`Client::received`] returns everything that was queued before it was called.

mod certificates;
mod client;
mod discovery;
mod gateway;
mod link;
mod mail;
pub mod mock_broker;
mod mosquitto;
#[path = "../../benches/src/past.rs"]
pub mod past;
#[path = "../../benches/src/proxy.rs"]
mod proxy;
mod receiver;
mod site;
mod stepper;
mod web;

use std::time::Duration;

pub use certificates::Authority;
pub use client::{Client, Login, Outgoing, Received, Version, topics};
pub use discovery::{delivered_value, scaling_config};
pub use gateway::{Gateway, refusal};
pub use mail::{Aiosmtpd, MAIL_PASSWORD, MailServer};
pub use mosquitto::Mosquitto;
pub use proxy::Proxy;
pub use receiver::Receiver;
pub use rumqttc::v5::mqttbytes::QoS;
pub use site::{Outcome, Site};
pub use stepper::Stepper;
pub use web::Web;

pub const VERSIONS: [Version; 2] = [Version::V3, Version::V5];

/// The query of most tests, a payload that it matches, and one that it does not.
pub const HOT_QUERY: &str = "$match/temperature~ > 26 °C";
pub const HOT: &str = r#"{"temp_f": 86}"#;
pub const COOL: &str = r#"{"temp_f": 68}"#;

/// How long to wait for what should come at once. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// [`HOT_QUERY`] with a topic or a filter after it.
pub fn hot(topic: &str) -> String {
    format!("{HOT_QUERY}/{topic}")
}

/// A port that nothing listens on, for a server that must come back at the same one.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Waits until `look` gives what is expected.
pub async fn eventually<T: PartialEq + std::fmt::Debug>(expected: T, mut look: impl FnMut() -> T) {
    let deadline = std::time::Instant::now() + TIMEOUT;
    while look() != expected {
        assert!(std::time::Instant::now() < deadline, "it is {:?}, and not {expected:?}", look());
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A rule with one action, for a config. `rest` is more of its keys.
pub fn rule(name: &str, query: &str, rest: &str, action: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nquery = '{query}'\n{rest}\n[[rule.action]]\n{action}\n")
}
