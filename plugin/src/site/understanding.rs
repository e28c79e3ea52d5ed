//! Says what a file holds that has not been understood.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::graph::{Entity, EntityId, Graph, Role};
use super::source::Source;
use super::table::{Table, is_usual};
use super::vocabulary::VOCABULARY;
use crate::lexicon::Units;

const MAX_LISTED: usize = 6;

/// What has been read into a file's tables, and may be meant otherwise.
pub fn notes(source: &Source) -> impl Iterator<Item = String> {
    source.tables.iter().flat_map(move |table| {
        table.filled.iter().map(move |(column, count)| {
            format!(
                "{}: {count} cells under {:?} are taken to mean \"as above\"; write `-` where there is none",
                source.name, table.headings[*column].text
            )
        })
    })
}

/// Each starts with its file's name.
pub fn warnings(graph: &Graph, sources: &[&Source]) -> Vec<String> {
    let edges = graph.entities.iter().flat_map(|entity| &entity.edges);
    let targets: HashSet<_> = edges.filter_map(|edge| Some(edge.to?.1)).collect();
    let (units, mut all) = (LazyCell::new(Units::built_in), Vec::new());
    for (at, source) in sources.iter().enumerate().filter(|(at, _)| graph.is_own(*at)) {
        let own: Vec<_> =
            graph.entities.iter().enumerate().filter(|(id, _)| graph.source_of(*id) == at).collect();
        let is_joined = |table: &Table| {
            own.iter().any(|(id, entity)| {
                **graph.kind_of(*id) == table.kind
                    && (targets.contains(id) || entity.edges.iter().any(|edge| edge.to.is_some()))
            })
        };
        let tables = source.tables.iter().filter_map(|table| of_table(table, is_joined(table)));
        let stated =
            own.iter().filter_map(|(_, entity)| entity.unit.as_deref()).filter(|unit| !unit.is_empty());
        let unknown = tally(stated.filter(|unit| units.parse(unit).is_none()));
        let unknown = unknown
            .map(|list| format!("these units are not known, so their points answer no `~` term: {list}"));
        let found = source.warnings.iter().cloned().chain(tables).chain(of_model(graph, &own)).chain(unknown);
        all.extend(found.map(|warning| format!("{}: {warning}", source.name)));
    }
    all
}

fn of_table(table: &Table, is_joined: bool) -> Option<String> {
    let headings = || {
        table
            .headings
            .iter()
            .take(MAX_LISTED)
            .map(|name| format!("{:?}", name.text))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let (key, has_places) =
        (&table.headings[table.key], table.headings.iter().any(|name| name.place.is_some()));
    let addresses =
        (0..table.headings.len()).filter(|column| VOCABULARY.addresses.has(&table.headings[*column]));
    let mut addresses = addresses.flat_map(|column| table.rows.iter().map(move |row| &row[column]));
    if let Some(date) = addresses.find(|cell| is_date(cell)) {
        Some(format!(
            "the address {date:?} looks like a date that a spreadsheet has made of it; format the column as text"
        ))
    } else if table.rows.is_empty() {
        Some(format!("there are no rows under the headings {}", headings()))
    } else if !is_joined && !table.headings.iter().any(is_usual) {
        Some(format!(
            "none of the headings {} is known, so the rows are taken to be named by {:?} and give no place; \
             call the columns `device`, `topic`, `room` or `floor`",
            headings(),
            key.text
        ))
    } else if !is_joined
        && !has_places
        && !table.tells_rows_apart(table.key)
        && !table.rows.iter().any(|row| row[table.key].contains('/'))
    {
        Some(format!("no column tells the rows apart; they are taken to be named by {:?}", key.text))
    } else {
        None
    }
}

fn is_date(text: &str) -> bool {
    let steps: Vec<_> = text.split(['.', '/', '-']).collect();
    steps.len() == 3
        && steps.iter().all(|step| step.parse::<u16>().is_ok())
        && [steps[0], steps[2]].iter().any(|step| step.len() == 4 && ("1900".."2100").contains(step))
}

/// A model in which fewer than half of the entities have a part in the building.
fn of_model(graph: &Graph, entities: &[(EntityId, &Entity)]) -> Option<String> {
    let is_understood = |(id, entity): &&&(EntityId, &Entity)| {
        let is_placed = |role: Role| matches!(role, Role::Up | Role::Serves | Role::Same);
        entity.is_device
            || graph.place_of(*id).is_some()
            || !graph.kind_of(*id).kinds.is_empty()
            || entity.edges.iter().any(|edge| {
                edge.to.is_some_and(|(role, _)| is_placed(role)) || graph.name(edge.name).place.is_some()
            })
    };
    let modelled: Vec<_> = entities.iter().filter(|(_, entity)| entity.iri.is_some()).collect();
    let rest: Vec<_> = modelled.iter().filter(|one| !is_understood(one)).collect();
    let classes = tally(rest.iter().map(|(id, _)| &*graph.kind_of(*id).text))?;
    (2 * rest.len() > modelled.len()).then(|| {
        format!(
            "{} of its {} entities are no point, equipment or place, and are in none, so only SPARQL and attributes use them: {classes}",
            rest.len(),
            modelled.len()
        )
    })
}

/// The commonest texts, each with its count.
fn tally<'a>(texts: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut counts = BTreeMap::<&str, usize>::new();
    texts.for_each(|text| *counts.entry(text).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    tiny_sort::stable::sort_by_key(&mut counts, |(_, count)| std::cmp::Reverse(*count));
    let listed: Vec<_> =
        counts.iter().take(MAX_LISTED).map(|(text, count)| format!("{text:?} ({count})")).collect();
    let more = if counts.len() > MAX_LISTED { " and more" } else { "" };
    (!listed.is_empty()).then(|| listed.join(", ") + more)
}
