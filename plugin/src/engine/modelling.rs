//! What a message shows of its device and its points, in Brick's terms.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use oxrdf::vocab::rdfs;
use oxrdf::{Literal, NamedNode, NamedOrBlankNode, Triple};
use serde::Deserialize;

use super::Event;
use super::exporting::is_point;
use super::observations::Makers;
use crate::rdf::{self, BRICK, OWN, QUDT, is_a, term, triple};
use crate::render::Labels;
use crate::resolve::{Reading, UnitFrom};
use crate::site::{Name, place_statements};

#[derive(Deserialize)]
struct File {
    /// By quantity and role.
    classes: BTreeMap<String, BTreeMap<String, String>>,
}

static FILE: LazyLock<File> =
    LazyLock::new(|| crate::lexicon::built_in(include_str!("../../data/brick_points.toml")));

fn point_class(quantity: &str, role: &str) -> NamedNode {
    fn words(text: &str) -> std::collections::BTreeSet<&str> {
        text.split(' ').filter(|word| word.contains(char::is_alphabetic)).collect()
    }
    let class = FILE.classes.get(quantity).and_then(|by_role| {
        by_role.iter().find(|(own, _)| words(own) == words(role)).map(|(_, class)| class).or(by_role.get(""))
    });
    term(BRICK, class.map_or("Sensor", String::as_str))
}

impl Event<'_> {
    /// Groups of statements that add to [`crate::Site::brick_model`]. A later group takes the place of one with its key.
    #[doc(hidden)]
    pub fn model_statements(&self) -> Vec<(String, Vec<Triple>)> {
        let mut all = Vec::new();
        for at in self.known_parts() {
            let message = self.engine.resolved(at);
            let (makers, described) =
                (Makers::new(self.engine, message), self.engine.described_points(message));
            let (id, mut has_own_points) = (message.whose.device, false);
            for (reading, described) in message.shape.readings().iter().zip(&*described) {
                let Some(quantity) = reading.quantity.as_ref().filter(|_| is_point(reading)) else {
                    continue;
                };
                let class = point_class(&quantity.name, &described.role);
                if let Some(point) = makers.point(reading) {
                    // The site would be believed, so a guess is not written into it.
                    let is_stated =
                        !matches!(reading.unit, Some((_, UnitFrom::Assumed | UnitFrom::Inferred)));
                    let unit = unit(point.iri, reading).filter(|_| is_stated && !point.has_unit);
                    all.extend(
                        (!reading.is_withheld())
                            .then(|| (point.iri.to_string(), unit.into_iter().flatten().collect())),
                    );
                    continue;
                }
                let iri = NamedOrBlankNode::from(rdf::own(["point", &format!("{id} {}", described.point)]));
                let text = |key: &str, text: &str| triple(&iri, term(OWN, key), Literal::from(text));
                let mut own = vec![
                    is_a(&iri, class),
                    triple(&iri, term(BRICK, "isPointOf"), makers.device()),
                    text("quantity", &quantity.name),
                    text("publishedOn", self.message.topic),
                    text("path", &reading.path),
                ];
                own.extend(unit(&iri, reading).into_iter().flatten());
                own.extend(
                    matches!(reading.unit, Some((_, UnitFrom::Assumed)))
                        .then(|| triple(&iri, term(OWN, "isUnitAssumed"), Literal::from(true))),
                );
                has_own_points |= !reading.is_withheld();
                all.push((iri.to_string(), if reading.is_withheld() { Vec::new() } else { own }));
            }
            if has_own_points && makers.sender.is_none_or(|sender| sender.is_point) {
                all.push((
                    format!("{id}\0{}", self.message.topic),
                    self.unlisted_device(at, makers.sender.is_none()),
                ));
            }
        }
        all
    }

    /// With `is_linked`, it says which messages are its own, so that a room which somebody adds to it takes effect.
    fn unlisted_device(&self, at: usize, is_linked: bool) -> Vec<Triple> {
        let (message, Labels { name, room, floor, building, site, .. }) =
            (self.engine.resolved(at), self.engine.labels(at));
        let (id, topic) = (message.whose.device, self.message.topic);
        let iri = rdf::own(["device", id]);
        let mut all = vec![is_a(&iri, term(BRICK, "Equipment"))];
        all.extend((!name.is_empty()).then(|| triple(&iri, rdfs::LABEL.into(), Literal::from(name))));
        if is_linked && self.engine.parts.list[at].ids == 0 && topic.contains('/') {
            all.push(triple(&iri, term(OWN, "topic"), Literal::from(topic)));
        } else if let Some((_, own)) =
            id.rsplit_once('/').filter(|_| is_linked && self.engine.parts.list[at].ids != 0)
        {
            all.push(triple(&iri, term(OWN, "id"), Literal::from(own)));
        }
        let named = Name::labelled_places().iter().zip([&room, &floor, &building, &site]);
        let places: Vec<_> = named
            .filter_map(|(kind, text)| Some((kind.place?, text.as_str())))
            .filter(|(_, text)| !text.is_empty())
            .collect();
        all.extend(place_statements(&iri, &places));
        all
    }
}

/// The unit that a reading is sent in, where QUDT has it.
fn unit(point: &NamedOrBlankNode, reading: &Reading) -> Option<[Triple; 2]> {
    let unit = rdf::unit_iri(&reading.sent_in()?.symbol)?;
    Some([is_a(&unit, term(QUDT, "Unit")), triple(point, term(BRICK, "hasUnit"), unit)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_quantity_has_point_classes_that_brick_has() {
        for quantity in crate::lexicon::Lexicon::default().quantities.iter() {
            let by_role = &FILE.classes[&quantity.name];
            assert!(by_role.contains_key(""), "{}", quantity.name);
            by_role.values().for_each(|class| assert!(crate::brick::is_a(class, "Point"), "{class}"));
        }
        assert_eq!(
            point_class("temperature", "water inlet 2"),
            term(BRICK, "Entering_Water_Temperature_Sensor")
        );
        assert_eq!(point_class("temperature", "outdoor coil"), term(BRICK, "Temperature_Sensor"));
    }
}
