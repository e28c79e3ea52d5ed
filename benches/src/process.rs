//! A child process, and what Linux says that it costs.

use std::process::Child;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;

/// Dropping it sends SIGKILL.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    /// The resident memory in millions of bytes: `VmRSS` now, `RssAnon` its private part, or `VmHWM` at its peak.
    pub fn megabytes(&self, which: &str) -> anyhow::Result<f64> {
        megabytes(self.0.id(), which)
    }

    /// The time that its threads have run, in the kernel too. Threads that have ended count.
    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        Ok(Duration::from(ClockId::pid_cpu_clock_id(self.id())?.now()?).as_secs_f64())
    }

    /// The same, once it is idle, so that work which it has put off counts too.
    pub fn cpu_seconds_when_idle(&self) -> anyhow::Result<f64> {
        let mut used = self.cpu_seconds()?;
        for _ in 0..6_000 {
            std::thread::sleep(Duration::from_millis(20));
            let before = std::mem::replace(&mut used, self.cpu_seconds()?);
            if used - before < 0.001 {
                return Ok(used);
            }
        }
        bail!("the process is still busy after two minutes")
    }

    /// The bytes that it has caused to be written to a disk.
    pub fn written_bytes(&self) -> anyhow::Result<u64> {
        number_after(&std::fs::read_to_string(format!("/proc/{}/io", self.id()))?, "write_bytes:")
    }

    /// Sends SIGTERM, and waits for it to end.
    pub fn stop(mut self) -> anyhow::Result<()> {
        kill(self.id(), Signal::SIGTERM)?;
        Ok(self.0.wait().map(drop)?)
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) -> anyhow::Result<()> {
        Ok(kill(self.id(), Signal::SIGHUP)?)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

/// This program's own resident memory.
pub fn own_megabytes() -> anyhow::Result<f64> {
    megabytes(std::process::id(), "VmRSS")
}

fn megabytes(id: u32, which: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    Ok(number_after(&status, &format!("{which}:"))? as f64 * 1024.0 / 1e6)
}

pub(crate) fn number_after(text: &str, start: &str) -> anyhow::Result<u64> {
    let word = text.lines().find_map(|line| line.strip_prefix(start)?.split_whitespace().next());
    Ok(word.with_context(|| format!("no {start}"))?.parse()?)
}
