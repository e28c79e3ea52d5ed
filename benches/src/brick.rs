//! The room and floor of each point of a Brick model, beside a traversal that shares only the Turtle parser with the product.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::SystemTime;

use anyhow::ensure;
use oxrdf::Term;
use tildemq_plugin::{Message, Site};

use crate::bars::Bars;
use crate::queries;

/// A statement between two entities, by their names in order.
type Link = [String; 2];

#[derive(Default)]
struct Model {
    classes: BTreeMap<String, String>,
    points: BTreeSet<String>,
    /// Where an entity is, what it is part of, what it feeds, and a zone's rooms.
    onwards: BTreeMap<String, Vec<String>>,
}

impl Model {
    fn read(text: &[u8]) -> anyhow::Result<Model> {
        let local =
            |iri: String| iri.trim_end_matches('>').rsplit(['#', '/']).next().unwrap_or_default().to_string();
        let (mut model, mut statements) = (Model::default(), Vec::new());
        for triple in oxttl::TurtleParser::new().lenient().for_slice(text) {
            let triple = triple?;
            if let Term::NamedNode(object) = triple.object {
                statements.push(
                    [triple.subject.to_string(), triple.predicate.to_string(), object.to_string()].map(local),
                );
            }
        }
        let typed = statements.iter().filter(|[_, predicate, _]| predicate == "type");
        model.classes.extend(typed.map(|[subject, _, class]| (subject.clone(), class.clone())));
        for [subject, predicate, object] in statements {
            let is_zone = |name: &str| model.classes.get(name).is_some_and(|class| class.ends_with("Zone"));
            let (from, to) = match predicate.as_str() {
                "hasPart" if is_zone(&subject) => (subject, object),
                "isPartOf" if is_zone(&object) => (object, subject),
                "isPointOf" | "isPartOf" | "hasLocation" | "feeds" => (subject, object),
                "hasPoint" | "hasPart" | "isLocationOf" | "isFedBy" => (object, subject),
                _ => continue,
            };
            model.points.extend(predicate.contains("Point").then(|| from.clone()));
            model.onwards.entry(from).or_default().push(to);
        }
        let is_point = |class: &str| {
            ["Sensor", "Setpoint", "Command", "Status", "Alarm", "Parameter"]
                .iter()
                .any(|end| class.ends_with(end))
        };
        model
            .points
            .extend(model.classes.iter().filter(|(_, class)| is_point(class)).map(|(name, _)| name.clone()));
        Ok(model)
    }

    /// The entity of a class that a point leads to, if there is just one, and the shortest way there.
    fn only(&self, point: &str, class: &str) -> Option<(String, Vec<Link>)> {
        let (mut queue, mut seen, mut found) =
            (VecDeque::from([(point.to_string(), Vec::new())]), BTreeSet::new(), Vec::new());
        while let Some((entity, path)) = queue.pop_front() {
            if self.classes.get(&entity).is_some_and(|own| own == class) {
                found.push((entity, path));
                continue;
            }
            for next in self.onwards.get(&entity).into_iter().flatten().filter(|next| seen.insert(*next)) {
                queue
                    .push_back((next.clone(), [&path[..], &[link([entity.clone(), next.clone()])]].concat()));
            }
        }
        found.pop().filter(|_| found.is_empty())
    }
}

fn link(mut ends: Link) -> Link {
    ends.sort();
    ends
}

pub fn run(path: &str) -> anyhow::Result<()> {
    let (text, mut bars) = (std::fs::read(path)?, Bars::default());
    let (model, site) = (Model::read(&text)?, Site::new([&tildemq_sources::parse("model.ttl", &text)?], &[]));
    println!("{} points", model.points.len());
    for strategy in ["guided", "all", "random"] {
        let (mut engine, _) = queries::engine("", &[])?;
        engine.set_site(site.clone());
        let (mut sums, mut connected, mut right, mut wrong) = ([0.0; 3], 0, 0, 0);
        for (term, class) in [("room", "Room"), ("floor", "Floor")] {
            let query = engine.subscribe(&format!("{term}~; find={strategy}; format=value"))?;
            for point in &model.points {
                let topic = format!("bms/{point}");
                let event = engine.publish(&Message::new(&topic, b"1", SystemTime::UNIX_EPOCH));
                let (found, expected) =
                    (event.render(query).map(|delivery| delivery.payload), model.only(point, class));
                let is_right = found.as_deref() == expected.as_ref().map(|(name, _)| name.as_bytes());
                wrong += usize::from(found.is_some() && !is_right);
                let Some((_, needed)) = expected else { continue };
                let fetched: BTreeSet<_> = event.steps(query).into_iter().map(link).collect();
                let useful = needed.iter().filter(|link| fetched.contains(*link)).count() as f64;
                let (completeness, precision) =
                    (useful / needed.len() as f64, useful / fetched.len().max(1) as f64);
                let f5 = 26.0 * precision * completeness
                    / (25.0 * precision + completeness).max(f64::MIN_POSITIVE);
                sums = [sums[0] + completeness, sums[1] + precision, sums[2] + f5];
                (connected, right) = (connected + 1, right + usize::from(is_right));
            }
        }
        let [completeness, precision, f5] = sums.map(|sum| sum / connected as f64);
        println!(
            "{strategy}: {right} of {connected} right, {wrong} wrong; completeness {completeness:.3}, precision {precision:.3}, F5 {f5:.3}"
        );
        if strategy == "guided" {
            ensure!(
                connected > 0 && right == connected && wrong == 0,
                "a room or a floor is wrong or missing"
            );
            bars.at_least("F5", f5, 0.9);
        }
    }
    bars.finish()
}
