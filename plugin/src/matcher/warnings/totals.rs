//! Aggregates and formulas that give a number, but not the one that was meant.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::{Fit, Inspector, Known};
use crate::matcher::{Bound, Term};
use crate::query::{Aggregate, Form, Function, SECOND};
use crate::resolve::Reading;

impl Inspector<'_> {
    pub(super) fn of_totals(&self, terms: &[Term], fits: &[Fit]) -> Vec<String> {
        let mut all = Vec::from_iter(self.of_phases(terms));
        if let Some(Form::Aggregate(aggregate)) =
            self.query.situation.as_ref().map(|situation| situation.form)
        {
            all.extend(self.of_period(aggregate).or_else(|| self.of_quantities(aggregate, &terms[0])));
            if aggregate.function == Function::Increase {
                all.extend(self.of_meters(fits));
            }
        }
        all
    }

    /// A report that covers another time than it seems to.
    fn of_period(&self, Aggregate { function, window, .. }: Aggregate) -> Option<String> {
        let (options, name) = (&self.query.options, function.name());
        let is_long = options.period.as_ref().filter(|_| window.is_none())?.shortest() > 3600 * SECOND;
        match function {
            Function::Avg | Function::Min | Function::Max if is_long => Some(format!(
                "this `{name}` is of the latest values at each report; for that of a whole day, add `over 1 d`"
            )),
            Function::Increase if is_long && options.hours.is_some() => Some(
                "`when=` says when reports are sent, and they cover all hours; \
                 for a night's use, write `over 8 h; every=06:00`"
                    .into(),
            ),
            _ => None,
        }
    }

    fn of_quantities(&self, Aggregate { function, .. }: Aggregate, term: &Term) -> Option<String> {
        let mut bound = BTreeSet::new();
        for message in self.known.iter().filter(|_| function != Function::Count) {
            self.binds(term, message, |Bound { reading, .. }| {
                bound.extend(reading.quantity.as_ref().map(|quantity| quantity.name.clone()));
                false
            });
        }
        let spelt = Vec::from_iter(bound.iter().map(|name| name.replace('_', " "))).join("` and `");
        match bound.first()? {
            _ if bound.len() > 1 && term.quantity.is_none() && self.query.predicates[0].unit.is_none() => {
                Some(format!("this takes `{spelt}` together; name one quantity"))
            }
            only if function == Function::Increase && !self.lexicon.devices.points.counters.has(only) => {
                Some(format!(
                    "`increase` is for a meter's register, such as `energy~`, and `{spelt}` is none; `change` gives a difference"
                ))
            }
            _ => None,
        }
    }

    /// Meters that would count twice, or not at all.
    fn of_meters(&self, fits: &[Fit]) -> Option<String> {
        let enricher = &self.matcher.enricher;
        let meters: Vec<_> =
            self.known.iter().enumerate().filter(|(number, _)| fits[0].possible[*number]).collect();
        let unknown = meters.iter().find_map(|(_, Known { shape, .. })| {
            let (device, feeder) =
                (&shape.identity.device, enricher.graph(shape).unknown_feeder(&shape.topic, shape.links())?);
            Some(format!("the site's files say that `{feeder}` feeds `{device}`, but list no such device"))
        });
        let supplies: Vec<_> =
            meters.iter().filter_map(|(_, message)| enricher.supply(message.shape)).collect();
        let fed: Vec<_> = supplies.iter().filter(|supply| supply.is_fed()).collect();
        let left_out = |at: &usize| {
            let possible = Some(&fits[*at].possible).filter(|possible| possible.contains(&true))?;
            // A main meter is on no floor.
            let is_main = |message: &Known<'_>| {
                enricher
                    .supply(message.shape)
                    .is_some_and(|own| fed.iter().any(|other| other.is_fed_by(&own)))
            };
            let (_, meter) = meters.iter().find(|(number, meter)| !possible[*number] && !is_main(meter))?;
            let (device, term) =
                (&meter.shape.identity.device, &self.query.predicates[*at].term.as_ref()?.text);
            Some(format!("meters with no `{term}` are left out, such as `{device}`"))
        };
        unknown.or_else(|| self.grouped().iter().find_map(left_out))
    }

    /// The phases of a power are parts of it, which their mean is not.
    fn of_phases(&self, terms: &[Term]) -> Option<String> {
        let is_part = |message: &Known<'_>, reading: &Reading| {
            let channel = message.shape.identity.scope.channel.and(reading.point.channel);
            !channel.is_whole_device() && !channel.is_room()
        };
        let devices = |at: usize, of_parts: bool| {
            let has = |message: &&Known<'_>| {
                self.binds(&terms[at], message, |one| is_part(message, one.reading) == of_parts)
            };
            Vec::from_iter(self.known.iter().filter(has).map(|message| &message.shape.identity.device))
        };
        self.query.calculations.iter().find_map(|calculation| {
            let is_power = |at: usize| terms[at].quantity.as_ref().is_some_and(|own| own.name.ends_with("power"));
            let (at, term) = calculation.terms.iter().find(|(at, _)| is_power(*at))?;
            let others = calculation.terms.iter().filter(|(other, _)| other != at);
            let mut judged_whole = HashSet::from_iter(devices(*at, false));
            judged_whole.extend(others.filter(|(other, _)| terms[*other].quantity.is_some()).flat_map(|(other, _)| devices(*other, true)));
            let parts = devices(*at, true);
            let is_in_several = |device: &&_| parts.iter().filter(|other| *other == device).nth(1).is_some();
            let device = parts.iter().filter(|device| !judged_whole.contains(*device)).take(100).find(|device| is_in_several(device))?;
            Some(format!("`{device}` sends `{term}` only by phase or channel, and a formula takes their mean, not their sum"))
        })
    }
}
