//! `/api/relatedness`, `/api/quantities` and `/api/suggestions`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{self, ApiError, ApiResult, Call};
use super::device_view::with_device_view;

const TERM_BYTES: usize = 256;
const MAX_NAMES: usize = 300;
const MAX_VALUES: usize = 200;

pub fn relatedness(call: &Call) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Parameters {
        term1: String,
        term2: String,
        #[serde(default)]
        themes: String,
    }
    let Parameters { term1, term2, themes } = call.parameters()?;
    if [&term1, &term2].iter().any(|term| term.trim().is_empty())
        || [&term1, &term2, &themes].iter().any(|text| text.len() > TERM_BYTES)
    {
        return Err(ApiError::bad(format_args!(
            "`term1` and `term2` each need some text, and each parameter has at most {TERM_BYTES} bytes"
        )));
    }
    let themes: Vec<_> =
        themes.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect();
    let score = call.api.broker.with_engine(|engine| engine.related(&term1, &term2, &themes));
    // As `tildemq related` prints it.
    call::json(&json!({"relatedness": format!("{score:.2}").parse::<f64>().ok()}))
}

pub fn quantities(call: &Call) -> ApiResult {
    call::json(&json!({"quantities": call.api.broker.with_engine(|engine| engine.quantities())}))
}

#[derive(Default)]
struct Tally<'a> {
    devices: usize,
    values: BTreeMap<&'a str, usize>,
}

/// The words that this site's devices and files really have, the commonest first.
pub async fn suggestions(call: Call) -> ApiResult {
    let is_visible = call.visibility("#")?;
    with_device_view(&call, move |view| {
        let devices = view.devices(is_visible);
        let [mut quantities, mut fields, mut tags] = [(); 3].map(|()| BTreeMap::<&str, Tally<'_>>::new());
        for device in &devices {
            let own = || device.summaries().flat_map(|summary| summary.fields.iter());
            let places = [("floor", device.floor()), ("room", device.room())].into_iter().filter_map(|(name, text)| Some((name, text?)));
            let is_place = |name: &str| ["floor", "room"].iter().any(|place| name.eq_ignore_ascii_case(place));
            let texts = device.summaries().flat_map(|summary| &summary.texts).filter(|(name, _)| !is_place(name));
            let texts: BTreeSet<_> = texts.map(|(name, text)| (name.as_str(), text.as_str())).chain(places).collect();
            let names = own().filter(|field| field.quantity.is_none()).map(|field| field.name.as_str());
            count(&mut fields, names.chain(texts.iter().map(|(name, _)| *name)));
            count(&mut quantities, own().filter_map(|field| field.quantity.as_deref()));
            count(&mut tags, device.summaries().flat_map(|summary| &summary.tags).map(String::as_str));
            for (name, text) in texts {
                *fields.entry(name).or_default().values.entry(text).or_default() += 1;
            }
        }
        call::json(&json!({"devices": devices.len(), "quantities": ranked(quantities), "fields": ranked(fields), "tags": ranked(tags)}))
    })
    .await
}

fn count<'a>(tallies: &mut BTreeMap<&'a str, Tally<'a>>, names: impl Iterator<Item = &'a str>) {
    for name in names.collect::<BTreeSet<_>>() {
        tallies.entry(name).or_default().devices += 1;
    }
}

fn ranked(tallies: BTreeMap<&str, Tally<'_>>) -> Vec<Value> {
    let mut all: Vec<_> =
        tallies.into_iter().filter(|(name, _)| name.contains(char::is_alphabetic)).collect();
    tiny_sort::stable::sort_by_key(&mut all, |(_, tally)| std::cmp::Reverse(tally.devices));
    let entries = all.into_iter().take(MAX_NAMES).map(|(name, Tally { devices, values })| {
        let mut values: Vec<_> = values.into_iter().collect();
        tiny_sort::stable::sort_by_key(&mut values, |(_, count)| std::cmp::Reverse(*count));
        json!({"name": name, "devices": devices, "values": values.iter().take(MAX_VALUES).map(|(text, _)| text).collect::<Vec<_>>()})
    });
    entries.collect()
}
