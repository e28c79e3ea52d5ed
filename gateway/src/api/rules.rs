//! `/api/situations` and `/api/rules`.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::{Delivery, SituationState, topic_matches};

use super::call::{self, ApiError, ApiResult, Call};
use super::changes::change;
use super::device_view::with_device_view;
use super::search::{Range, search};
use crate::access::Rights;
use crate::delivery::Trigger;
use crate::diagnostics::Faults;
use crate::history::{number_at, time_at};
use crate::pipeline::StandingQuery;
use crate::rules::{Cooldowns, Post, Rename, RenderedAction, Rule};
use crate::store::Order;

/// The rules that are not reached in this time have `null` for their warnings.
const WARNINGS_TIME: Duration = Duration::from_secs(3);
const MAX_RULES: usize = 1_000;
const SHOWN_FIRINGS: usize = 50;
const SHOWN_BYTES: usize = 1024;
/// A delivery lists at most so many of its events.
const LISTED_EVENTS: usize = 20;

/// A rule is not subject to access rules, so its delivery is shown only to one who may read every contributing message.
fn may_see(rights: &Rights, topics: &str, delivery: &Value) -> bool {
    let events = delivery["events"]
        .as_array()
        .filter(|events| events.len() < LISTED_EVENTS && delivery.get("aggregate").is_none());
    let is_readable = |event: &Value| event["topic"].as_str().is_some_and(|topic| rights.may_read(topic));
    rights.may_read_all(topics) || events.is_some_and(|events| events.iter().all(is_readable))
}

pub fn situations(Call { api, identity, .. }: &Call) -> ApiResult {
    let listed =
        api.broker.pipeline().standing_queries(identity.is_admin).into_iter().filter_map(|standing| {
            let StandingQuery { rule, client, query, topics, active } = standing;
            let (count, latest) = active.map(|active| (active.count, active.latest))?;
            let shown = latest.into_iter().map(Trigger::from);
            let shown =
                shown.filter(|one| identity.is_admin || may_see(&identity.rights, &topics, &one.facts()));
            let shown: Vec<_> = shown.map(Trigger::into_object).collect();
            let count =
                if identity.is_admin || identity.rights.may_read_all(&topics) { count } else { shown.len() };
            let whole = json!({"rule": rule, "client": client, "query": query, "count": count});
            (count > 0).then(|| call::with_deliveries(&whole, "active", &shown))
        });
    call::json(&BTreeMap::from([("situations", listed.collect::<Result<Vec<_>, _>>()?)]))
}

/// For admins, since an action may hold a secret.
pub async fn list(call: Call) -> ApiResult {
    call.require_admin()?;
    let (overrides, rules) = (call.api.broker.overrides(), call.api.broker.pipeline().rules());
    let asked: Vec<_> = rules.iter().map(|(rule, ..)| (rule.query.clone(), rule.topics.clone())).collect();
    let mut warnings = with_device_view(&call, move |view| {
        // The engine then knows every device that has been heard.
        view.devices(|_| true);
        let deadline = Instant::now() + WARNINGS_TIME;
        let in_time = asked.iter().take_while(|_| Instant::now() < deadline);
        let warnings = in_time.map(|(query, topics)| {
            view.snapshot.engine.warnings(query, |topic| topic_matches(topics, topic))
        });
        Ok(warnings.collect::<Vec<_>>().into_iter())
    })
    .await?;
    let listed = rules.into_iter().map(|(rule, record, is_in_config)| {
        let last = record
            .last
            .map(|(time, trigger)| json!({"time": call::time(time.time()), "delivery": trigger.facts()}));
        let fault = record.fault.map(|(time, cause)| json!({"time": call::time(time), "cause": cause}));
        json!({
            "in_config": is_in_config, "in_overrides": overrides.has_rule(&rule.name),
            "rule": rule, "firings": record.firings, "last": last, "fault": fault, "warnings": warnings.next(),
        })
    });
    call::json(&json!({"rules": listed.collect::<Vec<_>>()}))
}

async fn checked_rule(call: &mut Call) -> Result<Rule, ApiError> {
    call.require_admin()?;
    let (rule, mut faults): (Rule, _) = (call::json_body(&mut call.request).await?, Faults::default());
    call.api.broker.with_engine(|engine| rule.check("", Some(engine), &mut faults));
    faults.finish(Some(rule)).map_err(ApiError::bad)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: Option<String>,
}

/// POST adds a rule. PUT replaces the one that the URL names, or else the one of the same name.
pub async fn save(mut call: Call) -> ApiResult {
    let (Named { name }, rule) = (call.parameters()?, checked_rule(&mut call).await?);
    let earlier = (call.request.method() == Method::PUT).then(|| name.unwrap_or_else(|| rule.name.clone()));
    let of_config: Vec<_> = call
        .api
        .broker
        .pipeline()
        .rules()
        .into_iter()
        .filter(|(.., is_in_config)| *is_in_config)
        .map(|(rule, ..)| rule.name)
        .collect();
    let rename = earlier.clone().map(|from| Rename { from, to: rule.name.clone() });
    change(call, rename, move |draft, overrides| {
        let (conflict, keeps_name) = (
            |cause: String| Err(ApiError::new(StatusCode::CONFLICT, cause)),
            earlier.as_ref() == Some(&rule.name),
        );
        if !keeps_name && (overrides.has_rule(&rule.name) || of_config.contains(&rule.name)) {
            return conflict(format!("there is a rule called `{}` already", rule.name));
        } else if !keeps_name && earlier.as_ref().is_some_and(|name| of_config.contains(name)) {
            return conflict("a rule of the config file keeps its name".into());
        } else if overrides.rules.len() >= MAX_RULES
            && !earlier.as_ref().is_some_and(|name| overrides.has_rule(name))
        {
            return conflict(format!("the limit of {MAX_RULES} rules is reached"));
        }
        draft.set_rule(earlier.as_ref().unwrap_or(&rule.name), Some(&rule)).map_err(ApiError::bad)
    })
    .await
}

pub async fn delete(call: Call) -> ApiResult {
    call.require_admin()?;
    let name = call.parameters::<Named>()?.name.ok_or_else(|| ApiError::bad("`name` is missing"))?;
    change(call, None, move |draft, overrides| match overrides.has_rule(&name) {
        true => draft.set_rule(&name, None).map_err(ApiError::bad),
        false => Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "the overrides have no such rule; one of the config file is removed there",
        )),
    })
    .await
}

/// What a rule would have done over the history, without running its actions.
pub async fn dry_run(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Span {
        since: Option<String>,
        until: Option<String>,
    }
    let (Span { since, until }, rule) = (call.parameters()?, checked_rule(&mut call).await?);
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
        let latest: Vec<_> = run
            .latest
            .iter()
            .map(|(time, facts, delivery)| describe(&rule, *time, facts, delivery))
            .collect();
        call::json(&json!({
            "firings": run.firings, "latest": latest, "complete": search.is_complete(),
            "history": search.covered(), "warnings": search.warnings(),
        }))
    })
    .await
}

struct DryRun<'a> {
    rule: &'a Rule,
    cooldowns: Cooldowns,
    firings: u64,
    latest: VecDeque<(i64, Value, Delivery)>,
}

impl DryRun<'_> {
    fn feed(&mut self, time: i64, trigger: Option<Trigger>) {
        let now = Duration::from_micros(time.max(0) as u64);
        let due = self.cooldowns.take_due(now).into_iter().map(|(time, _, trigger)| (time, trigger));
        for (time, trigger) in due.chain(trigger.map(|trigger| (now, trigger))) {
            let Some((facts, Trigger { delivery, .. })) = self.cooldowns.admit(self.rule, trigger, time)
            else {
                continue;
            };
            self.firings += u64::from(delivery.situation_state() != Some(SituationState::Cleared));
            self.latest.push_back((time.as_micros() as i64, facts, delivery));
            self.latest.drain(..self.latest.len().saturating_sub(SHOWN_FIRINGS));
        }
    }
}

fn describe(rule: &Rule, time: i64, facts: &Value, delivery: &Delivery) -> Value {
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]).into_owned();
    let actions =
        rule.actions.iter().filter_map(|action| action.render_if_due(facts, delivery)).map(|rendered| {
            match rendered {
                Ok(RenderedAction::Publish { topic, payload, .. }) => {
                    json!({"publish": topic, "payload": text(&payload)})
                }
                Ok(RenderedAction::Post(Post { url, body, .. })) => {
                    json!({"webhook": url.to_string(), "payload": text(&body)})
                }
                Err(error) => json!({"error": format!("{error:#}")}),
            }
        });
    json!({"time": call::time(time_at(time)), "delivery": facts, "actions": actions.collect::<Vec<_>>()})
}
