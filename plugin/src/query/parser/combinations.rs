//! Which options go with which forms.

use super::{Parsed, Parser, Purpose};
use crate::query::{Aggregate, Form, Format, Function, Options, QueryError, Situation};

/// The option whose column an error has, its cause, and a suggestion.
type Refusal = (&'static str, &'static str, &'static str);

impl Parser<'_> {
    /// Makes a situation of a query whose options ask for one, and refuses what does not go together. `end` is the
    /// column after its clauses.
    pub(super) fn with_options(
        &self,
        situation: Option<Situation>,
        options: &Options,
        end: usize,
    ) -> Parsed<Option<Situation>> {
        let is_table = self.purpose == Purpose::Table || options.every.is_some();
        let has_state = options.on_change || options.clear.is_some() || is_table;
        let by_options = if has_state { Some(Form::State) } else { options.recent.map(|_| Form::Reading) };
        let situation = situation.or(by_options.map(Situation::of));
        if let Some(column) = self.column_of(&["trust", "consume"])
            && situation.as_ref().is_none_or(|situation| situation.form == Form::Reading)
        {
            let error =
                QueryError::new(column, "`trust=` and `consume=` are about a situation, and this is none");
            return Err(error.suggest("leave them out, or add `for 10 min` or `; on=change`"));
        }
        let Some(situation) = situation else { return Ok(None) };
        if let Some((cause, suggestion)) =
            lack(situation.form, is_table).filter(|_| !self.needs_past(&situation))
        {
            return Err(QueryError::new(end, cause).suggest(suggestion));
        }
        let Some((option, cause, suggestion)) = self.refusal(&situation, options, (has_state, is_table))
        else {
            return Ok(Some(situation));
        };
        let column = self.column_of(&[option]).unwrap_or(self.situation_column);
        Err(QueryError::new(column, cause).suggest(suggestion))
    }

    /// Whether the present is asked for what devices' last messages cannot tell.
    fn needs_past(&self, situation: &Situation) -> bool {
        let is_of_present = match situation.form {
            Form::State | Form::While | Form::Offline | Form::Silence(_) => true,
            Form::Aggregate(aggregate) => aggregate.window.is_none() && !situation.form.is_trend(),
            _ => false,
        };
        self.purpose == Purpose::Table && (!is_of_present || situation.hold > 0)
    }

    fn refusal(
        &self,
        situation: &Situation,
        options: &Options,
        (has_state, is_table): (bool, bool),
    ) -> Option<Refusal> {
        let of_standing =
            ["every", "when", "clear"].into_iter().find(|name| self.column_of(&[name]).is_some());
        Some(match of_standing {
            _ if self.needs_past(situation) => (
                "",
                "this needs the past, and the present has only each device's last messages",
                "ask `tildemq history`, or subscribe with `; every=1 h`",
            ),
            Some(option) if self.purpose == Purpose::Table => {
                (option, "the present is asked for once", "leave this option out")
            }
            _ if situation.form == Form::State && situation.hold == 0 && !has_state => (
                "",
                "`by` groups a situation, and this is none",
                "add `for 10 min`, `; on=change` or `; every=1 h`, or put a name with `by` in quotes",
            ),
            _ if options.since.is_some() => (
                "since",
                "`since=` does not go with a situation, a table or `recent=`",
                "`tildemq history` runs those over the past",
            ),
            _ if options.format == Format::Readings => (
                "format",
                "`format=readings` has the points of each message, and no place for a situation or a table",
                "ask at the other gateway; to send less, give the bridge's filter `only_changes` or `interval_seconds`",
            ),
            _ if options.format == Format::Influx => (
                "format",
                "line protocol has the points of each message, and no place for a situation or a table",
                "give a plain query, such as `*` or `energy~, floor = 2`",
            ),
            _ if matches!(options.format, Format::Turtle | Format::JsonLd) => (
                "format",
                "RDF has the observations of each message, and no place for a situation or a table",
                "give a plain query, or ask in SPARQL",
            ),
            _ if is_table && !matches!(options.format, Format::Json | Format::Cbor) => {
                ("format", "a table does not fit this format", "use `json` or `cbor`")
            }
            _ if is_table && matches!(situation.form, Form::Sequence(_) | Form::Allen(_)) => {
                ("every", "a report lists what holds at its time, and these are events", "leave `every=` out")
            }
            _ if options.format == Format::Senml => {
                ("format", "SenML has no place for a situation", "use `json`, `cbor`, `value` or `raw`")
            }
            _ if options.top.is_some() => ("top", "`top=` is about one message", "leave it out"),
            _ if options.trust.is_some() && !self.formulas.is_empty() => {
                ("trust", "arithmetic takes the mean of the devices that tie", "leave `trust=` out")
            }
            _ => return None,
        })
    }
}

/// What an aggregate lacks, and how to add it.
fn lack(form: Form, is_table: bool) -> Option<(&'static str, &'static str)> {
    match form {
        _ if is_table => None,
        Form::Aggregate(Aggregate { function: Function::Increase, window: None, .. }) => Some((
            "`increase` needs a time",
            "add `over 1 h` and a comparison, or `; every=1 d` for a report",
        )),
        Form::Aggregate(Aggregate { comparison: None, .. }) => Some((
            "an aggregate needs a comparison",
            "add one such as `> 8 kW`, or `; every=15 min` for a report",
        )),
        _ => None,
    }
}
