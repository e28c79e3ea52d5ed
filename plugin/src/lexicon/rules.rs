//! Rules about particular fields: the user's overrides and the vendors' conventions, in one form.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::command::Command;
use super::devices::DeviceConvention;
use super::quantities::Range;
use crate::glob::Glob;
use crate::topic::TopicPattern;

/// The value of `quantity` that says that a field has none.
pub const NO_QUANTITY: &str = "none";

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct FieldRule {
    #[serde(deserialize_with = "one_or_many")]
    pub topic: Vec<TopicPattern>,
    #[serde(deserialize_with = "one_or_many")]
    pub path: Vec<PathPattern>,
    /// Paths that the message must also have.
    #[serde(deserialize_with = "one_or_many")]
    pub with: Vec<PathPattern>,
    pub range: Option<Range>,
    /// One of the devices that share a topic.
    pub source: Option<String>,
    /// Topics, and sources on shared topics, that it leaves alone.
    #[serde(deserialize_with = "one_or_many")]
    pub except: Vec<String>,

    /// Reads the field as if it had this name.
    pub name: Option<String>,
    pub quantity: Option<String>,
    /// Words that say what it is for, in place of those in its name: `outdoor`, `solar today`.
    pub role: Option<String>,
    pub unit: Option<String>,
    pub scale: Option<f64>,
    pub offset: Option<f64>,
    /// Whether the device's true is the quantity's false.
    pub invert: Option<bool>,
    /// What the device sends for true and for false. `*` is anything else.
    #[serde(deserialize_with = "one_or_many")]
    pub r#true: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub r#false: Vec<String>,
    /// What it sends when it has no value.
    pub errors: Vec<f64>,
    pub ignore: bool,
    pub command: Option<Arc<Command>>,
}

/// Fields that tell apart the devices on one topic.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct SourceRule {
    #[serde(default, deserialize_with = "one_or_many")]
    pub topic: Vec<TopicPattern>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub with: Vec<PathPattern>,
    pub fields: Vec<String>,
}

/// What a user says of one device.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct DeviceRule {
    pub id: String,
    pub name: Option<String>,
    /// Whatever comes on these is this device's.
    #[serde(default, deserialize_with = "one_or_many")]
    pub topic: Vec<TopicPattern>,
    /// Other ids that are really this device.
    #[serde(default, deserialize_with = "one_or_many")]
    pub joins: Vec<String>,
    /// Its messages up to this time no longer count.
    pub forgotten: Option<jiff::Timestamp>,
}

/// Tags for the messages on some topics.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct ThemeRule {
    #[serde(deserialize_with = "one_or_many")]
    pub topic: Vec<TopicPattern>,
    #[serde(deserialize_with = "one_or_many")]
    pub tags: Vec<String>,
    /// One of the devices that share a topic.
    pub source: Option<String>,
}

/// What a value is assumed to be in when nothing states its unit.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum UnitSystem {
    #[serde(alias = "Metric")]
    Metric,
    #[serde(alias = "US")]
    Us,
}

/// One file of `data/vendors`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// It is of an open standard, and so applies with `profiles = false` too.
    pub is_standard: bool,
    pub field: Vec<FieldRule>,
    pub source: Vec<SourceRule>,
    pub device: Vec<DeviceConvention>,
}

/// A dotted path, in which `*` stands for any text and `?` for one character. A step that is only `?` also stands for
/// any position in a list.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(from = "String")]
pub struct PathPattern {
    glob: Glob,
    /// The steps that are only `?`, as bits.
    positions: u64,
}

impl From<String> for PathPattern {
    fn from(pattern: String) -> Self {
        let open = pattern.split('.').take(64).enumerate().filter(|(_, step)| *step == "?");
        PathPattern { glob: Glob::new(&pattern), positions: open.map(|(at, _)| 1 << at).sum() }
    }
}

impl PathPattern {
    pub fn matches(&self, path: &str) -> bool {
        if self.positions == 0 {
            return self.glob.matches(path);
        }
        let is_position =
            |at: usize, step: &str| at < 64 && self.positions >> at & 1 == 1 && step.parse::<usize>().is_ok();
        let steps =
            path.split('.').enumerate().map(|(at, step)| if is_position(at, step) { "0" } else { step });
        self.glob.matches(path) || self.glob.matches(&steps.collect::<Vec<_>>().join("."))
    }
}

/// Whether a rule for these topics applies to `topic`. A rule that names none applies to all.
pub fn covers(topics: &[TopicPattern], topic: &str) -> bool {
    topics.is_empty() || topics.iter().any(|pattern| pattern.matches(topic))
}

pub fn one_or_many<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<String, Error: std::fmt::Display>,
{
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }
    let texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    };
    texts.into_iter().map(|text| T::try_from(text).map_err(serde::de::Error::custom)).collect()
}
