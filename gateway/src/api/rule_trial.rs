//! `/api/rules/trial`.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::Engine;
use tildemq_plugin::control::Target;

use super::call::{self, ApiResult, Call};
use super::rules::checked_rule;
use super::search::{Range, search};
use super::set;
use crate::control;
use crate::delivery::Trigger;
use crate::history::{number_at, time_at};
use crate::notifications::Letter;
use crate::notifications::wording::Clock;
use crate::rules::{Action, Cooldowns, Facts, RenderedAction, Rule, nothing_to_set, notice};
use crate::store::Order;
use crate::webhook::Post;

const SHOWN_FIRINGS: usize = 50;
const SHOWN_BYTES: usize = 1024;

/// What a rule would have done over the history, without running its actions, and what it could set now.
pub async fn post(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Span {
        since: Option<String>,
        until: Option<String>,
    }
    let (Span { since, until }, rule) = (call.parameters()?, checked_rule(&mut call).await?);
    let mut targets = Vec::new();
    for action in &rule.actions {
        let topics = action.topics.as_ref().unwrap_or(&rule.topics);
        targets.push(match action.goal() {
            Some(goal) => set::targets(&call, goal, topics, Some(&rule.query)).await?,
            None => Vec::new(),
        });
    }
    let range = Range {
        query: rule.query.clone(),
        topics: rule.topics.clone(),
        since,
        until,
        limit: None,
        so_far: false,
    };
    search(&call, range, Order::OldestFirst, move |mut search| {
        search.runs_to_the_end = true;
        search.summarise();
        let mut run =
            DryRun { rule: &rule, cooldowns: Cooldowns::default(), firings: 0, latest: VecDeque::new() };
        while let Some(found) = search.next_deliveries() {
            for (arrival, trigger) in found {
                // A timer's delivery comes with the next message, but has its own time.
                let stated = trigger
                    .group
                    .as_ref()
                    .and_then(|_| trigger.facts()["time"].as_str()?.parse::<jiff::Timestamp>().ok());
                run.feed(stated.map_or(arrival, |time| time.as_microsecond()), Some(trigger));
            }
        }
        if search.is_complete() {
            run.feed(number_at(search.until), None);
        }
        let latest: Vec<_> =
            run.latest.iter().map(|firing| describe(&rule, firing, &targets, &search.engine)).collect();
        call::json(&json!({
            "firings": run.firings, "latest": latest, "complete": search.is_complete(),
            "history": search.covered(), "warnings": search.warnings(),
            "control": control::describe(&mut targets.iter().flatten()),
        }))
    })
    .await
}

struct DryRun<'a> {
    rule: &'a Rule,
    cooldowns: Cooldowns,
    firings: u64,
    latest: VecDeque<(i64, Facts, Trigger)>,
}

impl DryRun<'_> {
    fn feed(&mut self, time: i64, trigger: Option<Trigger>) {
        let now = Duration::from_micros(time.max(0) as u64);
        let due = self.cooldowns.take_due(now).into_iter().map(|(time, _, trigger)| (time, trigger));
        for (time, trigger) in due.chain(trigger.map(|trigger| (now, trigger))) {
            let Some((facts, trigger)) = self.cooldowns.admit(self.rule, trigger, time) else {
                continue;
            };
            self.firings += u64::from(!trigger.is_clearing());
            self.latest.push_back((time.as_micros() as i64, facts, trigger));
            self.latest.drain(..self.latest.len().saturating_sub(SHOWN_FIRINGS));
        }
    }
}

/// `targets` are those of each action.
fn describe(
    rule: &Rule,
    (time, facts, trigger): &(i64, Facts, Trigger),
    targets: &[Vec<Target>],
    engine: &Engine,
) -> Value {
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]).into_owned();
    let device = trigger.summary.as_ref().and_then(|summary| summary.device.as_ref());
    let is_own = |target: &&Target| {
        trigger.group.as_ref().map_or(Some(&target.device) == device, |group| target.group == *group)
    };
    let of_action = |(action, targets): (&Action, &Vec<Target>)| {
        if action.restore && trigger.is_clearing() {
            return Some(json!({"restore": action.set}));
        } else if !action.is_due(trigger.delivery.situation_state()) {
            return None;
        } else if let Some(step) = action.step(Some(facts)) {
            let now = jiff::Timestamp::from_microsecond(*time).unwrap_or_default();
            let after_seconds = step.after_seconds;
            let letter =
                Letter::new(&[&notice(rule, trigger, step, engine)], 0, &Clock { zone: engine.zone(), now });
            let (lines, table) = letter.text(true, SHOWN_BYTES);
            let payload = [vec![letter.title], lines, table].concat().join("\n");
            return Some(
                json!({"notify": action.notify, "after_seconds": after_seconds, "payload": payload}),
            );
        } else if let Some(set) = &action.set {
            let mut listed = control::describe(&mut targets.iter().filter(is_own));
            let has_place = trigger.summary.as_ref().is_some_and(|summary| !summary.place.is_empty());
            if !has_place && !targets.iter().any(|target| is_own(&target)) {
                listed["error"] = nothing_to_set(set).into();
            }
            listed["set"] = set.as_str().into();
            return Some(listed);
        }
        Some(match action.render(facts, &trigger.delivery) {
            Ok(RenderedAction::Publish { topic, payload, .. }) => {
                json!({"publish": topic, "payload": text(&payload)})
            }
            Ok(RenderedAction::Post(Post { url, body, .. })) => {
                json!({"webhook": url.to_string(), "payload": text(&body)})
            }
            Err(error) => json!({"error": format!("{error:#}")}),
        })
    };
    let actions: Vec<_> = rule.actions.iter().zip(targets).filter_map(of_action).collect();
    json!({"time": call::time(time_at(*time)), "delivery": facts.all, "actions": actions})
}
