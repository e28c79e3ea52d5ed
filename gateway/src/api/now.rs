//! `/api/now`: the table of the present.

use hyper::StatusCode;
use serde::Deserialize;

use super::call::{ApiError, ApiResult, Call};
use crate::http::reply;
use crate::rules::every_topic;
use crate::tables::Sheet;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    query: String,
    #[serde(default = "every_topic")]
    topics: String,
    #[serde(default)]
    format: Format,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
    Table,
}

pub async fn get(call: Call) -> ApiResult {
    let Parameters { query, topics, format } = call.parameters()?;
    let (is_visible, broker) = (call.visibility(&topics)?, call.api.broker.clone());
    broker.with_engine(|engine| engine.check_table(&query))?;
    let work = move || {
        let table = broker.present(&query, is_visible)?;
        let (mut sheet, mut text) = (Sheet::default(), Vec::new());
        let mut fill = || serde_json::from_slice(&table.payload).map(|table| sheet.add(&table, None));
        let (content_type, body) = match format {
            Format::Json => (table.content_type.unwrap_or("application/json"), table.payload),
            _ if fill().is_err() => return Err(ApiError::bad("`format` does not go with the query's own")),
            Format::Csv => (
                "text/csv; charset=utf-8",
                sheet.write_csv(&mut text).map(|()| text).map_err(ApiError::failed)?,
            ),
            Format::Table => (
                "text/plain; charset=utf-8",
                sheet.write_text(&mut text).map(|()| text).map_err(ApiError::failed)?,
            ),
        };
        Ok(reply::typed(StatusCode::OK, content_type, body))
    };
    call.with_own_engine(work).await
}
