//! Subscribers who keep queries standing, and only count what they get.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rumqttc::QoS;

use crate::client::Client;

/// They read until the gateway ends, even if this is dropped.
pub struct Readers {
    received: Arc<AtomicUsize>,
}

impl Readers {
    /// Returns once every query is granted.
    pub fn start(port: u16, queries: &[String], queries_each: usize) -> anyhow::Result<Readers> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let received = Arc::new(AtomicUsize::new(0));
        for own in queries.chunks(queries_each) {
            let id = format!("reader {}", NEXT_ID.fetch_add(1, Ordering::Relaxed));
            let (mut client, received) = (Client::connect(port, &id, false)?, received.clone());
            own.iter()
                .try_for_each(|query| client.subscribe(&format!("$match/{query}/#"), QoS::AtMostOnce))?;
            client.socket().set_read_timeout(None)?;
            std::thread::Builder::new().stack_size(128 << 10).spawn(move || {
                while client.read().is_ok() {
                    received.fetch_add(1, Ordering::Relaxed);
                }
            })?;
        }
        Ok(Readers { received })
    }

    /// How many matches they have had together.
    pub fn received(&self) -> usize {
        self.received.load(Ordering::Relaxed)
    }
}
