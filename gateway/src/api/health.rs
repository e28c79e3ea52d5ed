//! `/api/health` and `/api/clients`.

use std::path::Path;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::call::{self, ApiError, ApiResult, Call};

const MAX_CLIENTS: usize = 200;

pub async fn get(Call { api, identity, .. }: Call) -> ApiResult {
    if !identity.is_admin
        && !["$SYS/#", "$SYS/tildemq/#"].iter().any(|filter| identity.rights.may_read(filter))
    {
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
    health["overrides_fault"] = json!(api.editing.lock().await.as_ref().filter(|_| identity.is_admin));
    // A failing disk can take long to answer.
    health["free_bytes"] = json!(tokio::task::spawn_blocking(|| free_bytes(&folder?)).await.ok());
    call::json(&health)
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
