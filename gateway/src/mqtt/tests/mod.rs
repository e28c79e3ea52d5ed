//! The core in virtual time. `script` says how to read a test.

mod acknowledgements;
mod back_pressure;
mod bounds;
mod connecting;
mod exactly_once;
mod notation;
mod packets;
mod random_streams;
mod retained;
mod retained_replay;
mod rig;
mod router;
mod script;
mod sessions;
mod streams;
mod subscribing;
mod wills;
