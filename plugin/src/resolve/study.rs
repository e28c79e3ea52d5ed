//! What there is to learn from the messages of a shape.

use super::reading::{Reading, Value, Why};
use super::survey::Survey;
use super::unit::UnitFrom;
use crate::decode::Document;
use crate::learning::{Certainty, Fact, Lesson, Measure, Observation};
use crate::lexicon::Lexicon;

/// Of a message with more, the first are compared.
pub const MAX_WATCHED: usize = 48;

#[derive(Default)]
pub struct Study {
    /// What its names and its first values show. A shape is resolved anew once they are learnt.
    pub lessons: Vec<Lesson>,
    /// The readings that physics may settle, or that help to.
    pub watched: Vec<Watched>,
}

pub struct Watched {
    pub position: usize,
    measure: Measure,
    circuit: u64,
    device: u64,
    is_open: bool,
    is_on_plant: bool,
}

impl Watched {
    /// `position` is where the reading will stand.
    pub fn of(
        reading: &Reading,
        position: usize,
        (circuit, is_firmly_named): (u64, bool),
        survey: &Survey<'_>,
        lexicon: &Lexicon,
    ) -> Option<Watched> {
        let has = |word: &str| reading.qualifiers.has_word(word, lexicon);
        let measure = match reading.quantity.as_ref()?.name.as_str() {
            _ if has("max") || has("min") || !matches!(reading.why, Why::Name(_)) => return None,
            "voltage" | "battery_voltage" if !reading.is_withheld() => Measure::Voltage,
            "current" => Measure::Current,
            "power" => Measure::Power,
            "energy" => {
                Measure::Energy { is_daily: has("today") || has("session"), may_be_other: !is_firmly_named }
            }
            _ => return None,
        };
        let is_settled = survey.unit_of(&reading.path).is_some_and(|(.., sure)| sure == Certainty::Final)
            || survey.knows(&Fact::Falls(reading.path.to_string()));
        let is_guessed = matches!(reading.unit, Some((_, UnitFrom::Assumed | UnitFrom::Inferred)));
        let is_open = is_guessed && !is_settled && measure != Measure::Voltage;
        // Raw registers agree with each other at any scale.
        (!survey.knows(&Fact::Registers)).then_some(Watched {
            position,
            measure,
            circuit,
            device: survey.family_hash,
            is_open,
            is_on_plant: survey.kinds.is_plant(),
        })
    }

    /// `sender` tells apart the devices of one topic, and `topic` the topics of one circuit.
    pub fn observe(
        &self,
        readings: &[Reading],
        (sender, topic): (u64, u64),
        document: &Document,
        lexicon: &Lexicon,
    ) -> Option<Observation> {
        let reading = &readings[self.position];
        let Value::Number(number) = reading.value(document, lexicon) else { return None };
        let value = match self.is_open {
            true => number.as_f64() / reading.decoding.scale_and_offset.map_or(1.0, |(scale, _)| scale),
            false => reading.convert(number, None)?.as_f64(),
        };
        Some(Observation {
            measure: self.measure,
            circuit: self.circuit ^ sender,
            device: self.device ^ sender,
            point: topic.wrapping_add(reading.point.id) ^ sender,
            value,
            is_open: self.is_open,
            is_withheld: reading.is_withheld(),
            is_on_plant: self.is_on_plant,
        })
    }
}

/// Compares a charger's whole power with its first phase, if that has no power of its own.
/// Elsewhere the phases may cancel, as a meter's do beside solar panels.
pub fn join_phases(watched: &mut [Watched]) {
    let circuits = |measure| watched.iter().filter(move |one| one.measure == measure).map(|one| one.circuit);
    let (mut powers, phase) = (circuits(Measure::Power), circuits(Measure::Current).next());
    let (Some(whole), None, Some(phase)) = (powers.next(), powers.next(), phase) else { return };
    watched.iter_mut().filter(|one| one.circuit == phase).for_each(|one| one.circuit = whole);
}

impl Study {
    /// `None` if there is nothing to learn, as with most shapes.
    pub fn new(
        lessons: Vec<Lesson>,
        mut watched: Vec<Watched>,
        is_bare: bool,
        readings: &[Reading],
    ) -> Option<Study> {
        watched.truncate(4 * MAX_WATCHED);
        // A value on a topic of its own may be compared with any of its siblings.
        if !is_bare {
            let has =
                |circuit, measure| watched.iter().any(|one| (one.circuit, one.measure) == (circuit, measure));
            let can_be_settled = |one: &&Watched| match one.measure {
                _ if !one.is_open => false,
                Measure::Energy { may_be_other, .. } => {
                    may_be_other || readings[one.position].is_withheld() || has(one.circuit, Measure::Power)
                }
                _ => [Measure::Voltage, Measure::Current, Measure::Power]
                    .iter()
                    .all(|of| has(one.circuit, *of)),
            };
            let circuits: Vec<u64> = watched.iter().filter(can_be_settled).map(|one| one.circuit).collect();
            let needs_rating = |one: &Watched| {
                matches!(one.measure, Measure::Energy { .. })
                    && one.is_open
                    && readings[one.position].is_withheld()
            };
            let needs_rating = watched.iter().any(needs_rating);
            watched.retain(|one| {
                circuits.contains(&one.circuit) || needs_rating && one.measure == Measure::Power
            });
            // The open ones come first, since they make a circuit worth remembering.
            tiny_sort::stable::sort_by_key(&mut watched, |one| (!one.is_open, one.measure == Measure::Power));
        }
        watched.truncate(MAX_WATCHED);
        (!lessons.is_empty() || !watched.is_empty()).then_some(Study { lessons, watched })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Study>() + self.lessons.capacity() * 128 + self.watched.capacity() * size_of::<Watched>()
    }
}
