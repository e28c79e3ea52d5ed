//! Brick's class for an entity, and its relation for an edge, as far as Brick's shapes allow them.

use oxrdf::vocab::rdfs;
use oxrdf::{NamedNode, Triple};

use super::graph::{EntityId, Graph};
use super::iris::place_classes;
use super::triples::UNTYPED;
use super::vocabulary::Name;
use crate::brick;
use crate::rdf::{self, BRICK, OWL, is_a, term, triple};

/// Equipment of the first class can have as its parts, and feed, only those of the others.
const CLOSED_FAMILIES: [(&str, &[&str]); 3] = [
    ("HVAC_Equipment", &["HVAC_Equipment", "Valve"]),
    ("Lighting_Equipment", &["Lighting_Equipment"]),
    ("Electric_Vehicle_Charging_Station", &["Electric_Vehicle_Charging_Port"]),
];

/// A class of our own where Brick has none of that name, and Brick's nearest.
struct Classes<'a> {
    own: Option<&'a str>,
    brick: Option<&'static str>,
}

impl Graph {
    pub(super) fn is_point(&self, id: EntityId) -> bool {
        self.selves(id)
            .any(|own| own.is_point || own.unit.is_some() && own.iri.is_none() && !own.name.is_empty())
    }

    fn classes(&self, id: EntityId) -> Classes<'_> {
        let (entity, kind) = (&self.entities[id], self.kind_of(id));
        let within = |text, family: &'static str| match brick::class_called(text)
            .filter(|class| brick::is_a(class, family))
        {
            Some(class) => Classes { own: None, brick: Some(class) },
            None => Classes { own: Some(text), brick: Some(family) },
        };
        let is_untyped = *kind.text == *UNTYPED;
        let named = brick::class_called(&kind.text).filter(|class| !brick::is_a(class, "Point"));
        match () {
            _ if self.is_point(id) && kind.is_class && !is_untyped => within(&kind.text, "Point"),
            // A row's class may be any words, and stays one of its cells.
            _ if self.is_point(id) => {
                Classes { own: None, ..within(entity.class.as_deref().unwrap_or("Point"), "Point") }
            }
            _ if is_untyped => Classes { own: None, brick: None },
            _ if kind.bare == "device" => within("Equipment", "Equipment"),
            _ if entity.is_controller => {
                within(&kind.text, if named.is_some() { "Equipment" } else { "Controller" })
            }
            _ if !kind.kinds.is_empty() || entity.is_device => within(&kind.text, "Equipment"),
            _ => Classes { own: named.is_none().then_some(&kind.text), brick: named },
        }
    }

    pub(super) fn class_statements(&self, id: EntityId) -> Vec<Triple> {
        let (iri, kind, mut all) = (&self.iris()[id], self.kind_of(id), Vec::new());
        let (own, parent) = match kind.place {
            Some(place) => {
                all.extend(place_classes(iri, place.class()));
                // Brick has deprecated its own kinds of room.
                let special =
                    Some(&*kind.text).filter(|text| kind.is_class && Name::new(text).place.is_none());
                let current = special.and_then(|text| rdf::brick_class(&format!("rec:{text}")));
                (special.filter(|_| current.is_none()), Some(current.unwrap_or_else(|| place.class())))
            }
            None => {
                let Classes { own, brick } = self.classes(id);
                (own, brick.map(|class| term("", &brick::iri(class))))
            }
        };
        match own.map(|text| rdf::own(["class", text])) {
            Some(own) => {
                all.extend([is_a(iri, own.clone()), is_a(&own, term(OWL, "Class"))]);
                all.extend(parent.map(|parent| triple(&own, rdfs::SUB_CLASS_OF.into(), parent)));
            }
            None => all.extend(parent.map(|class| is_a(iri, class))),
        }
        all
    }

    /// The relation by which an entity is in a place, or is part of equipment.
    pub(super) fn upwards(&self, id: EntityId, to_place: bool) -> &'static str {
        match self.place_of(id) {
            None if self.is_point(id) => "isPointOf",
            None if to_place => "hasLocation",
            _ => "isPartOf",
        }
    }

    /// Where Brick's shapes forbid its own, this is ours of the same name, which is read back alike.
    pub(super) fn relation(&self, from: EntityId, name: &str, to: EntityId) -> NamedNode {
        let is_place = |id| self.place_of(id).is_some();
        let is = |id, family: &str| {
            !is_place(id) && self.classes(id).brick.is_some_and(|class| brick::is_a(class, family))
        };
        let takes = |whole, part| {
            let mut families = CLOSED_FAMILIES.iter().filter(|(family, _)| is(whole, family));
            is(whole, "Equipment")
                && is(part, "Equipment")
                && families.all(|(_, allowed)| allowed.iter().any(|family| is(part, family)))
        };
        let is_allowed = match name {
            "isPointOf" => is_place(to) || is(to, "Equipment"),
            "isPartOf" => {
                is_place(from) && is_place(to) || takes(to, from) || is(from, "Equipment") && is(to, "System")
            }
            "feeds" => is(from, "Equipment") && is_place(to) || takes(from, to),
            "isHostedBy" => is(from, "Point") && is(to, "ICT_Equipment"),
            "isSubMeterOf" => is(from, "Meter") && is(to, "Meter"),
            _ => true,
        };
        if is_allowed { term(BRICK, name) } else { rdf::own(["field", name]) }
    }
}
