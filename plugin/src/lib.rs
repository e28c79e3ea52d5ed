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
mod event;
mod glob;
mod lexicon;
mod limits;
mod lookahead;
mod matcher;
mod number;
mod query;
mod render;
mod republishing;
mod resolve;
mod settings;
mod site;
mod situation;
#[doc(hidden)]
pub mod survey;

#[doc(hidden)]
pub use discovery::is_in_reach;
#[doc(hidden)]
pub use situation::Remembered;
mod tag;
mod timekeeping;
mod topic;

pub use engine::Engine;
pub use event::{Event, Message};
pub use limits::MemoryLimits;
pub use matcher::QueryId;
pub use query::{Filter, QueryError};
pub use render::{Delivery, Occurrence};
pub use settings::{Overrides, Settings, SettingsError};
pub use site::{Object, Site, Source};
pub use tildemq_relatedness::{Table, TableError};
pub use topic::{is_reserved, topic_matches};

/// Property tests see the same inputs on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
