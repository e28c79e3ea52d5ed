//! Approximate matching of MQTT messages, for any broker.
//!
//! ```
//! use std::time::SystemTime;
//! use tildemq_plugin::{Engine, Message, Settings, Table};
//!
//! let mut engine = Engine::new(&Settings::default(), Table::builtin())?;
//! let hot = engine.subscribe("temperature~ > 26 °C; format=value")?;
//!
//! let event = engine.publish(&Message::new("lab/probe", br#"{"temp_f": 86}"#, SystemTime::now()));
//! assert_eq!(event.render(hot).unwrap().payload, b"30");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # In a broker
//!
//! | When | Call |
//! |---|---|
//! | At the start | [`Settings::with_memory_limits`], [`Engine::new`], and [`Engine::learn`] for each stored [`DiscoveryUpdate`] |
//! | SUBSCRIBE | [`Engine::read_filter`] and [`Engine::subscribe_as`]. For retained messages, [`Engine::replay`], or [`Engine::backfill`] if it [is a situation](Engine::is_situation) |
//! | PUBLISH | [`Engine::publish_as`], [`Event::deliveries`] for each of [`Event::matched`], and then [`Engine::take_occurrences`] |
//! | A few times a second | [`Engine::advance`], and then [`Engine::take_occurrences`] |
//! | To monitor it | [`Engine::cache_misses`], [`Engine::take_overflowed`] |

mod brick;
mod cache;
mod calendar;
#[doc(hidden)]
pub mod control;
mod decode;
mod device;
mod discovery;
mod duration;
mod engine;
mod glob;
#[doc(hidden)]
pub mod introspection;
mod learning;
mod lexicon;
mod limits;
mod matcher;
mod message;
mod natural_order;
mod number;
mod profile;
mod query;
#[doc(hidden)]
pub mod rdf;
mod render;
mod resolve;
#[doc(hidden)]
pub mod rollup;
mod settings;
mod site;
mod situation;
mod split;
mod tag;
#[cfg(test)]
mod testing;
mod topic;
#[doc(hidden)]
pub mod uplink;

#[doc(hidden)]
pub use discovery::is_in_reach;
#[doc(hidden)]
pub use duration::duration;
#[doc(hidden)]
pub use engine::may_update_discovery;
pub use engine::{DecodeError, DiscoveryUpdate, Engine, Event, RestoreError};
pub use limits::MemoryLimits;
pub use matcher::QueryId;
pub use message::Message;
pub use query::{Filter, QueryError};
pub use render::{Delivery, Occurrence, SituationState};
pub use settings::{Overrides, Settings, SettingsError};
#[doc(hidden)]
pub use site::Statement;
pub use site::{Object, Site, Source};
#[doc(hidden)]
pub use situation::Remembered;
pub use tildemq_relatedness::{Table, TableError};
#[doc(hidden)]
pub use topic::SOLUTIONS_PREFIX;
pub use topic::{is_reserved, topic_matches};
