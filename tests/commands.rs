//! `inspect`, `match` and `related`.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{Outcome, Site};

const CAPTURE: &str = r#"{"tst":"2026-03-02T10:00:00.000000Z+0100","topic":"lab/probe","qos":0,"retain":0,"payloadlen":14,"payload":"{\"temp_f\": 86}"}
{"tst":"2026-03-02T09:00:01Z","topic":"küche/temperature","retain":true,"payload":"21 °C"}

{"topic":"lab/node","payload_hex":"a16474656d70181f","tags":["kiln"]}
{"topic":"lab/probe","retain":1,"payload":null}
"#;

/// Runs in a folder that holds `files`, with the capture as `capture.jsonl` and on standard input.
fn run(arguments: &[&str], capture: &[u8], files: &[(&str, &str)]) -> Outcome {
    let site = Site::new("");
    site.write("capture.jsonl", capture);
    files.iter().for_each(|(name, text)| site.write(name, text));
    site.run(arguments, capture)
}

fn on_capture(arguments: &[&str]) -> Outcome {
    run(arguments, CAPTURE.as_bytes(), &[])
}

#[test]
fn match_prints_each_delivery_with_its_line_and_the_captures_clock() {
    let outcome = on_capture(&["match", "--json", "temperature~ > 26", "capture.jsonl"]);
    let brief = |d: &Value| json!([d["line"], d["query"], d["time"], d["values"]["temperature"]]);
    assert_eq!(
        outcome.objects().iter().map(brief).collect::<Vec<_>>(),
        [json!([1, 1, "2026-03-02T09:00:00Z", 30]), json!([4, 1, "2026-03-02T09:00:01Z", 31])]
    );
    assert_eq!(outcome.objects()[1]["tags"], json!(["climate", "kiln", "lab"]));
}

#[test]
fn match_exits_with_0_for_a_match_1_for_none_and_2_for_an_error() {
    let codes = ["temperature~", "co2~", "temp >"].map(|query| on_capture(&["match", query]).code);
    assert_eq!(codes, [0, 1, 2]);
    let missing = on_capture(&["match", "a", "absent.jsonl"]);
    assert!(missing.code == 2 && missing.errors.contains("absent.jsonl"));
}

#[test]
fn a_bad_query_is_shown_with_a_caret_at_its_column() {
    assert!(
        on_capture(&["match", "température > 26,5"])
            .errors
            .ends_with("  température > 26,5\n                  ^\n")
    );
}

#[test]
fn a_file_of_queries_numbers_them() {
    let queries = "\u{feff}# hot\r\ntemperature~ > 30; format=value\r\n\r\ntemperature~ < 25\r\n";
    let outcome = run(&["match", "--json", "--queries", "q"], CAPTURE.as_bytes(), &[("q", queries)]);
    let found: Vec<_> =
        outcome.objects().iter().map(|d| json!([d["line"], d["query"], d["payload"]])).collect();
    assert_eq!(found, [json!([2, 2, null]), json!([4, 1, "31"])]);
    let bad = run(&["match", "--queries", "q"], b"", &[("q", "a\nb >")]);
    assert!(bad.errors.contains("q, line 2, column 4"), "{}", bad.errors);
}

#[test]
fn a_capture_gives_the_same_however_it_was_saved() {
    let clean = on_capture(&["inspect", "--json"]).output;
    assert_eq!(clean.lines().count(), 4);
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CAPTURE}").encode_utf16().flat_map(bytes).collect();
    let saved: [Vec<u8>; 6] = [
        format!("\u{feff}{}", CAPTURE.replace('\n', "\r\n")).into(),
        CAPTURE.replace('\n', "\r").into(),
        CAPTURE.trim_end().into(),
        CAPTURE.chars().map(|c| c as u8).collect(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for capture in saved {
        assert_eq!(run(&["inspect", "--json"], &capture, &[]).output, clean);
    }
}

#[test]
fn a_capture_may_have_a_utf_8_topic_beside_a_windows_1252_payload() {
    let capture = [r#"{"topic": "küche/temperature", "payload": "86 "#.as_bytes(), b"\xb0F\"}"].concat();
    let inspection = &run(&["inspect", "--json"], &capture, &[]).objects()[0];
    assert_eq!(inspection["topic"], "küche/temperature");
    assert_eq!(inspection["readings"][0]["value"], 30);
}

#[test]
fn a_bad_line_is_named_and_costs_only_itself() {
    let capture = format!("lab/probe 21\n{{\"topic\": \"a\", \"payload_hex\": \"xyz\"}}\n{CAPTURE}");
    let outcome = run(&["inspect", "--json"], capture.as_bytes(), &[]);
    assert_eq!((outcome.code, outcome.objects().len()), (2, 4));
    assert!(
        outcome.errors.contains("line 1: not a JSON") && outcome.errors.contains("line 2: `payload_hex`")
    );
}

#[test]
fn the_override_that_inspect_prints_can_be_pasted_and_corrected() {
    let capture = br#"{"topic": "lab/x", "payload": "{\"temp\": 68}"}"#;
    let table = run(&["inspect"], capture, &[]).output;
    assert!(table.contains("68 °C (assumed)"), "{table}");
    let config = table[table.find("[[matching.field]]").unwrap()..].replace("°C", "°F");
    let corrected = run(&["inspect", "--json", "--config", "c.toml"], capture, &[("c.toml", &config)]);
    let reading = &corrected.objects()[0]["readings"][0];
    assert_eq!((&reading["value"], &reading["unit_from"]), (&json!(20), &json!("config")));
}

#[test]
fn a_devices_control_characters_do_not_reach_the_terminal() {
    let capture = br#"{"topic": "a\u001b[2J", "payload": "{\"b\\u001b\": \"\\u001b[2J\", \"temp\": 20}"}"#;
    for arguments in [&["inspect", "--overrides"][..], &["match", "b"]] {
        let outcome = run(arguments, capture, &[]);
        assert!(outcome.code == 0 && !outcome.output.contains('\u{1b}'), "{:?}", outcome.output);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tildemq"));
    command.arg("inspect").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(CAPTURE.as_bytes()).unwrap();
    let done = child.wait_with_output().unwrap();
    assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()));
}

#[test]
fn related_prints_a_score_that_themes_steer() {
    let score = |arguments: &[&str]| -> f64 {
        on_capture(&[&["related"], arguments].concat()).output.trim().parse().unwrap()
    };
    assert!(score(&["humidity", "rh"]) > 0.9 && score(&["room 112", "room 113"]) == 0.0);
    assert!(score(&["plant", "factory", "--theme", "industry"]) > 0.5);
    assert!(score(&["plant", "factory", "--theme", "botany"]) < 0.5);
}
