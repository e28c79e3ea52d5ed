//! Renders reports, and works out the table of the present from devices' last messages.

use std::time::Duration;

use super::Engine;
use crate::matcher::{QueryId, Warning};
use crate::message::Message;
use crate::query::{self, Aggregate, Form, Micros, Purpose, QueryError, SECOND};
use crate::render::{Delivery, Occurrence, RenderedRow, tabulate};
use crate::situation::{MAX_ROWS, Table, Watch};

const HOUR: Micros = 3600 * SECOND;
const DAY: Micros = 24 * HOUR;

impl Engine {
    /// The query of a `$now/<query>` and the topic to deliver its table on, or `None` for any other filter.
    #[doc(hidden)]
    pub fn read_table_filter<'a>(&self, filter: &'a str) -> Option<Result<(&'a str, &'a str), QueryError>> {
        let split = query::split_table_filter(filter, &self.lexicon.units)?;
        Some(split.and_then(|(query, topic)| self.check_table(query).map(|()| (query, topic))))
    }

    /// Checks a query as [`Self::present`] would.
    #[doc(hidden)]
    pub fn check_table(&self, query: &str) -> Result<(), QueryError> {
        self.matcher.read_for(query, Purpose::Table, &self.lexicon).map(drop)
    }

    /// The site's.
    #[doc(hidden)]
    pub fn zone(&self) -> jiff::tz::TimeZone {
        self.zone.clone()
    }

    /// Whether a query has `every=`.
    #[doc(hidden)]
    pub fn is_report(&self, query: QueryId) -> bool {
        self.situations.watches.get(&query).is_some_and(|watch| watch.definition.is_table)
    }

    /// Whether a query has something to lose in a restart that retained messages do not bring back.
    #[doc(hidden)]
    pub fn needs_past(&self, query: QueryId) -> bool {
        let definition = self.situations.watches.get(&query).map(|watch| &watch.definition);
        definition.is_some_and(|definition| definition.is_table || definition.form.is_trend())
    }

    /// A situation's query and viewer, which are the same after a restart.
    #[doc(hidden)]
    pub fn situation_name(&self, query: QueryId) -> Option<(&str, &str)> {
        self.situations.watches.get(&query).map(|watch| (&*watch.definition.text, &*watch.viewer))
    }

    /// Gives a new report the state of the same query's for a viewer who saw no more.
    #[doc(hidden)]
    pub fn carry_over(&mut self, from: QueryId, to: QueryId) {
        if self.situations.new_reports.contains(&to) {
            self.situations.mark_changed(from);
            let saved = self.save(from, true);
            let rows: Vec<_> =
                saved.iter().filter_map(|(key, row)| Some((&**key, &row.as_ref()?[..]))).collect();
            self.restore_rows(to, &rows);
            [from, to].into_iter().for_each(|query| self.situations.mark_changed(query));
        }
    }

    /// When the first report after a time is due.
    #[doc(hidden)]
    pub fn next_report(&self, query: QueryId, after: Micros) -> Option<Micros> {
        Some(self.situations.watches.get(&query)?.definition.options.period.as_ref()?.after(after))
    }

    /// A report that is new, and has not been restored. [Start it](Self::start_from) from devices' last messages.
    #[doc(hidden)]
    #[inline]
    pub fn take_new_report(&mut self) -> Option<QueryId> {
        self.situations.new_reports.pop()
    }

    /// Has a search of the past give only the reports after `from`. Returns where it must start, to know what meters stood at.
    #[doc(hidden)]
    pub fn lead_in(&mut self, query: QueryId, from: Micros) -> Micros {
        let Some(Watch { definition, reporting, .. }) = self.situations.watches.get_mut(&query) else {
            return from;
        };
        reporting.muted_until = from;
        let Some(period) = &definition.options.period else { return from };
        let reach = match definition.form {
            Form::Aggregate(Aggregate { window: Some(window), .. }) => window + HOUR,
            Form::Silence(time) | Form::Unchanged(time) => time + DAY,
            _ => DAY,
        };
        (period.up_to(from) - reach - definition.hold).max(0)
    }

    /// The report of a period that has not ended, as far as it has got.
    #[doc(hidden)]
    pub fn report_so_far(&mut self, query: QueryId) -> Option<Delivery> {
        let table =
            self.situations.watches.get(&query)?.report_so_far(self.situations.wall() / 1000 * 1000)?;
        Some(self.render_table(&table))
    }

    /// The table of what holds now, by the time that was [last set](Self::set_time). `past` is as for
    /// [`Self::start_from`].
    #[doc(hidden)]
    pub fn present<'a>(
        &mut self,
        query: &str,
        sees: impl Fn(&str) -> bool + Send + Sync + 'static,
        past: impl IntoIterator<Item = (Message<'a>, Duration)>,
    ) -> Result<Delivery, QueryError> {
        let (id, definition) = self.matcher.subscribe(query, ("", Purpose::Table), &self.lexicon)?;
        if let Some(definition) = definition {
            self.situations.add(Watch::new(id, definition, "", Box::new(sees)));
        }
        self.start_from(id, past);
        let now = self.situations.wall() / 1000 * 1000;
        let mut table = self.situations.watches[&id].table((now, now), MAX_ROWS);
        table.from = table.rows.iter().map(|row| row.measured).fold(now, i64::min);
        let warnings = self.warnings(query, &self.situations.watches[&id].sees);
        let delivery = self.render_table_with(&table, &warnings);
        self.unsubscribe(id);
        Ok(delivery)
    }

    pub(super) fn take_reports(&mut self) -> Vec<Occurrence> {
        let tables = std::mem::take(&mut self.situations.shared.tables);
        let occur = |table: Table| {
            let (topic, group, tags) = Default::default();
            let summary = Some(self.dated(Default::default(), table.time, 0).into());
            Occurrence { query: table.id, topic, group, tags, delivery: self.render_table(&table), summary }
        };
        tables.into_iter().map(occur).collect()
    }

    /// Its situation must still stand.
    pub(crate) fn render_table(&mut self, table: &Table) -> Delivery {
        self.render_table_with(table, &[])
    }

    fn render_table_with(&mut self, table: &Table, warnings: &[Warning]) -> Delivery {
        let (places, mut rows) = (self.places(), Vec::new());
        for row in &table.rows {
            let rendered = self.render_contributions(table.id, &row.contributions);
            let last = row.contributions.iter().rfind(|one| !one.is_from_hub);
            let is_of_one = row.aggregate.is_none() || self.situations.watches[&table.id].is_by_device();
            let naming =
                last.filter(|_| is_of_one).map(|last| self.naming(&last.record, &places)).unwrap_or_default();
            let definition = &self.situations.watches[&table.id].definition;
            rows.push(RenderedRow::new((row, table.time), definition, &rendered, naming));
        }
        tabulate(table, &rows, warnings, self.situations.watches[&table.id].definition.options.format)
    }
}
