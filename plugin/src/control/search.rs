//! Finds the points that a goal means, in devices' last messages. In doubt it sets none, and says why.

use std::collections::{BTreeMap, BTreeSet};

use super::goal::{Goal, has_words, meanings};
use super::writable::{Writable, writable};
use crate::discovery::AnnouncedCommand;
use crate::engine::Engine;
use crate::introspection::Part;
use crate::lexicon::{Lexicon, names_of};
use crate::matcher::{Binding, QueryId};
use crate::message::Message;
use crate::number::Number;
use crate::resolve::{Reading, Value};

/// A name that only the table finds related must score this for a write. It is also what a kind's name scores.
const SURE: f32 = 0.9;
/// A thermostat's own setpoint wins over a preset that is named this much better.
const MAIN_ADVANTAGE: f32 = 0.1;
const TIE: f32 = 1e-3;
const NO_COMMAND: &str = "no command is known for it";

/// The devices to look among.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    Device(&'a str),
    /// Those that a situation would put in this group, or with `None` in any.
    Group(QueryId, Option<&'a str>),
}

pub struct Target {
    pub device: String,
    pub name: Option<String>,
    pub room: Option<String>,
    /// That of the scope's situation.
    pub group: String,
    pub point: String,
    /// The point, the value to send, and whether its range has cut that. Or why nothing can be sent.
    pub outcome: Result<(Writable, f64, bool), String>,
}

struct Candidate {
    target: Target,
    score: f32,
    has_command: bool,
    is_main: bool,
    /// Two setpoints of one device that differ in this are not channels of one kind.
    role: Option<String>,
    /// What it is for, if the term would have to name that.
    unasked: Option<String>,
}

/// End it with [`Self::finish`].
pub struct Search<'a> {
    goal: &'a Goal,
    scope: Scope<'a>,
    selectors: Option<QueryId>,
    by_device: BTreeMap<String, Vec<Candidate>>,
    with_motor: BTreeSet<String>,
}

impl<'a> Search<'a> {
    pub fn new(engine: &mut Engine, goal: &'a Goal, scope: Scope<'a>) -> Result<Search<'a>, String> {
        let selectors = goal.selectors.as_ref().map(|text| engine.subscribe(text)).transpose();
        Ok(Search {
            goal,
            scope,
            selectors: selectors.map_err(|error| error.to_string())?,
            by_device: BTreeMap::new(),
            with_motor: BTreeSet::new(),
        })
    }

    /// Whether the goal's term means anything in messages of this kind, whatever their group.
    pub fn is_about(&self, engine: &mut Engine, message: &Message<'_>) -> bool {
        engine.read_stored(message).parts().any(|part| drives_motor(part) || !self.bound(part).is_empty())
    }

    /// Give it the oldest message first.
    pub fn add(&mut self, engine: &mut Engine, message: &Message<'_>) {
        let event = engine.read_stored(message);
        for (at, part) in event.parts().enumerate() {
            let (engine, evaluation) = (event.engine, event.engine.evaluation(at));
            self.with_motor.extend(drives_motor(part).then(|| part.device().into()));
            let mut group = String::new();
            let is_in_scope = match self.scope {
                Scope::All => true,
                Scope::Device(device) => part.device() == device,
                Scope::Group(query, wanted) => {
                    let watch = engine.situations.watches.get(&query);
                    watch.and_then(|watch| watch.key_of(&evaluation, &mut group)).is_some()
                        && wanted.is_none_or(|wanted| wanted == group)
                }
            };
            if is_in_scope
                && !message.is_apart
                && !engine.has_forgotten(part.device(), message.arrival_micros())
                && self.selectors.is_none_or(|query| evaluation.matches(query))
            {
                for (reading, score) in self.bound(part) {
                    let candidate = self.candidate(part, reading, score, &group);
                    self.keep(candidate);
                }
            }
        }
    }

    fn bound<'p>(&self, part: Part<'p>) -> Vec<(&'p Reading, f32)> {
        let (term, engine, message) = (&self.goal.term, part.engine(), part.resolved());
        let binding = part.with_target(|target| Binding::of_fields(term, target));
        let mut bound: Vec<_> = binding.fields(message.shape).collect();
        bound.retain(|(reading, score)| {
            *score >= SURE || term.quantity.is_some() && term.quantity == reading.quantity
        });
        for (_, reading) in message.shape.listed_readings() {
            let Some(AnnouncedCommand { command, role, .. }) = engine.command(reading, message) else {
                continue;
            };
            let has_role = role.is_some_and(|role| self.goal.names(role, message.lexicon));
            let is_named = match command.kind.as_deref() {
                None => {
                    has_role
                        && term.quantity.is_some()
                        && term.quantity == reading.quantity
                        && self.goal.is_of_words(&["room setpoint"], message.lexicon)
                }
                Some(_)
                    if has_role && self.goal.is_of_words(&["cover", "special roles"], message.lexicon) =>
                {
                    true
                }
                Some(kind) if self.goal.is_of_words(&[kind], message.lexicon) => true,
                Some("switch" | "cover" | "valve") => self.names_device(part),
                _ => false,
            };
            if is_named && bound.iter().all(|(other, _)| other.node != reading.node) {
                bound.push((reading, SURE));
            }
        }
        bound
    }

    /// Whether the term is what a device's name ends in: `pump~` is `cellar pump plug`, but not `pump room socket`.
    fn names_device(&self, part: Part<'_>) -> bool {
        let lexicon: &Lexicon = part.resolved().lexicon;
        let (asked, own) =
            (self.goal.words(lexicon), [part.source(), part.device()].map(|id| id.rsplit('/').next()));
        let says_little: Vec<_> = names_of("switch").flat_map(|name| meanings(name, lexicon)).collect();
        let ends_so = |name: &str| {
            let mut words = meanings(name, lexicon);
            while words.pop_if(|last| says_little.contains(last) || last.parse::<u32>().is_ok()).is_some() {}
            !asked.is_empty() && words.ends_with(&asked)
        };
        self.goal.term.approximate && part.name().into_iter().chain(own.into_iter().flatten()).any(ends_so)
    }

    fn candidate(&self, part: Part<'_>, reading: &Reading, score: f32, group: &str) -> Candidate {
        let (message, lexicon) = (part.resolved(), part.resolved().lexicon);
        let (command, point) = (part.engine().command(reading, message), message.point_name(reading));
        let (has_command, is_main, role) =
            command.as_ref().map_or((false, false, None), |one| (true, one.is_main, one.role));
        let is_setpoint = reading.quantity.as_ref().is_some_and(|own| own.name == "temperature_setpoint");
        let is_asked = |word: &str| self.goal.names(word, lexicon);
        let own_name = meanings(&reading.names.own, lexicon);
        let mut called =
            [part.name().unwrap_or_default(), part.device()].map(|name| meanings(name, lexicon)).concat();
        called.extend_from_slice(&own_name);
        let is_called = |word: &str| has_words(&called, word, lexicon);
        let is_cover = command.as_ref().is_some_and(|one| one.command.kind.as_deref() == Some("cover"));
        let role = role.or((is_cover && is_called("garage door")).then_some("garage"));
        let is_in_name = |word: &&str| has_words(&own_name, word, lexicon);
        let role = role.or(["cooling", "heating"].into_iter().filter(|_| is_setpoint).find(is_in_name));
        let outcome = command.ok_or(NO_COMMAND.to_string()).and_then(|command| {
            let point = writable(reading, message, command)?;
            let (value, is_limited) = point.nearest(self.goal.value_for(&point, lexicon)?);
            Ok((point, value, is_limited))
        });
        let other_place =
            reading.qualifiers.unasked_place(&self.goal.term.qualifiers, lexicon).filter(|_| is_setpoint);
        let special =
            role.filter(|role| names_of("special roles").any(|special| special == *role) && !is_asked(role));
        let is_for_room = is_setpoint && self.goal.is_of_words(&["room setpoint"], lexicon);
        let is_of_no_room = is_for_room
            && outcome.as_ref().is_ok_and(|(point, ..)| {
                !suits_a_room(point, lexicon) || names_of("appliances").any(is_called)
            });
        let unasked = other_place
            .or(special)
            .map(|what| format!("`{what}`"))
            .or(is_of_no_room.then(|| "something other than a room".into()));
        let is_other_type =
            !has_command && self.goal.is_truth() == matches!(message.value(reading), Value::Number(_));
        let by_name = || reading.names.own.replace(|c: char| c.is_ascii_digit(), "");
        Candidate {
            score: score + if role.is_some_and(is_asked) { MAIN_ADVANTAGE / 2.0 } else { 0.0 }
                - if is_other_type { MAIN_ADVANTAGE } else { 0.0 },
            has_command,
            is_main,
            unasked: unasked.filter(|_| self.goal.term.approximate),
            role: is_setpoint.then(|| role.map_or_else(by_name, String::from)),
            target: Target {
                device: part.device().into(),
                name: part.name().map(String::from),
                room: part.place("room"),
                group: group.into(),
                point,
                outcome,
            },
        }
    }

    /// A later message about a point takes the place of an earlier one, unless it lacks the value.
    fn keep(&mut self, new: Candidate) {
        let all = self.by_device.entry(new.target.device.clone()).or_default();
        let is_same = |old: &Candidate| match (&old.target.outcome, &new.target.outcome) {
            (Ok((old, ..)), Ok((new, ..))) => old.is_same_point(new),
            _ => old.target.point == new.target.point && old.has_command == new.has_command,
        };
        match all.iter().position(is_same) {
            Some(_) if new.target.outcome.as_ref().is_ok_and(|(point, ..)| point.value.is_none()) => {}
            Some(at) => all[at] = Candidate { score: new.score.max(all[at].score), ..new },
            None => all.push(new),
        }
    }

    /// In the order of their devices.
    pub fn finish(self, engine: &mut Engine) -> Vec<Target> {
        self.selectors.into_iter().for_each(|query| engine.unsubscribe(query));
        let mut targets: Vec<_> = self.by_device.into_values().flat_map(choose).collect();
        let address =
            |point: &Writable| (point.topic.clone(), point.encoding.topic.clone(), point.payload(0.0));
        let mut sharers = BTreeMap::<_, usize>::new();
        for (point, ..) in targets.iter().flat_map(|target| &target.outcome) {
            *sharers.entry(address(point)).or_default() += 1;
        }
        for target in &mut targets {
            let Ok((point, ..)) = &target.outcome else { continue };
            if sharers[&address(point)] > 1 {
                target.outcome = Err("its command would be the same as another device's on its topic".into());
            } else if point.is_on_off() && self.with_motor.contains(&target.device) {
                target.outcome = Err("its relays may drive a motor".into());
            }
        }
        targets
    }
}

fn drives_motor(part: Part<'_>) -> bool {
    let mut readings = part.resolved().shape.readings().iter();
    readings.any(|reading| names_of("motor fields").any(|field| reading.path.starts_with(field)))
}

/// A freezer, an oven and a sauna have setpoints too.
fn suits_a_room(point: &Writable, lexicon: &Lexicon) -> bool {
    let unit = |symbol| lexicon.units.parse(symbol);
    let celsius = |value: Option<f64>| {
        Some(unit(point.unit.as_deref()?)?.convert(Number::computed(value?), unit("°C")?)?.as_f64())
    };
    celsius(point.min).is_none_or(|min| min <= 20.0)
        && celsius(point.max).is_none_or(|max| max >= 15.0)
        && celsius(point.value).is_none_or(|value| (0.0..=40.0).contains(&value))
}

/// The best-named of one device's points.
fn choose(mut all: Vec<Candidate>) -> Vec<Target> {
    let best = |all: &[Candidate]| all.iter().map(|one| one.score).fold(0.0, f32::max);
    let top = best(&all);
    all.retain(|one| one.score >= top - if one.has_command { MAIN_ADVANTAGE + TIE } else { TIE });
    let preferences: [fn(&Candidate) -> bool; 2] = [|one| one.is_main, |one| one.has_command];
    for is_preferred in preferences {
        if all.iter().any(is_preferred) {
            all.retain(is_preferred);
        }
    }
    let top = best(&all);
    all.retain(|one| one.score >= top - TIE);
    let usable: Vec<_> = all
        .iter()
        .filter(|one| {
            one.target.outcome.is_ok() && (one.unasked.is_none() || one.role.as_deref() == Some("cooling"))
        })
        .collect();
    if usable.iter().any(|one| one.role != usable[0].role) {
        let names: Vec<_> = usable.iter().map(|one| one.target.point.as_str()).collect();
        let cause =
            format!("the term fits `{}` alike; say which, as in `heating setpoint~`", names.join("` and `"));
        all.truncate(1);
        all[0].target.outcome = Err(cause);
    }
    let judged = |one: Candidate| match one.unasked.filter(|_| one.target.outcome.is_ok()) {
        Some(what) => {
            Target { outcome: Err(format!("it is for {what}, which the term must then name")), ..one.target }
        }
        None => one.target,
    };
    all.into_iter().map(judged).collect()
}
