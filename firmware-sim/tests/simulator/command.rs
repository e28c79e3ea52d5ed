//! The `tildemq-sim` binary.

use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tildemq_firmware_sim::{Building, Week};

fn capture(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tildemq-sim"));
    command.arg("--capture").args(arguments.split_whitespace());
    command
}

fn lines(arguments: &str) -> Vec<Value> {
    let output = capture(arguments).output().unwrap();
    assert!(output.status.success());
    str::from_utf8(&output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_capture_holds_the_buildings_messages() {
    let lines = lines("--seed 5 --devices 60 --count 300");
    assert_eq!(lines.len(), 300);
    for (line, expected) in lines.iter().zip(Building::new(5, 60)) {
        let payload = match line["payload"].as_str() {
            Some(text) => text.as_bytes().to_vec(),
            None => hex::decode(line["payload_hex"].as_str().unwrap()).unwrap(),
        };
        assert_eq!(payload, expected.payload);
        assert_eq!(line["topic"], expected.topic);
        assert_eq!(line["retain"], expected.retain);
        assert_eq!(humantime::parse_rfc3339(line["tst"].as_str().unwrap()), Ok(expected.time));
    }
}

#[test]
fn a_captures_duration_is_by_the_buildings_clock() {
    let times: Vec<_> = lines("--devices 1 --duration 2min").iter().map(|line| line["tst"].clone()).collect();
    assert_eq!(times, ["2026-03-02T09:00:00.000Z", "2026-03-02T09:01:00.000Z"]);
}

#[test]
fn a_closed_pipe_ends_a_capture_quietly() {
    let mut child = capture("").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

fn run(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tildemq-sim")).args(arguments.split_whitespace()).output().unwrap()
}

#[test]
fn the_week_is_always_a_capture() {
    let (lines, week) = (lines("--week --seed 5"), Week::new(5));
    assert_eq!(lines.len(), week.publications.len());
    for (line, expected) in lines.iter().zip(&week.publications) {
        assert_eq!(line["payload"].as_str().unwrap().as_bytes(), expected.payload);
        assert_eq!(humantime::parse_rfc3339(line["tst"].as_str().unwrap()), Ok(expected.time));
    }
    assert_eq!(run("--week --count 50"), run("--week --count 50 --capture"));
}

#[test]
fn the_weeks_site_is_printed_as_csv() {
    assert_eq!(run("--week --site").stdout, Week::site_csv().as_bytes());
}

#[test]
fn options_that_do_not_fit_the_week_are_refused() {
    for (arguments, reason) in [
        ("--week --port 1884", "cannot be used with"),
        ("--week --devices 9", "cannot be used with"),
        ("--week --site --capture", "cannot be used with"),
        ("--site", "--week"),
    ] {
        let output = run(arguments);
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert!(str::from_utf8(&output.stderr).unwrap().contains(reason), "{output:?}");
    }
}
