//! The unit symbols that mean something else in a SenML pack (RFC 8428 and RFC 8798) than elsewhere.

use super::{Content, Document, NodeId};
use crate::number::Number;

const RESPELT: [(&str, &str); 6] = [
    ("C", "coulomb"),
    ("F", "farad"),
    ("H", "henry"),
    ("S", "siemens"),
    ("vars", "var-second"),
    ("VAs", "VA-second"),
];

/// Spells them out, so that later stages need not know the format.
#[inline]
pub fn spell_out_units(document: &mut Document) {
    if document.nodes().first().is_some_and(|root| matches!(root.content, Content::Array)) {
        respell(document);
    }
}

fn respell(document: &mut Document) {
    let mut is_ratio = None;
    for node in 2..document.nodes().len() {
        if document.nodes()[node].depth != 2 || !matches!(document.key(node), "u" | "bu") {
            continue;
        }
        let (Some(symbol), Some(record)) = (document.text(node), document.parent(node)) else { continue };
        let spelling = match symbol {
            "%" => is_ratio.get_or_insert_with(|| percent_is_ratio(document)).then_some("/"),
            "C" | "F" if names_temperature(document, record) => None,
            _ => RESPELT.iter().find(|(theirs, _)| *theirs == symbol).map(|(_, ours)| *ours),
        };
        if let Some(spelling) = spelling.filter(|_| is_record(document, record)) {
            let text = document.store(spelling);
            document.replace(node, Content::Text(text));
        }
    }
}

fn member(document: &Document, record: NodeId, key: &str) -> Option<NodeId> {
    document.children(record).find(|&node| document.key(node) == key)
}

fn is_record(document: &Document, record: NodeId) -> bool {
    ["v", "bu"].iter().any(|key| member(document, record, key).is_some())
}

/// Devices write `C` for `Cel`, and no temperature is in coulombs.
fn names_temperature(document: &Document, record: NodeId) -> bool {
    let names = ["n", "bn"].into_iter().filter_map(|key| document.text(member(document, record, key)?));
    names.flat_map(|name| name.as_bytes().windows(4)).any(|part| part.eq_ignore_ascii_case(b"temp"))
}

/// `%` is a share of 1 by the RFC, but many devices mean per cent. They give themselves away by a value above 1.
/// A whole 1 is taken as theirs too, or an empty battery would read as full.
fn percent_is_ratio(document: &Document) -> bool {
    let (mut base_unit, mut base_value, mut has_fraction) = (None, 0.0, false);
    for record in document.children(0) {
        let text = |key| document.text(member(document, record, key)?);
        let number = |key| match document.content(member(document, record, key)?) {
            Content::Number(number) => Some(number),
            _ => None,
        };
        base_unit = text("bu").or(base_unit);
        base_value = number("bv").map_or(base_value, Number::as_f64);
        if let Some(value) = number("v").filter(|_| text("u").or(base_unit) == Some("%")) {
            if (value.as_f64() + base_value).abs() > 1.0 {
                return false;
            }
            has_fraction |= matches!(value, Number::Float(share) if share != 0.0);
        }
    }
    has_fraction
}
