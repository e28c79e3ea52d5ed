//! Reads all of a message's fields, each with the rules that speak of it.

use std::sync::Arc;

use super::fields::Field;
use super::interpret::{Advice, Interpreter};
use super::outline::Class;
use super::reading::{Reading, StatedCommand, View, Why};
use super::recognition::{Listing, Recognition};
use super::shape::{ShapeBuilder, has_all};
use super::study::{Watched, join_phases};
use crate::learning::{Fact, Lesson};
use crate::lexicon::{Command, FieldRule, PathPattern, covers};
use crate::site::Links;

/// So many pairs of numbers must look like a value and its uncertainty for all of a message's to be that.
const UNCERTAIN_PAIRS: usize = 2;

#[derive(Default)]
pub struct Read {
    pub readings: Vec<Reading>,
    /// The second readings of fields that are kept as they are written, each with the position of the first.
    pub measured: Vec<(usize, Reading)>,
    /// The level of the topic that names a bare value.
    pub named_by_level: Option<usize>,
    pub is_by_unit: bool,
    pub has_ignored: bool,
    pub lessons: Vec<Lesson>,
    pub watched: Vec<Watched>,
}

/// Rules, each with the name of the vendor whose it is.
type Rules<'r> = Vec<(&'static str, &'r FieldRule)>;

impl<'a> ShapeBuilder<'a> {
    pub(super) fn is_for(&self, source: &Option<String>, fields: &[Field<'_>]) -> bool {
        source.as_ref().is_none_or(|one| self.is_source(one, fields))
    }

    pub(super) fn read_fields(
        &self,
        fields: &[Field<'a>],
        interpreter: &Interpreter<'_>,
        recognition: &Recognition<'a>,
        links: &Links,
    ) -> Read {
        let applies = |rule: &&FieldRule| {
            covers(&rule.topic, self.topic)
                && has_all(fields, &rule.with)
                && self.is_for(&rule.source, fields)
                && !rule.except.iter().any(|one| {
                    one == self.topic || one.starts_with(self.topic) && self.is_source(one, fields)
                })
        };
        let overrides: Rules<'_> =
            self.settings.field.iter().filter(applies).map(|rule| ("", rule)).collect();
        let conventions: Rules<'_> = (self.lexicon.vendors.iter())
            .flat_map(|(vendor, rules)| rules.field.iter().filter(applies).map(|rule| (*vendor, rule)))
            .collect();
        let (sender, mut read) = (self.sender(links), Read::default());
        for field in fields {
            let listing = recognition.listing(field, interpreter.survey.chosen_unit());
            if let Some(Listing::Rule(_, rule, true)) = &listing {
                read.lessons.extend(
                    rule.unit.clone().map(|unit| (interpreter.survey.family, Fact::ChosenUnit(unit))),
                );
            }
            let (mut advice, conventional) = self.advice(field, (&overrides, &conventions), listing);
            let stated = |is_override| move |command| Box::new(StatedCommand { command, is_override });
            let of_vendor = || recognition.command(field).or(conventional).map(stated(false));
            let command = advice.config.command.take().map(stated(true)).or_else(of_vendor);
            if advice.config.ignore {
                read.has_ignored = true;
                continue;
            }
            // Such a field says how good a value is, and would take its quantity from the topic, as the value does.
            let is_quality = field.quality.iter().any(|(node, _)| *node == field.node);
            let mut interpreted = self.interpret_with_site(interpreter, (field, fields), &advice, sender);
            let keeps_field =
                interpreted.reading.quantity.as_ref().is_some_and(|quantity| quantity.keeps_field);
            if keeps_field && interpreted.reading.why != Why::Config {
                let Advice { config, discovery, sibling_unit, .. } = advice;
                let as_written =
                    Advice { config, discovery, sibling_unit, is_as_written: true, ..Advice::default() };
                let written = self.interpret_with_site(interpreter, (field, fields), &as_written, sender);
                let measured = std::mem::replace(&mut interpreted, written).reading;
                if (!is_quality || matches!(measured.why, Why::Profile(_))) && !measured.is_shared {
                    interpreted.reading.view = View::Written;
                    read.measured.push((read.readings.len(), Reading { view: View::Measured, ..measured }));
                }
            }
            if field.is_whole_payload() {
                read.named_by_level = read.named_by_level.or(interpreted.named_by_level);
                read.is_by_unit |= interpreted.is_by_unit;
            }
            let mut reading = Reading { command, ..interpreted.reading };
            let is_measured = reading.quantity.as_ref().is_some_and(|quantity| quantity.unit.is_some());
            if is_measured && is_quality && !matches!(reading.why, Why::Config | Why::Profile(_)) {
                reading.dismiss("quality");
            }
            // The envelope's measurements are a part of their own.
            if !reading.is_shared || reading.quantity.is_none() {
                reading.point = self.point(field, &reading);
                reading.qualifiers.channel = reading.quantity.as_ref().and_then(|_| self.channel_of(field));
                let circuit = (interpreted.circuit, interpreted.is_firmly_named);
                let position = read.readings.len();
                read.watched.extend(Watched::of(
                    &reading,
                    position,
                    circuit,
                    interpreter.survey,
                    self.lexicon,
                ));
                read.lessons.extend(interpreted.lessons.into_iter().filter(|_| reading.quantity.is_some()));
                read.readings.push(reading);
            }
        }
        self.dismiss_uncertainties(&mut read);
        self.check_air(&mut read, interpreter.survey);
        if interpreter.survey.kinds.has("charger") {
            join_phases(&mut read.watched);
        }
        read
    }

    /// Also returns the command of a vendor's convention, which a profile's entry leaves standing.
    fn advice(
        &self,
        field: &Field<'a>,
        (overrides, conventions): (&Rules<'_>, &Rules<'_>),
        listing: Option<Listing<'a>>,
    ) -> (Advice<'a>, Option<Arc<Command>>) {
        let (mut config, _) = self.merged(overrides, field);
        let layouts = self.settings.layout.iter().filter(|layout| layout.topic.matches(self.topic));
        let of_layout = || layouts.flat_map(|layout| &layout.fields).find(|packed| packed.name == field.path);
        config.unit = config.unit.or_else(|| of_layout()?.unit.clone());
        let (mut convention, vendor) = self.merged(conventions, field);
        let command = convention.command.take();
        let mut advice = Advice {
            config,
            discovery: self.discovery.hint(self.topic, &field.path),
            convention,
            vendor,
            sibling_unit: self.discovery.sibling_unit(self.topic).filter(|_| field.is_whole_payload()),
            ..Advice::default()
        };
        let is_corrected = |rule: &FieldRule| {
            advice.config.name.is_some()
                || advice.config.quantity.is_some() && advice.config.quantity != rule.quantity
        };
        // Some systems report on `get`, which for most is a request.
        let is_command = vendor == "commands" && !self.topic.ends_with("/get");
        match listing {
            Some(Listing::Rule(_, rule, _)) if is_corrected(&rule) || is_command => {}
            Some(Listing::Rule(name, rule, _)) => {
                (advice.profile, advice.convention) = (Some(name.clone()), *rule)
            }
            Some(Listing::Unlisted) => {
                advice.is_unlisted =
                    FieldRule { command: None, ..advice.config.clone() } == FieldRule::default()
            }
            None => {}
        }
        (advice, command)
    }

    /// Merges the rules that fit a field; the earliest wins. Also returns the vendor whose rule named the field.
    fn merged(&self, rules: &Rules<'_>, field: &Field<'_>) -> (FieldRule, &'static str) {
        // SenML's name follows its base name.
        let whole_name =
            if let [name, base] = field.labels[..] { Some(format!("{base}{name}")) } else { None };
        let fits = |rule: &FieldRule| {
            let is_named = |pattern: &PathPattern| {
                whole_name.as_ref().is_some_and(|name| pattern.matches(name))
                    || pattern.matches(&field.path)
                    || field.labels.first().is_some_and(|label| pattern.matches(label))
            };
            (rule.path.is_empty() || rule.path.iter().any(is_named))
                && rule.range.is_none_or(|range| self.outline.is_within(field.node, range))
        };
        let (mut merged, mut vendor) = (FieldRule::default(), "");
        for &(whose, rule) in rules.iter().rev().filter(|(_, rule)| fits(rule)) {
            if rule.quantity.is_some() || rule.name.is_some() {
                (merged.quantity, merged.name, vendor) = (rule.quantity.clone(), rule.name.clone(), whose);
            }
            if rule.r#true.len() + rule.r#false.len() > 0 {
                (merged.r#true, merged.r#false) = (rule.r#true.clone(), rule.r#false.clone());
            }
            merged.role = rule.role.clone().or(merged.role);
            merged.unit = rule.unit.clone().or(merged.unit);
            merged.scale = rule.scale.or(merged.scale);
            merged.offset = rule.offset.or(merged.offset);
            merged.invert = rule.invert.or(merged.invert);
            merged.command = rule.command.clone().or(merged.command);
            merged.errors.extend(&rule.errors);
            merged.ignore |= rule.ignore;
        }
        (merged, vendor)
    }

    /// In `{"temperature": [21.4, 0.5], "pressure": [1007, 1]}`, the second numbers are no second channel.
    fn dismiss_uncertainties(&self, read: &mut Read) {
        let outline = self.outline;
        let is_second = |reading: &Reading| {
            let list =
                outline.parent(reading.node).filter(|list| matches!(outline.class(*list), Class::Array));
            let is_pair = |list| outline.children(list).take(3).eq([reading.node - 1, reading.node]);
            list.is_some_and(is_pair) && reading.quantity.is_some() && matches!(reading.why, Why::Name(_))
        };
        let looks_uncertain = |reading: &&Reading| {
            let range = reading.quantity.as_ref().and_then(|quantity| quantity.uncertainty);
            range.is_some_and(|range| {
                outline.is_within(reading.node, range) && !outline.is_within(reading.node - 1, range)
            })
        };
        let witnesses = read.readings.iter().filter(|reading| is_second(reading)).filter(looks_uncertain);
        if witnesses.take(UNCERTAIN_PAIRS).count() == UNCERTAIN_PAIRS {
            let measured = read.measured.iter_mut().map(|(_, reading)| reading);
            let seconds = read.readings.iter_mut().chain(measured).filter(|reading| is_second(reading));
            seconds.for_each(|reading| reading.dismiss("uncertainty"));
            read.watched.clear();
        }
    }
}

/// They come last, and are the same points as their fields, so that no device, source or position depends on them.
pub fn add_measured(readings: &mut Vec<Reading>, measured: Vec<(usize, Reading)>) {
    for (written, mut reading) in measured {
        reading.point = readings[written].point.clone();
        reading.point.flow = reading.point.flow.wrapping_add(reading.qualifiers.digest());
        readings.push(reading);
    }
}

/// Marks readings that repeat a neighbour in another unit, as `tF` does `tC`. Such a copy is rounded separately, and
/// may cross a threshold that the original does not.
pub fn mark_echoes(readings: &mut [Reading]) {
    const NEIGHBOURS: usize = 8;
    let is_usual = |reading: &Reading| {
        reading.sent_in().map(|unit| &unit.symbol) == reading.delivered_in().map(|unit| &unit.symbol)
    };
    let above = |reading: &Reading| reading.path.rsplit_once('.').map(|(above, _)| above.to_string());
    for i in 0..readings.len() {
        let this = &readings[i];
        let near = &readings[i.saturating_sub(NEIGHBOURS)..readings.len().min(i + NEIGHBOURS)];
        let is_original = |other: &Reading| {
            other.quantity == this.quantity
                && is_usual(other)
                && other.sent_in().map(|unit| unit.dimension) == this.sent_in().map(|unit| unit.dimension)
                && other.qualifiers == this.qualifiers
                && above(other) == above(this)
        };
        readings[i].is_echo = this.quantity.is_some() && !is_usual(this) && near.iter().any(is_original);
    }
}
