//! What a shape depends on: the payload's outline, and the few values that were looked at to understand it.

use std::cell::RefCell;
use std::fmt::Write;

use crate::decode::{Amount, Content, Document, NodeId, Placing, amount, relayed};
use crate::lexicon::{Lexicon, Range, State, Unit};
use crate::number::Number;
use crate::site::Graph;

const MAX_IDENTIFIER_BYTES: usize = 512;

/// The kind of a value, as far as it bears on what its field means.
#[derive(Clone, Copy)]
pub enum Class<'a> {
    Object,
    Array,
    /// `null`, `nan`, `unavailable`.
    Missing,
    Bool,
    Number,
    /// A string of a number and a unit.
    Amount {
        unit: &'a Unit,
        spelling: &'a str,
        is_spaced: bool,
    },
    /// `on`, `open`, `dry`.
    State,
    Text,
}

#[inline(always)]
pub fn classify<'a>(document: &'a Document, node: NodeId, lexicon: &'a Lexicon) -> Class<'a> {
    match document.content(node) {
        Content::Object => Class::Object,
        Content::Array => Class::Array,
        Content::Null => Class::Missing,
        Content::Bool(_) => Class::Bool,
        Content::Number(_) => Class::Number,
        Content::Text(span) => classify_text(document.str(span), lexicon),
    }
}

fn classify_text<'a>(text: &'a str, lexicon: &'a Lexicon) -> Class<'a> {
    // Dates and addresses start with a number too, and are by far the commonest strings that do.
    if matches!(
        text.as_bytes(),
        [b'0', b'x', ..] | [b'1' | b'2', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'-', ..]
    ) {
        return Class::Text;
    }
    let is_code = |unit: &str| {
        unit.starts_with(['-', ':', '/']) || unit.bytes().filter(u8::is_ascii_digit).nth(3).is_some()
    };
    match amount(text) {
        Some(Amount::Number { unit: "", .. }) => Class::Number,
        Some(Amount::Number { unit, .. }) if is_code(unit) => Class::Text,
        Some(Amount::Number { unit: spelling, .. }) => match lexicon.units.parse(spelling) {
            Some(unit) => Class::Amount { unit, spelling, is_spaced: text.trim().contains(' ') },
            None => Class::Text,
        },
        Some(Amount::AmbiguousComma) => Class::Missing,
        None => match lexicon.state(text) {
            Some(State::Missing) => Class::Missing,
            Some(_) => Class::State,
            None => Class::Text,
        },
    }
}

pub fn append_text(signature: &mut Vec<u8>, text: &str) {
    signature.extend_from_slice(text.as_bytes());
    // No text holds this byte.
    signature.push(0xff);
}

/// Appends each node's place, key and class.
pub fn append_outline(signature: &mut Vec<u8>, document: &Document, lexicon: &Lexicon) {
    for (id, node) in document.nodes().iter().enumerate() {
        let class = classify(document, id, lexicon);
        let code = match class {
            Class::Object => 0,
            Class::Array => 1,
            Class::Missing => 2,
            Class::Bool => 3,
            Class::Number => 4,
            Class::Amount { is_spaced, .. } => 5 + u8::from(is_spaced),
            Class::State => 7,
            Class::Text => 8,
        };
        document.append_bytes(node.key, signature);
        let Placing { role, is_shared, has_step, .. } = node.placing;
        let placing = (role as u8) << 4 | u8::from(is_shared) << 6 | u8::from(has_step) << 7;
        signature.extend_from_slice(&[0xff, node.depth, code | placing]);
        if let Class::Amount { spelling, .. } = class {
            append_text(signature, spelling);
        }
    }
    signature.push(0xfe);
}

/// In place of the outline of another gateway's readings, whose values change no meaning.
pub fn append_relayed(signature: &mut Vec<u8>, digest: i128, document: &Document, is_apart: bool) {
    signature.extend_from_slice(&(digest as u64).to_le_bytes());
    signature.extend_from_slice(&(document.nodes().len() as u16).to_le_bytes());
    // No outline ends so.
    signature.extend([u8::from(says_online(document)), u8::from(is_apart), 0xfd]);
}

fn says_online(document: &Document) -> bool {
    matches!(document.content(relayed::ONLINE), Content::Bool(_))
}

/// A question about one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Value(NodeId),
    Within(NodeId, Range),
    /// Whether it was written with a decimal point.
    Fraction(NodeId),
    /// Whether it is a whole number of such steps, however it was written.
    Multiple(NodeId, u8),
    /// Its value if the site knows that, so that a field which is new in each message makes no new shape.
    Identifier(NodeId),
    /// The position, address or time that its key leaves out.
    Step(NodeId),
}

impl Probe {
    pub fn order(&self, other: &Probe) -> std::cmp::Ordering {
        let key = |probe: &Probe| match *probe {
            Probe::Value(node) => (node, 0, 0, 0),
            Probe::Fraction(node) => (node, 1, 0, 0),
            Probe::Identifier(node) => (node, 3, 0, 0),
            Probe::Step(node) => (node, 4, 0, 0),
            Probe::Multiple(node, step) => (node, 5, step.into(), 0),
            Probe::Within(node, range) => (node, 2, range.0.to_bits(), range.1.to_bits()),
        };
        key(self).cmp(&key(other))
    }

    /// Appends the question and its answer.
    pub fn append_answer(self, signature: &mut Vec<u8>, document: &Document, site: &Graph) {
        let (Probe::Value(node)
        | Probe::Within(node, _)
        | Probe::Fraction(node)
        | Probe::Multiple(node, _)
        | Probe::Identifier(node)
        | Probe::Step(node)) = self;
        signature.extend_from_slice(&(node as u16).to_le_bytes());
        match (self, document.content(node)) {
            (Probe::Value(_), Content::Text(span)) => {
                signature.push(0);
                append_text(signature, document.str(span));
            }
            (Probe::Value(_), Content::Number(Number::Integer(integer))) => {
                signature.push(1);
                signature.extend_from_slice(&integer.to_le_bytes());
            }
            (Probe::Value(_), Content::Number(Number::Float(float))) => {
                signature.push(2);
                signature.extend_from_slice(&float.to_le_bytes());
            }
            (Probe::Value(_), Content::Bool(truth)) => signature.push(12 + u8::from(truth)),
            (Probe::Value(_), _) => signature.push(3),
            (Probe::Identifier(_), _) => {
                signature.push(8);
                append_text(
                    signature,
                    known_identifier(document, node, site, &mut Digits::new()).unwrap_or_default(),
                );
            }
            (Probe::Step(_), _) => {
                signature.push(9);
                append_text(signature, document.step(node));
            }
            (Probe::Fraction(_), _) => signature.push(4 + u8::from(self.holds(document))),
            (Probe::Multiple(_, step), _) => signature.extend([10 + u8::from(self.holds(document)), step]),
            (Probe::Within(_, range), _) => {
                signature.push(6 + u8::from(self.holds(document)));
                signature.extend_from_slice(&range.0.to_le_bytes());
                signature.extend_from_slice(&range.1.to_le_bytes());
            }
        }
    }

    fn holds(self, document: &Document) -> bool {
        match self {
            Probe::Value(_) | Probe::Identifier(_) | Probe::Step(_) => true,
            Probe::Within(node, range) => {
                number(document, node).is_some_and(|number| range.contains(number.as_f64()))
            }
            Probe::Fraction(node) => matches!(number(document, node), Some(Number::Float(_))),
            Probe::Multiple(node, step) => number(document, node)
                .is_some_and(|number| (number.as_f64() / f64::from(step)).fract() == 0.0),
        }
    }
}

type Digits = heapless::String<40>;

fn known_identifier<'a>(
    document: &'a Document,
    node: NodeId,
    site: &Graph,
    digits: &'a mut Digits,
) -> Option<&'a str> {
    let text = match document.content(node) {
        _ if document.is_named_by_step(node) => Some(document.step(node)),
        Content::Number(Number::Integer(integer)) => {
            write!(digits, "{integer}").ok().map(|()| digits.as_str())
        }
        _ => document.text(node),
    };
    text.filter(|text| text.len() <= MAX_IDENTIFIER_BYTES && site.knows(text))
}

/// A node's number, whether or not it was sent as a string.
pub fn number(document: &Document, node: NodeId) -> Option<Number> {
    match document.content(node) {
        Content::Number(number) => Some(number),
        Content::Text(span) => match amount(document.str(span))? {
            Amount::Number { number, .. } => Some(number),
            Amount::AmbiguousComma => None,
        },
        _ => None,
    }
}

/// The only view of a document that resolving has. It notes each value that is looked at, so that
/// the result is reused only for messages which give the same answers.
pub struct Outline<'a> {
    document: &'a Document,
    lexicon: &'a Lexicon,
    probes: RefCell<Vec<Probe>>,
}

impl<'a> Outline<'a> {
    pub fn new(document: &'a Document, lexicon: &'a Lexicon) -> Outline<'a> {
        Outline { document, lexicon, probes: RefCell::default() }
    }

    pub fn into_probes(self) -> Vec<Probe> {
        self.probes.into_inner()
    }

    pub fn is_empty(&self) -> bool {
        self.document.nodes().is_empty()
    }

    pub fn class(&self, node: NodeId) -> Class<'a> {
        classify(self.document, node, self.lexicon)
    }

    pub fn is_leaf(&self, node: NodeId) -> bool {
        self.document.is_leaf(node)
    }

    pub fn key(&self, node: NodeId) -> &'a str {
        self.document.key(node)
    }

    /// Without its origin, which differs among parts of one shape.
    pub fn placing(&self, node: NodeId) -> Placing {
        Placing { origin: 0, ..self.document.placing(node) }
    }

    pub fn len(&self) -> usize {
        self.document.nodes().len()
    }

    pub fn is_delivery(&self) -> bool {
        self.document.is_delivery()
    }

    /// The topic and the description of another gateway's readings. Their signature has a hash of both.
    pub fn relayed(&self) -> Option<(&'a str, &'a str)> {
        self.document.relayed_digest()?;
        self.document.text(relayed::TOPIC).zip(self.document.text(relayed::DESCRIPTION))
    }

    /// Whether another gateway's readings say that their device is online or offline. Their signature has that too.
    pub fn says_online(&self) -> bool {
        says_online(self.document)
    }

    pub fn is_named_by_step(&self, node: NodeId) -> bool {
        self.document.is_named_by_step(node)
    }

    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        self.document.parent(node)
    }

    pub fn step(&self, node: NodeId) -> &'a str {
        if self.document.placing(node).has_step {
            self.ask(Probe::Step(node));
        }
        self.document.step(node)
    }

    /// The name that a node gives its device or its channel.
    pub fn name(&self, node: NodeId) -> Option<String> {
        if self.is_named_by_step(node) {
            return Some(self.step(node).into());
        }
        self.text(node).map(String::from).or_else(|| Some(self.number(node)?.to_string()))
    }

    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> + 'a {
        self.document.children(node)
    }

    fn ask(&self, probe: Probe) -> bool {
        let mut probes = self.probes.borrow_mut();
        if probes.last() != Some(&probe) {
            probes.push(probe);
        }
        probe.holds(self.document)
    }

    pub fn text(&self, node: NodeId) -> Option<&'a str> {
        self.ask(Probe::Value(node));
        self.document.text(node)
    }

    pub fn number(&self, node: NodeId) -> Option<Number> {
        self.ask(Probe::Value(node));
        number(self.document, node)
    }

    pub fn truth(&self, node: NodeId) -> Option<bool> {
        self.ask(Probe::Value(node));
        if let Content::Bool(truth) = self.document.content(node) { Some(truth) } else { None }
    }

    pub fn identifier(&self, node: NodeId, site: &Graph) -> Option<String> {
        self.ask(Probe::Identifier(node));
        known_identifier(self.document, node, site, &mut Digits::new()).map(String::from)
    }

    pub fn is_within(&self, node: NodeId, range: Range) -> bool {
        self.ask(Probe::Within(node, range))
    }

    pub fn is_whole(&self, node: NodeId) -> bool {
        self.is_multiple(node, 1)
    }

    pub fn is_multiple(&self, node: NodeId, step: u8) -> bool {
        self.ask(Probe::Multiple(node, step))
    }

    pub fn is_fraction(&self, node: NodeId) -> bool {
        self.ask(Probe::Fraction(node))
    }
}
