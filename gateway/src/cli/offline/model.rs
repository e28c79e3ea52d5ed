//! `tildemq site --export brick`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::anyhow;
use oxrdf::Triple;
use tildemq_plugin::{Engine, Event, rdf};

use super::capture;
use super::latest::Latest;
use crate::devices::present;
use crate::sparql::is_event;
use crate::store::Reader;

/// The devices are those of the site's files, and those heard in a capture or kept in a data folder.
pub fn export(
    engine: &mut Engine,
    capture: Option<&Path>,
    reader: Option<&Reader>,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut heard = BTreeMap::<String, Vec<Triple>>::new();
    let (mut hear, mut outcome) = (|event: &Event<'_>| heard.extend(event.model_statements()), Ok(()));
    if let Some(file) = capture {
        outcome = capture::replay(Some(file).filter(|file| *file != "-"), &mut io::sink(), |captured, _| {
            let event = captured.publish(engine);
            if is_event(&captured.input()) {
                hear(&event);
            }
            Ok(())
        });
    } else if let Some(reader) = reader {
        present::with_inputs((Latest::of_folder(reader)?.entries(), std::iter::empty()), |inputs| {
            inputs
                .iter()
                .filter(|input| is_event(input))
                .for_each(|input| hear(&engine.read_stored(&input.message())));
        });
    }
    // In the order of their subjects, so that an export can be compared with the last. A subject's own stay in theirs.
    let (mut by_subject, mut seen) = (BTreeMap::<String, Vec<Triple>>::new(), foldhash::HashSet::default());
    let mut add = |triple: Triple| {
        if seen.insert(triple.clone()) {
            by_subject.entry(triple.subject.to_string()).or_default().push(triple);
        }
    };
    engine.site().brick_model(&mut add);
    heard.into_values().flatten().for_each(add);
    if by_subject.is_empty() {
        return outcome
            .and(Err(anyhow!("there is nothing to export; give a capture, --data DIR or --site FILE")));
    }
    if engine.site().has_prefixes() {
        eprintln!(
            "warning: a model has no prefixes, so devices of one name at different sites lose their places; export each site alone"
        );
    }
    out.write_all(&rdf::turtle(&by_subject.values().flatten().collect::<Vec<_>>()))?;
    outcome
}
