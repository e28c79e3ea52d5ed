//! `/api/site` and `/api/site/trial`: the site's files, and uploading one.

use std::time::SystemTime;

use bytes::Bytes;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::{Site, Source};
use tokio::task::spawn_blocking;

use super::call::{self, ApiError, ApiResult, Call};
use super::device::Listing;
use super::device_view::{DeviceView, EngineSnapshot};
use crate::broker::Broker;
use crate::input::Input;
use crate::rules::Rule;
use crate::site::Upload;

const MAX_BYTES: usize = 8 << 20;
const LISTED_ROWS: usize = 200;
const LISTED_UNPLACED: usize = 20;

async fn read_file(call: &mut Call) -> Result<(String, Source, Bytes), ApiError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        name: String,
    }
    call.require_admin()?;
    let (Named { name }, bytes) = (call.parameters()?, call::body(&mut call.request, MAX_BYTES).await?);
    let parse = move || Upload::parse(&name, &bytes).map(|source| (name, source, bytes));
    // A parser's bug must cost only the file.
    spawn_blocking(parse).await.map_err(|_| ApiError::bad("the file is damaged"))?.map_err(ApiError::bad)
}

pub async fn get(call: Call) -> ApiResult {
    call.require_admin()?;
    let api = call.api.clone();
    call.with_own_engine(move || {
        let uploaded =
            api.site.with_sources(|sources| sources.upload.file.as_ref().map(|(name, _)| name.clone()));
        let mut described = describe(&api.broker, None, None)?;
        (described["uploaded"], described["faults"]) = (uploaded.into(), api.site.faults().into());
        call::json(&described)
    })
    .await
}

pub async fn trial(mut call: Call) -> ApiResult {
    let ((name, source, _), api) = (read_file(&mut call).await?, call.api.clone());
    call.with_own_engine(move || {
        let site = api.site.with_sources(|sources| sources.site_with(Some(&source)));
        call::json(&describe(&api.broker, Some(site), Some(&name))?)
    })
    .await
}

pub async fn put(mut call: Call) -> ApiResult {
    let file = read_file(&mut call).await?;
    replace(call, Some(file)).await
}

pub async fn delete(call: Call) -> ApiResult {
    call.require_admin()?;
    replace(call, None).await
}

async fn replace(Call { api, .. }: Call, file: Option<(String, Source, Bytes)>) -> ApiResult {
    let work = move || {
        let (_editing, mut outcome) = (api.editing.blocking_lock(), Ok(()));
        api.site.change(|sources, _| {
            outcome = sources.upload.replace(file);
            outcome.is_ok()
        });
        outcome.map_err(|error| ApiError::new(StatusCode::INSUFFICIENT_STORAGE, error))
    };
    spawn_blocking(work).await.map_err(ApiError::failed)??;
    call::done()
}

/// How a site is read, by default the present one: where its devices are, and which of those that have been heard it
/// leaves without a room, and which rules name a place that it lacks. With `file`, only that one's devices are listed.
fn describe(broker: &Broker, site: Option<Site>, file: Option<&str>) -> Result<Value, ApiError> {
    let (revision, mut snapshot) = EngineSnapshot::of(broker)?;
    if let Some(site) = site {
        snapshot.engine.set_site(site);
    }
    let mut described: Value =
        serde_json::from_slice(&snapshot.engine.site().describe()).map_err(ApiError::failed)?;
    let all = described["devices"].take();
    let own = all.as_array().into_iter().flatten().filter(|one| file.is_none_or(|file| one["file"] == file));
    let names: Vec<_> = own.filter_map(|one| one["name"].as_str()).collect();
    described["rows"] = names.iter().take(LISTED_ROWS).map(|name| row(&mut snapshot, name)).collect();
    described["devices"] = names.len().into();

    let mut view = DeviceView::new(revision, snapshot);
    view.load(broker);
    let heard = view.devices(|_| true);
    let mut unplaced = Listing::<LISTED_UNPLACED>::default();
    for device in heard.iter().filter(|device| device.room().is_none()) {
        unplaced.add(|| device.label());
    }
    (described["heard"], described["unplaced"]) = (heard.len().into(), json!(unplaced));
    let is_lost = |rule: &Rule| {
        let warnings = view.snapshot.engine.warnings(&rule.query, |_| true);
        !heard.is_empty() && warnings.iter().any(|warning| ["room", "floor"].contains(&&*warning.term))
    };
    let rules = broker.pipeline().rules();
    described["lost_rules"] =
        rules.into_iter().map(|(rule, ..)| rule).filter(is_lost).map(|rule| rule.name).collect();
    Ok(described)
}

/// Reads a message that names the device, so that the places are found as they will be for its real ones.
fn row(snapshot: &mut EngineSnapshot, name: &str) -> Value {
    let payload = json!({"device": name, "value": 0}).to_string();
    let input = Input {
        topic: name,
        payload: payload.as_bytes(),
        themes: &[],
        client: "",
        retain: false,
        arrival: SystemTime::now(),
        original_topic: None,
        has_source_apart: false,
    };
    let event = snapshot.engine.replay(snapshot.any, &input.message());
    let place = |kind: &str| event.parts().find_map(|part| part.place(kind));
    let called = event.parts().find_map(|part| part.name().map(String::from));
    json!({"device": name, "name": called, "room": place("room"), "floor": place("floor")})
}
