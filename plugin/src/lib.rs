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

mod cache;
mod decode;
mod discovery;
mod engine;
mod glob;
mod lexicon;
mod limits;
mod matcher;
mod message;
mod number;
mod query;
mod render;
mod resolve;
mod settings;
mod site;
mod situation;
#[doc(hidden)]
pub mod survey;
mod tag;
#[cfg(test)]
mod testing;
mod topic;

#[doc(hidden)]
pub use discovery::is_in_reach;
pub use engine::{Engine, Event};
pub use limits::MemoryLimits;
pub use matcher::QueryId;
pub use message::Message;
pub use query::{Filter, QueryError};
pub use render::{Delivery, Occurrence};
pub use settings::{Overrides, Settings, SettingsError};
pub use site::{Object, Site, Source};
#[doc(hidden)]
pub use situation::Remembered;
pub use tildemq_relatedness::{Table, TableError};
pub use topic::{is_reserved, topic_matches};
