//! `tildemq-sim`: publishes a simulated building to an MQTT broker, or prints it or a school's week as a capture.

use std::error::Error;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use serde_json::json;
use tildemq_firmware_sim::{Building, Fleet, Publication, Week};

/// Publishes a simulated building of mixed-vendor devices to an MQTT broker.
#[derive(Parser)]
#[command(name = "tildemq-sim", version)]
struct Arguments {
    /// The broker's name or address
    #[arg(long, default_value_t = Fleet::default().host)]
    host: String,
    /// The broker's port
    #[arg(long, default_value_t = Fleet::default().port)]
    port: u16,
    /// The user name to connect with
    #[arg(long)]
    user: Option<String>,
    /// The password of `--user`
    #[arg(long, env = "TILDEMQ_SIM_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// The same seed and size give the same readings
    #[arg(long, default_value_t = Fleet::default().seed)]
    seed: u64,
    /// How many devices the building has
    #[arg(long, default_value_t = Fleet::default().devices)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    devices: usize,
    /// Messages a second over the whole fleet; `inf` is as fast as the broker reads
    #[arg(long, default_value_t = Fleet::default().rate)]
    rate: f64,
    /// Stop after this many messages
    #[arg(long)]
    count: Option<u64>,
    /// Stop after this long, such as 30s or 2h; in a capture, by the building's clock
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Print JSON lines for `tildemq inspect` and `tildemq match` instead of connecting
    #[arg(long, conflicts_with_all = ["host", "port", "rate"])]
    capture: bool,
    /// Print a capture of a school's week with planted faults. It cannot be sent to a broker
    #[arg(long, conflicts_with_all = ["host", "port", "user", "rate", "devices"])]
    week: bool,
    /// With `--week`, print the school's spreadsheet as CSV instead
    #[arg(long, requires = "week")]
    #[arg(conflicts_with_all = ["host", "port", "user", "rate", "devices", "capture", "count", "duration"])]
    site: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = if arguments.capture || arguments.week {
        match print(&arguments) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(format!("cannot write the output: {error}").into())
            }
            _ => Ok(()),
        }
    } else {
        publish(arguments)
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn publish(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(false).with_target(false).init();
    let Arguments { host, port, user, password, seed, devices, rate, count, duration, .. } = arguments;
    let credentials = user.map(|user| (user, password.unwrap_or_default()));
    let fleet = Fleet { host, port, credentials, seed, devices, rate, count, duration, ..Fleet::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(fleet.run())?)
}

fn print(arguments: &Arguments) -> io::Result<()> {
    if arguments.site {
        io::stdout().write_all(Week::site_csv().as_bytes())
    } else if arguments.week {
        capture(Week::new(arguments.seed).publications.into_iter(), arguments)
    } else {
        capture(Building::new(arguments.seed, arguments.devices), arguments)
    }
}

fn capture(publications: impl Iterator<Item = Publication>, arguments: &Arguments) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut end = None;
    for (_, publication) in (0..arguments.count.unwrap_or(u64::MAX)).zip(publications) {
        let end = end.get_or_insert_with(|| publication.time.checked_add(arguments.duration?));
        if end.is_some_and(|end| publication.time >= end) {
            break;
        }
        write_line(&publication, &mut out)?;
    }
    out.flush()
}

fn write_line(publication: &Publication, out: &mut impl Write) -> io::Result<()> {
    let Publication { topic, payload, retain, time, .. } = publication;
    let time = humantime::format_rfc3339_millis(*time);
    let (key, payload) = match str::from_utf8(payload) {
        Ok(text) => ("payload", json!(text)),
        Err(_) => ("payload_hex", json!(hex::encode(payload))),
    };
    writeln!(out, r#"{{"tst":"{time}","topic":{},"retain":{retain},"{key}":{payload}}}"#, json!(topic))
}
