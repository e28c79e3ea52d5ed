//! SPARQL over the site and events, which `docs/sparql.md` describes.
//!
//! Oxigraph can be cancelled only between two reads of its data, and has no bound on memory. So each query is evaluated
//! by a [worker](worker): this program again, as a child process that is given just what its caller may read.

mod arithmetic;
mod dataset;
mod events;
mod inference;
mod process;
mod protocol;
mod query;
mod question;
mod results;
pub mod standing;
pub mod worker;

pub use process::Worker;
pub use protocol::{Failure, Request, Start};
pub use query::{MAX_QUERY_BYTES, READ_ONLY};
pub use question::{Question, is_event};
