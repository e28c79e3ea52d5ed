//! What the plugin does about each thing that Mosquitto tells it.
//!
//! A match is published once, on its `$match` topic. Mosquitto then asks for each subscriber whether it may have it, and
//! the answer is what the ACL says of the topic that the match came from.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tildemq_plugin::{Engine, Filter, QueryId, topic_matches};

use crate::acl::{Access, Acl, Who};
use crate::conf::Conf;
use crate::conf_file::read_text;
use crate::input::{Arrival, Incoming};
use crate::outbox::{Outbox, Outgoing};
use crate::publisher::Publisher;
use crate::retained::Retained;
use crate::saved;
use crate::settings::SiteSources;
use crate::subscriptions::Subscriptions;
use crate::version::Version;

const SITE_INTERVAL: Duration = Duration::from_secs(1);

/// A message that has passed the ACL. If Mosquitto does not show it again as a publish, it was a will.
struct Announced {
    client: String,
    user: Option<String>,
    topic: String,
    payload: Vec<u8>,
    qos: u8,
    retain: bool,
}

/// Equal matches on a `$match/<query>` itself, whose topic does not say where they came from.
#[derive(Default)]
struct Bare {
    origins: Vec<String>,
    /// How many of them each client has been allowed.
    allowed: HashMap<String, usize>,
}

/// By topic and payload.
type BareMatches = HashMap<(String, Vec<u8>), Bare>;

pub struct Relay {
    version: Version,
    engine: Engine,
    site: SiteSources,
    site_checked: Instant,
    /// `None` where Mosquitto has no ACL file.
    acl: Option<Acl>,
    acl_edition: u64,
    subscriptions: Subscriptions,
    retained: Retained,
    announced: Option<Announced>,
    outbox: Outbox,
    bare_waiting: BareMatches,
    bare_published: BareMatches,
}

impl Relay {
    pub fn new(
        (mut engine, site): (Engine, SiteSources),
        conf: &Conf,
        version: Version,
    ) -> anyhow::Result<Relay> {
        engine.set_site(site.site());
        let (retained, announced, outbox, bare_waiting, bare_published) = Default::default();
        let (acl, subscriptions) = (read_acl(conf, version)?, Subscriptions::new(Instant::now()));
        let mut relay = Relay {
            version,
            engine,
            site,
            site_checked: Instant::now(),
            acl,
            acl_edition: 0,
            subscriptions,
            retained,
            announced,
            outbox,
            bare_waiting,
            bare_published,
        };
        relay.site.files.faults().for_each(|(_, fault)| relay.outbox.warn(fault));
        let file =
            conf.database.as_ref().and_then(|path| std::fs::read(path).ok()).filter(|file| !file.is_empty());
        match file.as_deref().map(saved::read) {
            Some(Some(saved)) => relay.restore(saved),
            Some(None) => {
                relay.outbox.warn("cannot read Mosquitto's database, so what it has kept is not matched")
            }
            None => {}
        }
        Ok(relay)
    }

    fn restore(&mut self, saved: saved::Saved<'_>) {
        for saved::Message { who, has_port, message } in saved.retained {
            self.publish(Publisher::of_saved(self.acl.as_ref(), who, has_port, message.topic), message);
        }
        for (client, filter) in saved.subscriptions {
            if let Ok(Filter::Match { query, .. }) = self.engine.read_filter(filter)
                && let Err(error) = self.subscriptions.add(&mut self.engine, (client, filter, query), None)
            {
                self.outbox.warn(format_args!(
                    "subscription dropped: {error} (client {client:?}, filter {filter:?})"
                ));
            }
        }
    }

    pub fn reload(&mut self, conf: &Conf) -> anyhow::Result<()> {
        self.set_acl(read_acl(conf, self.version)?);
        Ok(())
    }

    /// The rules are not known, so nobody may read anything.
    pub fn close(&mut self) {
        self.announced = None;
        self.set_acl(Some(Acl::empty(self.version)));
    }

    fn set_acl(&mut self, acl: Option<Acl>) {
        if acl != self.acl {
            self.outbox.forget(None);
            self.acl = acl;
            self.acl_edition += 1;
        }
    }

    pub fn warn(&mut self, warning: impl ToString) {
        self.outbox.warn(warning);
    }

    pub fn is_open(&self) -> bool {
        self.acl.is_none()
    }

    /// Returns whether to accept it.
    pub fn subscribe(&mut self, who: Who<'_>, filter: &str, qos: u8) -> bool {
        self.publish_will();
        let outcome = self.try_subscribe(who, filter, qos);
        if let Err(error) = &outcome {
            let (client, filter) = (who.id, &filter[..filter.floor_char_boundary(1024)]);
            self.outbox
                .warn(format_args!("subscription refused: {error} (client {client:?}, filter {filter:?})"));
        }
        outcome.is_ok()
    }

    fn try_subscribe(&mut self, who: Who<'_>, filter: &str, qos: u8) -> anyhow::Result<()> {
        match self.engine.read_filter(filter)? {
            _ if self.engine.read_table_filter(filter).is_some() => bail!("`$now` needs the gateway"),
            _ if self.outbox.is_full() => bail!("64 MiB wait to be published"),
            _ if is_denied(&self.acl, who, filter) => bail!("the ACL file denies it"),
            Filter::Match { query, topics } => {
                let made = Some((who.user.map(String::from), self.acl_edition));
                let id = self.subscriptions.add(&mut self.engine, (who.id, filter, query), made)?;
                self.replay(who, id, topics, qos);
            }
            Filter::Explain { query, topic } => {
                let payload = self.engine.explain(query, |source| may(&self.acl, who, Access::Read, source));
                let (client, content_type) = (Some(who.id.into()), Some("application/json"));
                self.outbox.send(Outgoing {
                    client,
                    topic: topic.into(),
                    payload,
                    qos,
                    content_type,
                    properties: vec![],
                });
            }
            _ => bail!("Mosquitto cannot share a subscription to a `$` topic"),
        }
        Ok(())
    }

    fn replay(&mut self, who: Who<'_>, query: QueryId, topics: Option<&str>, qos: u8) {
        let prefix = &self.subscriptions.by_query[&query].prefix;
        for (origin, kept) in &self.retained.by_topic {
            if !topic_matches(topics.unwrap_or("#"), origin) || !may(&self.acl, who, Access::Read, origin) {
                continue;
            }
            let message = Incoming { topic: origin, payload: &kept.payload, qos: kept.qos, retain: true };
            let event = self.engine.replay(query, &message.for_engine(&kept.client, kept.arrived));
            let topic = topics.map_or_else(|| prefix.clone(), |_| format!("{prefix}/{origin}"));
            for delivery in event.deliveries(query).filter(|_| !is_denied(&self.acl, who, &topic)) {
                let matched = Outgoing::matched(topic.clone(), delivery, event.tags(), qos.min(kept.qos));
                self.outbox.send(Outgoing { client: Some(who.id.into()), ..matched });
            }
        }
    }

    pub fn unsubscribe(&mut self, client: &str, filter: &str) {
        self.subscriptions.remove(&mut self.engine, client, filter);
    }

    /// A client that has been taken over has no id any more.
    pub fn disconnect(&mut self, client: Option<&str>) {
        self.outbox.forget(client);
        self.subscriptions.note_leaving(client, Instant::now());
    }

    /// Mosquitto is about to judge a publish or a will.
    pub fn announce(&mut self, who: Who<'_>, Incoming { topic, payload, qos, retain }: Incoming<'_>) {
        self.publish_will();
        let announced = || Announced {
            client: who.id.into(),
            user: who.user.map(String::from),
            topic: topic.into(),
            payload: payload.into(),
            qos,
            retain,
        };
        self.announced = may(&self.acl, who, Access::Write, topic).then(announced);
    }

    fn publish_will(&mut self) {
        if let Some(Announced { client, user, topic, payload, qos, retain }) = self.announced.take() {
            let who = Who { id: &client, user: user.as_deref() };
            self.publish(Publisher::Client(who), Incoming { topic: &topic, payload: &payload, qos, retain });
        }
    }

    pub fn publish(&mut self, publisher: Publisher<'_>, message: Incoming<'_>) {
        let client = publisher.id();
        self.announced.take_if(|announced| announced.client == client);
        self.publish_will();
        let (origin, now) = (message.topic, Arrival::now());
        // Under `$match/<query>/`, Mosquitto's `#` would not leave these out.
        if origin.starts_with('$') {
            return;
        } else if message.retain && !self.retained.set(client, message, now) {
            self.outbox
                .warn(format_args!("{origin:?} will not be replayed: 32 MiB of retained messages are kept"));
        }
        let may_describe = |topic: &str| publisher.may_describe(self.acl.as_ref(), origin, topic);
        let event = self.engine.publish_as(&message.for_engine(client, now), &may_describe);
        for (query, audience) in
            event.matched().filter_map(|id| Some((id, self.subscriptions.by_query.get(&id)?)))
        {
            let (bare, nested) = (&audience.prefix, format!("{}/{origin}", audience.prefix));
            if nested.len() <= u16::MAX.into()
                && audience.filters.keys().any(|filter| topic_matches(filter, &nested))
            {
                for delivery in event.deliveries(query) {
                    self.outbox.send(Outgoing::matched(nested.clone(), delivery, event.tags(), message.qos));
                }
            }
            let has_bare = audience.filters.contains_key(bare);
            for delivery in has_bare.then(|| event.deliveries(query)).into_iter().flatten() {
                if self.outbox.is_full() {
                    break;
                }
                let equals = self.bare_waiting.entry((bare.clone(), delivery.payload.clone())).or_default();
                equals.origins.push(origin.into());
                // Without tags, since they would tell equal ones apart.
                self.outbox.send(Outgoing::matched(bare.clone(), delivery, &[], message.qos));
            }
        }
    }

    /// Whether a subscriber gets a message on one of the plugin's topics. Mosquitto asks again for what has waited for it.
    pub fn may_deliver(
        &mut self,
        who: Who<'_>,
        Incoming { topic, payload, retain, .. }: Incoming<'_>,
    ) -> bool {
        if self.subscriptions.confirm(who.id, payload) || retain || is_denied(&self.acl, who, topic) {
            return false;
        }
        let Some(rest) = topic.strip_prefix("$match/") else { return self.is_open() };
        if let Some((_, origin)) = rest.split_once('/') {
            return may(&self.acl, who, Access::Read, origin);
        }
        // `$match/<query>/#` selects this topic too, and is not meant.
        let Some(held) = self.subscriptions.get(who.id, topic) else { return false };
        let Some(Bare { origins, allowed }) = self.bare_published.get_mut(&(topic.into(), payload.into()))
        else {
            let is_unchanged = |(user, edition): &(Option<String>, u64)| {
                (user.as_deref(), *edition) == (who.user, self.acl_edition)
            };
            return self.acl.is_none() || held.made.as_ref().is_some_and(is_unchanged);
        };
        let count = allowed.entry(who.id.into()).or_default();
        *count += 1;
        origins.iter().filter(|origin| may(&self.acl, who, Access::Read, origin)).nth(*count - 1).is_some()
    }

    /// The messages to publish. Mosquitto routes them before the next turn ends.
    pub fn take_messages(&mut self) -> Vec<Outgoing> {
        for (key, waiting) in std::mem::take(&mut self.bare_waiting) {
            self.bare_published.entry(key).or_default().origins.extend(waiting.origins);
        }
        self.outbox.take_messages()
    }

    /// Returns the lines to log.
    pub fn end_turn(&mut self, now: Instant) -> Vec<String> {
        self.publish_will();
        if now - self.site_checked >= SITE_INTERVAL {
            self.site_checked = now;
            let outcomes = self.site.files.refresh();
            if outcomes.iter().any(Result::is_ok) {
                self.engine.set_site(self.site.site());
            }
            outcomes.into_iter().filter_map(Result::err).for_each(|fault| self.outbox.warn(fault));
        }
        self.subscriptions.sweep(&mut self.engine, &mut self.outbox, now);
        self.bare_published = BareMatches::new();
        self.outbox.end_turn(now)
    }
}

fn read_acl(conf: &Conf, version: Version) -> anyhow::Result<Option<Acl>> {
    let Some(path) = &conf.acl_file else { return Ok(None) };
    Acl::parse(&read_text(path)?, version).map(Some).with_context(|| path.display().to_string())
}

fn may(acl: &Option<Acl>, who: Who<'_>, access: Access, topic: &str) -> bool {
    acl.as_ref().is_none_or(|acl| acl.verdict(who, access, topic) == Some(true))
}

/// By a line such as `topic deny $match/#`.
fn is_denied(acl: &Option<Acl>, who: Who<'_>, topic: &str) -> bool {
    acl.as_ref().is_some_and(|acl| acl.verdict(who, Access::Read, topic) == Some(false))
}
