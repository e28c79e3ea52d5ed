//! The threads that the broker cannot do without, and what a panic does to them.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// If it panics, the process ends, so that its supervisor starts another. It would otherwise run on and serve nobody.
pub fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<std::thread::Thread> {
    let vital = move || contain_panic(work).unwrap_or_else(|| std::process::abort());
    Ok(std::thread::Builder::new().name(name.into()).spawn(vital)?.thread().clone())
}

/// For one client's work, so that a bug which it meets harms no other. The panic is logged as any is.
pub fn contain_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}
