//! What the gateway and a worker say to each other, as lines of JSON. Statements are N-Triples.

use std::fmt;

use serde::{Deserialize, Serialize};
use tildemq_plugin::rdf::{EventGraph, n_triples};

use crate::history::number_at;
use crate::input::Input;
use crate::limits::SparqlLimits;

/// The exit status of a worker that has run out of time.
pub const OUT_OF_TIME: i32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub query: String,
    pub limits: SparqlLimits,
    /// Only each point's newest sample is kept.
    pub is_latest: bool,
    /// For a standing query, how many microseconds an event stays after it has arrived.
    pub window: Option<i64>,
    /// The protocol's `default-graph-uri` and `named-graph-uri`.
    pub graphs: [Vec<String>; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub name: String,
    pub topic: String,
    pub arrival: i64,
    pub time: i64,
    pub about: String,
    pub points: Vec<(u64, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Ready`].
    Start(Start),
    ClearSite,
    Site(String),
    EndOfSite,
    Event(Event),
    /// An event whose new solutions are wanted. Answered by [`Reply::Solutions`].
    News(Event),
    /// A topic whose retained message has been cleared, and which has no latest samples now.
    Withdraw(String),
    /// With the media types that the caller takes, the best first. Answered by [`Reply::Result`].
    Answer(Vec<String>),
    Score(f64),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready,
    /// Answered by [`Request::Score`].
    Related(String, String),
    /// A JSON object for each solution, or one text with all new statements.
    Solutions(Vec<String>),
    Result {
        content_type: String,
        body: String,
    },
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// The query has a mistake, or asks for what is not allowed.
    Refused(String),
    OverLimit(String),
    Broken(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Failure::Refused(cause) | Failure::OverLimit(cause) | Failure::Broken(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Failure {}

impl Event {
    pub fn new(graph: &EventGraph, input: &Input<'_>) -> Event {
        let points = graph.points.iter().map(|(key, triples)| (*key, n_triples(triples))).collect();
        Event {
            name: graph.name.as_str().into(),
            topic: input.topic.into(),
            arrival: number_at(input.arrival),
            time: graph.time,
            about: n_triples(&graph.about),
            points,
        }
    }
}

pub fn line(frame: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(frame).expect("frames have no maps, and memory takes any bytes");
    line.push(b'\n');
    line
}
