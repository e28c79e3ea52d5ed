//! What a site knows of its devices: tables and building models, joined into one graph.

mod devices;
mod graph;
mod identifier;
mod joining;
mod link;
mod options;
mod source;
mod supply;
mod table;
mod triples;
mod vocabulary;
mod walk;

use std::sync::Arc;

pub use graph::{Graph, Mention};
pub use link::{Links, Point};
pub use options::{Enrichment, Fusion};
use serde_json::json;
pub use source::{Object, Source};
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
        let (sources, mut graph): (Vec<_>, _) = (sources.into_iter().collect(), Graph::default());
        graph.sources = sources.iter().map(|source| source.name.as_str().into()).collect();
        graph.bases = linked_data.into();
        triples::add(&mut graph, &sources);
        joining::add(&mut graph, &sources);
        graph.finish();
        Site(Arc::new(graph))
    }

    /// What was loaded, as the JSON that `tildemq site --json` starts from.
    pub fn describe(&self) -> Vec<u8> {
        let graph = &*self.0;
        let kinds = graph.kinds.iter().filter(|kind| kind.count > 0).map(|kind| {
            let names =
                |ids: &[graph::NameId]| ids.iter().map(|&id| &*graph.name(id).text).collect::<Vec<_>>();
            json!({
                "file": graph.sources[kind.source],
                "kind": graph.name(kind.name).text,
                "entities": kind.count,
                "identified_by": names(&kind.identifiers),
                "joined_by": names(&kind.joins),
            })
        });
        let devices =
            graph.entities.iter().filter(|entity| entity.is_device).map(|entity| graph.mention(entity));
        let description = json!({
            "files": graph.sources,
            "entities": graph.entities.len(),
            "kinds": kinds.collect::<Vec<_>>(),
            "devices": devices.collect::<Vec<_>>(),
        });
        description.to_string().into()
    }
}
