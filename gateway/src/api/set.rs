//! `/api/set`: one command, in the caller's own words and within their rights.

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use tildemq_plugin::control::Target;

use super::call::{self, ApiError, ApiResult, Call};
use crate::control::{Manner, Order, describe};
use crate::http::reply;
use crate::rules::{every_topic, value_text};

const FORBIDDEN: &str = "you may not write its command topic";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    set: String,
    to: Value,
    #[serde(default = "every_topic")]
    topics: String,
    /// Nothing is sent.
    #[serde(default)]
    trial: bool,
}

/// The points that `set` means among the topics that the caller may read. With a rule's query, those in any of its groups.
pub async fn targets(
    call: &Call,
    (set, to): (&str, String),
    topics: &str,
    rule: Option<&str>,
) -> Result<Vec<Target>, ApiError> {
    let (sees, broker, set, rule) =
        (call.visibility(topics)?, call.api.broker.clone(), set.to_owned(), rule.map(String::from));
    broker.recall_devices().await;
    let permit = call.api.searches.clone().acquire_owned().await.map_err(ApiError::failed)?;
    let find = move || (broker.targets((&set, &to), rule.as_deref(), &sees), drop(permit)).0;
    tokio::task::spawn_blocking(find).await.map_err(ApiError::failed)?.map_err(ApiError::bad)
}

pub async fn post(mut call: Call) -> ApiResult {
    let Given { set, to, topics, trial } = call::json_body(&mut call.request).await?;
    let mut targets = targets(&call, (&set, value_text(&to)), &topics, None).await?;
    for Target { outcome, .. } in &mut targets {
        if outcome.as_ref().is_ok_and(|(point, ..)| !call.identity.rights.may_write(&point.encoding.topic)) {
            *outcome = Err(FORBIDDEN.into());
        }
    }
    if trial {
        return call::json(&describe(&mut targets.iter()));
    }
    call.api.broker.pipeline().operate(|rules, context| {
        let order = Order { rule: "", wall: context.time.wall, now: context.time.uptime };
        for target in targets.iter_mut().filter(|target| target.outcome.is_ok()) {
            if let Err(error) = rules.control.command(target, &Manner::ByPerson, order) {
                target.outcome = Err(error.to_string());
            }
        }
    });
    let (mut answer, count) =
        (describe(&mut targets.iter()), targets.iter().filter(|target| target.outcome.is_ok()).count());
    let (status, cause) = match targets.iter().find_map(|target| target.outcome.as_ref().err()) {
        _ if count > 0 => {
            let user = call.identity.login.user().unwrap_or("an anonymous caller");
            tracing::info!("{user:?} has set {set:?} to {to} on {count} points");
            call.api.broker.store().commit().await;
            return call::json(&answer);
        }
        None => (
            StatusCode::NOT_FOUND,
            format!("`{set}` binds no point that you may read, and that takes such a value"),
        ),
        Some(cause) if cause == FORBIDDEN => (StatusCode::FORBIDDEN, format!("nothing was sent: {cause}")),
        Some(cause) => (StatusCode::CONFLICT, format!("nothing was sent: {cause}")),
    };
    answer["error"] = cause.into();
    Ok(reply::typed(status, "application/json", answer.to_string()))
}
