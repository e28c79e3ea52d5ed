//! `/api/tags` and `/api/overrides`. A change is checked, then saved, and only then put into effect.

use std::path::Path;

use hyper::StatusCode;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::call::{self, ApiError, ApiResult, Call};
use crate::files;
use crate::http::reply;
use crate::overrides::{self, Draft, Overrides, Tagging};
use crate::rules::Rename;

const MAX_BYTES: usize = 2 << 20;

pub async fn tag(mut call: Call) -> ApiResult {
    call.require_admin()?;
    let tagging: Tagging = call::json_body(&mut call.request).await?;
    change(call, None, move |draft, _| draft.tag(&tagging).map_err(ApiError::bad)).await
}

pub fn show(call: &Call) -> ApiResult {
    call.require_admin()?;
    Ok(reply::text(StatusCode::OK, call.api.broker.overrides().text.clone()))
}

/// A line number would refer to a file that has not been written.
pub fn without_line(error: anyhow::Error) -> ApiError {
    let text = error.to_string();
    let cause = text.split_once(", line ").and_then(|(_, rest)| rest.split_once(": "));
    ApiError::bad(cause.map_or(&*text, |(_, cause)| cause))
}

/// Edits the overrides file as it is on disk now, so that changes made by hand are kept. `edit` also gets its parsed
/// contents.
pub async fn change(
    call: Call,
    rename: Option<Rename>,
    edit: impl FnOnce(&mut Draft, &Overrides) -> Result<(), ApiError> + Send + 'static,
) -> ApiResult {
    let api = call.api;
    // This runs to the end even if the client disconnects, so that the file and the running gateway agree.
    let work = move || {
        let (_editing, broker, path) =
            (api.editing.blocking_lock(), &api.broker, api.settings().overrides_path.clone());
        let name = path.as_deref().unwrap_or(Path::new(overrides::NAME));
        let parse = |text| {
            let (overrides, faults) = Overrides::parse(name, text)?;
            broker.with_engine(|engine| overrides.checked(faults, engine, false))
        };
        let unusable = |error: anyhow::Error| {
            ApiError::new(StatusCode::CONFLICT, format_args!("mend the overrides file first: {error:#}"))
        };
        let earlier = path
            .as_deref()
            .map_or_else(|| Ok((*broker.overrides()).clone()), |path| parse(overrides::read(path)?))
            .map_err(unusable)?;
        let mut draft = Draft::new(&earlier.text).map_err(unusable)?;
        edit(&mut draft, &earlier)?;
        let text = draft.text();
        if text.len() > MAX_BYTES.max(earlier.text.len()) {
            return Err(ApiError::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "the overrides would pass their limit of 2 MiB",
            ));
        }
        let changed = parse(text).map_err(without_line)?;
        path.iter()
            .try_for_each(|path| files::replace(path, changed.text.as_bytes()))
            .map_err(|error| ApiError::new(StatusCode::INSUFFICIENT_STORAGE, error))?;
        Handle::current().block_on(broker.prepare_for(&changed.rules));
        broker.pipeline().set_overrides(changed, rename);
        api.faults.lock().overrides = None;
        call::done()
    };
    spawn_blocking(work).await.map_err(ApiError::failed)?
}
