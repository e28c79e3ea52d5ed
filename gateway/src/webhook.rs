//! One try of a webhook call, and what its answer means.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::header::{DATE, RETRY_AFTER};
use hyper::{HeaderMap, Request, StatusCode, Uri};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::web;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(86_400);
/// How long a call is tried: long enough for a weekend.
pub const MAX_WAIT: Duration = Duration::from_secs(3 * 86_400);

pub const USER_AGENT: &str = concat!("tildemq/", env!("CARGO_PKG_VERSION"));

pub struct Post {
    pub url: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Failure {
    pub cause: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    Never,
    /// The receiver is down or busy, and may have said for how long.
    Later(Option<Duration>),
    /// The receiver has failed on this call, and may take others.
    AfterOthers,
}

impl Retry {
    /// The pause before the next try, after so many earlier failures.
    pub fn pause(self, failures: u32) -> Duration {
        let asked =
            if let Retry::Later(Some(pause)) = self { pause.min(MAX_RETRY_AFTER) } else { Duration::ZERO };
        asked.max(MAX_PAUSE.min(Duration::from_secs(1 << failures.min(6))))
    }
}

/// The error does not repeat it, since it may hold a secret.
pub fn url(text: &str) -> anyhow::Result<Uri> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let url = url.context("a webhook is an http:// or https:// URL")?;
    ensure!(
        url.authority().is_none_or(|authority| !authority.as_str().contains('@')),
        "give a login as `headers = {{ Authorization = \"...\" }}`, or in a channel as `user` and `password`"
    );
    Ok(url)
}

pub async fn post(Post { url, headers, body }: Post) -> Result<(), Failure> {
    let host = url.host().unwrap_or_default().to_owned();
    let failure = |cause: String, retry| Failure { cause: format!("{host}: {cause}"), retry };
    let mut request =
        Request::post(url).body(body.into()).map_err(|error| failure(error.to_string(), Retry::Never))?;
    *request.headers_mut() = headers;
    let answer = tokio::time::timeout(TIMEOUT, web::send(request))
        .await
        .map_err(|_| failure(format!("it took more than {TIMEOUT:?}"), Retry::Later(None)))?
        .map_err(|error| failure(format!("{error:#}"), Retry::Later(None)))?;
    let retry = match (answer.status(), retry_after(answer.headers())) {
        (status, _) if status.is_success() => return Ok(()),
        (StatusCode::INTERNAL_SERVER_ERROR, None) => Retry::AfterOthers,
        (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, pause) => Retry::Later(pause),
        (status, pause) if status.is_server_error() => Retry::Later(pause),
        _ => Retry::Never,
    };
    Err(failure(format!("the answer is {}", answer.status()), retry))
}

/// RFC 9110, 10.2.3: seconds or a date. A date is read by the receiver's own clock, since ours may be wrong.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text: &str| DateTimeParser::new().parse_timestamp(text).ok();
    let asked = text(RETRY_AFTER)?;
    asked.parse().ok().map(Duration::from_secs).or_else(|| {
        let now = text(DATE).and_then(date).unwrap_or_else(Timestamp::now);
        date(asked)?.duration_since(now).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_receivers_clock() {
        for (asked, expected) in [
            ("120", Some(120)),
            ("Fri, 31 Dec 1999 23:59:59 GMT", Some(59)),
            ("Fri, 31 Dec 1999 23:58:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let headers = [(DATE, "Fri, 31 Dec 1999 23:59:00 GMT"), (RETRY_AFTER, asked)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(retry_after(&headers), expected.map(Duration::from_secs), "{asked}");
        }
    }
}
