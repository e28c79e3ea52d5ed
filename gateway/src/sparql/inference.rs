//! What follows from a statement, by the subclasses, subproperties and inverses of Brick and of the site's files.

use std::rc::Rc;

use foldhash::HashMap;
use oxrdf::vocab::{rdf, rdfs};
use oxrdf::{NamedNode, NamedOrBlankNode, Term, Triple};
use tildemq_plugin::rdf::{OWL, brick_schema, current_name, equivalent_places};

/// A class or a property, and for a property whether its subject and object change places.
type Step = (NamedNode, bool);

#[derive(Default)]
pub struct Inference {
    /// Classes and properties have different names, so they share it.
    implied: HashMap<NamedNode, Vec<Step>>,
    closures: HashMap<NamedNode, Rc<[Step]>>,
}

impl Inference {
    pub fn of_brick() -> Inference {
        let mut inference = Inference::default();
        brick_schema().chain(equivalent_places()).for_each(|triple| inference.learn(&triple));
        inference
    }

    pub fn learn(&mut self, Triple { subject, predicate, object }: &Triple) {
        let (NamedOrBlankNode::NamedNode(subject), Term::NamedNode(object)) = (subject, object) else {
            return;
        };
        let (is_mutual, is_inverse) = match predicate.as_str().strip_prefix(OWL) {
            Some("equivalentClass" | "equivalentProperty") => (true, false),
            Some("inverseOf") => (true, true),
            _ if *predicate == rdfs::SUB_CLASS_OF || *predicate == rdfs::SUB_PROPERTY_OF => (false, false),
            _ => return,
        };
        self.closures.clear();
        self.implied.entry(subject.clone()).or_default().push((object.clone(), is_inverse));
        if is_mutual {
            self.implied.entry(object.clone()).or_default().push((subject.clone(), is_inverse));
        }
    }

    pub fn consequences(&mut self, Triple { subject, predicate, object }: &Triple) -> Vec<Triple> {
        let about_class = *predicate == rdf::TYPE || *predicate == rdfs::SUB_CLASS_OF;
        let state = |(implied, is_inverse): &Step| match is_inverse {
            _ if about_class => Some(Triple::new(subject.clone(), predicate.clone(), implied.clone())),
            true => Some(Triple::new(
                NamedOrBlankNode::try_from(object.clone()).ok()?,
                implied.clone(),
                subject.clone(),
            )),
            false => Some(Triple::new(subject.clone(), implied.clone(), object.clone())),
        };
        match object {
            Term::NamedNode(class) if about_class => self.closure(class).iter().filter_map(state).collect(),
            _ if about_class => Vec::new(),
            _ => self.closure(predicate).iter().filter_map(state).collect(),
        }
    }

    fn closure(&mut self, start: &NamedNode) -> Rc<[Step]> {
        if let Some(known) = self.closures.get(start) {
            return known.clone();
        }
        let (mut all, mut next) = (vec![(start.clone(), false)], 0);
        while let Some((own, is_inverse)) = all.get(next).cloned() {
            let stated = self.implied.get(&own).into_iter().flatten().cloned();
            for (implied, turns) in stated.chain(current_name(own.as_str()).map(|current| (current, false))) {
                let step = (implied, turns != is_inverse);
                if !all.contains(&step) {
                    all.push(step);
                }
            }
            next += 1;
        }
        self.closures.entry(start.clone()).or_insert(all[1..].into()).clone()
    }
}
