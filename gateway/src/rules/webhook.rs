//! One try of a webhook call, and what its answer means.

use std::time::Duration;

use hyper::header::{DATE, RETRY_AFTER};
use hyper::{HeaderMap, Request, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use super::Post;
use crate::web;

const TIMEOUT: Duration = Duration::from_secs(10);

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
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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
