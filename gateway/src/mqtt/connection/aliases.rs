//! Topic aliases, in both directions.

use std::num::NonZeroU16;

use bytestring::ByteString;
use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::DisconnectReasonCode as Code;

use crate::mqtt::codec::Disconnection;

pub const MAX_ALIASES: u16 = 16;
const LONGEST_ALIASED_TOPIC: usize = 256;

#[derive(Default)]
pub struct Aliases {
    inbound: Vec<Option<ByteString>>,
    outbound: Vec<ByteString>,
    most_outbound: usize,
}

impl Aliases {
    pub fn new(clients_maximum: u16) -> Aliases {
        Aliases { most_outbound: clients_maximum.min(MAX_ALIASES).into(), ..Aliases::default() }
    }

    /// Gives a packet the topic that its alias stands for, or notes a new one.
    pub fn resolve(&mut self, publish: &mut Publish) -> Result<(), Disconnection> {
        let Some(alias) = publish.properties.as_ref().and_then(|all| all.topic_alias) else { return Ok(()) };
        // [MQTT-3.3.2-9]
        if alias.get() > MAX_ALIASES {
            return Err(Disconnection(Code::TopicAliasInvalid, "a topic alias is above the maximum"));
        }
        self.inbound.resize(MAX_ALIASES.into(), None);
        let known = &mut self.inbound[usize::from(alias.get() - 1)];
        if !publish.topic.is_empty() {
            *known = Some((*publish.topic).into());
        }
        publish.topic =
            known.clone().ok_or(Disconnection(Code::ProtocolError, "a topic alias is unknown"))?;
        Ok(())
    }

    /// The alias to send a topic under, and whether the client knows it. The first topics get one, for good.
    pub fn choose(&self, topic: &str) -> Option<(NonZeroU16, bool)> {
        if self.most_outbound == 0 {
            return None;
        }
        let known = self.outbound.iter().position(|other| other == topic);
        let index = known.unwrap_or(self.outbound.len());
        // [MQTT-3.3.2-11]
        let is_allowed = index < self.most_outbound && topic.len() <= LONGEST_ALIASED_TOPIC;
        Some((NonZeroU16::new(index as u16 + 1).filter(|_| is_allowed)?, known.is_some()))
    }

    /// The client has been sent the new alias that was chosen for this topic.
    pub fn note_sent(&mut self, topic: &str) {
        self.outbound.push(topic.into());
    }

    pub fn held_bytes(&self) -> usize {
        self.inbound.iter().flatten().chain(&self.outbound).map(|topic| topic.len()).sum()
    }
}
