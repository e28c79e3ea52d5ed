//! Works out tables of the present, on another thread and with a snapshot of the engine, so that routing goes on.

use std::sync::Arc;
use std::time::SystemTime;

use tildemq_plugin::{Delivery, QueryError};

use super::Broker;
use crate::devices::{LastMessage, present};
use crate::mqtt::Retained;

impl Broker {
    /// It blocks for as long as it takes to read every device's last messages.
    pub fn present(
        &self,
        query: &str,
        sees: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Delivery, QueryError> {
        let (last, retained) = self.last_messages();
        let build = self.pipeline().router().engine().snapshot();
        let messages = (last.iter().filter_map(LastMessage::entry), retained.iter().map(|kept| kept.input()));
        present::table(&mut build(), (query, sees), messages, SystemTime::now())
    }

    /// Each device's last messages, and the retained ones from before the start, which may be in no history.
    pub fn last_messages(&self) -> (Vec<LastMessage>, Vec<Arc<Retained>>) {
        let last = self.pipeline().last_messages().current().cloned().collect();
        let mut retained = self.pipeline().router().retained("#");
        retained.retain(|kept| kept.received.is_none());
        (last, retained)
    }
}

/// Answers the subscriptions to `$now`, one at a time. One thread takes all that wait, so that its memory is used again.
pub async fn run(broker: Broker) {
    let asked = broker.pipeline().table_asked.clone();
    loop {
        asked.notified().await;
        broker.recall_devices().await;
        let broker = broker.clone();
        let next = |broker: &Broker| broker.pipeline().router().next_table_request();
        let answer_all = move || {
            while let Some(request) = next(&broker) {
                let rights = request.rights.clone();
                if let Ok(table) = broker.present(&request.query, move |topic| rights.may_read(topic)) {
                    broker.pipeline().router().send_table(request, table);
                }
            }
        };
        let _ = tokio::task::spawn_blocking(answer_all).await;
    }
}
