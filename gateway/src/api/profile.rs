//! A device's corrections, as a profile for its model.

use hyper::StatusCode;
use serde::Deserialize;
use tildemq_plugin::introspection::ProfileDraft;

use super::call::{ApiError, ApiResult, Call};
use super::device_view::with_device_view;
use crate::http::reply;

pub async fn get(call: Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        device: String,
    }
    let (Named { device: id }, is_visible) = (call.parameters()?, call.visibility("#")?);
    with_device_view(&call, move |view| {
        let device = view.devices(is_visible).into_iter().find(|device| device.id() == id);
        let device =
            device.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no such device has been heard"))?;
        let mut draft = ProfileDraft::default();
        for (last, summary) in &device.messages {
            view.snapshot.read_part(last, summary, |part| draft.add(part));
        }
        let text = draft.finish(&id).ok_or_else(|| ApiError::bad("no field of this device is corrected"))?;
        Ok(reply::text(StatusCode::OK, text))
    })
    .await
}
