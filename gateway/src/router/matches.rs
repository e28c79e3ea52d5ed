//! The messages that one message's matches are sent as. Queries that deliver the same share its bytes.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use bytestring::ByteString;
use tildemq_plugin::{Delivery, Event, QueryId};

use crate::mqtt::Message;

pub struct Matches<'a> {
    original: &'a Message,
    event: &'a Event<'a>,
    tagged: OnceCell<Message>,
    /// No more than the event keeps.
    shared: RefCell<Vec<(Arc<Delivery>, Arc<Message>)>>,
}

impl<'a> Matches<'a> {
    pub fn new(original: &'a Message, event: &'a Event<'a>) -> Matches<'a> {
        Matches { original, event, tagged: OnceCell::new(), shared: RefCell::default() }
    }

    pub fn tagged(&self) -> &Message {
        self.tagged.get_or_init(|| self.original.tagged(self.event.tags()))
    }

    pub fn render(&self, query: QueryId, topic: ByteString) -> Option<Arc<Message>> {
        let delivery = match Arc::try_unwrap(self.event.render_shared(query)?) {
            Ok(own) => return Some(self.tagged().matched(own, topic).into()),
            Err(shared) => shared,
        };
        let mut shared = self.shared.borrow_mut();
        if let Some((_, same)) = shared.iter().find(|(earlier, _)| Arc::ptr_eq(earlier, &delivery)) {
            return Some(same.on_topic(topic).into());
        }
        let message = Arc::new(self.tagged().matched((*delivery).clone(), topic));
        shared.push((delivery, message.clone()));
        Some(message)
    }
}
