//! What a site knows of its devices: tables and building models, joined into one graph.

mod aliases;
mod brick_terms;
mod claims;
mod classes;
mod devices;
mod given;
mod graph;
mod identifier;
mod iris;
mod joining;
mod link;
mod naming;
mod options;
mod outline;
mod source;
mod statements;
mod supply;
mod table;
mod triples;
mod understanding;
mod vocabulary;
mod walk;

use std::collections::HashSet;
use std::sync::Arc;

pub use given::{FactDescription, Given, keep_best};
pub use graph::{Graph, Mention};
pub use iris::{Sensor, place_statements};
pub use link::{Links, Point};
pub use options::{Enrichment, Fusion};
use oxrdf::Triple;
use serde_json::json;
pub use source::{Object, Source, Statement};
pub use supply::Supply;
pub use vocabulary::{Name, Place, place_score};
pub use walk::{Fact, Finding, Starts, Walk};

/// A site's [`Source`]s as one graph. A clone shares it.
#[derive(Clone, Default)]
pub struct Site(pub(crate) Arc<Graph>);

impl Site {
    /// Joins the sources. Where they disagree, the earlier one wins.
    ///
    /// `linked_data` are the base URLs under which the engine may ask for documents: see [`crate::Engine::take_requests`].
    pub fn new<'a>(sources: impl IntoIterator<Item = &'a Source>, linked_data: &[String]) -> Site {
        Site::named(sources, linked_data, None)
    }

    /// As [`Self::new`]. `name` is the `site` of every device to which no source gives one.
    pub fn named<'a>(
        sources: impl IntoIterator<Item = &'a Source>,
        linked_data: &[String],
        name: Option<&str>,
    ) -> Site {
        let sources: Vec<_> = sources.into_iter().collect();
        let join = |prefix: &str, name: Option<&str>| {
            let applies =
                |source: &&Source| source.prefix.is_empty() || crate::topic::is_below(prefix, &source.prefix);
            let mut own: Vec<_> = sources.iter().copied().filter(applies).collect();
            // A site's own file knows its devices better than one for all sites.
            tiny_sort::stable::sort_by_key(&mut own, |source| std::cmp::Reverse(source.prefix.len()));
            let mut graph = Graph::default();
            graph.sources = own.iter().map(|source| source.name.as_str().into()).collect();
            graph.source_prefixes = own.iter().map(|source| source.prefix.clone()).collect();
            (graph.prefix, graph.site_name) = (prefix.into(), name.map(Given::site));
            graph.bases = linked_data.into();
            graph.stated = own.iter().map(|source| source.triples.clone()).collect();
            triples::add(&mut graph, &own);
            joining::add(&mut graph, &own);
            graph.finish();
            graph.notes = own
                .iter()
                .filter(|source| source.prefix == prefix)
                .flat_map(|source| understanding::notes(source))
                .collect();
            graph.warnings = understanding::warnings(&graph, &own);
            graph
        };
        let mut graph = join("", name);
        for prefix in sources.iter().map(|source| &source.prefix).filter(|prefix| !prefix.is_empty()) {
            graph.limited.entry(prefix.clone()).or_insert_with(|| join(prefix, Some(prefix)));
        }
        Site(Arc::new(graph))
    }

    /// What was loaded, as the JSON that `tildemq site --json` starts from.
    pub fn describe(&self) -> Vec<u8> {
        let (mut kinds, mut devices, mut entities) = (Vec::new(), Vec::new(), 0);
        for graph in self.0.all() {
            let names =
                |ids: &[graph::NameId]| ids.iter().map(|&id| &*graph.name(id).text).collect::<Vec<_>>();
            for kind in graph.kinds.iter().filter(|kind| kind.count > 0 && graph.is_own(kind.source)) {
                entities += kind.count;
                kinds.push(json!({
                    "file": graph.sources[kind.source],
                    "kind": graph.name(kind.name).text,
                    "entities": kind.count,
                    "identified_by": names(&kind.identifiers),
                    "joined_by": names(&kind.joins),
                }));
            }
            let own = graph.entities.iter().filter(|entity| graph.is_own(graph.kinds[entity.kind].source));
            devices.extend(own.filter(|entity| entity.is_device).map(|entity| graph.mention(entity)));
        }
        let description = json!({
            "files": self.0.files(),
            "entities": entities,
            "kinds": kinds,
            "devices": devices,
            "warnings": self.warnings(),
        "notes": self.0.all().iter().flat_map(|graph| &graph.notes).collect::<Vec<_>>(),
        });
        description.to_string().into()
    }

    /// What was not understood, and what is no mistake in any one file but can hardly be meant.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |[device, earlier, later]: [&str; 3]| {
            format!(
                "{earlier} and {later} both give a place to {device:?}, and {earlier} has the say; \
                 if they are of different sites, limit each file to its site's `prefix`"
            )
        };
        let graphs = self.0.all();
        let own = graphs.iter().flat_map(|graph| &graph.warnings).cloned();
        own.chain(graphs.iter().flat_map(|graph| graph.double_claims()).map(warning)).collect()
    }

    /// Whether it is this very site, or a clone of it.
    #[doc(hidden)]
    pub fn is(&self, other: &Site) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Gives its statements: a model's as they were stated, and a table's in Brick's terms. With `only`, they are those
    /// about these entities, by [`crate::Event::context_entities`].
    #[doc(hidden)]
    pub fn statements(&self, only: Option<&HashSet<String>>, each: &mut dyn FnMut(Triple)) {
        self.0.all().iter().for_each(|graph| graph.statements(only, each));
    }

    /// Gives all its entities in the terms of today's Brick, such that they are read back to the same answers.
    #[doc(hidden)]
    pub fn brick_model(&self, each: &mut dyn FnMut(Triple)) {
        self.0.all().iter().for_each(|graph| graph.brick_model(each));
    }

    /// Whether some file is limited to a prefix.
    #[doc(hidden)]
    pub fn has_prefixes(&self) -> bool {
        !self.0.limited.is_empty()
    }
}
