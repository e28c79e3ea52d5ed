//! The router's part, with a toy language: `$match/<word>` gets the messages whose payload starts with the word, and
//! `$match/bad` is refused.

use std::sync::Arc;

use crate::clock::Now;
use crate::mqtt::{
    Core, Job, Message, Provenance, Publication, Refusal, Source, SubscribeRequest, Subscriber, Subscribers,
    SubscriptionName,
};
use crate::store::Store;

pub struct Router {
    pub is_busy: bool,
    /// The payloads that it has read.
    pub routed: Vec<String>,
    queries: Vec<(SubscriptionName, Subscriber)>,
}

impl Router {
    pub fn new(core: &Core) -> Router {
        let restored = core.query_subscriptions().into_iter();
        let queries =
            restored.map(|(session, name, options)| (name, Subscriber { session, options })).collect();
        Router { is_busy: false, routed: Vec::new(), queries }
    }

    pub fn query_count(&self) -> usize {
        self.queries.len()
    }

    pub fn work(&mut self, core: &mut Core, store: &Store, now: Now) {
        while !self.is_busy
            && let Some(job) = core.next_job()
        {
            match job {
                Job::Route(publication) => {
                    let _atomic = publication.is_stored().then(|| store.atomic());
                    self.route(core, publication, now);
                }
                Job::Subscribe(request) => {
                    let outcome = self.subscribe(core, &request, now);
                    core.finish_subscription(&request, outcome);
                }
                Job::Unsubscribe { session, names, reply } => {
                    self.queries.retain(|(name, own)| own.session != session || !names.contains(name));
                    core.finish_unsubscribing(reply, now);
                }
                Job::EndSession(session) => self.queries.retain(|(_, own)| own.session != session),
                Job::RenewRights(_) => {}
            }
        }
    }

    fn route(&mut self, core: &mut Core, mut publication: Publication, now: Now) {
        let message = publication.message.clone();
        core.send_held(&mut publication);
        if !publication.is_forwarded {
            core.forward(&mut publication, message.clone());
        }
        core.mark_routed(&message, Provenance::default());
        self.routed.push(String::from_utf8_lossy(&message.payload).into());
        for (name, subscriber) in &self.queries {
            let (found, mut place) = (matched(name, &message), None);
            Subscribers::add(&mut place, name, None, *subscriber);
            let source = Source {
                original: &message,
                client: publication.publisher.mqtt_client(),
                repeated_topic: None,
            };
            if found.is_some() {
                core.fan_out(source, &mut publication.outcome)
                    .deliver(place.as_mut().unwrap(), found.as_ref());
            }
        }
        core.finish_publication(publication, now);
    }

    fn subscribe(&mut self, core: &mut Core, request: &SubscribeRequest, now: Now) -> Result<(), Refusal> {
        let SubscribeRequest { session, ref name, options, .. } = *request;
        if name.filter == "$match/bad" {
            return Err(Refusal::invalid("no such word"));
        }
        let is_new = core.check_subscription(request, Some("#"))?;
        core.begin_subscription(request);
        core.add_subscription(session, name, options);
        self.queries.retain(|(other, own)| (other, own.session) != (name, session));
        self.queries.push((name.clone(), Subscriber { session, options }));
        if request.wants_retained(is_new) {
            let retained = core.retained("#", now.steady);
            let matches = retained.iter().filter_map(|kept| matched(name, &kept.message)).collect();
            core.send_answers(session, options, matches, true);
        }
        Ok(())
    }
}

fn matched(name: &SubscriptionName, message: &Message) -> Option<Arc<Message>> {
    let word = name.filter.strip_prefix("$match/").filter(|word| !word.contains(['+', '#']))?;
    let (topic, origin) = (name.filter.clone(), Some(message.topic.clone()));
    message.payload.starts_with(word.as_bytes()).then(|| Message { topic, origin, ..message.clone() }.into())
}
