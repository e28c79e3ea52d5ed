//! What a situation asks for, apart from its state.

use super::Term;
use super::triggering::affirmed;
use crate::query::{
    Aggregate, Calculation, Condition, Form, Function, Grouping, Hysteresis, Micros, Options, Query, SECOND,
    Trust, asks_for_deliveries,
};

/// Each sensor of these watches its own door or pipe, so two that differ do not disagree.
const SEPARATE_QUANTITIES: [&str; 6] = ["contact", "leak", "smoke", "battery_low", "running", "fault"];

pub struct Definition {
    pub text: String,
    pub form: Form,
    pub sides: Vec<SideDefinition>,
    pub grouping: Grouping,
    pub hold: Micros,
    pub options: Options,
    pub asks_for_deliveries: bool,
    /// The first predicate's term, and the unit that its numbers are added up in.
    pub measure: (String, Option<String>),
    /// The terms after `by`.
    pub group_terms: Vec<String>,
    pub hysteresis: Option<Hysteresis>,
    /// It delivers tables, and no firings or clearings.
    pub is_table: bool,
}

/// One of its one or two conditions.
pub struct SideDefinition {
    pub condition: Condition,
    pub positions: u32,
    /// The predicates that help it to hold by being true. The others help by being false.
    pub affirmed: u32,
    /// Those that say which devices it is about, as `make = Bosch` does beside a measurement.
    pub selectors: u32,
    pub trust: Trust,
    /// With any, it is judged by all of a group's points together.
    pub calculations: Vec<Calculation>,
}

impl Definition {
    /// `None` for a query that is no situation.
    pub fn new(text: &str, query: &Query, terms: &[Term]) -> Option<Definition> {
        let situation = query.situation.clone()?;
        let side = |condition: Condition| {
            let positions = condition.positions();
            let own = terms.iter().enumerate().filter(|(at, _)| positions >> at & 1 == 1);
            let is_measured = own.clone().any(|(_, term)| term.quantity.is_some());
            let selects = |term: &Term| term.place.is_some() || is_measured && term.quantity.is_none();
            let selectors =
                own.clone().filter(|(_, term)| selects(term)).fold(0, |all, (at, _)| all | 1 << at);
            let selectors = if selectors == positions { 0 } else { selectors & !query.operands() };
            let calculations =
                query.calculations.iter().filter(|one| one.operands & positions != 0).cloned().collect();
            let mut quantities = own.filter_map(|(_, term)| term.quantity.as_ref());
            let is_separate = matches!(situation.form, Form::Unchanged(_))
                || quantities.any(|quantity| SEPARATE_QUANTITIES.contains(&quantity.name.as_str()));
            let trust =
                query.options.trust.clone().unwrap_or(if is_separate { Trust::Any } else { Trust::Newest });
            SideDefinition {
                affirmed: affirmed(&condition, true),
                selectors,
                condition,
                positions,
                trust,
                calculations,
            }
        };
        let first = &query.predicates[0];
        let unit = first.unit().or(terms[0].quantity.as_ref().and_then(|quantity| quantity.unit.as_ref()));
        let grouped = if let Grouping::Terms(terms) = &situation.grouping { &terms[..] } else { &[] };
        let group_terms =
            grouped.iter().filter_map(|at| Some(query.predicates[*at].term.as_ref()?.text.clone())).collect();
        Some(Definition {
            text: text.into(),
            group_terms,
            form: situation.form,
            sides: [query.condition.clone()].into_iter().chain(situation.second).map(side).collect(),
            grouping: situation.grouping,
            hold: situation.hold,
            options: query.options.clone(),
            asks_for_deliveries: asks_for_deliveries(query),
            measure: (
                first.term.as_ref().map_or("*", |term| &term.text).into(),
                unit.map(|unit| unit.symbol.clone()),
            ),
            hysteresis: query.hysteresis,
            is_table: query.is_table(),
        })
    }

    /// What an aggregate's result is delivered under, and its unit.
    pub fn total(&self) -> Option<(&str, Option<&str>)> {
        Some(match (self.form.function()?, self.measure.1.as_deref()) {
            (Function::Count, _) => ("count", None),
            (Function::Change, Some("°C")) => (&self.measure.0, Some("K")),
            (_, unit) => (&self.measure.0, unit),
        })
    }

    /// Whether it reports what meters have added since its last report.
    pub fn adds_up_periods(&self) -> bool {
        matches!(self.form, Form::Aggregate(Aggregate { function: Function::Increase, window: None, .. }))
    }

    /// The predicates that are terms of formulas.
    pub fn operands(&self) -> u32 {
        self.sides.iter().flat_map(|side| &side.calculations).fold(0, |all, one| all | one.operands)
    }

    /// Whether a count is worth a write at each change: it has not passed its threshold, which takes a second a step.
    pub fn is_counting(&self, count: u64) -> bool {
        let Form::Aggregate(aggregate) = self.form else { return false };
        let Some((_, threshold)) = aggregate.comparison else { return false };
        aggregate.function == Function::Count
            && count as f64 <= threshold + 1.0
            && aggregate.window.is_none_or(|window| (window / SECOND) as f64 >= threshold)
    }

    /// Whether a message can give it a state without satisfying any predicate: by denying a `not`, or from a trusted source.
    pub fn hears_everything(&self) -> bool {
        self.sides.iter().any(|side| side.positions & !side.affirmed != 0)
            || matches!(self.sides[0].trust, Trust::Source(_))
    }

    /// Whether it is `offline(*)`.
    pub fn is_about_all_offline(&self) -> bool {
        self.form == Form::Offline && self.heard() == 1 && self.measure.0 == "*"
    }

    /// The predicates of its conditions.
    pub fn heard(&self) -> u32 {
        self.sides.iter().fold(0, |all, side| all | side.positions)
    }

    /// The predicates that it is grouped by.
    pub fn grouped(&self) -> u32 {
        let Grouping::Terms(terms) = &self.grouping else { return 0 };
        terms.iter().fold(0, |all, position| all | 1 << position)
    }

    /// Whether a device's going offline can change it.
    pub fn heeds_wills(&self) -> bool {
        match self.form {
            Form::Aggregate(aggregate) => aggregate.window.is_none() && !self.form.is_trend(),
            form => form == Form::Offline,
        }
    }
}
