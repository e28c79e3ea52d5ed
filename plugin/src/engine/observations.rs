//! A message as RDF: a named graph for each part, with its readings as SOSA's observations.

use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode, NamedOrBlankNode, Triple};
use serde_json::{Value as Json, json};

use super::exporting::is_point;
use super::{Engine, Event};
use crate::decode::Content;
use crate::device::exact_hash;
use crate::query::Format;
use crate::rdf::{self, EventGraph, JSON_LD_TYPE, OWN, QUDT, SOSA, TURTLE_TYPE, is_a, term, triple};
use crate::render::{Labels, shown};
use crate::resolve::{Reading, Resolved, UnitFrom, View, Why};
use crate::site::{Sensor, Site};
use crate::topic::is_solution;

/// Who has made a part's readings, as far as the site says.
pub(super) struct Makers<'a> {
    engine: &'a Engine,
    message: Resolved<'a>,
    pub sender: Option<Sensor<'a>>,
}

impl<'a> Makers<'a> {
    pub fn new(engine: &'a Engine, message: Resolved<'a>) -> Makers<'a> {
        let shape = message.shape;
        Makers {
            engine,
            message,
            sender: engine.matcher.enricher.graph(shape).sensor(&shape.topic, shape.links(), &[]),
        }
    }

    /// The site's point whose value a reading is. A point's message may have its signal strength too.
    pub fn point(&self, reading: &Reading) -> Option<Sensor<'a>> {
        let shape = self.message.shape;
        let keys: Vec<_> = reading.path.split('.').chain([&*reading.path, &*reading.names.own]).collect();
        let is_senders = reading.why == Why::Site
            || matches!(reading.unit, Some((_, UnitFrom::Site)))
            || reading.node == 0
            || self.message.lexicon.grammar.keys.value.has(&reading.path);
        let by_key = self.engine.matcher.enricher.graph(shape).sensor(&shape.topic, shape.links(), &keys);
        by_key.or(self.sender.filter(|sender| sender.is_point && is_senders))
    }

    /// The site's device or equipment, or else the gateway's own name for it.
    pub fn device(&self) -> NamedOrBlankNode {
        let linked = self.sender.filter(|sender| !sender.is_point).map(|sender| sender.iri.clone());
        linked.unwrap_or_else(|| rdf::own(["device", self.message.whose.device]).into())
    }
}

impl Engine {
    #[doc(hidden)]
    pub fn site(&self) -> &Site {
        &self.matcher.enricher.site
    }
}

impl Event<'_> {
    #[doc(hidden)]
    pub fn site(&self) -> &Site {
        self.engine.site()
    }

    /// Changes when the console corrects how messages are read.
    #[doc(hidden)]
    pub fn overrides_revision(&self) -> u64 {
        self.engine.overrides_revision
    }

    /// One for each part that has readings, the oldest first. A forgotten device has none. `repeat` tells apart the
    /// messages of a capture that have one topic, payload and time.
    #[doc(hidden)]
    pub fn graphs(&self, repeat: u64) -> impl Iterator<Item = EventGraph> {
        self.known_parts().map(move |at| self.graph(at, repeat))
    }

    /// The site's entities that its context comes from, as N-Triples names them.
    #[doc(hidden)]
    pub fn context_entities(&self) -> impl Iterator<Item = String> {
        let shapes = self.engine.parts.list.iter().map(|part| &part.shape);
        shapes.flat_map(|shape| {
            self.engine.matcher.enricher.graph(shape).context_entities(&shape.topic, shape.links())
        })
    }

    pub(super) fn known_parts(&self) -> impl Iterator<Item = usize> {
        (0..self.engine.parts.list.len()).filter(|at| {
            let Resolved { shape, whose, .. } = self.engine.resolved(*at);
            !shape.readings().is_empty()
                && !self.engine.has_forgotten(whose.device, self.message.arrival_micros())
        })
    }

    /// The payload and its media type.
    pub(super) fn as_rdf(&self, at: usize, format: Format) -> (Vec<u8>, &'static str) {
        let graph = self.graph(at, 0);
        let (mut triples, observations): (Vec<_>, Vec<_>) =
            graph.triples().partition(|one| one.subject.as_ref() == graph.name.as_ref().into());
        triples.extend(observations);
        match format {
            Format::Turtle => (rdf::turtle(&triples), TURTLE_TYPE),
            _ => (rdf::json_ld(&triples, graph.name.as_ref().into()), JSON_LD_TYPE),
        }
    }

    /// The same whether the message is live or from the history, and for a timed sample that is sent again.
    fn name(&self, at: usize, repeat: u64) -> NamedNode {
        let (message, arrival) = (self.engine.resolved(at), self.message.arrival());
        let stated = self.engine.parts.stated(at, arrival, &self.engine.zone);
        let values =
            message.shape.readings().iter().map(|one| format!("{}={:?}", one.path, message.value(one)));
        let text = values
            .fold(format!("{}\0{}", self.message.topic, message.whose.device), |all, one| all + "\0" + &one);
        let digest = exact_hash(text.bytes()).wrapping_add(if stated.is_some() { 0 } else { repeat });
        term(OWN, &format!("event:{}-{digest:x}", stated.unwrap_or(arrival).as_microsecond()))
    }

    fn graph(&self, at: usize, repeat: u64) -> EventGraph {
        let (message, time) = (self.engine.resolved(at), self.time(at));
        let name = self.name(at, repeat);
        let result_time = Literal::new_typed_literal(time.to_string(), xsd::DATE_TIME);
        let Labels { name: called, room, floor, building, site, .. } = self.engine.labels(at);
        let texts = [
            ("topic", self.message.topic),
            ("device", message.whose.device),
            ("name", &called),
            ("room", &room),
            ("floor", &floor),
            ("building", &building),
            ("site", &site),
        ];
        let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
        let makers = Makers::new(self.engine, message);
        let mut about = vec![
            is_a(&name, term(OWN, "Event")),
            triple(&name, term(OWN, "time"), result_time.clone()),
            triple(
                &name,
                term(OWN, "sender"),
                makers.sender.map_or_else(|| makers.device(), |sender| sender.iri.clone()),
            ),
        ];
        about.extend(texts.map(|(key, text)| triple(&name, term(OWN, key), Literal::from(text))));

        let (described, device) =
            (self.engine.described_points(message), exact_hash(message.whose.device.bytes()));
        let point = |(position, reading): (usize, &Reading)| {
            let value = match shown(reading, message, None) {
                _ if reading.is_withheld() => None,
                Json::Null => None,
                value => Some(value),
            };
            let maker = makers.point(reading);
            // A solution's variable is a field whatever it is read as.
            let sent = match message.document.content(reading.node) {
                Content::Number(number) => Some(json!(number)),
                Content::Bool(truth) => Some(truth.into()),
                _ => message.document.text(reading.node).map(Json::from),
            };
            let variable = sent.filter(|_| is_solution(self.message.topic) && reading.quantity.is_some());
            let mut triples = match value {
                Some(value) if is_point(reading) || maker.is_some() && reading.view != View::Written => {
                    let own = term(name.as_str(), &format!(":{position}"));
                    let mut all = vec![
                        triple(&name, term(SOSA, "hasMember"), own.clone()),
                        is_a(&own, term(SOSA, "Observation")),
                        triple(
                            &own,
                            term(SOSA, "madeBySensor"),
                            maker.map_or_else(|| makers.device(), |point| point.iri.clone()),
                        ),
                        triple(&own, term(SOSA, "hasSimpleResult"), literal(&value, true)),
                        triple(&own, term(SOSA, "resultTime"), result_time.clone()),
                    ];
                    all.extend(meaning(
                        &own,
                        reading,
                        (&described[position].point, &described[position].role),
                    ));
                    all
                }
                Some(value) if reading.quantity.is_none() || reading.is_shared => {
                    let path = if reading.path.is_empty() { "value" } else { &reading.path };
                    vec![triple(&name, rdf::own(["field", path]), literal(&value, false))]
                }
                _ => Vec::new(),
            };
            triples.extend(
                variable.map(|sent| triple(&name, rdf::own(["field", &reading.path]), literal(&sent, false))),
            );
            (device.rotate_left(1 + reading.view as u32) ^ message.point(reading), triples)
        };
        let points = message.shape.readings().iter().enumerate().map(point).collect();
        EventGraph { name, time: time.as_microsecond(), about, points }
    }
}

/// What an observation is of, and in which unit.
fn meaning(observation: &NamedNode, reading: &Reading, (point, role): (&str, &str)) -> Vec<Triple> {
    let quantity = reading.quantity.iter().map(|quantity| rdf::own(["quantity", &quantity.name]));
    let unit = reading
        .delivered_in()
        .map(|unit| rdf::unit_iri(&unit.symbol).unwrap_or_else(|| rdf::own(["unit", &unit.symbol])));
    let texts = [("point", point), ("role", role)].into_iter().filter(|(_, text)| !text.is_empty());
    (quantity.map(|quantity| triple(observation, term(SOSA, "observedProperty"), quantity)))
        .chain(unit.map(|unit| triple(observation, term(QUDT, "hasUnit"), unit)))
        .chain(texts.map(|(key, text)| triple(observation, term(OWN, key), Literal::from(text))))
        .collect()
}

/// A measured number is a double even where it is whole, so that its type never changes.
fn literal(value: &Json, is_measured: bool) -> Literal {
    match value {
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) if number.is_f64() || is_measured => {
            Literal::new_typed_literal(number.to_string(), xsd::DOUBLE)
        }
        Json::Number(number) => Literal::new_typed_literal(number.to_string(), xsd::INTEGER),
        other => other.as_str().unwrap_or_default().into(),
    }
}
