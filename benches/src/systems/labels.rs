//! The files of `benches/systems`: a system's messages, and what each field truly is. Its README has the format.

use anyhow::{Context, bail};
use serde_json::Value;

/// Each unit with its size and its zero in the unit that is delivered. The scorer does not trust the product's own table.
#[rustfmt::skip]
const UNITS: [(&str, &str, f64, f64); 31] = [
    ("°F", "°C", 5.0 / 9.0, 32.0), ("K", "°C", 1.0, 273.15), ("ppm", "ppb", 1e3, 0.0), ("mg/m³", "µg/m³", 1e3, 0.0),
    ("pCi/L", "Bq/m³", 37.0, 0.0), ("mW", "W", 1e-3, 0.0), ("kW", "W", 1e3, 0.0), ("kVA", "VA", 1e3, 0.0),
    ("kvar", "var", 1e3, 0.0), ("Wh", "kWh", 1e-3, 0.0), ("MWh", "kWh", 1e3, 0.0), ("varh", "kvarh", 1e-3, 0.0),
    ("mV", "V", 1e-3, 0.0), ("µA", "A", 1e-6, 0.0), ("mA", "A", 1e-3, 0.0), ("Pa", "hPa", 0.01, 0.0),
    ("kPa", "hPa", 10.0, 0.0), ("bar", "hPa", 1e3, 0.0), ("psi", "hPa", 68.9476, 0.0), ("inHg", "hPa", 33.8639, 0.0),
    ("L/min", "m³/h", 0.06, 0.0), ("L/h", "m³/h", 1e-3, 0.0), ("L/s", "m³/h", 3.6, 0.0), ("cfm", "m³/h", 1.69901, 0.0),
    ("L", "m³", 1e-3, 0.0), ("cm", "mm", 10.0, 0.0), ("m", "mm", 1e3, 0.0), ("km", "mm", 1e6, 0.0),
    ("in", "mm", 25.4, 0.0), ("min", "h", 1.0 / 60.0, 0.0), ("s", "h", 1.0 / 3600.0, 0.0),
];
const SPEEDS: [(&str, &str, f64, f64); 3] =
    [("km/h", "m/s", 1.0 / 3.6, 0.0), ("mph", "m/s", 0.44704, 0.0), ("in/h", "mm/h", 25.4, 0.0)];

/// Each with the words that ask for it.
pub const ROLES: [(&str, &str); 16] = [
    ("room", "room"),
    ("outdoor", "outdoor"),
    ("supply", "supply"),
    ("return", "return"),
    ("hot_water", "hot water"),
    ("grid", "grid"),
    ("solar", "solar"),
    ("battery", "battery"),
    ("import", "imported"),
    ("export", "exported"),
    ("heating", "heating"),
    ("cooling", "cooling"),
    ("pump", "pump"),
    ("fan", "fan"),
    ("compressor", "compressor"),
    ("light", "light"),
];

pub struct Labelled<'a> {
    pub topic: &'a str,
    pub payload: &'a str,
    pub labels: Vec<Label<'a>>,
}

pub struct Label<'a> {
    pub path: &'a str,
    pub text: &'a str,
    pub quantities: Vec<&'a str>,
    pub amount: &'a str,
    unit: Option<&'a str>,
    pub roles: Vec<&'a str>,
}

pub fn read(text: &str) -> anyhow::Result<Vec<Labelled<'_>>> {
    let mut messages: Vec<Labelled<'_>> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#')) {
        if !line.starts_with(' ') {
            let (topic, payload) = line.split_once(" |").with_context(|| format!("no payload: {line}"))?;
            messages.push(Labelled { topic, payload: payload.trim(), labels: Vec::new() });
            continue;
        }
        let (Some((path, text)), Some(message)) = (line.rsplit_once(" = "), messages.last_mut()) else {
            bail!("no label: {line}");
        };
        let mut words = text.split_whitespace().peekable();
        let (quantities, amount) = (words.next().unwrap_or_default().split('|').collect(), words.next());
        let unit = words.next_if(|word| ROLES.iter().all(|(role, _)| *role != word.trim_end_matches('?')));
        let (path, amount) = (path.trim(), amount.unwrap_or_default());
        message.labels.push(Label { path, text, quantities, amount, unit, roles: words.collect() });
    }
    Ok(messages)
}

fn in_common_unit(value: f64, unit: &str) -> (f64, &str) {
    let known = UNITS.iter().chain(&SPEEDS).find(|(own, ..)| *own == unit);
    known.map_or((value, unit), |(_, common, size, zero)| ((value - zero) * size, common))
}

impl Label<'_> {
    pub fn is_unscored(&self) -> bool {
        self.text == "?"
    }

    pub fn is_wanted(&self) -> bool {
        !["", "suspect"].contains(&self.amount)
    }

    /// `reading` is as `inspect` gives it.
    pub fn is_met_by(&self, reading: &Value) -> bool {
        let has_amount = match (&reading["value"], self.amount.parse::<f64>()) {
            (Value::Number(found), Ok(wanted)) => {
                let unit = reading["unit"].as_str().filter(|_| self.unit.is_some());
                let (found, unit) =
                    in_common_unit(found.as_f64().unwrap_or(f64::NAN), unit.unwrap_or_default());
                let (wanted, wanted_unit) = in_common_unit(wanted, self.unit.unwrap_or_default());
                unit == wanted_unit && (found - wanted).abs() <= 5e-3 * wanted.abs() + 1e-9
            }
            (Value::Bool(found), _) => found.to_string() == self.amount,
            (Value::String(found), _) => (found == "open").to_string() == self.amount,
            _ => false,
        };
        has_amount && self.quantities.iter().any(|quantity| reading["quantity"] == *quantity)
    }
}
