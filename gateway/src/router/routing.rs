//! A message's way through the engine to the subscribers of queries, and to the observers.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use tildemq_plugin::{is_in_reach, topic_matches};

use super::{Matches, Observer, Origin, Routed, Router};
use crate::access::Rights;
use crate::input::{Input, MayWrite, Receipt};
use crate::mqtt::{Message, Outcome, Provenance, Publication, Publisher, QoS, Source};

impl Router {
    /// Whether routing a message would take only look-ups.
    pub fn is_prepared_for(&mut self, Publication { message, publisher, arrival, .. }: &Publication) -> bool {
        let (themes, client) = (message.themes(), publisher.client_id());
        self.engine.is_prepared_for(&message.input(&themes, &client, arrival.wall).message())
    }

    /// Its arrival is to be [stamped](Self::stamp) first.
    pub fn route(
        &mut self,
        publication: &mut Publication,
        origin: Origin<'_>,
        observers: &mut [&mut dyn Observer],
    ) {
        let (message, publisher) = (publication.message.clone(), publication.publisher.clone());
        let (themes, client, topic) = (message.themes(), publisher.client_id(), &*message.topic);
        let Origin { causes, original_topic } = origin;
        let input = Input { original_topic, ..message.input(&themes, &client, publication.arrival.wall) };

        let forbidden = RefCell::new(BTreeSet::new());
        let may_write = |other: &str| {
            let is_allowed = may_speak_for(&publisher, topic, other);
            if !is_allowed {
                forbidden.borrow_mut().insert(other.to_owned());
            }
            is_allowed
        };
        let may_write = (publisher.rights() != Some(&Rights::All)).then_some::<MayWrite<'_>>(&may_write);
        let (revision, now) = (self.engine.revision(), self.clock.uptime());
        let event = input.publish(&mut self.engine, Receipt { steady_time: now, may_write, causes });
        let fault = event.decode_error().map(|error| error.to_string());
        if let Some(reason) = &fault {
            self.report.undecodable(topic, reason);
        }

        if event.has_source_apart() && event.is_relayed() {
            let cause =
                "they name a site or a device that is another publisher's, and count under their own topic";
            self.report.warn(
                "readings kept apart",
                topic.split('/').next(),
                format_args!("{cause} ({topic:?})"),
            );
        }

        let (matches, mut plain) = (Matches::new(&message, &event), None);
        if !publication.is_forwarded {
            let tagged = plain.insert(Arc::new(message.tagged(event.tags()))).clone();
            self.core.lock().forward(publication, tagged);
        }
        let outcome = &mut publication.outcome;
        if message.retain {
            let original_topic = original_topic.map(String::from);
            let provenance = Provenance { original_topic, has_source_apart: event.has_source_apart() };
            self.core.lock().mark_routed(plain.as_ref().unwrap_or(&message), provenance);
        }
        for query in event.matched() {
            let Some(subscribers) = self.subscriptions.of_query(query) else { continue };
            let repeated_topic = original_topic.filter(|_| !event.is_news_to(query, |_| true));
            let source = Source { original: &message, client: publisher.mqtt_client(), repeated_topic };
            subscribers.deliver(&self.core, source, outcome, |on| matches.render(query, on));
        }
        let (fault, forbidden) = (fault.as_deref(), &forbidden.take());
        let routed = Routed {
            message: &message,
            publisher: &publisher,
            input,
            event: &event,
            fault,
            forbidden,
            revision,
            now,
        };
        observers.iter_mut().for_each(|observer| observer.on_message(&routed, outcome));
        self.deliver_occurrences(publisher.is_replay(), outcome, observers);
    }

    /// Passes on the situations that have fired or cleared.
    pub fn deliver_occurrences(
        &mut self,
        is_replay: bool,
        outcome: &mut Outcome,
        observers: &mut [&mut dyn Observer],
    ) {
        let occurrences = self.engine.take_occurrences();
        if occurrences.is_empty() {
            return;
        }
        let (mut transaction, mut delivered) = (None, BTreeSet::new());
        for occurrence in occurrences {
            if self.engine.needs_past(occurrence.query) {
                // What it sends and its new state are stored together, or a crash would repeat it or lose it.
                transaction.get_or_insert_with(|| self.store.transaction());
                delivered.insert(occurrence.query);
            }
            // A change of state is told only once, so it may use the store's reserve as a rule's firing does.
            let _transaction =
                occurrence.delivery.situation_state().is_some().then(|| self.store.transaction());
            if let Some(subscribers) = self.subscriptions.of_query(occurrence.query) {
                let original =
                    Message::new(subscribers.seal().unwrap_or(&occurrence.topic), "", QoS::ExactlyOnce);
                let source = Source { original: &original, client: None, repeated_topic: None };
                subscribers.deliver(&self.core, source, outcome, |on| {
                    vec![original.matched(&occurrence.tags, occurrence.delivery.clone().into(), on).into()]
                });
            }
            observers.iter_mut().for_each(|observer| observer.on_occurrence(&occurrence, is_replay, outcome));
        }
        for query in delivered {
            self.keeper.save_delivered(&mut self.engine, query, self.clock.uptime());
        }
    }
}

/// Whether a message on `topic` may say what is meant by those on `other`.
fn may_speak_for(publisher: &Publisher, topic: &str, other: &str) -> bool {
    match publisher {
        Publisher::Client { rights, .. } | Publisher::Http(rights) => rights.may_write(other),
        // Anyone may have published what a bridge brings in, so it speaks for no other site as a whole.
        Publisher::Bridge { .. } if other.ends_with('#') => false,
        Publisher::Bridge { filters, .. } if !filters.iter().any(|filter| topic_matches(filter, other)) => {
            false
        }
        Publisher::Bridge { .. } | Publisher::Broker => is_in_reach(topic, other),
    }
}
