//! Many clients with Argon2 passwords that connect at once, as after a restart.

use std::path::PathBuf;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use argon2::Argon2;
use argon2::password_hash::PasswordHasher;
use rumqttc::{Connect, Login};

use crate::bars::Bars;
use crate::client::Client;
use crate::gateway::Gateway;
use crate::median::median;

const CLIENTS: usize = 2_000;
/// Before the logins, and again after them.
const TIMED_HASHES: usize = 25;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const BAR: f64 = 1.25;
/// Clients give up at this many times the hashes' own time.
const GIVE_UP: f64 = 2.0;

pub fn run() -> anyhow::Result<()> {
    let (mut bars, folder) = (Bars::default(), tempfile::tempdir()?);
    std::fs::copy(password_file()?, folder.path().join("passwords"))?;
    let gateway = Gateway::start(folder.path(), "password_file = 'passwords'")?;
    let mut hash_times = time_hashes()?;
    let limit = Duration::from_secs_f64(GIVE_UP * CLIENTS as f64 * median(hash_times.clone()));

    let (port, barrier) = (gateway.port, &Barrier::new(CLIENTS));
    let outcomes = std::thread::scope(|scope| {
        let start = |number| {
            let device = move || {
                barrier.wait();
                log_in(port, number, limit)
            };
            std::thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, device)
        };
        let threads = (0..CLIENTS).map(start).collect::<Result<Vec<_>, _>>()?;
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a client failed")))
            .collect::<Result<Vec<_>, _>>()
    })?;
    let peak = gateway.process.megabytes("VmHWM")?;
    drop(gateway);
    hash_times.extend(time_hashes()?);

    let hash_time = median(hash_times);
    let seconds = outcomes.iter().map(|outcome| outcome.seconds).fold(0.0, f64::max);
    let attempts: usize = outcomes.iter().map(|outcome| outcome.attempts).sum();
    let admitted = outcomes.iter().filter(|outcome| outcome.client.is_some()).count();
    println!(
        "{CLIENTS} clients, {attempts} attempts in {seconds:.1} s; a hash takes {:.1} ms",
        hash_time * 1e3
    );
    bars.at_least("clients that got in", admitted as f64, CLIENTS as f64);
    bars.at_most("times the hashes' own time", seconds / (CLIENTS as f64 * hash_time), BAR);
    bars.at_most("MB at the peak", peak, 100.0);
    bars.finish()
}

struct Outcome {
    /// It stays connected until all are done.
    client: Option<Client>,
    attempts: usize,
    seconds: f64,
}

/// Each device waits its own time for a CONNACK, from 10 to 60 seconds, and then tries again.
fn log_in(port: u16, number: usize, limit: Duration) -> Outcome {
    let (start, timeout) = (Instant::now(), Duration::from_secs(10 + number as u64 % 51));
    let login = Some(Login::new(user(number), password(number)));
    let request = Connect { keep_alive: 3600, login, ..Connect::new(user(number)) };
    let (mut client, mut attempts) = (None, 0);
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        attempts += 1;
        client = Client::connect_with(port, request.clone(), timeout.min(left)).ok();
        if client.is_some() {
            break;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
    Outcome { client, attempts, seconds: start.elapsed().as_secs_f64() }
}

fn user(number: usize) -> String {
    format!("device-{number}")
}

fn password(number: usize) -> String {
    format!("password {number}")
}

/// With the parameters of `tildemq user add`.
fn hash(number: usize) -> anyhow::Result<String> {
    let hash = Argon2::default().hash_password(password(number).as_bytes());
    Ok(hash.map_err(|error| anyhow!("cannot hash a password: {error}"))?.to_string())
}

fn time_hashes() -> anyhow::Result<Vec<f64>> {
    let time = |number| {
        let start = Instant::now();
        hash(number).map(|_| start.elapsed().as_secs_f64())
    };
    (0..TIMED_HASHES).map(time).collect()
}

/// It takes a minute to make, so it is kept beside this program.
fn password_file() -> anyhow::Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name("bench-passwords");
    if !std::fs::read_to_string(&path).is_ok_and(|text| text.lines().count() == CLIENTS) {
        println!("hashing {CLIENTS} passwords into {}", path.display());
        let line = |number| anyhow::Ok(format!("{}:{}\n", user(number), hash(number)?));
        let text = (0..CLIENTS).map(line).collect::<Result<String, _>>()?;
        std::fs::write(&path, text).context("cannot keep the passwords")?;
    }
    Ok(path)
}
