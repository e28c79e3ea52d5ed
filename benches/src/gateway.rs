//! The gateway under test, as a child process.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;

use crate::process::{Process, number_after};
use crate::transport::{Endpoint, Transport};

/// The binary that `TILDEMQ` names, or else the one that was built beside this program.
pub fn binary() -> anyhow::Result<PathBuf> {
    Ok(match std::env::var_os("TILDEMQ") {
        Some(path) => std::path::absolute(path)?,
        None => std::env::current_exe()?.with_file_name("tildemq"),
    })
}

/// A gateway on free ports.
pub struct Gateway {
    /// For MQTT.
    pub port: u16,
    http_port: u16,
    transport: Transport,
    folder: PathBuf,
    /// Dropping it sends SIGKILL.
    pub process: Process,
}

impl Gateway {
    /// Starts with this config, and its data in `folder`.
    pub fn start(folder: &Path, config: &str) -> anyhow::Result<Gateway> {
        Gateway::over(Transport::Tcp, folder, config)
    }

    /// The same, with a listener of this kind.
    pub fn over(transport: Transport, folder: &Path, config: &str) -> anyhow::Result<Gateway> {
        Gateway::spawn(transport, folder, config, &["--data", "data"])
    }

    /// Starts with this config, which it keeps in `folder`.
    pub fn in_memory(folder: &Path, config: &str) -> anyhow::Result<Gateway> {
        Gateway::spawn(Transport::Tcp, folder, config, &[])
    }

    fn spawn(transport: Transport, folder: &Path, config: &str, flags: &[&str]) -> anyhow::Result<Gateway> {
        write_config(transport, folder, config)?;
        let mut command = Command::new(binary()?);
        command.args("serve --config tildemq.toml --http 127.0.0.1:0".split(' ')).args(flags);
        let child = command.current_dir(folder).stderr(Stdio::piped()).spawn();
        let mut process =
            Process(child.context("cannot start tildemq; `cargo build --release --workspace` builds it")?);
        let mut log =
            BufReader::new(process.0.stderr.take().context("no log")?).lines().map_while(Result::ok);
        let mut port_after = |words: &str| {
            let line = log
                .find(|line| line.contains(words) || line.to_lowercase().contains("error"))
                .unwrap_or_default();
            line.rsplit(':')
                .next()
                .and_then(|port| port.parse().ok())
                .with_context(|| format!("the gateway said: {line}"))
        };
        let (port, http_port) = (port_after("listening on")?, port_after("http://")?);
        std::thread::spawn(move || {
            log.filter(|line| line.contains("panicked")).for_each(|line| eprintln!("{line}"))
        });
        Ok(Gateway { port, http_port, transport, folder: folder.into(), process })
    }

    /// Its listener.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { transport: self.transport, port: self.port }
    }

    /// Replaces the config and sends SIGHUP. It does not wait for the reload.
    pub fn reload(&self, config: &str) -> anyhow::Result<()> {
        write_config(self.transport, &self.folder, config)?;
        self.process.hang_up()
    }

    /// A Prometheus series, without its `tildemq_`.
    pub fn metric(&self, series: &str) -> anyhow::Result<u64> {
        number_after(&std::io::read_to_string(self.request("/metrics")?)?, &format!("tildemq_{series} "))
    }

    /// How many messages it has dropped for this reason.
    pub fn dropped(&self, reason: &str) -> anyhow::Result<u64> {
        self.metric(&format!(r#"dropped_total{{reason="{reason}"}}"#))
    }

    /// Sends a GET, and reads nothing.
    pub fn request(&self, target: &str) -> anyhow::Result<TcpStream> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.http_port))?;
        socket.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes())?;
        Ok(socket)
    }
}

fn write_config(transport: Transport, folder: &Path, config: &str) -> anyhow::Result<()> {
    Ok(std::fs::write(folder.join("tildemq.toml"), format!("{config}\n{}", transport.listener(folder)?))?)
}
