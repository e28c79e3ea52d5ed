//! A point that can be set: its present value, and the message that gives it another.

use serde::{Deserialize, Serialize};

use crate::decode::Content;
use crate::discovery::{ANY_OTHER, AnnouncedCommand, Conversion};
use crate::engine::Engine;
use crate::introspection::Part;
use crate::lexicon::{Command, Lexicon, State, VALUE, is_command_topic};
use crate::number::Number;
use crate::resolve::{Reading, Resolved, UnitFrom, Value, View};

/// It is a stored format: a field may be added, with a default, and no more.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Writable {
    pub device: String,
    /// Where its state is reported.
    pub topic: String,
    pub path: String,
    pub point: u64,
    pub unit: Option<String>,
    /// In that unit. On is 1, and off is 0.
    pub value: Option<f64>,
    /// It moves from 0 to 100 %, and may report on its way.
    pub is_position: bool,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub step: Option<f64>,
    pub encoding: Encoding,
}

/// Stored as [`Writable`] is.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Encoding {
    pub topic: String,
    payload: String,
    conversion: Conversion,
    is_whole: bool,
    /// What is sent for off and for on.
    truths: Option<[String; 2]>,
}

impl Writable {
    pub fn is_on_off(&self) -> bool {
        self.encoding.truths.is_some()
    }

    /// A device may report one point on two topics, and may be announced anew with another command.
    pub fn is_same_point(&self, other: &Writable) -> bool {
        (&self.encoding.topic, &self.encoding.payload, &self.encoding.truths)
            == (&other.encoding.topic, &other.encoding.payload, &other.encoding.truths)
            || (&self.device, &self.topic, &self.path) == (&other.device, &other.topic, &other.path)
    }

    pub fn payload(&self, value: f64) -> String {
        let Encoding { payload, conversion: (scale, offset), is_whole, truths, .. } = &self.encoding;
        let sent = value * scale + offset;
        let text = match truths {
            Some(truths) => truths[usize::from(value != 0.0)].clone(),
            None => Number::computed(if *is_whole { sent.round() } else { sent } + 0.0).to_string(),
        };
        payload.replace(VALUE, &text)
    }

    /// The nearest value that it takes, and whether its range has made that another.
    pub(super) fn nearest(&self, wanted: f64) -> (f64, bool) {
        let (min, max) = (self.min.unwrap_or(f64::MIN), self.max.unwrap_or(f64::MAX));
        let within = wanted.max(min).min(max);
        let whole = self.encoding.is_whole.then(|| 1.0 / self.encoding.conversion.0.abs());
        let Some(step) = self.step.filter(|step| *step > 0.0).or(whole) else {
            return (within, within != wanted);
        };
        let base = self.min.or(self.max).unwrap_or(0.0);
        let stepped = base + ((within - base) / step).round() * step;
        let stepped = if stepped > max + step * 1e-6 { stepped - step } else { stepped };
        (Number::computed(stepped).as_f64(), within != wanted)
    }
}

impl Part<'_> {
    /// [`Engine::revision`], since what can be set changes with it.
    pub fn revision(self) -> u64 {
        self.engine().revision()
    }

    /// Those of its fields that can be set.
    pub fn writables(self) -> Vec<Writable> {
        let (engine, message) = (self.engine(), self.resolved());
        let listed = message.shape.listed_readings().map(|(_, reading)| reading);
        let found = listed.filter_map(|reading| Some((reading, engine.command(reading, message)?)));
        found.filter_map(|(reading, command)| writable(reading, message, command).ok()).collect()
    }
}

impl Engine {
    /// By an override, or else an announcement, or else what is known of its vendor.
    pub(super) fn command(&self, reading: &Reading, message: Resolved<'_>) -> Option<AnnouncedCommand> {
        let (topic, path) = (&*message.shape.topic, reading.whole_path(message.document));
        let written = message
            .shape
            .readings()
            .iter()
            .find(|one| one.node == reading.node && one.view != View::Measured);
        let stated = written.and_then(|one| one.command.as_ref());
        let announced = || self.discovery.command(topic, &path);
        let of_rule = || {
            let command = &stated?.command;
            let address: Vec<_> =
                topic.split('/').chain(path.split('.').filter(|key| !key.is_empty())).collect();
            let topic = command.topic_for(topic, &address).unwrap_or_default();
            Some(AnnouncedCommand {
                command: Command { topic, ..Command::clone(command) },
                ..AnnouncedCommand::default()
            })
        };
        if stated.is_some_and(|stated| stated.is_override) { of_rule() } else { announced().or_else(of_rule) }
    }
}

/// The error says why nothing can be sent.
pub(super) fn writable(
    reading: &Reading,
    message: Resolved<'_>,
    found: AnnouncedCommand,
) -> Result<Writable, &'static str> {
    let AnnouncedCommand { command, conversions, states, is_whole, fault, .. } = found;
    let Command { topic, payload, unit, min, max, step, on, off, kind } = command;
    fault.map_or(Ok(()), Err)?;
    if !is_command_topic(&topic) || topic == *message.shape.topic {
        return Err("its command has no topic of its own that can be published on");
    }
    let (lexicon, truths) = (message.lexicon, off.zip(on).map(<[String; 2]>::from));
    let is_position = truths.is_none()
        && (kind.is_some() || reading.quantity.as_ref().is_some_and(|own| own.name.ends_with("_position")));
    let stated_unit = unit.as_deref().and_then(|unit| lexicon.units.parse(unit));
    let is_guessed = matches!(reading.unit, Some((_, UnitFrom::Assumed | UnitFrom::Inferred)));
    if truths.is_none() && kind.is_none() && (is_guessed || reading.is_withheld()) {
        return Err("its unit is only guessed; state it in a correction");
    }
    // A number that is read with a scale is sent without it. So is its range given.
    let scaling =
        reading.decoding.scale_and_offset.filter(|_| conversions.is_none() && stated_unit.is_none());
    let (scale, offset) = scaling.unwrap_or((1.0, 0.0));
    let [read, conversion] = conversions.unwrap_or([(1.0, 0.0), (1.0 / scale, -offset / scale)]);
    let [min, max] = [min, max].map(|limit| limit.map(|limit| limit * scale + offset));
    let (min, max) = if scale < 0.0 { (max, min) } else { (min, max) };
    let value = match (&truths, message.value(reading)) {
        (Some(truths), value) => {
            truth(reading, message, value, states.as_ref().unwrap_or(truths), lexicon).map(f64::from)
        }
        (None, Value::Number(number)) => match stated_unit.zip(reading.sent_in()) {
            Some((stated, sent)) => sent.convert(number, stated).map(Number::as_f64),
            None => Some(Number::computed(number.as_f64() * read.0 + read.1).as_f64()),
        },
        _ => None,
    };
    let unit = match stated_unit.or(reading.sent_in()) {
        _ if truths.is_some() => None,
        _ if kind.is_some() => Some("%".into()),
        unit => unit.map(|unit| unit.symbol.clone()),
    };
    Ok(Writable {
        device: message.whose.device.into(),
        topic: message.shape.topic.to_string(),
        path: reading.whole_path(message.document).into(),
        point: message.point(reading),
        // Shelly's covers say -1 for a position that they do not know.
        value: value.filter(|value| value.is_finite() && !(is_position && *value < 0.0)),
        unit,
        is_position,
        min,
        max,
        step: step.map(|step| step * scale.abs()),
        encoding: Encoding { topic, payload: payload.unwrap_or(VALUE.into()), conversion, is_whole, truths },
    })
}

fn truth(
    reading: &Reading,
    message: Resolved<'_>,
    value: Value<'_>,
    states: &[String; 2],
    lexicon: &Lexicon,
) -> Option<bool> {
    let written = match message.document.content(reading.node) {
        Content::Bool(truth) => truth.to_string(),
        Content::Number(number) => number.to_string(),
        Content::Text(span) => message.document.str(span).trim().into(),
        _ => return None,
    };
    let as_word = match written.as_str() {
        "0" => "false",
        "1" => "true",
        other => other,
    };
    let is_sent = |state: &String| {
        [&written, as_word].iter().any(|own| state.trim_matches('"').eq_ignore_ascii_case(own))
    };
    let listed =
        states.iter().position(is_sent).or_else(|| states.iter().position(|state| state == ANY_OTHER));
    match (listed, value, lexicon.state(as_word)) {
        (Some(side), ..) => Some(side == 1),
        (_, Value::Truth(truth), _) | (_, _, Some(State::Truth(truth))) => Some(truth),
        _ => None,
    }
}
