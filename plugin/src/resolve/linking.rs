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
        let mut advice = Advice { site_unit: unit, ..advice.clone() };
        let with_unit = interpreter.interpret(field, &advice);
        // Brick says `Differential` of any difference, and the lexicon only of a pressure, which converts all the same.
        let name = class.map(|class| match class.contains("Pressure") {
            true => class.into(),
            false => class.replace("Differential", "Delta"),
        });
        (advice.convention, advice.profile, advice.is_of_site) =
            (FieldRule { name, ..FieldRule::default() }, None, true);
        let by_class = interpreter.interpret(field, &advice);
        let names_unit = matches!(with_unit.reading.unit, Some((_, UnitFrom::Payload)))
            && !matches!(by_class.reading.unit, Some((_, UnitFrom::Payload)))
            && with_unit.reading.quantity == by_class.reading.quantity;
        if class.is_none() || names_unit || matches!(by_class.reading.why, Why::UnknownName) {
            with_unit
        } else {
            by_class
        }
    }
}
