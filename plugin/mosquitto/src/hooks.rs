//! The answers to Mosquitto's callbacks, and when the plugin's messages are handed over.
//!
//! Mosquitto tells a plugin of subscriptions only by asking whether to allow them. So `check` comes before Mosquitto's
//! own ACL, judges the plugin's topics, and abstains on all others. `last_check` comes after it, and is reached only
//! where no ACL has answered.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tildemq_plugin::is_reserved;

use crate::acl::Who;
use crate::api;
use crate::conf::ConfReader;
use crate::input::Incoming;
use crate::outbox::Outgoing;
use crate::publisher::Publisher;
use crate::relay::Relay;
use crate::settings;
use crate::version::Version;

/// What the plugin asks of Mosquitto.
pub trait Host {
    fn publish(&self, message: &Outgoing);
    fn log_warning(&self, line: &str);
    fn log_error(&self, line: &str);
    /// Puts `last_check` at the end of the global ACL callbacks. Returns whether it could.
    fn add_last_check(&self) -> bool;
    fn remove_last_check(&self);
    fn kick(&self, client: &str);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Deny,
    /// Leaves it to Mosquitto.
    Abstain,
}

impl Verdict {
    /// The answer about a topic when the plugin cannot consider it.
    pub fn fallback(topic: &str) -> Verdict {
        if is_own(topic) { Verdict::Deny } else { Verdict::Abstain }
    }

    pub fn code(self, version: Version) -> i32 {
        match (self, version) {
            (Verdict::Allow, _) => api::SUCCESS,
            (Verdict::Deny, _) => api::DENIED,
            // If all callbacks defer, that is a denial.
            (Verdict::Abstain, Version::V2_0) => api::DEFER,
            // This is as if the plugin were not there.
            (Verdict::Abstain, Version::V2_1) => api::IGNORE,
        }
    }
}

/// Whether a topic or a filter is one of the plugin's.
pub fn is_own(topic: &str) -> bool {
    let shared = topic.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
    is_reserved(shared.map_or(topic, |(_, filter)| filter))
}

pub struct Hooks<H> {
    pub host: H,
    version: Version,
    conf_reader: ConfReader,
    relay: Relay,
    /// Whether the last config that could be understood names an ACL file.
    has_acl_file: bool,
    has_last_check: bool,
    /// Set while the plugin knows of no ACL and has abstained. If `last_check` does not follow, there is one.
    expects_last_check: bool,
    /// On 2.1, the user of each client id whose replays or explanation Mosquitto has yet to route.
    addressees: HashMap<String, Option<String>>,
}

impl<H: Host> Hooks<H> {
    /// `conf_files` are Mosquitto's, and `config` is the gateway's.
    pub fn new(
        host: H,
        version: Version,
        conf_files: &[PathBuf],
        config: Option<&Path>,
    ) -> anyhow::Result<Hooks<H>> {
        let (conf_reader, conf) = ConfReader::start(version, conf_files)?;
        Ok(Hooks {
            host,
            version,
            conf_reader,
            relay: Relay::new(settings::engine(config)?, &conf, version)?,
            has_acl_file: conf.acl_file.is_some(),
            has_last_check: false,
            expects_last_check: false,
            addressees: HashMap::new(),
        })
    }

    pub fn check(&mut self, who: Who<'_>, access: i32, message: Incoming<'_>) -> Verdict {
        self.notice_unknown_acl();
        let relay = &mut self.relay;
        let verdict = match (access, is_own(message.topic)) {
            (api::WRITE, false) => {
                relay.announce(who, message);
                Verdict::Abstain
            }
            (_, false) => Verdict::Abstain,
            // An ACL file has no grant for these topics, so it must not be asked.
            (api::READ, true) if relay.may_deliver(who, message) => {
                if relay.is_open() {
                    Verdict::Abstain
                } else {
                    Verdict::Allow
                }
            }
            (api::SUBSCRIBE, true) if relay.subscribe(who, message.topic, message.qos) => {
                if self.version == Version::V2_1 && !relay.is_open() {
                    self.addressees.insert(who.id.into(), who.user.map(String::from));
                }
                Verdict::Abstain
            }
            (api::UNSUBSCRIBE, true) => {
                relay.unsubscribe(who.id, message.topic);
                Verdict::Abstain
            }
            (_, true) => Verdict::Deny,
        };
        self.expects_last_check = verdict == Verdict::Abstain && self.has_last_check && self.relay.is_open();
        self.publish_early();
        verdict
    }

    pub fn last_check(&mut self) -> Verdict {
        self.expects_last_check = false;
        self.publish_early();
        match self.version {
            // A listener's own plugins are still to be asked.
            Version::V2_1 => Verdict::Abstain,
            // No callback is left, and 2.0 has no way to abstain. This is its own answer where it has no ACL.
            Version::V2_0 if !self.has_acl_file => Verdict::Allow,
            Version::V2_0 => {
                self.relay
                    .warn("access denied: Mosquitto has not loaded its ACL file; correct that, and reload");
                Verdict::Deny
            }
        }
    }

    /// Mosquitto keeps its old `acl_file` if it rejects a reload, and does not say so.
    fn notice_unknown_acl(&mut self) {
        if std::mem::take(&mut self.expects_last_check) {
            self.close("Mosquitto applies access rules that its config does not name");
        }
    }

    fn close(&mut self, cause: &str) {
        self.relay.close();
        self.host.log_error(&format!("nothing is matched until the next reload: {cause}"));
    }

    pub fn message(&mut self, publisher: Publisher<'_>, message: Incoming<'_>) {
        self.notice_unknown_acl();
        self.relay.publish(publisher, message);
        self.publish_early();
    }

    /// 2.1 routes by client id after it has heard its clients, so another user may have taken the id by then. Once that
    /// one is disconnected, the messages are dropped, or queued and judged again when it returns.
    pub fn connect(&mut self, who: Who<'_>) {
        if self.addressees.get(who.id).is_some_and(|user| user.as_deref() != who.user) {
            self.relay.warn(format_args!(
                "client {:?} was disconnected: another user's replay was on its way to that id",
                who.id
            ));
            self.host.kick(who.id);
        }
    }

    pub fn disconnect(&mut self, client: Option<&str>) {
        self.relay.disconnect(client);
    }

    /// What was handed over before this has been routed.
    pub fn tick(&mut self, now: Instant) {
        self.notice_unknown_acl();
        self.has_last_check = self.has_last_check || self.host.add_last_check();
        self.addressees.clear();
        for warning in self.relay.end_turn(now) {
            self.host.log_warning(&warning);
        }
        self.publish();
    }

    pub fn reload(&mut self) {
        // Mosquitto is about to put its ACL at the end of the callbacks.
        self.host.remove_last_check();
        (self.has_last_check, self.expects_last_check) = (false, false);
        let outcome = self.conf_reader.reload().and_then(|conf| {
            self.has_acl_file = conf.acl_file.is_some();
            self.relay.reload(&conf)
        });
        if let Err(error) = outcome {
            self.close(&format!("{error:#}"));
        }
    }

    /// 2.0 routes straight after its tick. 2.1 first waits up to 100 ms for its clients, so there nothing is kept for it.
    fn publish_early(&mut self) {
        if self.version == Version::V2_1 && !self.expects_last_check {
            self.publish();
        }
    }

    fn publish(&mut self) {
        for message in self.relay.take_messages() {
            self.host.publish(&message);
        }
    }
}

#[cfg(test)]
mod tests;
