//! The console's own files, which are compiled in as they were written.

use hyper::{Method, StatusCode};

use super::call::{ApiError, ApiResult};
use crate::http::{Request, reply};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "action-form.js",
    "alarm-list.js",
    "alarms.js",
    "answer.js",
    "api.js",
    "app.js",
    "attention.js",
    "base.css",
    "bindings.js",
    "building.css",
    "chart.css",
    "chart.js",
    "completion.js",
    "correction.js",
    "device-changes.js",
    "device-message.js",
    "device.js",
    "devices.js",
    "dialog.js",
    "dom.js",
    "drafts.js",
    "floors.js",
    "frame.css",
    "health.js",
    "hours.js",
    "icon.svg",
    "index.html",
    "labels.js",
    "login.js",
    "matches.js",
    "overview.js",
    "pages.css",
    "problems.js",
    "query-box.js",
    "query-text.js",
    "query.js",
    "question-form.js",
    "questions.js",
    "review.js",
    "room.js",
    "rule-editor.js",
    "rule-form.js",
    "rule-trial.js",
    "rules.js",
    "scales.js",
    "site.js",
    "snippet-text.js",
    "snippets.js",
    "steady.js",
    "toast.js",
    "trend.js",
    "usage.js",
    "welcome.js",
    "words.js",
];

pub fn get(request: &Request) -> ApiResult {
    let name = Some(request.uri().path().trim_start_matches('/'))
        .filter(|name| !name.is_empty())
        .unwrap_or("index.html");
    let found = FILES
        .iter()
        .find(|(own, _)| *own == name)
        .filter(|_| [Method::GET, Method::HEAD].contains(request.method()));
    let (_, content) = found.ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "there are the console at /, /api/, /metrics and /healthz")
    })?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(reply::typed(StatusCode::OK, content_type, *content))
}
