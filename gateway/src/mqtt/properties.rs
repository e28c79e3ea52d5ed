//! A message's MQTT 5 properties. Most messages have none, and the matches of one message have the same.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use rmqtt_codec::v5::PublishProperties;

static NONE: PublishProperties = PublishProperties {
    topic_alias: None,
    correlation_data: None,
    message_expiry_interval: None,
    content_type: None,
    user_properties: Vec::new(),
    is_utf8_payload: false,
    response_topic: None,
    subscription_ids: Vec::new(),
};

/// Clones share them until one is changed.
#[derive(Clone, Default)]
pub struct Properties(Option<Arc<PublishProperties>>);

impl Properties {
    /// About their bytes in a packet.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.as_deref().map_or(0, size_in_packet)
    }
}

fn size_in_packet(properties: &PublishProperties) -> usize {
    let PublishProperties { correlation_data, content_type, response_topic, user_properties, .. } =
        properties;
    let texts: usize = [content_type, response_topic].into_iter().flatten().map(|text| text.len()).sum();
    let pairs: usize = user_properties.iter().map(|(name, value)| 5 + name.len() + value.len()).sum();
    texts + pairs + correlation_data.as_ref().map_or(0, |data| data.len())
}

impl From<PublishProperties> for Properties {
    fn from(properties: PublishProperties) -> Properties {
        Properties((properties != NONE).then(|| properties.into()))
    }
}

impl Deref for Properties {
    type Target = PublishProperties;

    fn deref(&self) -> &PublishProperties {
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for Properties {
    fn deref_mut(&mut self) -> &mut PublishProperties {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}
