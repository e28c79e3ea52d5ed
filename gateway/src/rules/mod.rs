//! Rules: a standing query, and what to do when it delivers.

mod action;
mod changes;
mod cooldowns;
mod facts;
mod outbox;
mod responding;
mod runner;
mod running;
mod template;

use std::cell::LazyCell;
use std::collections::BTreeSet;

pub use action::{Action, RenderedAction, value_text};
pub use changes::Fresh;
pub use cooldowns::Cooldowns;
pub use facts::Facts;
use outbox::{Outbox, Try};
pub use responding::{Context, nothing_to_set, notice};
pub use runner::{Publication, RuleRunner};
pub use running::{Fault, Record, RuleId};
use serde::{Deserialize, Serialize};
use tildemq_plugin::Engine;

use crate::delivery::Trigger;
use crate::diagnostics::Faults;
use crate::notifications::Severity;
use crate::topic;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub query: String,
    /// The topic filter that the query is applied to.
    #[serde(default = "every_topic", skip_serializing_if = "is_every_topic")]
    pub topics: String,
    /// The least time between two firings for one source or group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cooldown_seconds: u32,
    /// That of its alarms.
    #[serde(skip_serializing_if = "is_default")]
    pub severity: Option<Severity>,
    #[serde(default, rename = "action")]
    pub actions: Vec<Action>,
}

pub fn every_topic() -> String {
    "#".into()
}

fn is_every_topic(filter: &str) -> bool {
    filter == "#"
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Checks the rules of one file.
pub fn check_all(rules: &[Rule], mut engine: Option<&mut Engine>, faults: &mut Faults) {
    for (index, rule) in rules.iter().enumerate() {
        rule.check(&format!("rule.{index}"), engine.as_deref_mut(), faults);
        if rules[..index].iter().any(|earlier| earlier.name == rule.name) {
            faults.add(
                &format!("rule.{index}.name"),
                format_args!("there are two rules called `{}`", rule.name),
            );
        }
    }
}

/// A rename made in the console. Renames in a config file have to be inferred.
pub struct Rename {
    pub from: String,
    pub to: String,
}

impl Rule {
    pub fn may_publish_on(&self, topic: &str) -> bool {
        self.actions.iter().any(|action| action.may_publish_on(topic))
    }

    /// The topics on which the chosen actions would retain a delivery.
    pub fn retained_topics(
        &self,
        trigger: &Trigger,
        is_chosen: impl Fn(&Action) -> bool,
    ) -> BTreeSet<String> {
        let (facts, chosen) = (
            LazyCell::new(|| Facts::new(trigger, &self.name)),
            self.actions.iter().filter(|one| is_chosen(one)),
        );
        let actions = chosen.filter_map(|action| action.render_if_due(&facts, &trigger.delivery)?.ok());
        actions
            .filter_map(|rendered| {
                if let RenderedAction::Publish { topic, retain: true, .. } = rendered {
                    Some(topic)
                } else {
                    None
                }
            })
            .collect()
    }

    /// Whether both have the same query and topics, so that one can take over the other's state.
    pub fn hears_the_same(&self, other: &Rule) -> bool {
        (&self.query, &self.topics) == (&other.query, &other.topics)
    }

    pub fn check(&self, key: &str, mut engine: Option<&mut Engine>, faults: &mut Faults) {
        if self.name.trim().is_empty() {
            faults.add(&format!("{key}.name"), "a rule needs a name");
        } else if self.actions.is_empty() && self.severity.is_none_or(|severity| severity == Severity::None) {
            faults.add(key, "a rule needs an action, or a `severity` so that it raises an alarm");
        }
        faults.check(&format!("{key}.topics"), topic::check_filter(&self.topics));
        let (query_key, mut can_clear) = (format!("{key}.query"), true);
        if self.query.starts_with("$match/") {
            faults.add(&query_key, "give the query alone, and its topic filter as `topics`");
        } else if let Some(engine) = engine.as_deref_mut()
            && let Some(query) = faults.check(&query_key, engine.subscribe(&self.query))
        {
            can_clear = engine.can_clear(query);
            engine
                .since(query)
                .inspect(|_| faults.add(&query_key, "a rule acts on the present, so it takes no `since=`"));
            engine.unsubscribe(query);
        }
        for (index, action) in self.actions.iter().enumerate() {
            let (key, is_alarm) =
                (format!("{key}.action.{index}"), can_clear && self.severity() != Severity::None);
            faults.check(&key, action.check(&self.query, can_clear, is_alarm));
            let Some(engine) = engine.as_deref() else { continue };
            if let Some((set, to)) = action.goal() {
                faults.check(&key, engine.read_goal(set, &to));
            }
            if action.notify.is_some()
                && engine.delivery_keys(&self.query).is_some_and(|given| given.is_report && !given.is_json)
            {
                faults.add(&key, "a report is sent to people as a table, so it takes no `format=`");
            }
        }
        if self.severity > Some(Severity::None) && !can_clear {
            faults.add(&query_key, "an alarm needs a query that clears; add `; on=change` to it");
        }
    }

    /// A rule that only sets points makes no alarms, unless it says so.
    pub fn severity(&self) -> Severity {
        let only_sets = self.actions.iter().all(|action| action.set.is_some());
        self.severity.unwrap_or(if only_sets { Severity::None } else { Severity::Medium })
    }

    /// The names in its templates that its query cannot give, each with why.
    pub fn doubts(&self, engine: &Engine) -> Vec<String> {
        let names: BTreeSet<_> = self.actions.iter().flat_map(Action::names).collect();
        let given = (!names.is_empty()).then(|| engine.delivery_keys(&self.query)).flatten();
        names.iter().filter_map(|name| facts::doubt(name, given.as_ref()?)).collect()
    }

    /// The error names a channel that it notifies, and that is not there.
    pub fn check_channels(&self, is_known: &dyn Fn(&str) -> bool) -> Result<(), String> {
        let unknown =
            self.actions.iter().filter_map(|action| action.notify.as_deref()).find(|name| !is_known(name));
        unknown.map_or(Ok(()), |name| {
            Err(format!(
                "the rule `{}` notifies `{name}`, but the config has no channel of that name",
                self.name
            ))
        })
    }

    /// Whether the first release would refuse it.
    pub fn has_later_keys(&self) -> bool {
        self.severity.is_some() || !self.actions.iter().all(Action::is_message)
    }
}
