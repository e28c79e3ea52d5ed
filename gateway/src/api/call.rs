//! One request to the API: its caller, parameters and body, and the response or error.

use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::Body;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tildemq_plugin::{QueryError, topic_matches};

use super::Api;
use super::logins::Identity;
use crate::http::Request;
use crate::http::reply::{self, Response};
use crate::topic;

const JSON_BYTES: usize = 256 << 10;
/// Serde's errors name Rust's types.
const TYPE_NAMES: [(&str, &str); 4] = [
    ("expected u8", "expected a whole number from 0 to 255"),
    ("expected u32", "expected a whole number from 0 to 4294967295"),
    ("expected i64", "expected a whole number"),
    ("expected f64", "expected a number"),
];

pub type ApiResult = Result<Response, ApiError>;

pub struct Call {
    pub api: Arc<Api>,
    pub identity: Identity,
    pub request: Request,
}

impl Call {
    pub fn parameters<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_urlencoded::from_str(self.request.uri().query().unwrap_or_default())
            .map_err(|error| ApiError::bad(format_args!("in the URL's parameters: {error}")))
    }

    pub fn require_admin(&self) -> Result<(), ApiError> {
        let error = || {
            ApiError::new(StatusCode::FORBIDDEN, "this needs an admin: a user in `admins` under [console]")
        };
        self.identity.is_admin.then_some(()).ok_or_else(error)
    }

    /// Runs work that reads every device with an engine of its own, on a blocking thread. It counts as a search.
    pub async fn with_own_engine<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.api.broker.recall_devices().await;
        let permit = self.api.searches.clone().acquire_owned().await.map_err(ApiError::failed)?;
        let work = move || {
            let _permit = permit;
            work()
        };
        tokio::task::spawn_blocking(work).await.map_err(ApiError::failed)?
    }

    /// A test for the topics that match a filter and that the caller may read.
    pub fn visibility(
        &self,
        topics: &str,
    ) -> Result<impl Fn(&str) -> bool + Clone + Send + Sync + use<>, ApiError> {
        topic::check_filter(topics).map_err(|fault| ApiError::bad(format_args!("`topics`: {fault}")))?;
        let (topics, rights) = (topics.to_owned(), self.identity.rights.clone());
        Ok(move |topic: &str| topic_matches(&topics, topic) && rights.may_read(topic))
    }
}

pub async fn body(request: &mut Request, most: usize) -> Result<Bytes, ApiError> {
    let too_large = || {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("the body is over the limit of {most} bytes"),
        )
    };
    if request.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    match Limited::new(request.body_mut(), most).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(ApiError::bad(format_args!("the body was cut short: {error}"))),
    }
}

pub async fn json_body<T: DeserializeOwned>(request: &mut Request) -> Result<T, ApiError> {
    parse_json(&tildemq_sources::text::decode(&body(request, JSON_BYTES).await?))
}

pub fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, ApiError> {
    serde_json::from_str(text).map_err(|error| {
        let plain =
            TYPE_NAMES.iter().fold(error.to_string(), |text, (name, words)| text.replace(name, words));
        ApiError::bad(format_args!("in the body's JSON: {plain}"))
    })
}

pub fn json(content: &impl Serialize) -> ApiResult {
    Ok(reply::typed(
        StatusCode::OK,
        "application/json",
        serde_json::to_vec(content).map_err(ApiError::failed)?,
    ))
}

/// A JSON object with some deliveries under one more key. A `Value` would sort their terms.
pub fn with_deliveries(object: &Value, key: &str, deliveries: &[Vec<u8>]) -> Result<Box<RawValue>, ApiError> {
    let (object, list) = (object.to_string(), deliveries.join(&b','));
    let text = format!("{{\"{key}\":[{}],{}", String::from_utf8_lossy(&list), &object[1..]);
    RawValue::from_string(text).map_err(ApiError::failed)
}

pub fn done() -> ApiResult {
    Ok(reply::text(StatusCode::NO_CONTENT, ""))
}

pub fn time(time: SystemTime) -> String {
    jiff::Timestamp::from_microsecond(crate::history::number_at(time)).unwrap_or_default().to_string()
}

pub struct ApiError {
    status: StatusCode,
    cause: String,
    /// The position of the error in a query.
    column: Option<usize>,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl Display) -> ApiError {
        ApiError { status, cause: format!("{cause:#}"), column: None }
    }

    pub fn bad(cause: impl Display) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn failed(cause: impl Display) -> ApiError {
        ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    pub fn no_route(method: &str, path: &str) -> ApiError {
        ApiError::new(
            StatusCode::NOT_FOUND,
            format_args!("there is no {method} /api/{path}; docs/api.md lists the routes"),
        )
    }

    pub fn into_response(self) -> Response {
        let mut content = json!({"error": self.cause});
        if let Some(column) = self.column {
            content["column"] = column.into();
        }
        let response = reply::typed(self.status, "application/json", content.to_string());
        if self.status == StatusCode::UNAUTHORIZED { reply::challenge(response) } else { response }
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> ApiError {
        ApiError { column: Some(error.column()), ..ApiError::bad(error) }
    }
}
