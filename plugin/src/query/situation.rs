//! The forms of query that look at more than one message.

use std::fmt;

use jiff::SignedDuration;

use super::{Condition, Operator};
use crate::duration::Micros;
use crate::lexicon::Unit;
use crate::number::Number;

#[derive(Clone, Debug)]
pub struct Situation {
    pub form: Form,
    /// Of a sequence, `while` or one of Allen's relations.
    pub second: Option<Condition>,
    pub grouping: Grouping,
    /// How long it must hold before it fires.
    pub hold: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Each message, with its device's recent readings.
    Reading,
    State,
    While,
    Silence(Micros),
    Offline,
    Unchanged(Micros),
    Aggregate(Aggregate),
    Sequence(Micros),
    Absence(Micros),
    Allen(Allen),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aggregate {
    pub function: Function,
    pub window: Option<Micros>,
    /// Only a table can do without.
    pub comparison: Option<(Operator, f64)>,
    /// The threshold that it must pass to clear.
    pub clear: Option<f64>,
}

impl Aggregate {
    pub fn holds(self, value: Option<f64>, is_active: bool) -> bool {
        value.is_some_and(|value| match (self.comparison, self.clear.filter(|_| is_active)) {
            (Some((operator, _)), Some(clear)) => operator.inclusive().compares(value, clear),
            (Some((operator, threshold)), None) => operator.compares(value, threshold),
            (None, _) => true,
        })
    }

    pub fn is_upward(self) -> Option<bool> {
        self.comparison?.0.is_upward()
    }
}

impl Form {
    pub fn function(self) -> Option<Function> {
        if let Form::Aggregate(aggregate) = self { Some(aggregate.function) } else { None }
    }

    /// Whether it follows each point's values through time.
    pub fn is_trend(self) -> bool {
        matches!(self, Form::Unchanged(_))
            || matches!(self.function(), Some(Function::Change | Function::Increase))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allen {
    pub relation: Relation,
    /// The relation is said of the second state, as `contains` is `during`.
    pub is_inverse: bool,
    /// The longest gap of `before`, and for the others how far apart two ends may be and still count as one.
    pub within: Micros,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grouping {
    Source,
    Site,
    /// Positions among the query's predicates.
    Terms(Vec<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Sum,
    Avg,
    Min,
    Max,
    Count,
    Change,
    Increase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Before,
    Meets,
    Overlaps,
    Starts,
    During,
    Finishes,
    Equals,
}

pub const FUNCTIONS: [(&str, Function); 7] = [
    ("sum", Function::Sum),
    ("avg", Function::Avg),
    ("min", Function::Min),
    ("max", Function::Max),
    ("count", Function::Count),
    ("change", Function::Change),
    ("increase", Function::Increase),
];

/// Each with its inverse's name.
pub const RELATIONS: [(Relation, [&str; 2]); 7] = [
    (Relation::Before, ["before", "after"]),
    (Relation::Meets, ["meets", "met by"]),
    (Relation::Overlaps, ["overlaps", "overlapped by"]),
    (Relation::Starts, ["starts", "started by"]),
    (Relation::During, ["during", "contains"]),
    (Relation::Finishes, ["finishes", "finished by"]),
    (Relation::Equals, ["equals", "equal"]),
];

impl Function {
    pub fn name(self) -> &'static str {
        FUNCTIONS[self as usize].0
    }

    /// A threshold in another unit. That of a change is a difference, which converts without the zeros.
    pub fn convert(self, threshold: f64, from: &Unit, to: &Unit) -> Option<f64> {
        let converted = from.convert(Number::Float(threshold), to)?;
        let is_difference = matches!(self, Function::Change | Function::Increase);
        Some(
            if is_difference { Number::computed(threshold * from.size() / to.size()) } else { converted }
                .as_f64(),
        )
    }
}

pub struct Shown(pub Micros);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::from_micros(self.0))
    }
}

impl Situation {
    pub fn of(form: Form) -> Situation {
        Situation { form, second: None, grouping: Grouping::Source, hold: 0 }
    }

    /// `first` and `second` are its conditions, and `terms` those that it is grouped by, all spelt out.
    pub fn spelt_out(&self, first: &str, second: &str, terms: &str) -> String {
        let by = match self.grouping {
            _ if matches!(self.form, Form::Reading) => String::new(),
            Grouping::Source => " by source".into(),
            Grouping::Site => " by *".into(),
            Grouping::Terms(_) => format!(" by {terms}"),
        };
        let clause = |word: &str, time: Micros| {
            if time > 0 { format!(" {word} {}", Shown(time)) } else { String::new() }
        };
        let main = match self.form {
            Form::Reading | Form::State => first.into(),
            Form::While => format!("({first}) while ({second})"),
            Form::Silence(time) => format!("silent({first}){}", clause("for", time)),
            Form::Unchanged(time) => format!("unchanged({first}){}", clause("for", time)),
            Form::Offline => format!("offline({first})"),
            Form::Sequence(time) => format!("({first}) then ({second}){}", clause("within", time)),
            Form::Absence(time) => format!("({first}) then not ({second}){}", clause("within", time)),
            Form::Aggregate(Aggregate { function, window, comparison, .. }) => {
                let comparison =
                    comparison.map(|(operator, number)| format!(" {} {number}", operator.symbol()));
                let window = clause("over", window.unwrap_or(0));
                format!("{}({first}){window}{}", function.name(), comparison.unwrap_or_default())
            }
            Form::Allen(Allen { relation, is_inverse, within }) => {
                let name = RELATIONS[relation as usize].1[usize::from(is_inverse)];
                format!("({first}) {name} ({second}){}", clause("within", within))
            }
        };
        format!("{main}{by}{}", clause("for", self.hold))
    }
}
