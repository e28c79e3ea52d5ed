//! Any bytes from MQTT clients, with the checks of `mqtt/tests/streams.rs`.
#![no_main]
#![allow(dead_code, unused_imports, reason = "only part of the gateway is included")]
#![allow(clippy::duplicate_mod, reason = "a test build has the rig in `mqtt::tests` too")]

/// The gateway is a binary, so its modules are included by their paths.
#[path = "../../src"]
mod gateway {
    pub mod access;
    pub mod clock;
    pub mod delivery;
    pub mod diagnostics;
    pub mod input;
    pub mod limits;
    pub mod memory;
    pub mod metrics;
    pub mod mqtt;
    pub mod report;
    pub mod store;
    pub mod topic;
}

#[path = "../../src/mqtt/tests"]
mod tests {
    pub mod notation;
    mod rig;
    mod router;
    mod script;
    pub mod streams;
}

use gateway::*;
use tests::{notation, streams};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The input also follows a CONNECT of each version, so that no corpus is needed to get past that.
    let after = |connect| [&notation::encode(connect, notation::is_v5(connect)), input].concat();
    let (new, old) = (after("CONNECT a session_expiry=5 alias_max=2"), after("CONNECT b level=4"));
    streams::check(&[input, &new, &old], input.len() as u64);
});
