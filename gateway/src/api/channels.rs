//! `/api/channels`. It shows nothing of a channel's address or login.

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::call::{self, ApiError, ApiResult, Call};

pub fn list(call: &Call) -> ApiResult {
    call.require_admin()?;
    let channels = call.api.broker.pipeline().rule_runner().alarms.outbox.describe(call::time);
    call::json(&json!({"channels": channels}))
}

pub async fn test(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        name: String,
    }
    call.require_admin()?;
    let Named { name } = call::json_body(&mut call.request).await?;
    let channel = call.api.broker.pipeline().rule_runner().alarms.outbox.channel(&name);
    let channel = channel.ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, format_args!("no [[channel]] is called `{name}`"))
    })?;
    channel.test().await.map_err(|cause| ApiError::new(StatusCode::BAD_GATEWAY, cause))?;
    call::done()
}
