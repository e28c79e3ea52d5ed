//! What may follow a `;`.

use serde::{Serialize, Serializer};

use super::{Micros, QueryError};
use crate::calendar::{Hours, Period};
use crate::duration::duration;
use crate::number::Number;
use crate::site::Enrichment;

const MAX_TOP: usize = 16;
const NAMES: [&str; 16] = [
    "min", "top", "format", "from", "retrieve", "find", "depth", "fuse", "since", "recent", "on", "consume",
    "trust", "clear", "when", "every",
];

#[derive(Clone, Debug, Serialize)]
pub struct Options {
    pub min: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top: Option<usize>,
    pub format: Format,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "in_seconds")]
    pub since: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "in_seconds")]
    pub recent: Option<Micros>,
    #[serde(rename = "on", skip_serializing_if = "std::ops::Not::not", serialize_with = "as_change")]
    pub on_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume: Option<Consumption>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<Trust>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clear: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Written>,
    /// What `when` and `every` mean, once the site's calendar has been asked.
    #[serde(skip)]
    pub hours: Option<Box<Hours>>,
    #[serde(skip)]
    pub period: Option<Box<Period>>,
    #[serde(flatten)]
    pub enrichment: Enrichment,
    /// Where the value of `from` stands.
    #[serde(skip)]
    pub from_column: usize,
}

/// A value whose meaning depends on more than the query's text.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Written {
    pub text: String,
    #[serde(skip)]
    pub column: usize,
}

fn in_seconds<S: Serializer>(time: &Option<Micros>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|micros| Number::Float(micros as f64 / 1e6)).serialize(serializer)
}

fn as_change<S: Serializer>(_: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("change")
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Raw,
    Value,
    Cbor,
    Senml,
    Influx,
    Readings,
    Turtle,
    JsonLd,
}

/// Which of several first events a second one is paired with (Cilia et al., CREAM 3.4).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Consumption {
    #[default]
    Recent,
    Oldest,
}

/// Which source wins where the sources of a group disagree.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    Newest,
    Any,
    /// A source, or a level of one.
    #[serde(untagged)]
    Source(String),
}

impl Default for Options {
    fn default() -> Options {
        Options {
            min: 0.5,
            top: None,
            format: Format::Json,
            since: None,
            recent: None,
            on_change: false,
            consume: None,
            trust: None,
            clear: None,
            when: None,
            every: None,
            hours: None,
            period: None,
            enrichment: Enrichment::default(),
            from_column: 0,
        }
    }
}

impl Options {
    pub fn check_name(name: &str, column: usize) -> Result<(), QueryError> {
        if NAMES.contains(&name) {
            return Ok(());
        }
        let suggestion = match NAMES.iter().find(|known| strsim::osa_distance(known, name) <= 1) {
            Some(near) => format!("write `{near}`"),
            None => format!("the options are `{}`, and predicates are joined by `,`", NAMES.join("`, `")),
        };
        Err(QueryError::new(column, format!("there is no option `{name}`")).suggest(suggestion))
    }

    pub fn set(&mut self, name: &str, value: &str, column: usize) -> Result<(), QueryError> {
        let refuse = |expected: &str| {
            QueryError::new(column, format!("`{name}` cannot be `{value}`"))
                .suggest(format!("it is {expected}"))
        };
        match name {
            "min" => {
                self.min = value
                    .parse()
                    .ok()
                    .filter(|min| (0.0..=1.0).contains(min))
                    .ok_or_else(|| refuse("a number from 0 to 1, such as 0.7"))?
            }
            "top" => {
                let top = value.parse().ok().filter(|top| (1..=MAX_TOP).contains(top));
                self.top = Some(top.ok_or_else(|| refuse(&format!("a whole number from 1 to {MAX_TOP}")))?);
            }
            "since" => self.since = Some(duration(value).map_err(refuse)?),
            "recent" => self.recent = Some(duration(value).map_err(refuse)?),
            "clear" => self.clear = Some(Written { text: value.into(), column }),
            "when" => self.when = Some(Written { text: value.into(), column }),
            "every" => self.every = Some(Written { text: value.into(), column }),
            "on" if value.eq_ignore_ascii_case("change") => self.on_change = true,
            "on" => return Err(refuse("`change`")),
            "consume" => {
                self.consume = match value.to_lowercase().as_str() {
                    "recent" | "newest" => Some(Consumption::Recent),
                    "oldest" => Some(Consumption::Oldest),
                    _ => return Err(refuse("`recent` or `oldest`")),
                }
            }
            "trust" => {
                self.trust = Some(match value.to_lowercase().as_str() {
                    "newest" => Trust::Newest,
                    "any" => Trust::Any,
                    _ => Trust::Source(value.into()),
                })
            }
            "format" => {
                self.format = match value.to_lowercase().as_str() {
                    "json" => Format::Json,
                    "raw" => Format::Raw,
                    "value" => Format::Value,
                    "cbor" => Format::Cbor,
                    "senml" => Format::Senml,
                    "influx" => Format::Influx,
                    "readings" => Format::Readings,
                    "turtle" => Format::Turtle,
                    "jsonld" | "json-ld" => Format::JsonLd,
                    _ => {
                        return Err(refuse(
                            "`json`, `raw`, `value`, `cbor`, `senml`, `influx`, `readings`, `turtle` or `jsonld`",
                        ));
                    }
                }
            }
            _ => {
                self.enrichment.set(name, value).map_err(|expected| refuse(&expected))?;
                self.from_column = if name == "from" { column } else { self.from_column };
            }
        }
        Ok(())
    }
}
