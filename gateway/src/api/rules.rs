//! `/api/situations` and `/api/rules`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use hyper::{Method, StatusCode};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::introspection::Active;
use tildemq_plugin::topic_matches;

use super::call::{self, ApiError, ApiResult, Call};
use super::changes::change;
use super::device_view::with_device_view;
use crate::broker::Broker;
use crate::delivery::Trigger;
use crate::diagnostics::Faults;
use crate::pipeline::StandingQuery;
use crate::rules::{Fault, Record, Rename, Rule};

/// The rules that are not reached in this time have `null` for their warnings.
const WARNINGS_TIME: Duration = Duration::from_secs(3);
const MAX_RULES: usize = 1_000;

pub fn situations(Call { api, identity, .. }: &Call) -> ApiResult {
    let all = api.broker.pipeline().standing_queries((!identity.is_admin).then_some(&identity.rights));
    let listed = all.into_iter().filter_map(|StandingQuery { rule, client, query, active, .. }| {
        let Active { count, latest } = active.filter(|active| active.count > 0)?;
        let shown: Vec<_> = latest.into_iter().map(|one| Trigger::from(one).into_object()).collect();
        let whole = json!({"rule": rule, "client": client, "query": query, "count": count});
        Some(call::with_deliveries(&whole, "active", &shown))
    });
    call::json(&BTreeMap::from([("situations", listed.collect::<Result<Vec<_>, _>>()?)]))
}

/// Changes with anything in the rule.
fn revision(rule: &Rule) -> String {
    hex::encode(&digest(&SHA256, json!(rule).to_string().as_bytes()).as_ref()[..8])
}

/// What is wrong with a rule, or last was.
pub fn fault(broker: &Broker, rule: &Rule, record: &Record) -> Option<Value> {
    let is_known = |name: &str| broker.pipeline().rule_runner().alarms.outbox.channel(name).is_some();
    let unheard = rule.check_channels(&is_known).err().map(|cause| (SystemTime::now(), cause, None));
    let noted = |Fault { time, cause, recovered, .. }: &Fault| (*time, cause.clone(), *recovered);
    let (time, cause, recovered) = unheard.or(record.fault(rule).map(noted))?;
    Some(json!({"time": call::time(time), "cause": cause, "recovered": recovered.map(call::time)}))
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
            // The gateway's own messages are no device's, so nothing is known of their fields.
            let warnings = view.snapshot.engine.warnings(query, |topic| topic_matches(topics, topic));
            if topics.starts_with('$') { Default::default() } else { warnings }
        });
        Ok(warnings.collect::<Vec<_>>().into_iter())
    })
    .await?;
    let listed = rules.into_iter().map(|(rule, record, is_in_config)| {
        let fault = fault(&call.api.broker, &rule, &record);
        let last = record.last
            .map(|(time, trigger)| json!({"time": call::time(time.time()), "delivery": trigger.facts()}));
        json!({
            "in_config": is_in_config, "in_overrides": overrides.has_rule(&rule.name), "revision": revision(&rule),
            "rule": rule, "firings": record.firings, "last": last, "fault": fault, "warnings": warnings.next(),
        })
    });
    call::json(&json!({"rules": listed.collect::<Vec<_>>()}))
}

pub async fn checked_rule(call: &mut Call) -> Result<Rule, ApiError> {
    call.require_admin()?;
    let (rule, mut faults): (Rule, _) = (call::json_body(&mut call.request).await?, Faults::default());
    call.api.broker.with_engine(|engine| rule.check("", Some(engine), &mut faults));
    let rule = faults.finish(Some(rule)).map_err(ApiError::bad)?;
    call.api
        .broker
        .pipeline()
        .with_rules(|rules, context| {
            rule.check_channels(&|name| rules.alarms.outbox.channel(name).is_some())?;
            rule.doubts(context.engine).into_iter().next().map_or(Ok(()), Err)
        })
        .map_err(ApiError::bad)?;
    Ok(rule)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: Option<String>,
}

/// POST adds a rule. PUT replaces the one that the URL names, or else the one of the same name.
pub async fn save(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Replaced {
        name: Option<String>,
        /// It is replaced only if it still has this one.
        revision: Option<String>,
    }
    let (Replaced { name, revision: expected }, rule) = (call.parameters()?, checked_rule(&mut call).await?);
    let earlier = (call.request.method() == Method::PUT).then(|| name.unwrap_or_else(|| rule.name.clone()));
    let running = call.api.broker.pipeline().rules().into_iter();
    let of_config: BTreeMap<_, _> = running
        .filter(|(.., is_in_config)| *is_in_config)
        .map(|(rule, ..)| (rule.name.clone(), rule))
        .collect();
    let rename = earlier.clone().map(|from| Rename { from, to: rule.name.clone() });
    change(call, rename, move |draft, overrides| {
        let (conflict, keeps_name) = (
            |cause: String| Err(ApiError::new(StatusCode::CONFLICT, cause)),
            earlier.as_ref() == Some(&rule.name),
        );
        let present =
            overrides.rules.iter().chain(of_config.values()).find(|own| Some(&own.name) == earlier.as_ref());
        if expected.is_some() && expected != present.map(revision) {
            let change = if present.is_some() { "changed" } else { "renamed or deleted" };
            return conflict(format!(
                "this rule has been {change} since it was opened, so nothing was saved"
            ));
        } else if !keeps_name && (overrides.has_rule(&rule.name) || of_config.contains_key(&rule.name)) {
            return conflict(format!("there is a rule called `{}` already", rule.name));
        } else if !keeps_name && earlier.as_ref().is_some_and(|name| of_config.contains_key(name)) {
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
