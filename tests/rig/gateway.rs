//! The `tildemq` binary as a child process on a free loopback port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::{Client, Login, TIMEOUT, Version, Web};

/// Dropping it kills the process, with SIGKILL.
pub struct Gateway {
    pub port: u16,
    process: Process,
}

impl Gateway {
    pub fn start() -> Gateway {
        Gateway::run(&["serve", "--listen", "127.0.0.1:0"])
    }

    pub fn with_config(config: &str) -> Gateway {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("tildemq.toml");
        std::fs::write(&file, config).unwrap();
        Gateway::run(&["serve", "--listen", "127.0.0.1:0", "--config", file.to_str().unwrap()])
    }

    pub fn run(arguments: &[&str]) -> Gateway {
        Gateway::launch(command(arguments))
    }

    /// With the authorities in this file in place of the system's.
    pub fn trusting(roots: &Path, arguments: &[&str]) -> Gateway {
        let mut command = command(arguments);
        command.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
        Gateway::launch(command)
    }

    fn launch(mut command: Command) -> Gateway {
        let mut gateway = Gateway { port: 0, process: Process::spawn(&mut command) };
        gateway.port = gateway.next_port();
        gateway
    }

    /// The port of the next listener that the log reports.
    pub fn next_port(&mut self) -> u16 {
        self.logged("listening on 127.0.0.1:").rsplit(':').next().unwrap().parse().unwrap()
    }

    pub async fn client(&self, version: Version, id: &str) -> Client {
        self.login(Login::new(version, id)).await
    }

    pub async fn login(&self, login: Login) -> Client {
        Client::connect(self.port, login).await
    }

    /// A client with one subscription, at QoS 1.
    pub async fn subscriber(&self, version: Version, id: &str, filter: &str) -> Client {
        let mut client = self.client(version, id).await;
        client.subscribe(filter).await;
        client
    }

    /// Waits until `$SYS/tildemq/<name>` has this value. The watcher counts as a client.
    pub async fn counts(&self, name: &str, value: usize) {
        let mut watcher = self.subscriber(Version::V5, "watcher", &format!("$SYS/tildemq/{name}")).await;
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let seen = watcher.next().await.text();
            if seen == value.to_string() {
                return;
            }
            println!("{name} is {seen}; waiting for {value}");
            assert!(Instant::now() < deadline);
        }
    }

    /// Waits for the next line of the log that holds `text`.
    pub fn logged(&mut self, text: &str) -> String {
        loop {
            let Ok(line) = self.process.log.recv_timeout(TIMEOUT) else {
                panic!("no {text:?} in the log: {:#?}", self.process.read);
            };
            self.process.read.push(line.clone());
            if line.contains(text) {
                return line;
            }
        }
    }

    fn http_port(&mut self) -> u16 {
        const TEXT: &str = "the console is at";
        let line = self.process.read.iter().find(|line| line.contains(TEXT)).cloned();
        line.unwrap_or_else(|| self.logged(TEXT)).rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn web(&mut self) -> Web {
        Web::new(self.http_port())
    }

    /// Makes an HTTP request, and returns the whole response.
    pub fn get(&mut self, path: &str, headers: &str) -> String {
        let mut socket = TcpStream::connect(("127.0.0.1", self.http_port())).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        std::io::read_to_string(socket).unwrap()
    }

    /// The present value of a Prometheus series, without its `tildemq_`.
    pub fn metric(&mut self, series: &str) -> u64 {
        let page = self.get("/metrics", "");
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix("tildemq_")?.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {page}")).parse().unwrap()
    }

    /// Waits until a series has a value that `is_wanted`.
    pub async fn measures(&mut self, series: &str, is_wanted: impl Fn(u64) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !is_wanted(self.metric(series)) {
            assert!(Instant::now() < deadline, "{series} is still {}", self.metric(series));
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn reload(&mut self) {
        self.signal("HUP");
        self.logged("the config was reloaded");
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// The next line of standard output.
    pub fn printed(&self) -> String {
        self.process.output.recv_timeout(TIMEOUT).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.process.child.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    /// Waits for a clean exit, and returns the whole log.
    pub async fn stopped(mut self) -> String {
        // Off this thread, where the test's clients have to go on answering.
        let (status, log) = tokio::task::spawn_blocking(move || self.process.end()).await.unwrap();
        assert!(status.success() && !log.contains("panicked"), "{status}: {log}");
        log
    }

    pub async fn stop(self) -> String {
        self.signal("TERM");
        self.stopped().await
    }
}

/// Runs the binary in `folder`, expects exit code 2, and returns what it said.
pub fn refusal(arguments: &[&str], folder: &Path) -> String {
    let (status, log) = Process::spawn(command(arguments).current_dir(folder)).end();
    assert_eq!(status.code(), Some(2), "{log}");
    log
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tildemq"));
    let is_server = matches!(arguments[0], "serve" | "demo") && !arguments.contains(&"--http");
    command.args(arguments).args(["--http", "127.0.0.1:0"].iter().filter(|_| is_server));
    command
}

struct Process {
    child: Child,
    output: Receiver<String>,
    log: Receiver<String>,
    /// What has been taken from `log`.
    read: Vec<String>,
}

impl Process {
    fn spawn(command: &mut Command) -> Process {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (output, log) = (lines(child.stdout.take().unwrap()), lines(child.stderr.take().unwrap()));
        Process { child, output, log, read: Vec::new() }
    }

    fn end(&mut self) -> (ExitStatus, String) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                self.read.extend(self.log.iter());
                return (status, self.read.join("\n"));
            }
            assert!(Instant::now() < deadline, "the gateway is still running");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // A panic ends one connection, which a test might not otherwise notice.
        self.read.extend(self.log.iter());
        let log = self.read.join("\n");
        println!("{log}");
        assert!(std::thread::panicking() || !log.contains("panicked"));
    }
}

fn lines(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    receiver
}
