//! `/api/sparql`: the query operation of the SPARQL 1.1 protocol.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime};

use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};

use super::call::{self, ApiError, ApiResult, Call};
use crate::broker::Broker;
use crate::devices::{LastMessage, present};
use crate::history::{Entry, number_at};
use crate::http::reply;
use crate::input::Input;
use crate::sparql::{Failure, MAX_QUERY_BYTES, Question, READ_ONLY, Start, is_event};
use crate::time_parsing;

/// Stock clients add their own, such as `format`, so unknown ones are passed over.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    async fn of(call: &mut Call) -> Result<Parameters, ApiError> {
        let mut all: Vec<(String, String)> = call.parameters()?;
        if call.request.method() == Method::POST {
            let content_type = media_types(call, header::CONTENT_TYPE).into_iter().next().unwrap_or_default();
            // Any byte of a form may be escaped.
            let body = call::body(&mut call.request, 4 * MAX_QUERY_BYTES).await?;
            match content_type.as_str() {
                "application/sparql-query" => {
                    all.push(("query".into(), tildemq_sources::text::decode(&body)))
                }
                "application/sparql-update" => all.push(("update".into(), String::new())),
                "application/x-www-form-urlencoded" => {
                    all.extend(serde_urlencoded::from_bytes::<Vec<_>>(&body).map_err(ApiError::bad)?)
                }
                _ => {
                    let cause = "post a query as application/sparql-query, or as a form with `query`";
                    return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
                }
            }
        }
        Ok(Parameters(all))
    }

    fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value.clone()).collect()
    }

    fn one(&self, name: &str) -> Result<Option<String>, ApiError> {
        let mut all = self.all(name);
        if all.len() > 1 {
            Err(ApiError::bad(format_args!("`{name}` is given twice")))
        } else {
            Ok(all.pop())
        }
    }

    /// `None` asks for the latest samples.
    fn times(&self) -> Result<Option<RangeInclusive<i64>>, ApiError> {
        let time = |name: &str| {
            let parse = |text: String| {
                time_parsing::parse(&text).map_err(|fault| ApiError::bad(format_args!("`{name}`: {fault}")))
            };
            self.one(name)?.map(parse).transpose()
        };
        match (time("since")?, time("until")?) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(ApiError::bad("`until` needs a `since`")),
            (Some(since), Some(until)) if until < since => Err(ApiError::bad("`until` is before `since`")),
            (Some(since), until) => {
                Ok(Some(number_at(since)..=number_at(until.unwrap_or_else(SystemTime::now))))
            }
        }
    }
}

/// Those of a header, the most wanted first.
fn media_types(call: &Call, name: header::HeaderName) -> Vec<String> {
    let lists = call.request.headers().get_all(name).iter().filter_map(|value| value.to_str().ok());
    let weigh = |item: &str| {
        let weight = item
            .split(';')
            .find_map(|parameter| parameter.trim().strip_prefix("q=")?.parse().ok())
            .unwrap_or(1.0);
        (weight, item.split(';').next().unwrap_or_default().trim().to_lowercase())
    };
    let mut all: Vec<(f32, _)> =
        lists.flat_map(|list| list.split(',')).map(weigh).filter(|(weight, _)| *weight > 0.0).collect();
    tiny_sort::stable::sort_by(&mut all, |a, b| b.0.total_cmp(&a.0));
    all.into_iter().map(|(_, media_type)| media_type).collect()
}

pub async fn answer(mut call: Call) -> ApiResult {
    let parameters = Parameters::of(&mut call).await?;
    if !parameters.all("update").is_empty() {
        return Err(ApiError::bad(READ_ONLY));
    }
    let query = parameters.one("query")?.ok_or_else(|| ApiError::bad("give the `query`"))?;
    let (times, accepted, broker) =
        (parameters.times()?, media_types(&call, header::ACCEPT), call.api.broker.clone());
    let is_visible = call.visibility(parameters.one("topics")?.as_deref().unwrap_or("#"))?;
    let sees_whole_site = call.identity.rights.may_read_all("#");
    let (graphs, limits) = (
        ["default-graph-uri", "named-graph-uri"].map(|name| parameters.all(name)),
        broker.pipeline().sparql_limits(),
    );
    let start = Start { query, limits, is_latest: times.is_none(), window: None, graphs };
    broker.recall_devices().await;
    let permit = call.api.sparql.clone().acquire_owned().await.map_err(ApiError::failed)?;
    let work = move || {
        let (_permit, question) = (permit, Question::new(start, sees_whole_site)?);
        ask(&broker, question, times, &is_visible, limits.seconds, accepted)
    };
    let (content_type, body) = tokio::task::spawn_blocking(work).await.map_err(ApiError::failed)?.map_err(
        |failure| match failure {
            Failure::Refused(_) => ApiError::bad(failure),
            Failure::OverLimit(_) => ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, failure),
            Failure::Broken(_) => ApiError::failed(failure),
        },
    )?;
    let mut response = reply::text(StatusCode::OK, body);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::try_from(content_type).map_err(ApiError::failed)?);
    Ok(reply::with(response, header::VARY, "Accept"))
}

fn ask(
    broker: &Broker,
    mut question: Question,
    times: Option<RangeInclusive<i64>>,
    is_visible: &dyn Fn(&str) -> bool,
    seconds: u32,
    accepted: Vec<String>,
) -> Result<(String, String), Failure> {
    let (mut engine, deadline) = (
        broker.with_engine(|engine| engine.snapshot())(),
        Instant::now() + Duration::from_secs(seconds.into()),
    );
    let mut add = |input: &Input<'_>| match () {
        _ if Instant::now() > deadline => Err(Failure::OverLimit(format!(
            "reading the events was stopped at the limit of {seconds} s (limits.sparql_seconds); ask for a shorter time or fewer topics"
        ))),
        _ if is_event(input) && is_visible(input.topic) => {
            question.add(&engine.read_stored(&input.message()), input)
        }
        _ => Ok(()),
    };
    match times {
        Some(times) => {
            let mut archive = broker.archive();
            let ordered_after = broker.pipeline().history().ordered_after;
            archive.each_entry(times, ordered_after, |entry: &Entry<'_>| add(&entry.input(&entry.tags())))?;
        }
        None => {
            let (last, retained) = broker.last_messages();
            let messages =
                (last.iter().filter_map(LastMessage::entry), retained.iter().map(|kept| kept.input()));
            present::with_inputs(messages, |inputs| inputs.iter().try_for_each(add))?;
        }
    }
    question.answer(&engine, accepted)
}
