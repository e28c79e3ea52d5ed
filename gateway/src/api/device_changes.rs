//! What an admin can do to a device: forget it, rename it, join it to another, or split it.

use std::time::SystemTime;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::call::{self, ApiError, ApiResult, Call};
use super::changes::change;
use super::device::Device;
use super::device_view::with_device_view;
use crate::overrides::Draft;

async fn find(call: &Call, device: &str) -> Result<Device, ApiError> {
    let device = device.to_owned();
    with_device_view(call, move |view| {
        let unknown =
            || ApiError::new(StatusCode::NOT_FOUND, format_args!("no device `{device}` has been heard"));
        view.devices(|_| true).into_iter().find(|own| own.id() == device).ok_or_else(unknown)
    })
    .await
}

pub async fn forget(call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        device: String,
    }
    call.require_admin()?;
    let (Named { device }, broker) = (call.parameters()?, call.api.broker.clone());
    let (found, id) = (find(&call, &device).await?, device.clone());
    let time = call::time(SystemTime::now());
    let done =
        change(call, None, move |draft, _| draft.forget_device(&id, &time).map_err(ApiError::bad)).await?;
    broker.pipeline().forget_device(&device, &found.own_kinds, &found.sources());
    Ok(done)
}

pub async fn rename(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Renaming {
        device: String,
        /// `null` takes the admin's name away. It must be there.
        name: Value,
    }
    call.require_admin()?;
    let Renaming { device, name } = call::json_body(&mut call.request).await?;
    if !name.is_null() && !name.is_string() {
        return Err(ApiError::bad("`name` is a text, or null"));
    }
    find(&call, &device).await?;
    change(call, None, move |draft, _| draft.rename_device(&device, name.as_str()).map_err(ApiError::bad))
        .await
}

pub async fn join(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Joining {
        device: String,
        into: String,
    }
    call.require_admin()?;
    let Joining { device, into } = call::json_body(&mut call.request).await?;
    find(&call, &device).await?;
    find(&call, &into).await?;
    change(call, None, move |draft, _| draft.join_device(&device, &into).map_err(ApiError::bad)).await
}

pub async fn split(mut call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Splitting {
        device: String,
        #[serde(default)]
        topics: Vec<String>,
        #[serde(default)]
        fields: Vec<String>,
        into: Option<String>,
    }
    call.require_admin()?;
    let Splitting { device, topics, fields, into } = call::json_body(&mut call.request).await?;
    if into.is_some() && (topics.is_empty() || !fields.is_empty()) {
        return Err(ApiError::bad("`into` goes with `topics`, and without `fields`"));
    }
    let found = find(&call, &device).await?;
    let own_topics: Vec<String> = found.topics().into_iter().map(String::from).collect();
    let has = |path: &&String| {
        !path.is_empty()
            && found.summaries().flat_map(|own| own.fields.iter()).any(|field| field.path == **path)
    };
    if let Some(topic) = topics.iter().find(|topic| !own_topics.contains(topic)) {
        return Err(ApiError::bad(format_args!("the device has no topic `{topic}`")));
    } else if let Some(path) = fields.iter().find(|path| !has(path)) {
        return Err(ApiError::bad(format_args!("the device has no field `{path}`")));
    }
    let edit = move |draft: &mut Draft| match (topics.first(), fields.is_empty()) {
        (None, true) => draft.undo_joins_and_splits(&device, &own_topics),
        (None, false) => draft.split_by_fields(&own_topics, &fields),
        (Some(_), false) => draft.split_by_fields(&topics, &fields),
        (Some(first), true) => draft.move_topics(&topics, into.as_ref().unwrap_or(first)),
    };
    change(call, None, move |draft, _| edit(draft).map_err(ApiError::bad)).await
}
