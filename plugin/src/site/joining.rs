//! Makes each row an entity, and finds the cells that name a row of another table, or an entity of a model.

use std::sync::Arc;

use super::graph::{Edge, Entity, EntityId, Graph, Identified, NameId, Role, role_of};
use super::naming::without_kind;
use super::source::Source;
use super::table::Table;
use super::vocabulary::{Name, VOCABULARY, Vocabulary};

/// A value that names more entities than this is no reference.
const MAX_NAMESAKES: usize = 256;

/// A table whose rows are in the graph.
struct Added<'a> {
    table: &'a Table,
    source: usize,
    first: EntityId,
    columns: Vec<NameId>,
}

pub fn add(graph: &mut Graph, sources: &[&Source]) {
    let tables = || {
        sources
            .iter()
            .enumerate()
            .flat_map(|(source, one)| one.tables.iter().map(move |table| (source, table)))
    };
    let kinds: Vec<&Name> = tables().map(|(_, table)| &table.kind).collect();
    let added: Vec<_> = tables().map(|(source, table)| add_rows(graph, source, table, &kinds)).collect();
    // Choosing among namesakes compares cells, so those come first.
    let joins: Vec<_> = added.iter().flat_map(|added| joins(graph, added)).collect();
    for (from, edge) in joins {
        if let Some((Role::Same, to)) = edge.to {
            graph.connect(to, Edge { to: Some((Role::Same, from)), ..edge.clone() });
        } else {
            graph.entities[from].edges.retain(|cell| cell.name != edge.name || cell.to.is_some());
        }
        graph.connect(from, edge);
    }
}

fn add_rows<'a>(graph: &mut Graph, source: usize, table: &'a Table, kinds: &[&Name]) -> Added<'a> {
    let Vocabulary { labels, topics, clients, classes, units, .. } = &*VOCABULARY;
    let Table { headings, key, .. } = table;
    let columns: Vec<_> =
        headings.iter().map(|name| graph.intern(&name.text, false, |_| name.clone())).collect();
    let kind_name = graph.intern(&table.kind.text, false, |_| table.kind.clone());
    let (kind, first) = (graph.add_kind(kind_name, source), graph.entities.len());
    let is_own_label = |name: &Name| labels.has_key(&name.key) || name.means(&table.kind);
    let label = (0..headings.len()).find(|&column| column != *key && is_own_label(&headings[column]));
    let class = headings.iter().position(|name| classes.has(name));
    let unit = headings
        .iter()
        .position(|name| units.has(name))
        .filter(|_| class.is_some() || table.kind.bare == "point");
    let identifies = |column: usize| {
        let name = &headings[column];
        let is_reference = !name.means(&table.kind) && kinds.iter().any(|kind| kind.means(name));
        column == *key || Some(column) == label || (name.identifies() || clients.has(name)) && !is_reference
    };
    let identifying: Vec<_> = (0..headings.len()).filter(|&column| identifies(column)).collect();
    let addressing: Vec<_> = (0..headings.len()).filter(|&column| topics.has(&headings[column])).collect();

    for (entity, row) in (first..).zip(&table.rows) {
        let cell = |column: usize| Some(&*row[column]).filter(|cell| !cell.is_empty());
        let shared = |column: Option<usize>| cell(column?).map(Arc::from);
        let edge = |(column, &name)| Some(Edge { name, source, text: Some(cell(column)?.into()), to: None });
        let name = identifying.iter().chain(&addressing).find_map(|&column| cell(column));
        // A row that has a model's IRI for its key only adds to that entity.
        let modelled =
            cell(*key).and_then(|iri| graph.by_iri.get(iri)).map(|own| graph.entities[*own].name.clone());
        graph.entities.push(Entity {
            is_device: table.has_devices && name.is_some() && modelled.is_none(),
            name: modelled.unwrap_or_else(|| cell(*key).or(name).unwrap_or_default().into()),
            label: shared(label),
            kind,
            is_point: shared(class).is_some(),
            is_controller: false,
            is_about_served: false,
            class: shared(class),
            unit: shared(unit),
            edges: columns.iter().enumerate().filter_map(edge).collect(),
            iri: None,
        });
        for &column in identifying.iter().filter(|column| !addressing.contains(column)) {
            let is_own = column == *key || Some(column) == label;
            let under = if is_own && table.kind.place.is_some() { kind_name } else { columns[column] };
            graph.identify(&row[column], Identified { entity, under, is_key: column == *key });
        }
        for (topic, column) in addressing.iter().filter_map(|&column| Some((cell(column)?, column))) {
            graph.add_topic(topic, entity, columns[column]);
        }
    }
    Added { table, source, first, columns }
}

fn joins(graph: &Graph, &Added { table, source, first, ref columns }: &Added<'_>) -> Vec<(EntityId, Edge)> {
    let mut joins = Vec::new();
    for (column, (heading, &name)) in table.headings.iter().zip(columns).enumerate() {
        let cells = || {
            (first..)
                .zip(&table.rows)
                .map(|(row, cells)| (row, &*cells[column]))
                .filter(|(_, cell)| !cell.is_empty())
        };
        let is_address = table.has_devices && VOCABULARY.addresses.has(heading);
        let is_same = column == table.key || heading.means(&table.kind) || is_address;
        let meant = if is_same { &table.kind } else { heading };
        // A column such as `location` is a reference if most of its texts are something's key.
        let names_something =
            |&(row, cell): &(EntityId, &str)| !named(graph, row, cell, meant, true).is_empty();
        let is_reference = !is_same
            && !heading.identifies()
            && 2 * cells().filter(names_something).count() > cells().count();
        for (row, cell) in cells().filter(|(_, cell)| !is_address || !cell.contains('.')) {
            let mut targets = named(graph, row, cell, meant, is_reference);
            targets.retain(|&to| !is_same || graph.entities[to].kind != graph.entities[row].kind);
            if targets.len() > 1 {
                targets.retain(|&to| is_in_the_same_places(graph, row, to));
            }
            let (role, text) =
                if is_same { (Role::Same, None) } else { (role_of(heading), Some(Arc::from(cell))) };
            joins.extend(
                targets
                    .into_iter()
                    .map(|to| (row, Edge { name, source, text: text.clone(), to: Some((role, to)) })),
            );
        }
    }
    joins
}

/// The entities that a cell names: those of the kind that is `meant`, or with `of_any_kind` those whose key it is.
fn named(graph: &Graph, row: EntityId, cell: &str, meant: &Name, of_any_kind: bool) -> Vec<EntityId> {
    if let Some(&entity) = graph.by_iri.get(cell) {
        return vec![entity];
    }
    let mut entries = graph.look_up(cell);
    if entries.iter().take(MAX_NAMESAKES).all(|entry| entry.entity == row) {
        entries = without_kind(cell, meant).map_or(&[], |rest| graph.look_up(&rest));
    }
    let fits = |entry: &&Identified| {
        let (kind, is_modelled) = (graph.kind_of(entry.entity), graph.entities[entry.entity].iri.is_some());
        let are_devices = (VOCABULARY.devices.has(meant) || VOCABULARY.addresses.has(meant))
            && (VOCABULARY.devices.has(kind) || is_modelled && kind.place.is_none());
        let is_other_place = meant.place.zip(kind.place).is_some_and(|(a, b)| a.size > 0 && b.size > 0);
        let is_keyed = of_any_kind && entry.is_key && cell.contains(char::is_alphabetic) && !is_other_place;
        entry.entity != row && (kind.means(meant) || are_devices || is_keyed)
    };
    let mut fitting: Vec<_> =
        entries.iter().take_while(|_| entries.len() <= MAX_NAMESAKES).filter(fits).collect();
    if fitting.iter().any(|entry| entry.is_key) {
        fitting.retain(|entry| entry.is_key);
    }
    let mut targets: Vec<_> = fitting.iter().map(|entry| entry.entity).collect();
    targets.dedup();
    targets
}

/// Narrows down entities with one name, since each building may have a room 101.
fn is_in_the_same_places(graph: &Graph, row: EntityId, other: EntityId) -> bool {
    let size = graph.place_of(other).map_or(0, |place| place.size);
    let larger = |entity: EntityId| {
        let cells = graph.entities[entity]
            .edges
            .iter()
            .filter_map(|edge| Some((graph.name(edge.name), edge.text.as_ref()?)));
        cells.filter(move |(name, _)| name.place.is_some_and(|place| place.size > size))
    };
    larger(row).all(|(name, text)| {
        larger(other).all(|(theirs, written)| !theirs.means(name) || text.eq_ignore_ascii_case(written))
    })
}
