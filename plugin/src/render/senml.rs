//! A match as a SenML pack (RFC 8428).

use jiff::Timestamp;
use serde::Serialize;

use super::delivery::Answer;
use super::{RESULT, Shown, to_json};
use crate::lexicon::Units;
use crate::number::Number;
use crate::query::Computed;
use crate::resolve::Resolved;

/// The units of SenML's registries (RFC 8428 and RFC 8798), by their symbols here. A value in any
/// other is converted to the first of its dimension.
#[rustfmt::skip]
const REGISTERED: [(&str, &str); 48] = [
    ("°C", "Cel"), ("K", "K"), ("%", "/100"), ("ppm", "ppm"), ("µg/m³", "ug/m3"), ("W", "W"), ("kW", "kW"),
    ("VA", "VA"), ("kVA", "kVA"), ("var", "var"), ("kvar", "kvar"), ("kWh", "kWh"), ("Wh", "Wh"), ("J", "J"),
    ("kvarh", "kvarh"), ("varh", "varh"), ("V", "V"), ("mV", "mV"), ("A", "A"), ("mA", "mA"), ("Hz", "Hz"),
    ("hPa", "hPa"), ("Pa", "Pa"), ("lx", "lx"), ("W/m²", "W/m2"), ("dB", "dB"), ("dBm", "dBm"), ("m³/s", "m3/s"),
    ("L/s", "l/s"), ("m³", "m3"), ("L", "l"), ("m", "m"), ("mm", "mm"), ("cm", "cm"), ("km", "km"), ("m/s", "m/s"),
    ("km/h", "km/h"), ("mm/h", "mm/h"), ("°", "deg"), ("kg", "kg"), ("s", "s"),
    ("min", "min"), ("h", "h"), ("rpm", "1/min"), ("Ω", "Ohm"), ("Ah", "Ah"), ("kVAh", "kVAh"), ("S/m", "S/m"),
];
/// Those of RFC 8798, which a pack of the default version may not have.
#[rustfmt::skip]
const SECONDARY: [&str; 23] = [
    "/100", "ppm", "ug/m3", "kW", "kVA", "kvar", "kWh", "Wh", "kvarh", "varh", "mV", "mA", "hPa", "dBm", "mm", "cm",
    "km", "km/h", "mm/h", "min", "h", "Ah", "kVAh",
];
/// Version 10 with the feature "Secondary Units" (RFC 9100, section 4).
const WITH_SECONDARY_UNITS: u8 = 26;

#[derive(Default, Serialize)]
struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    bn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bt: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bver: Option<u8>,
    n: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    u: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    v: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vb: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vs: Option<&'a str>,
}

pub fn pack(
    computed: Option<&Computed>,
    answers: &[Answer<'_>],
    message: Resolved<'_>,
    time: Timestamp,
) -> Vec<u8> {
    let mut records: Vec<Record<'_>> =
        answers.iter().map(|answer| record(answer, &message.lexicon.units)).collect();
    if let Some(Computed { result, unit, .. }) = computed {
        // It may be a difference, which would not convert as a value does.
        let u = REGISTERED.iter().find(|(ours, _)| Some(*ours) == unit.as_deref()).map(|(_, theirs)| *theirs);
        records
            .insert(0, Record { n: RESULT.into(), u, v: Some(Number::Float(*result)), ..Record::default() });
    }
    // A record must have a value (RFC 8428, section 4.2).
    records.retain(|record| record.v.is_some() || record.vb.is_some() || record.vs.is_some());
    let has_secondary = records.iter().any(|record| record.u.is_some_and(|unit| SECONDARY.contains(&unit)));
    if let Some(first) = records.first_mut() {
        first.bver = has_secondary.then_some(WITH_SECONDARY_UNITS);
        let source = name(message.whose.source);
        first.bn = Some(format!("{source}/").trim_start_matches(|c: char| !c.is_ascii_alphanumeric()).into());
        first.bt = Some(Number::Float(time.as_millisecond() as f64 / 1e3));
    }
    to_json(&records)
}

fn record<'a>(answer: &Answer<'a>, units: &Units) -> Record<'a> {
    let mut record = Record { n: name(answer.term), ..Record::default() };
    match answer.value {
        Shown::Number(number) => {
            let registered = answer.entry.unit.and_then(|symbol| registered(number, symbol, units));
            record.v = Some(registered.map_or(number, |(converted, _)| converted));
            record.u = registered.map(|(_, unit)| match answer.entry.quantity.flatten() {
                Some("humidity") if unit == "/100" => "%RH",
                Some("battery_level") if unit == "/100" => "%EL",
                _ => unit,
            });
        }
        Shown::Bool(truth) => record.vb = Some(truth),
        Shown::Text(text) => record.vs = Some(text),
        Shown::Null => {}
    }
    record
}

fn registered(number: Number, symbol: &str, units: &Units) -> Option<(Number, &'static str)> {
    let same = REGISTERED.iter().find(|(ours, _)| *ours == symbol).map(|(_, theirs)| (number, *theirs));
    same.or_else(|| {
        REGISTERED.iter().find_map(|(ours, theirs)| {
            Some((units.parse(symbol)?.convert(number, units.parse(ours)?)?, *theirs))
        })
    })
}

/// SenML allows few characters in a name.
fn name(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || "-:./_".contains(c) { c } else { '_' }).collect()
}
