//! Devices, their points and their health: which physical thing a message is from, and what of it each value is.

mod address;
mod availability;
mod directory;
mod owner;
mod point;
mod quality;
mod senders;

pub use address::{Address, Naming, is_shared_level};
pub use availability::{Availability, Cause, Spellings};
pub use directory::Directory;
pub use owner::{numbered_owner, room_in};
pub use point::{Channel, PointKey, channel_in, exact_hash, stable_hash};
pub use quality::{Quality, QualityFields};
pub use senders::{Sender, Senders};
