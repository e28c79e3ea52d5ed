//! One write of line protocol, and what each store's answer means.

use std::io::Write;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use hyper::{HeaderMap, Request, Response, StatusCode, Uri};

use crate::{web, webhook};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CAUSE_BYTES: usize = 300;
/// What InfluxDB 1, 2 and 3 and VictoriaMetrics say of a line, as opposed to the request.
const ABOUT_LINES: [&str; 5] = [
    "unable to parse",
    "line protocol pars",
    "incorrect influx line",
    "too long line",
    "field type conflict",
];

#[derive(Debug, PartialEq)]
pub enum Answer {
    Taken,
    /// It has stored all lines but so many.
    TakenInPart {
        refused: usize,
        cause: String,
    },
    /// It has stored none. Without `names_lines`, the fault may be the request's.
    Refused {
        cause: String,
        names_lines: bool,
    },
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
}

pub async fn write(url: &Uri, headers: &HeaderMap, lines: &[Bytes]) -> Answer {
    let exchange = async {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(3));
        gzip.write_all(&lines.concat())?;
        let mut request = Request::post(url)
            .header(CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(CONTENT_ENCODING, "gzip")
            .header(USER_AGENT, webhook::USER_AGENT)
            .extension(web::ReadBody)
            .body(Bytes::from(gzip.finish()?).into())?;
        request.headers_mut().extend(headers.clone());
        tokio::time::timeout(TIMEOUT, web::send(request)).await.ok().context("it did not answer in time")?
    };
    match exchange.await {
        Ok(response) => read(&response),
        Err(error) => Answer::Failed { cause: format!("{error:#}"), retry_after: None },
    }
}

fn read(response: &Response<Bytes>) -> Answer {
    let (status, body) = (response.status(), String::from_utf8_lossy(response.body()));
    let cause =
        format!("the answer is {status}: {:?}", body[..body.floor_char_boundary(MAX_CAUSE_BYTES)].trim());
    let is_page =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    match status {
        // InfluxDB 2 answers any unknown path with its start page.
        _ if status.is_success() && is_page && !body.is_empty() => Answer::Failed {
            cause: "the answer is a web page, so check the URL's path".into(),
            retry_after: None,
        },
        _ if status.is_success() => Answer::Taken,
        StatusCode::PAYLOAD_TOO_LARGE => Answer::Refused { cause, names_lines: false },
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY if body.contains("partial write") => {
            let digits = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
            let dropped = body.rsplit_once("dropped=").and_then(|(_, rest)| digits(rest)).unwrap_or(0);
            let listed = body.matches("unable to parse").count() + body.matches("\"line_number\"").count();
            Answer::TakenInPart { refused: listed.saturating_add(dropped).max(1), cause }
        }
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
            Answer::Refused { cause, names_lines: ABOUT_LINES.iter().any(|words| body.contains(words)) }
        }
        _ => Answer::Failed { cause, retry_after: webhook::retry_after(response.headers()) },
    }
}
