//! InfluxDB's line protocol, in the part of it that InfluxDB 1, 2 and 3 and VictoriaMetrics all read alike.

use std::fmt::Write;

use jiff::Timestamp;

use super::{Labels, Sample};

/// Every value is a float, so that no field ever changes its type.
pub fn write_line(out: &mut String, sample: &Sample<'_>, labels: &Labels, time: Timestamp) {
    let measure = sample.plain_measure();
    out.push_str(if measure.is_empty() { "value" } else { &measure });
    for (key, text) in sample.labels(labels).chain(sample.unit.map(|unit| ("unit", &*unit.symbol))) {
        out.extend([",", key, "="]);
        for c in text.chars() {
            match c {
                ',' | '=' | ' ' => out.extend(['\\', c]),
                // The stores disagree on how to escape these, and none can hold a line break.
                '\\' | '\0'..='\x1f' | '\x7f' => _ = write!(out, "%{:02X}", c as u8),
                _ => out.push(c),
            }
        }
    }
    _ = writeln!(out, " value={} {}", sample.number, time.as_nanosecond());
}
