//! What in a message names one of the site's entities, and what the site then says of its values.

use super::fields::Field;
use super::interpret::{Advice, Interpreted, Interpreter};
use super::outline::Class;
use super::reading::Why;
use super::shape::ShapeBuilder;
use super::unit::UnitFrom;
use crate::decode::Role;
use crate::lexicon::FieldRule;
use crate::site::{Links, Point};

/// An identifier that is deeper than this, or in a list, is some other thing's.
const MAX_DEPTH: usize = 3;
const MAX_LINKS: usize = 16;

impl<'a> ShapeBuilder<'a> {
    pub(super) fn links(&self, fields: &[Field<'_>]) -> Links {
        let Self { site, outline, lexicon, .. } = *self;
        if site.is_empty() {
            return Links::default();
        }
        let names_part = |node| matches!(outline.placing(node).role, Role::Device | Role::Channel);
        let is_in_part = |node| outline.placing(0).is_shared && !outline.placing(node).is_shared;
        let could_identify = |field: &&Field<'_>| {
            let key = outline.key(field.node);
            let is_measured = || lexicon.words(key, false).iter().any(|word| lexicon.is_name(&word.meaning));
            let is_near = field.keys.len() <= MAX_DEPTH || is_in_part(field.node);
            is_near && !field.is_listed && site.is_identifying(key) && !is_measured()
        };
        let mut candidates: Vec<_> = fields.iter().filter(could_identify).collect();
        tiny_sort::stable::sort_by_key(&mut candidates, |field| {
            (outline.placing(field.node).is_shared, field.keys.len())
        });
        let link = |field: &&Field<'_>| {
            Some((outline.key(field.node).into(), outline.identifier(field.node, site)?))
        };
        // What names a part comes first, and may be the name of a device or of a place.
        let marked = (0..outline.len()).rev().filter(|node| names_part(*node));
        let marked = marked.filter_map(|node| outline.identifier(node, site));
        let marked =
            marked.flat_map(|name| ["device", "location"].map(|kind| (kind.to_string(), name.clone())));
        Links {
            client: self.client.map(String::from),
            fields: marked
                .chain(candidates.iter().take(MAX_LINKS).filter_map(link))
                .take(MAX_LINKS)
                .collect(),
            points: fields
                .iter()
                .filter_map(|field| Some(self.point_of(field)?.0.into()))
                .take(MAX_LINKS)
                .collect(),
        }
    }

    /// The point that a field is named after.
    fn point_of<'f>(&self, field: &Field<'f>) -> Option<(&'f str, Point<'a>)> {
        let own = field.keys.iter().rfind(|key| **key != "value");
        field.labels.iter().chain(own).find_map(|name| Some((*name, self.site.point_named(name)?)))
    }

    /// The point that the whole message is from.
    pub(super) fn sender(&self, links: &Links) -> Point<'a> {
        let keys = &self.lexicon.grammar.keys;
        let is_value = |level: &str| keys.value.has(level) || keys.like_value.has(level);
        let subject = self
            .topic
            .rsplit_once('/')
            .filter(|(_, last)| is_value(last))
            .map_or(self.topic, |(above, _)| above);
        self.site.sender(self.topic, subject, links)
    }

    /// Reads a field by the class and the unit of its point, if it is a point's value.
    pub(super) fn interpret_with_site(
        &self,
        interpreter: &Interpreter<'_>,
        (field, fields): (&Field<'_>, &[Field<'_>]),
        advice: &Advice<'a>,
        sender: Point<'a>,
    ) -> Interpreted {
        let own = interpreter.interpret(field, advice);
        let is_number = |field: &Field<'_>| matches!(self.outline.class(field.node), Class::Number);
        let is_senders = || {
            field.keys.iter().all(|key| self.lexicon.grammar.keys.value.has(key))
                || matches!(own.reading.why, Why::UnknownName)
                    && is_number(field)
                    && self.lexicon.grammar.keys.time.rank(self.outline.key(field.node)).is_none()
                    && !self.site.is_identifying(self.outline.key(field.node))
                    && fields.iter().filter(|field| is_number(field)).take(2).count() == 1
        };
        let Point { class, unit } = match self.point_of(field) {
            Some((_, point)) => point,
            None if (sender.class.is_some() || sender.unit.is_some()) && is_senders() => sender,
            None => return own,
        };
        let advice = Advice { site_unit: unit, ..advice.clone() };
        let with_unit = interpreter.interpret(field, &advice);
        let Some(by_class) = class.and_then(|class| self.interpret_as(class, interpreter, field, advice))
        else {
            return with_unit;
        };
        // `R465K` is a room's number.
        let mut ending = own.reading.names.own.chars().rev();
        let is_code = ending.next().is_some_and(char::is_alphabetic)
            && ending.next().is_some_and(|c| c.is_ascii_digit());
        let names_unit = !is_code
            && matches!(with_unit.reading.unit, Some((_, UnitFrom::Payload)))
            && !matches!(by_class.reading.unit, Some((_, UnitFrom::Payload)))
            && with_unit.reading.quantity == by_class.reading.quantity;
        if names_unit { with_unit } else { by_class }
    }

    /// A class may have several names with `|` between them, such as a description and an object's name. The first that says
    /// what it is counts, or else the first with its unit. But any of them may say that it is a setpoint or a limit.
    fn interpret_as(
        &self,
        class: &str,
        interpreter: &Interpreter<'_>,
        field: &Field<'_>,
        advice: Advice<'a>,
    ) -> Option<Interpreted> {
        let read = |name: &str, site_unit| {
            let convention = FieldRule { name: Some(self.as_name(name)), ..FieldRule::default() };
            interpreter.interpret(
                field,
                &Advice { convention, site_unit, profile: None, is_of_site: true, ..advice.clone() },
            )
        };
        let names: Vec<_> = class.split('|').map(str::trim).collect();
        let telling = (names.len() > 1)
            .then(|| names.iter().position(|name| read(name, None).reading.why != Why::UnknownName));
        let at = telling.flatten().unwrap_or(0);
        let first =
            Some(read(names[at], advice.site_unit)).filter(|first| first.reading.why != Why::UnknownName)?;
        let overrules = |name: &&str| {
            let other = read(name, advice.site_unit);
            // A code such as `KA_HH_01` has words by chance.
            let is_setting = read(name, None).reading.is_setting
                && !name.contains(|c: char| c == '_' || c.is_ascii_digit());
            (is_setting || other.reading.quantity.as_ref().is_some_and(|own| own.name.ends_with("setpoint")))
                .then_some(other)
        };
        let later = names[at + 1..].iter().filter(|_| first.reading.quantity.is_some()).find_map(overrules);
        Some(later.unwrap_or(first))
    }

    /// A class as the lexicon would have it. One that is put together from a name and a type may say things twice.
    fn as_name(&self, class: &str) -> String {
        let mut said = Vec::new();
        let is_news = |piece: &&str| {
            let meanings: Vec<_> =
                self.lexicon.words(piece, false).into_iter().map(|word| word.meaning).collect();
            let is_news = meanings.is_empty() || !meanings.iter().all(|meaning| said.contains(meaning));
            said.extend(meanings);
            is_news
        };
        let name = class.split_whitespace().filter(is_news).collect::<Vec<_>>().join(" ");
        // Brick says `Differential` of any difference, and the lexicon only of a pressure, which converts all the same.
        if name.contains("Pressure") { name } else { name.replace("Differential", "Delta") }
    }
}
