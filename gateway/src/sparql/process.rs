//! The gateway's end of a worker. Each call blocks.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
#[cfg(unix)]
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use tildemq_plugin::Site;
use tildemq_plugin::rdf::n_triples;

use super::protocol::{Failure, OUT_OF_TIME, Reply, Request, Start, line};
use super::query::MAX_QUERY_BYTES;
use super::worker::COMMAND;
use crate::limits::SparqlLimits;

const CHUNK_BYTES: usize = 64 << 10;

/// Scores two texts for the query's `related`.
pub type Related<'a> = &'a dyn Fn(&str, &str) -> f64;

/// It is killed when it is dropped.
pub struct Worker {
    child: Child,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
    limits: SparqlLimits,
}

/// Linux still has it under this name once an upgrade has replaced its file.
fn this_program() -> io::Result<PathBuf> {
    Some(PathBuf::from("/proc/self/exe")).filter(|path| path.exists()).map_or_else(std::env::current_exe, Ok)
}

impl Worker {
    /// Returns once the query has been read.
    pub fn start(start: Start) -> Result<Worker, Failure> {
        if start.query.len() > MAX_QUERY_BYTES {
            return Err(Failure::Refused(format!("the query is over the limit of {MAX_QUERY_BYTES} bytes")));
        }
        let spawn = || {
            let mut command = Command::new(this_program()?);
            // The allocator would otherwise map a gigabyte before the limit is set, and the limit would not count it.
            command.arg(COMMAND).env("MIMALLOC_ARENA_EAGER_COMMIT", "0");
            // Ctrl-C at a terminal is for the gateway, which may still want its answers.
            #[cfg(unix)]
            command.arg0("tildemq").process_group(0);
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            let (input, output) =
                child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
            io::Result::Ok(Worker {
                child,
                input: BufWriter::new(input),
                output: BufReader::new(output),
                limits: start.limits,
            })
        };
        let mut worker = spawn()
            .map_err(|error| Failure::Broken(format!("cannot start a process for the query: {error}")))?;
        worker.send(&Request::Start(start))?;
        worker.reply(&|_, _| 0.0).map(|_| worker)
    }

    pub fn send(&mut self, request: &Request) -> Result<(), Failure> {
        self.send_line(&line(request))
    }

    fn send_line(&mut self, line: &[u8]) -> Result<(), Failure> {
        self.input.write_all(line).map_err(|_| self.cause_of_end())
    }

    /// Replaces its site. `only` is as [`Site::statements`] takes it.
    pub fn set_site(&mut self, site: &Site, only: Option<&HashSet<String>>) -> Result<(), Failure> {
        let (mut text, mut outcome) = (String::new(), self.send(&Request::ClearSite));
        site.statements(only, &mut |triple| {
            if outcome.is_ok() {
                text += &n_triples([&triple]);
            }
            if text.len() >= CHUNK_BYTES {
                outcome = self.send(&Request::Site(std::mem::take(&mut text)));
            }
        });
        outcome?;
        self.send(&Request::Site(text))?;
        self.send(&Request::EndOfSite)
    }

    /// The media type and the body.
    pub fn answer(
        &mut self,
        accepted: Vec<String>,
        related: Related<'_>,
    ) -> Result<(String, String), Failure> {
        self.send(&Request::Answer(accepted))?;
        match self.reply(related)? {
            Reply::Result { content_type, body } => Ok((content_type, body)),
            _ => Err(self.cause_of_end()),
        }
    }

    /// `line` is a [`Request::News`].
    pub fn solutions(&mut self, line: &[u8], related: Related<'_>) -> Result<Vec<String>, Failure> {
        self.send_line(line)?;
        match self.reply(related)? {
            Reply::Solutions(all) => Ok(all),
            _ => Err(self.cause_of_end()),
        }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn reply(&mut self, related: Related<'_>) -> Result<Reply, Failure> {
        loop {
            let mut text = String::new();
            let read = self.input.flush().and_then(|()| self.output.read_line(&mut text));
            match read.ok().and_then(|_| serde_json::from_str(&text).ok()) {
                Some(Reply::Related(asked, found)) => self.send(&Request::Score(related(&asked, &found)))?,
                Some(Reply::Failed(failure)) => return Err(failure),
                Some(reply) => return Ok(reply),
                None => return Err(self.cause_of_end()),
            }
        }
    }

    fn cause_of_end(&mut self) -> Failure {
        // One that has closed its pipes has its status already.
        let (_, status, mut said) = (self.child.kill(), self.child.wait(), String::new());
        let _ = self.child.stderr.take().map(|errors| errors.take(1024).read_to_string(&mut said));
        let SparqlLimits { seconds, bytes, .. } = self.limits;
        match status {
            Ok(status) if status.code() == Some(OUT_OF_TIME) => Failure::OverLimit(format!(
                "the query was stopped at the limit of {seconds} s (limits.sparql_seconds)"
            )),
            _ if said.contains("memory allocation") || said.contains("out of memory") => {
                Failure::OverLimit(format!(
                    "the query and its data were stopped at the limit of {bytes} bytes (limits.sparql_bytes); ask for a shorter time or fewer topics"
                ))
            }
            _ if said.contains("overflowed its stack") => {
                Failure::OverLimit("the query is nested too deeply".into())
            }
            Ok(status) => {
                Failure::Broken(format!("the query's process has ended ({status}): {}", said.trim()))
            }
            Err(error) => Failure::Broken(format!("the query's process is lost: {error}")),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
