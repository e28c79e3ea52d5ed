//! A worker's quads, in memory. The default graph is the union of the site and the events.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;

use foldhash::HashMap;
use oxrdf::{NamedOrBlankNode, Term, Triple};
use spareval::{InternalQuad, QueryableDataset};

pub type Id = u32;
/// Subject, predicate, object and graph.
pub type Quad = [Id; 4];

/// The graph of the site, which has no name.
pub const SITE: Id = Id::MAX;
/// The graph comes last in the first three, so that one statement of several graphs stands together.
const ORDERS: [[usize; 4]; 4] = [[0, 1, 2, 3], [1, 2, 0, 3], [2, 0, 1, 3], [3, 0, 1, 2]];
const BY_GRAPH: usize = 3;

#[derive(Default)]
pub struct Dataset {
    /// Each with the number of its uses.
    terms: Vec<Option<(Rc<Term>, u32)>>,
    ids: HashMap<Rc<Term>, Id>,
    free: Vec<Id>,
    indexes: [BTreeSet<Quad>; 4],
}

impl Dataset {
    /// [Release](Self::release) it afterwards.
    pub fn hold(&mut self, term: Term) -> Id {
        let id = self.ids.get(&term).copied().unwrap_or_else(|| {
            let (term, id) = (Rc::new(term), self.free.pop().unwrap_or(self.terms.len() as Id));
            self.terms.resize(self.terms.len().max(id as usize + 1), None);
            self.terms[id as usize] = Some((term.clone(), 0));
            self.ids.insert(term, id);
            id
        });
        if let Some((_, uses)) = &mut self.terms[id as usize] {
            *uses += 1;
        }
        id
    }

    pub fn release(&mut self, id: Id) {
        let is_last = |(_, uses): &mut (Rc<Term>, u32)| {
            *uses -= 1;
            *uses == 0
        };
        if let Some((term, _)) = self.terms[id as usize].take_if(is_last) {
            self.ids.remove(&term);
            self.free.push(id);
        }
    }

    /// `None` if the graph has it already.
    pub fn insert(&mut self, Triple { subject, predicate, object }: Triple, graph: Id) -> Option<Quad> {
        let quad = [self.hold(subject.into()), self.hold(predicate.into()), self.hold(object), graph];
        if self.indexes[0].contains(&quad) {
            quad[..3].iter().for_each(|id| self.release(*id));
            return None;
        }
        self.indexes
            .iter_mut()
            .zip(ORDERS)
            .for_each(|(index, order)| _ = index.insert(order.map(|at| quad[at])));
        Some(quad)
    }

    pub fn remove(&mut self, quad: Quad) {
        if self.indexes[0].contains(&quad) {
            self.indexes
                .iter_mut()
                .zip(ORDERS)
                .for_each(|(index, order)| _ = index.remove(&order.map(|at| quad[at])));
            quad[..3].iter().for_each(|id| self.release(*id));
        }
    }

    pub fn quads_of(&self, graph: Id) -> Vec<Quad> {
        self.matching([None, None, None, Some(graph)]).collect()
    }

    pub fn clear(&mut self, graph: Id) {
        self.quads_of(graph).into_iter().for_each(|quad| self.remove(quad));
    }

    pub fn triple(&self, [subject, predicate, object, _]: Quad) -> Option<Triple> {
        let subject = NamedOrBlankNode::try_from(self.term(subject)).ok()?;
        Some(Triple { subject, predicate: self.term(predicate).try_into().ok()?, object: self.term(object) })
    }

    fn term(&self, id: Id) -> Term {
        Term::clone(&self.terms[id as usize].as_ref().expect("a term is kept while it is used").0)
    }

    fn matching(&self, pattern: [Option<Id>; 4]) -> impl Iterator<Item = Quad> + use<'_> {
        let known = |index: &usize| ORDERS[*index].iter().take_while(|at| pattern[**at].is_some()).count();
        let index =
            if pattern[3].is_some() { BY_GRAPH } else { (0..BY_GRAPH).rev().max_by_key(known).unwrap_or(0) };
        let (order, known) = (ORDERS[index], known(&index));
        let bound =
            |or: Id| std::array::from_fn(|at| pattern[order[at]].filter(|_| at < known).unwrap_or(or));
        let quads = self.indexes[index].range(bound(0)..=bound(Id::MAX)).map(move |key| {
            let mut quad = [0; 4];
            order.iter().zip(key).for_each(|(at, id)| quad[*at] = *id);
            quad
        });
        quads.filter(move |quad| {
            pattern.iter().zip(quad).all(|(wanted, id)| wanted.is_none_or(|wanted| wanted == *id))
        })
    }
}

/// A dataset as a query sees it, perhaps without one event.
pub struct View<'a> {
    pub dataset: &'a Dataset,
    pub hidden: Option<Id>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Node {
    Stored(Id),
    Computed(Rc<Term>),
}

impl<'a> QueryableDataset<'a> for View<'a> {
    type InternalTerm = Node;
    type Error = Infallible;

    fn internal_quads_for_pattern(
        &self,
        subject: Option<&Node>,
        predicate: Option<&Node>,
        object: Option<&Node>,
        graph_name: Option<Option<&Node>>,
    ) -> impl Iterator<Item = Result<InternalQuad<Node>, Infallible>> + use<'a> {
        // No quad has this.
        const ABSENT: Id = SITE - 1;
        let id = |node: &Node| if let Node::Stored(id) = node { *id } else { ABSENT };
        let pattern = [subject, predicate, object, graph_name.flatten()].map(|node| node.map(id));
        let (is_default, hidden, mut last) = (graph_name == Some(None), self.hidden, None);
        let is_shown = move |&[subject, predicate, object, graph]: &Quad| match () {
            _ if Some(graph) == hidden => false,
            _ if is_default => {
                last.replace([subject, predicate, object]) != Some([subject, predicate, object])
            }
            _ => graph != SITE,
        };
        self.dataset.matching(pattern).filter(is_shown).map(move |quad| {
            let [subject, predicate, object, graph] = quad.map(Node::Stored);
            Ok(InternalQuad { subject, predicate, object, graph_name: (!is_default).then_some(graph) })
        })
    }

    fn internalize_term(&self, term: Term) -> Result<Node, Infallible> {
        Ok(self.dataset.ids.get(&term).map_or_else(|| Node::Computed(term.into()), |id| Node::Stored(*id)))
    }

    fn externalize_term(&self, node: Node) -> Result<Term, Infallible> {
        Ok(match node {
            Node::Stored(id) => self.dataset.term(id),
            Node::Computed(term) => Rc::unwrap_or_clone(term),
        })
    }
}

#[cfg(test)]
mod tests {
    use oxrdf::NamedNode;

    use super::*;

    #[test]
    fn every_pattern_finds_what_a_scan_does_and_nothing_is_kept_after_its_last_use() {
        let (mut random, mut dataset) = (fastrand::Rng::with_seed(1), Dataset::default());
        let mut node = || NamedNode::new_unchecked(format!("urn:{}", random.u8(..4)));
        let graphs = [dataset.hold(node().into()), SITE];
        let all: Vec<_> = (0..60)
            .filter_map(|at| dataset.insert(Triple::new(node(), node(), node()), graphs[at % 2]))
            .collect();
        for (quad, mask) in all.iter().flat_map(|quad| (0..16).map(move |mask| (quad, mask))) {
            let pattern: [_; 4] = std::array::from_fn(|at| (mask >> at & 1 == 1).then_some(quad[at]));
            let fits = |other: &&Quad| (0..4).all(|at| pattern[at].is_none_or(|id| id == other[at]));
            assert_eq!(
                BTreeSet::from_iter(dataset.matching(pattern)),
                all.iter().filter(fits).copied().collect()
            );
        }
        let union =
            View { dataset: &dataset, hidden: None }.internal_quads_for_pattern(None, None, None, Some(None));
        let distinct = BTreeSet::from_iter(all.iter().map(|quad| &quad[..3])).len();
        assert!(union.count() == distinct && distinct < all.len());

        graphs.iter().for_each(|graph| dataset.clear(*graph));
        dataset.release(graphs[0]);
        assert!(dataset.ids.is_empty() && dataset.indexes.iter().all(BTreeSet::is_empty));
    }
}
