//! The reader's end of an [event stream](crate::event_streams).

use std::sync::Arc;

use super::Broker;
use crate::access::{Login, Rights};
use crate::event_streams::{Queue, StreamRefusal};

/// Dropping it ends the subscription.
pub struct EventStream {
    broker: Broker,
    pub queue: Arc<Queue>,
}

impl Broker {
    pub fn event_stream(
        &self,
        query: &str,
        topics: &str,
        login: Login,
        rights: Rights,
    ) -> Result<EventStream, StreamRefusal> {
        let queue = self.pipeline().open_stream(query, topics, login, rights)?;
        Ok(EventStream { broker: self.clone(), queue })
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        self.broker.pipeline().close_stream(&self.queue);
    }
}
