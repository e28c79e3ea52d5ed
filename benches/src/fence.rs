//! A publisher that knows when its messages have been matched.
//!
//! A PINGRESP does not show that, since pings do not wait for matching. But each publisher's order is kept, so the match of
//! a last message, the fence, does.

use rumqttc::{Publish, QoS};

use crate::client::Client;
use crate::transport::Endpoint;

const BURST: usize = 100;

pub struct FencedPublisher(Client);

impl FencedPublisher {
    /// A gateway can have one at a time.
    pub fn connect(to: impl Into<Endpoint>) -> anyhow::Result<FencedPublisher> {
        let mut client = Client::connect(to, "fenced", false)?;
        client.subscribe("$match/fence = 1/fence", QoS::AtMostOnce)?;
        Ok(FencedPublisher(client))
    }

    /// Sends messages at QoS 0 in bursts of a hundred, and waits after each until it has been matched.
    pub fn publish(&mut self, messages: impl IntoIterator<Item = Publish>) -> anyhow::Result<()> {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let fence = Publish::new("fence", QoS::AtMostOnce, r#"{"fence": 1}"#);
            self.0.send_burst(messages.by_ref().take(BURST).chain([fence]))?;
            self.0.receive(|_| ())?;
        }
        Ok(())
    }
}
