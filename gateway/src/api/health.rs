//! `/api/health` and `/api/clients`.

use std::path::Path;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{self, ApiError, ApiResult, Call};
use super::logins::Identity;
use super::{Api, rules};
use crate::metrics::Metric;

const MAX_CLIENTS: usize = 200;

/// Why the gateway's files are not in effect as they are on the disk.
#[derive(Default)]
pub struct FileFaults {
    pub overrides: Option<String>,
    /// The config, or a file that it names, when it was last reloaded.
    pub reload: Option<String>,
}

pub fn may_see(identity: &Identity) -> bool {
    identity.is_admin || ["$SYS/#", "$SYS/tildemq/#"].iter().any(|filter| identity.rights.may_read(filter))
}

pub async fn get(Call { api, identity, .. }: Call) -> ApiResult {
    if !may_see(&identity) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this needs an admin, or a user who may read $SYS/tildemq/#",
        ));
    }
    let mut health = api.broker.pipeline().status();
    let metrics = api.broker.pipeline().metrics();
    let folder = api.settings().data_folder.clone();
    let readable =
        metrics.iter().filter(|metric| identity.is_admin || identity.rights.may_read(&metric.topic()));
    health["figures"] = readable.map(|metric| (metric.path(), metric.value())).collect();
    health["storage_fault"] = json!(api.broker.store().fault());
    health["overrides_fault"] = json!(api.faults.lock().overrides.as_ref().filter(|_| identity.is_admin));
    let mut problems = problems(&api, &metrics);
    if !identity.is_admin {
        // They may name hosts, files and rules.
        problems.iter_mut().for_each(|problem| (problem["name"], problem["cause"]) = Default::default());
    }
    health["problems"] = problems.into();
    // A failing disk can take long to answer.
    health["free_bytes"] = json!(tokio::task::spawn_blocking(|| free_bytes(&folder?)).await.ok());
    call::json(&health)
}

/// All that is failing now.
fn problems(api: &Api, metrics: &[Metric]) -> Vec<Value> {
    let (broker, mut all) = (&api.broker, Vec::new());
    let mut add =
        |kind: &str, name: Value, cause: Value| all.push(json!({"kind": kind, "name": name, "cause": cause}));
    let faults = {
        let FileFaults { overrides, reload } = &*api.faults.lock();
        [("storage", broker.store().fault()), ("overrides", overrides.clone()), ("reload", reload.clone())]
    };
    for (kind, cause) in faults.into_iter().filter(|(_, cause)| cause.is_some()) {
        add(kind, Value::Null, cause.into());
    }
    for cause in api.site.faults() {
        add("site", Value::Null, cause.into());
    }
    let rules = broker.pipeline().rules();
    for (rule, record, _) in rules {
        if let Some(mut fault) =
            rules::fault(broker, &rule, &record).filter(|fault| fault["recovered"].is_null())
        {
            add("rule", rule.name.into(), fault["cause"].take());
        }
    }
    let channels = broker.pipeline().rule_runner().alarms.outbox.describe(call::time);
    for mut channel in channels.into_iter().filter(|channel| !channel["fault"].is_null()) {
        add("channel", channel["name"].take(), channel["fault"]["cause"].take());
    }
    for metric in metrics.iter().filter(|metric| metric.value() > 0) {
        if let Metric::Of("sparql", name, _) = metric {
            add("sparql", name.as_str().into(), Value::Null);
        }
    }
    all.extend(broker.pipeline().bridge_queues().problems());
    all
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> Option<u128> {
    let disk = nix::sys::statvfs::statvfs(folder).ok()?;
    Some(u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> Option<u128> {
    None
}

pub fn clients(call: &Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Page {
        #[serde(default)]
        search: String,
        limit: Option<usize>,
    }
    call.require_admin()?;
    let Page { search, limit } = call.parameters()?;
    let (found, clients) = call.api.broker.clients(search.trim(), limit.unwrap_or(50).min(MAX_CLIENTS));
    call::json(&json!({"found": found, "clients": clients}))
}
