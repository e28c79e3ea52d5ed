//! The child process that evaluates one query. It reads requests on its standard input until that is closed.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::bail;
use foldhash::HashMap;
use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode, Term};
use parking_lot::Mutex;
use spareval::QueryEvaluator;

use super::arithmetic;
use super::dataset::{Id, View};
use super::events::Knowledge;
use super::protocol::{Event, Failure, OUT_OF_TIME, Reply, Request, Start, line};
use super::query::{NOW, Query, RELATED};
use super::results::Results;
use crate::limits::SparqlLimits;

/// The name of its command.
pub const COMMAND: &str = "sparql-worker";
const LATE_MICROS: i64 = 60_000_000;
const MAX_RELATED_BYTES: usize = 256;
const MAX_CACHED_SCORES: usize = 10_000;
/// Routing comes first.
#[cfg(unix)]
const NICENESS: i32 = 10;

struct Evaluation {
    start: Start,
    query: Query,
    evaluator: QueryEvaluator,
    knowledge: Knowledge,
    /// What `NOW()` gives in a standing query.
    now: Arc<AtomicI64>,
}

/// Ends the process if a piece of work takes too long.
struct Watchdog(Sender<()>);

impl Watchdog {
    fn start(limit: Duration) -> io::Result<Watchdog> {
        let (sender, marks) = mpsc::channel();
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || {
            while marks.recv().is_ok() {
                if marks.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                    std::process::exit(OUT_OF_TIME);
                }
            }
        })?;
        Ok(Watchdog(sender))
    }

    fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let _ = self.0.send(());
        let outcome = work();
        let _ = self.0.send(());
        outcome
    }
}

fn timestamp(micros: i64) -> String {
    jiff::Timestamp::from_microsecond(micros).unwrap_or_default().to_string()
}

fn receive() -> anyhow::Result<Option<Request>> {
    let mut text = String::new();
    Ok(if io::stdin().read_line(&mut text)? == 0 { None } else { Some(serde_json::from_str(&text)?) })
}

fn send(reply: &Reply) -> io::Result<()> {
    io::stdout().write_all(&line(reply))?;
    io::stdout().flush()
}

pub fn run() -> anyhow::Result<ExitCode> {
    let Some(Request::Start(start)) = receive()? else { bail!("only the gateway runs this command") };
    let watchdog = Watchdog::start(Duration::from_secs(start.limits.seconds.into()))?;
    confine(start.limits)?;
    let query = match watchdog.watch(|| Query::read(&start.query, start.window.is_some())) {
        Ok(query) => query,
        Err(cause) => return Ok(send(&Reply::Failed(Failure::Refused(cause))).map(|()| ExitCode::SUCCESS)?),
    };
    send(&Reply::Ready)?;
    let evaluator = arithmetic::with_functions(QueryEvaluator::new())
        .with_custom_function(NamedNode::new_unchecked(RELATED), relatedness());
    let now = Arc::<AtomicI64>::default();
    let evaluator = evaluator.with_custom_function(NamedNode::new_unchecked(NOW), {
        let now = now.clone();
        move |_| {
            Some(Literal::new_typed_literal(timestamp(now.load(Ordering::Relaxed)), xsd::DATE_TIME).into())
        }
    });
    let mut evaluation =
        Evaluation { knowledge: Knowledge::new(start.is_latest), start, query, evaluator, now };
    while let Some(request) = receive()? {
        let Evaluation { knowledge, query, .. } = &mut evaluation;
        match request {
            Request::ClearSite => knowledge.clear_site(),
            Request::Site(text) => knowledge.add_to_site(&text),
            Request::EndOfSite => watchdog.watch(|| knowledge.finish_site(query)),
            Request::Event(event) => _ = knowledge.add(&event, query),
            Request::News(event) => {
                send(&watchdog.watch(|| evaluation.news(&event)).unwrap_or_else(Reply::Failed))?
            }
            Request::Withdraw(topic) => knowledge.withdraw(&topic),
            Request::Answer(accepted) => {
                send(&watchdog.watch(|| evaluation.answer(&accepted)).unwrap_or_else(Reply::Failed))?
            }
            Request::Start(_) | Request::Score(_) => bail!("the gateway has sent a request out of turn"),
        }
    }
    // Freeing it all would only keep the gateway waiting.
    std::mem::forget(evaluation);
    Ok(ExitCode::SUCCESS)
}

/// Past its memory an allocation fails, and that aborts the process.
#[cfg(unix)]
fn confine(limits: SparqlLimits) -> anyhow::Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, hard) = getrlimit(Resource::RLIMIT_DATA)?;
    setrlimit(Resource::RLIMIT_DATA, hard.min(limits.bytes as _), hard)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let _ = rustix::process::nice(NICENESS);
    // If memory runs out all the same, Linux is to end this process and not the gateway.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}

#[cfg(not(unix))]
fn confine(_: SparqlLimits) -> anyhow::Result<()> {
    Ok(())
}

/// The gateway has the table and the config's synonyms, so it is asked.
fn relatedness() -> impl Fn(&[Term]) -> Option<Term> + Send + Sync {
    let scores = Mutex::new(HashMap::<(String, String), f64>::default());
    let text = |term: &Term| {
        let text = match term {
            Term::Literal(literal) => literal.value(),
            Term::NamedNode(node) => node.as_str().rsplit(['#', '/', ':']).next()?,
            Term::BlankNode(_) => return None,
        };
        (text.len() <= MAX_RELATED_BYTES).then(|| text.to_owned())
    };
    move |arguments| {
        let (pair, mut scores) = ((text(arguments.first()?)?, text(arguments.get(1)?)?), scores.lock());
        if !scores.contains_key(&pair) {
            send(&Reply::Related(pair.0.clone(), pair.1.clone())).ok()?;
            let Request::Score(score) = receive().ok()?? else { return None };
            if scores.len() >= MAX_CACHED_SCORES {
                scores.clear();
            }
            scores.insert(pair.clone(), score);
        }
        Some(Literal::from(scores[&pair]).into())
    }
}

impl Evaluation {
    fn results(&self, hidden: Option<Id>) -> Result<Results, Failure> {
        let mut prepared = self.evaluator.prepare(&self.query.parsed);
        if self.start.graphs.iter().any(|names| !names.is_empty()) {
            let [default, named] =
                self.start.graphs.each_ref().map(|names| names.iter().map(NamedNode::new_unchecked));
            prepared.dataset_mut().set_default_graph(default.map(Into::into).collect());
            prepared.dataset_mut().set_available_named_graphs(named.map(Into::into).collect());
        }
        let results = prepared.execute(View { dataset: &self.knowledge.dataset, hidden });
        Results::take(results.map_err(|error| Failure::Refused(error.to_string()))?, self.start.limits.rows)
    }

    fn answer(&self, accepted: &[String]) -> Result<Reply, Failure> {
        let (content_type, body) =
            self.results(None)?.write(accepted).map_err(|error| Failure::Refused(error.to_string()))?;
        self.check_size(body.len())?;
        Ok(Reply::Result { content_type: content_type.into(), body: String::from_utf8_lossy(&body).into() })
    }

    /// The solutions that there are with an event, and not without it.
    fn news(&mut self, event: &Event) -> Result<Reply, Failure> {
        self.now.store(event.arrival, Ordering::Relaxed);
        match self.start.window.filter(|window| *window > 0) {
            Some(window) => self.knowledge.expire(event.arrival - window, event.arrival),
            None => self.knowledge.expire(i64::MAX, i64::MAX),
        }
        let Some(graph) = self.knowledge.add(event, &self.query) else {
            return Ok(Reply::Solutions(Vec::new()));
        };
        let results = self.results(None)?;
        // Rules would take the solutions of a logger's backlog for the present.
        let late = (event.arrival - event.time > LATE_MICROS).then(|| timestamp(event.time));
        let news = if results.is_empty() {
            Vec::new()
        } else {
            results.news(self.results(Some(graph))?, late.as_deref())
        };
        self.check_size(news.iter().map(String::len).sum())?;
        Ok(Reply::Solutions(news))
    }

    /// The gateway has to hold a result.
    fn check_size(&self, bytes: usize) -> Result<(), Failure> {
        match self.start.limits.held_bytes() {
            most if bytes > most => Err(Failure::OverLimit(format!(
                "the result is over the limit of {most} bytes, an eighth of limits.sparql_bytes; add a LIMIT"
            ))),
            _ => Ok(()),
        }
    }
}
