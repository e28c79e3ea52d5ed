//! `[[channel]]`: where notifications go, with its secrets read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::Letter;
use super::chat::Chat;
use super::email::{Email, Security};
use crate::diagnostics::Faults;
use crate::secret::Secret;
use crate::webhook::{self, Failure};

const GATHER_SECONDS: u32 = 5;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    pub(super) kind: Service,
    gather_seconds: Option<u32>,
    pub(super) url: Option<Secret>,
    pub(super) token: Option<Secret>,
    pub(super) server: Option<String>,
    pub(super) security: Option<Security>,
    pub(super) ca: Option<PathBuf>,
    pub(super) user: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) from: Option<String>,
    pub(super) to: Option<Addresses>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected an address, or a list of them")]
pub(super) enum Addresses {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Service {
    Email,
    Ntfy,
    Slack,
    Teams,
}

pub struct Channel {
    pub name: String,
    pub kind: &'static str,
    /// How long it waits for more, before it sends.
    pub gather: Duration,
    transport: Transport,
}

enum Transport {
    Email(Box<Email>),
    Chat(Chat),
}

/// Files are looked for in `folder`.
pub fn open_all(all: &[Settings], folder: &Path, faults: &mut Faults) -> Vec<Channel> {
    let mut channels = Vec::new();
    for (index, settings) in all.iter().enumerate() {
        let key = format!("channel.{index}");
        if all[..index].iter().any(|earlier| earlier.name == settings.name) {
            faults.add(
                &format!("{key}.name"),
                format_args!("there are two channels called `{}`", settings.name),
            );
        }
        channels.extend(faults.check(&key, settings.open(folder)));
    }
    channels
}

impl Settings {
    pub fn open(&self, folder: &Path) -> anyhow::Result<Channel> {
        use Service::{Email as Mail, Ntfy, Slack, Teams};
        ensure!(!self.name.trim().is_empty(), "a channel needs a name");
        let kind = ["email", "ntfy", "slack", "teams"][self.kind as usize];
        let keys: [(&str, bool, &[Service]); 9] = [
            ("url", self.url.is_some(), &[Ntfy, Slack, Teams]),
            ("token", self.token.is_some(), &[Ntfy]),
            ("user", self.user.is_some(), &[Mail, Ntfy]),
            ("password", self.password.is_some(), &[Mail, Ntfy]),
            ("server", self.server.is_some(), &[Mail]),
            ("security", self.security.is_some(), &[Mail]),
            ("ca", self.ca.is_some(), &[Mail]),
            ("from", self.from.is_some(), &[Mail]),
            ("to", self.to.is_some(), &[Mail]),
        ];
        for (key, is_given, services) in keys {
            ensure!(
                !is_given || services.contains(&self.kind),
                "a channel of the kind `{kind}` has no `{key}`"
            );
        }
        ensure!(self.user.is_some() == self.password.is_some(), "`user` and `password` go together");
        let password =
            self.password.as_ref().map(|secret| secret.read(folder).context("`password`")).transpose()?;
        let login = self.user.clone().zip(password);
        let transport = match self.kind {
            Mail => Transport::Email(Email::new(self, login, folder)?.into()),
            _ => Transport::Chat(Chat::new(self, login, folder)?),
        };
        let gather = Duration::from_secs(self.gather_seconds.unwrap_or(GATHER_SECONDS).into());
        Ok(Channel { name: self.name.clone(), kind, gather, transport })
    }
}

impl Channel {
    /// Each is sent to on its own, so that one whose mailbox fails holds up no other.
    pub fn recipients(&self) -> usize {
        match &self.transport {
            Transport::Email(email) => email.recipients(),
            Transport::Chat(_) => 1,
        }
    }

    /// Sends a test at once, past the outbox.
    pub async fn test(&self) -> Result<(), String> {
        let (letter, mut causes) = (Letter::test(&self.name), Vec::new());
        for recipient in 0..self.recipients() {
            causes.extend(self.send(&letter, recipient).await.err().map(|failure| failure.cause));
        }
        if causes.is_empty() { Ok(()) } else { Err(causes.join("; ")) }
    }

    /// No cause holds a secret.
    pub async fn send(&self, letter: &Letter, recipient: usize) -> Result<(), Failure> {
        match &self.transport {
            Transport::Email(email) => Box::pin(email.send(letter, recipient)).await,
            Transport::Chat(chat) => webhook::post(chat.post(letter)).await,
        }
    }
}
