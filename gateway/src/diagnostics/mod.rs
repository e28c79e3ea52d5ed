//! How problems reach the operator: mistakes in files, with their lines, and the log.

mod faults;
pub mod logging;
pub mod text;
mod warnings;

pub use faults::{Faults, parse_toml};
pub use logging::LogLevel;
pub use warnings::Warnings;
