//! ASHRAE 223P, which has properties for points and connections for what feeds what. This says it again in Brick's terms.

use std::collections::{BTreeSet, HashMap};

use tildemq_plugin::rdf::{self, BRICK, REC};
use tildemq_plugin::{Object, Source, Statement};

use crate::ede;
use crate::model::{LABEL, Model, SUBCLASS, TYPE, key};

const S223: &str = "http://data.ashrae.org/standard223#";
const CONNECTIONS: [&str; 5] = ["Connection", "Duct", "Pipe", "Conductor", "ElectricWire"];
/// A connection with more ends than this would give too many relations.
const MAX_ENDS: usize = 256;

/// A model's statements by the local names of their predicates, which are the same in all drafts.
struct Index<'a> {
    forwards: HashMap<(&'a str, &'a str), Vec<&'a str>>,
    backwards: HashMap<(&'a str, &'a str), Vec<&'a str>>,
    /// Those that have one of the standard's classes.
    subjects: BTreeSet<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A property with a value that changes.
    Point,
    /// One with its value in the model.
    Constant,
    PhysicalSpace,
    Zone,
    /// Domain spaces, connections and their ends, and references.
    Plumbing,
    Equipment,
}

fn local(iri: &str) -> &str {
    iri.rsplit(['#', '/']).next().unwrap_or(iri)
}

/// Any other model is added as it is.
pub fn add(mut statements: Vec<Statement>, source: &mut Source) -> anyhow::Result<()> {
    let (index, mut model) = (Index::new(&statements), Model::new(source));
    index.subjects.iter().for_each(|subject| index.derive(&mut model, subject));
    let raw: Vec<_> = statements.iter().map(|statement| index.is_raw(statement)).collect();
    statements.iter_mut().zip(raw).for_each(|(statement, is_raw)| statement.is_raw = is_raw);
    model.finish().map(|()| source.add_statements(statements))
}

impl<'a> Index<'a> {
    fn new(statements: &'a [Statement]) -> Index<'a> {
        let is_typed = |one: &&Statement| {
            *one.predicate == *TYPE
                && matches!(&one.object, Object::Resource(class) if class.starts_with(S223))
        };
        let subjects: BTreeSet<_> = statements
            .iter()
            .filter(is_typed)
            .map(|one| &*one.subject)
            .filter(|subject| !subject.starts_with(S223))
            .collect();
        let mut index = Index { forwards: HashMap::new(), backwards: HashMap::new(), subjects };
        for Statement { subject, predicate, object, .. } in
            statements.iter().filter(|_| !index.subjects.is_empty())
        {
            let (Object::Resource(text) | Object::Literal(text)) = object;
            index.forwards.entry((subject, local(predicate))).or_default().push(text);
            if let Object::Resource(object) = object {
                index.backwards.entry((object, local(predicate))).or_default().push(subject);
            }
        }
        index
    }

    fn objects(&self, subject: &'a str, predicate: &'a str) -> &[&'a str] {
        self.forwards.get(&(subject, predicate)).map_or(&[], Vec::as_slice)
    }

    fn holders(&self, object: &'a str, predicate: &'a str) -> &[&'a str] {
        self.backwards.get(&(object, predicate)).map_or(&[], Vec::as_slice)
    }

    fn has_class(&self, subject: &'a str, is_so: impl Fn(&str) -> bool) -> bool {
        self.objects(subject, "type").iter().filter_map(|class| class.strip_prefix(S223)).any(is_so)
    }

    fn kind(&self, subject: &'a str) -> Option<Kind> {
        let ends_in = |end: &str| self.has_class(subject, |class| class.ends_with(end));
        let is_live = || {
            ends_in("ObservableProperty")
                || ends_in("ActuatableProperty")
                || self.objects(subject, "hasValue").is_empty()
                || !self.objects(subject, "hasExternalReference").is_empty()
        };
        Some(match () {
            _ if !self.subjects.contains(subject) => return None,
            _ if ends_in("Property") && is_live() => Kind::Point,
            _ if ends_in("Property") => Kind::Constant,
            _ if ends_in("PhysicalSpace") => Kind::PhysicalSpace,
            _ if ends_in("Zone") => Kind::Zone,
            _ if ["DomainSpace", "ConnectionPoint", "Reference"]
                .into_iter()
                .chain(CONNECTIONS)
                .any(ends_in) =>
            {
                Kind::Plumbing
            }
            _ => Kind::Equipment,
        })
    }

    /// A search that followed the connections would find every room.
    fn is_raw(&self, Statement { subject, predicate, object, .. }: &'a Statement) -> bool {
        let is_own = |iri: &str| iri.starts_with(S223) || iri.starts_with("http://qudt.org/");
        match (self.kind(subject), object) {
            (None, _) => !self.subjects.is_empty() && (is_own(subject) || predicate.starts_with(S223)),
            (Some(Kind::Plumbing | Kind::Constant), _) => true,
            (Some(kind), Object::Resource(class)) if **predicate == *TYPE => {
                kind != Kind::Equipment && class.starts_with(S223)
            }
            (Some(_), Object::Literal(text)) if **predicate == *LABEL => self.label(subject) != Some(text),
            (Some(_), _) => is_own(predicate) && !["contains", "hasUnit"].contains(&local(predicate)),
        }
    }

    /// Some models label everything with the name of its class.
    fn label(&self, subject: &'a str) -> Option<&'a str> {
        let is_class = |label: &str| self.objects(subject, "type").iter().any(|class| local(class) == label);
        self.objects(subject, "label").iter().copied().find(|label| !is_class(label))
    }

    fn derive(&self, model: &mut Model<'_>, subject: &'a str) {
        match self.kind(subject) {
            Some(Kind::Point) => self.derive_point(model, subject),
            Some(Kind::Constant) => {
                let name = self
                    .label(subject)
                    .or(self.objects(subject, "hasQuantityKind").first().map(|kind| local(kind)));
                let unit = self
                    .objects(subject, "hasUnit")
                    .first()
                    .map(|unit| rdf::unit_symbol(local(unit)))
                    .unwrap_or_default();
                for ((name, value), holder) in name
                    .zip(self.objects(subject, "hasValue").first())
                    .into_iter()
                    .zip(self.holders(subject, "hasProperty"))
                {
                    if self.kind(holder) != Some(Kind::Plumbing) {
                        model.field(holder, name, &format!("{value} {unit}"));
                    }
                }
            }
            Some(Kind::PhysicalSpace)
                if !self
                    .objects(subject, "type")
                    .iter()
                    .any(|class| class.starts_with(REC) || class.starts_with(BRICK)) =>
            {
                model.class(subject, self.space_class(subject), "Location");
            }
            Some(Kind::Zone) => {
                model.class(subject, "Zone", "Location");
                let spaces = self.objects(subject, "hasDomainSpace").iter();
                spaces
                    .flat_map(|space| self.holders(space, "encloses"))
                    .for_each(|room| model.relate(subject, "hasPart", room));
            }
            Some(Kind::Equipment) => {
                for class in self.objects(subject, "type").iter().filter(|class| class.starts_with(S223)) {
                    let namesake = rdf::brick_class(local(class))
                        .filter(|namesake| rdf::is_equipment(namesake.as_str()));
                    model.link(
                        class,
                        SUBCLASS,
                        namesake.unwrap_or_else(|| rdf::term(BRICK, "Equipment")).as_str(),
                    );
                }
                self.objects(subject, "hasPhysicalLocation")
                    .iter()
                    .for_each(|place| model.relate(subject, "hasLocation", place));
            }
            Some(Kind::Plumbing) if self.is_connection(subject) => {
                // Air that a room gives back serves nobody.
                let (sources, sinks) =
                    (self.ends(subject, "Outlet", "connectsFrom"), self.ends(subject, "Inlet", "connectsTo"));
                for source in sources.iter().filter(|source| self.kind(source) == Some(Kind::Equipment)) {
                    sinks
                        .iter()
                        .flat_map(|sink| self.shown(sink))
                        .for_each(|sink| model.relate(source, "feeds", sink));
                }
            }
            _ => {}
        }
    }

    /// The standard has no classes for them, so a space's name says what it is, or else what it holds.
    fn space_class(&self, space: &'a str) -> &'static str {
        let name = key(self.label(space).unwrap_or(local(space)));
        let inner = |space: &'a str| {
            self.objects(space, "contains").iter().copied().filter(|one| {
                self.kind(one) == Some(Kind::PhysicalSpace) || !self.objects(one, "encloses").is_empty()
            })
        };
        let is_room =
            |space: &'a str| !self.objects(space, "encloses").is_empty() || inner(space).next().is_none();
        let is_outermost = self.holders(space, "contains").is_empty();
        let is_called = |words: &[&str]| {
            words.iter().any(|word| name.contains(word))
                && !["room", "office", "zone"].iter().any(|word| name.contains(word))
        };
        match () {
            _ if is_called(&["floor", "level", "storey"])
                && (inner(space).next().is_some() || !is_room(space)) =>
            {
                "Floor"
            }
            _ if is_room(space) => "Room",
            _ if is_outermost
                && (is_called(&["building", "bldg", "house"]) || !inner(space).all(is_room)) =>
            {
                "Building"
            }
            _ if self
                .holders(space, "contains")
                .iter()
                .any(|above| self.holders(above, "contains").is_empty()) =>
            {
                "Floor"
            }
            _ => "Location",
        }
    }

    fn is_connection(&self, subject: &'a str) -> bool {
        self.has_class(subject, |class| CONNECTIONS.contains(&class))
    }

    /// What a connection point belongs to.
    fn owner(&self, end: &'a str) -> Option<&'a str> {
        let stated =
            self.holders(end, "hasConnectionPoint").iter().chain(self.objects(end, "isConnectionPointOf"));
        let joined = self
            .objects(end, "cnx")
            .iter()
            .chain(self.holders(end, "cnx"))
            .filter(|other| !self.is_connection(other));
        stated.chain(joined).next().copied()
    }

    /// The equipment and the domain spaces at a connection's inlets or outlets.
    fn ends(&self, connection: &'a str, direction: &str, stated: &'a str) -> BTreeSet<&'a str> {
        let ends = [
            self.objects(connection, "cnx"),
            self.holders(connection, "cnx"),
            self.objects(connection, "connectsAt"),
            self.holders(connection, "connectsThrough"),
        ];
        let ends = ends
            .into_iter()
            .flatten()
            .filter(|end| self.has_class(end, |class| class.starts_with(direction)));
        ends.filter_map(|end| self.owner(end))
            .chain(self.objects(connection, stated).iter().copied())
            .take(MAX_ENDS)
            .collect()
    }

    /// The equipment or the places that stand for something.
    fn shown(&self, subject: &'a str) -> Vec<&'a str> {
        let of_space = |space: &'a str| match self.holders(space, "encloses") {
            [] => self.holders(space, "hasDomainSpace").to_vec(),
            rooms => rooms.to_vec(),
        };
        let resolve =
            |one: &'a str| if self.kind(one) == Some(Kind::Plumbing) { of_space(one) } else { vec![one] };
        match () {
            _ if self.is_connection(subject) => {
                self.ends(subject, "Outlet", "connectsFrom").into_iter().flat_map(resolve).collect()
            }
            _ if self.has_class(subject, |class| class.ends_with("ConnectionPoint")) => {
                self.owner(subject).into_iter().flat_map(resolve).collect()
            }
            _ => resolve(subject),
        }
    }

    fn derive_point(&self, model: &mut Model<'_>, point: &'a str) {
        let sensors = self.holders(point, "observes");
        let observed = sensors.iter().flat_map(|sensor| self.objects(sensor, "hasObservationLocation"));
        let holders = self.holders(point, "hasProperty").iter().filter(|holder| !sensors.contains(holder));
        let subjects: Vec<_> = holders.chain(observed).copied().collect();
        let actuated = ["actuatedByProperty", "commandedByProperty"]
            .into_iter()
            .flat_map(|relation| self.holders(point, relation));
        let mut owners: BTreeSet<_> =
            subjects.iter().chain(actuated).flat_map(|one| self.shown(one)).collect();
        owners.extend(sensors.iter().filter(|_| subjects.is_empty()));
        owners.iter().for_each(|owner| model.relate(point, "isPointOf", owner));

        let is_set = self.has_class(point, |class| class.ends_with("ActuatableProperty"));
        let is_target = ["hasSetpoint", "hasDeadband", "hasThreshold"]
            .iter()
            .any(|relation| !self.holders(point, relation).is_empty());
        let terms = |relation: &'a str| {
            self.objects(point, relation)
                .iter()
                .map(|term| local(term).rsplit('-').next().unwrap_or_default())
        };
        let quantity =
            terms("hasQuantityKind").find(|kind| !kind.contains("Dimensionless") && *kind != "MoleFraction");
        let is_temperature = quantity.is_some_and(|kind| kind.ends_with("Temperature"));
        let class = if is_target || is_set && is_temperature {
            "Setpoint"
        } else if is_set {
            "Command"
        } else {
            "Sensor"
        };
        let is_difference = self.objects(point, "isDeltaQuantity").contains(&"true")
            || sensors.iter().any(|sensor| !self.objects(sensor, "hasReferenceLocation").is_empty());
        let is_of_room = subjects.iter().any(|one| {
            self.has_class(one, |class| ["DomainSpace", "PhysicalSpace", "Zone"].contains(&class))
        });

        // Away from a room, `out` is an outlet and not the weather.
        let is_end = |word: &str| !is_of_room && ["in", "out"].contains(&&*word.to_lowercase());
        let mut words: Vec<_> = self
            .label(point)
            .unwrap_or_default()
            .split([' ', '_', '.'])
            .filter(|word| !is_end(word))
            .collect();
        let has_end = |direction: &&str| {
            subjects.iter().any(|one| self.has_class(one, |class| class.starts_with(direction)))
        };
        words.extend(["Inlet", "Outlet"].into_iter().filter(has_end).filter(|_| is_temperature));
        let media = subjects.iter().flat_map(|one| self.objects(one, "hasMedium"));
        words.extend(
            (is_temperature && media.into_iter().any(|medium| medium.contains("Water"))).then_some("Water"),
        );
        words.extend((is_of_room && quantity.is_some()).then_some("Zone"));
        words.extend(terms("hasAspect").chain(terms("ofSubstance")).chain(terms("ofConstituent")));
        words.extend(terms("ofMedium").filter(|_| is_temperature));
        words.extend(
            terms("hasEnumerationKind").filter(|kind| ["Motion", "Occupancy", "Presence"].contains(kind)),
        );
        words.extend(is_difference.then_some("Differential"));
        words.extend(quantity.map(|kind| match kind {
            "ForcePerArea" => "Pressure",
            "ThermodynamicTemperature" => "Temperature",
            "ElectricPotential" => "Voltage",
            "VolumeFlowRate" => "Flow",
            other => other,
        }));
        words.push(class);
        model.class(point, class, "Point");
        // A topic may be named after the sensor.
        for own in [point]
            .into_iter()
            .chain(sensors.iter().copied().filter(|sensor| self.objects(sensor, "observes").len() == 1))
        {
            model.meaning(own, &[&words]);
            if own != point {
                self.objects(point, "hasUnit")
                    .iter()
                    .for_each(|unit| model.unit(own, &rdf::unit_symbol(local(unit))));
                owners
                    .iter()
                    .filter(|owner| {
                        self.kind(owner) == Some(Kind::PhysicalSpace)
                            && self.objects(own, "hasPhysicalLocation").is_empty()
                    })
                    .for_each(|room| model.relate(own, "hasLocation", room));
            }
        }
        self.objects(point, "hasExternalReference")
            .iter()
            .for_each(|reference| self.derive_reference(model, point, reference));
    }

    fn derive_reference(&self, model: &mut Model<'_>, point: &str, reference: &'a str) {
        for name in
            ["object-name", "hasTimeseriesId"].into_iter().flat_map(|key| self.objects(reference, key))
        {
            model.field(point, "object_name", name);
        }
        let pair = |key: &'a str| self.objects(reference, key).first()?.split_once(',');
        if let Some(((_, device), (kind, instance))) =
            pair("device-identifier").zip(pair("object-identifier"))
            && let Some((kind, instance)) = ede::object_type(kind).zip(instance.trim().parse().ok())
        {
            ede::add_addresses(model, point, device.trim(), kind, instance);
        }
    }
}
