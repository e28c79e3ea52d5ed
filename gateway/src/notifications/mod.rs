//! Notifications: what people are told, and the channels that take it to them. `docs/notifications.md` is the guide.

mod channel;
mod chat;
mod digest;
mod email;
mod letter;
mod outbox;
pub mod wording;

pub use channel::{Channel, Settings, open_all};
pub use letter::Letter;
pub use outbox::Outbox;
use serde::{Deserialize, Serialize};
use tildemq_plugin::introspection::Summary;

/// ISA-18.2 calls it an alarm's priority.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It is no alarm.
    None,
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["none", "low", "medium", "high", "critical"][self as usize]
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Fired,
    /// A repeat or an escalation.
    Reminder,
    /// A plain query's.
    Match,
    Cleared,
    Report,
}

/// One thing to tell. A stored format: a field may be added, with a default, and no more.
#[derive(Clone, Deserialize, Serialize)]
pub struct Notice {
    pub kind: Kind,
    pub rule: String,
    pub severity: Severity,
    pub alarm: Option<i64>,
    pub summary: Summary,
    /// The rule's own words, in place of the usual ones.
    pub text: Option<String>,
    /// A report's headings and rows.
    pub table: Vec<Vec<String>>,
    /// Of a reminder: how things stand, if that has changed since the firing.
    pub update: Option<String>,
    /// Which of its channel's addresses it is for.
    pub recipient: usize,
}

impl Notice {
    pub fn new(kind: Kind, rule: &str, severity: Severity, summary: Summary) -> Notice {
        Notice {
            kind,
            rule: rule.into(),
            severity,
            alarm: None,
            summary,
            text: None,
            table: Vec::new(),
            update: None,
            recipient: 0,
        }
    }

    fn bytes(&self) -> usize {
        let cells = self.table.iter().flatten().chain(&self.text).chain(&self.update).chain([&self.rule]);
        size_of::<Notice>()
            + self.summary.bytes()
            + cells.map(|cell| size_of::<String>() + cell.len()).sum::<usize>()
    }
}
