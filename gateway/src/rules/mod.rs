//! Rules: a standing query, and what to do when it delivers.

mod action;
mod changes;
mod cooldowns;
mod outbox;
mod runner;
mod running;
mod template;
pub mod webhook;

use std::cell::LazyCell;
use std::collections::BTreeSet;

pub use action::{Action, Post, RenderedAction};
pub use changes::Fresh;
pub use cooldowns::Cooldowns;
use outbox::{Outbox, Problem};
pub use runner::{Publication, RuleRunner};
pub use running::{Record, RuleId};
use serde::{Deserialize, Serialize};
use tildemq_plugin::Engine;

use crate::delivery::Trigger;
use crate::diagnostics::Faults;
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
            LazyCell::new(|| trigger.facts_for(&self.name)),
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

    pub fn check(&self, key: &str, engine: Option<&mut Engine>, faults: &mut Faults) {
        if self.name.trim().is_empty() {
            faults.add(&format!("{key}.name"), "a rule needs a name");
        } else if self.actions.is_empty() {
            faults.add(key, "a rule needs an action: [[rule.action]]");
        }
        faults.check(&format!("{key}.topics"), topic::check_filter(&self.topics));
        let (query_key, mut can_clear) = (format!("{key}.query"), true);
        if self.query.starts_with("$match/") {
            faults.add(&query_key, "give the query alone, and its topic filter as `topics`");
        } else if let Some(engine) = engine
            && let Some(query) = faults.check(&query_key, engine.subscribe(&self.query))
        {
            can_clear = engine.can_clear(query);
            engine
                .since(query)
                .inspect(|_| faults.add(&query_key, "a rule acts on the present, so it takes no `since=`"));
            engine.unsubscribe(query);
        }
        for (index, action) in self.actions.iter().enumerate() {
            faults.check(&format!("{key}.action.{index}"), action.check(&self.query, can_clear));
        }
    }
}
