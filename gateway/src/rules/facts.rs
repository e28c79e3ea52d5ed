//! What a template can name: a delivery's keys and terms, and what the rule adds to them.

use anyhow::ensure;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde_json::Value;
use tildemq_plugin::introspection::{DeliveryKeys, Summary};

use super::template;
use crate::delivery::{Trigger, state_name};
use crate::notifications::Kind;
use crate::notifications::wording::{self, Clock};

/// The keys of the first release.
const FIRST_KEYS: &str =
    "rule state topic source time score values tags aggregate events matches context payload";
/// Rules that are older than these use them for terms, so a term goes first.
const LATER_KEYS: &str = "device reason result from rows device_name local_time epoch text";
/// No delivery has these.
const SUMMARY_KEYS: [&str; 4] = ["device_name", "local_time", "epoch", "text"];

fn is_among(keys: &str, name: &str) -> bool {
    keys.split(' ').any(|key| key == name)
}

pub struct Facts {
    pub all: Value,
    /// The terms that the site's own files answer, but for places.
    site_terms: Vec<String>,
}

impl Facts {
    pub fn new(trigger: &Trigger, rule: &str) -> Facts {
        let mut all = trigger.facts();
        (all["rule"], all["state"]) = (rule.into(), state_name(&trigger.delivery).unwrap_or("fired").into());
        let Some(summary) = &trigger.summary else { return Facts { all, site_terms: Vec::new() } };
        for (key, value) in
            of_summary(summary, kind(trigger)).into_iter().filter(|(_, value)| !value.is_null())
        {
            if all[key].is_null() {
                all[key] = value;
            }
        }
        let is_place = |term: &String| {
            summary.place.iter().any(|place| place.term == *term)
                || is_among("room floor building", &term.to_lowercase())
        };
        Facts { all, site_terms: summary.site_terms.iter().filter(|term| !is_place(term)).cloned().collect() }
    }

    pub fn look_up(&self, name: &str) -> Value {
        look_up(&self.all, name)
    }

    /// Whether a name in a topic's template stands for a whole topic that the site has given.
    pub fn is_site_topic(&self, name: &str, template: &str) -> bool {
        let term = name.strip_prefix("values.").unwrap_or(name);
        let is_own =
            |own: &String| own.eq_ignore_ascii_case(term) && self.all["values"][own] == self.look_up(name);
        self.site_terms.iter().any(is_own) && stands_for_topic(name, template)
    }
}

/// `alarms/{{label}}` has always been one level, whatever the label.
fn stands_for_topic(name: &str, template: &str) -> bool {
    name.to_lowercase().contains("topic")
        || template.starts_with("{{") && template::names(template).next() == Some(name)
}

pub fn may_have_site_topic(template: &str) -> bool {
    template::names(template).any(|name| !is_among(FIRST_KEYS, name) && stands_for_topic(name, template))
}

/// Only JSON has a delivery's `device` and `time`.
pub fn is_of_summary(name: &str, query: &str) -> bool {
    SUMMARY_KEYS.contains(&name) || is_among("device time", name) && query.to_lowercase().contains("format")
}

pub fn kind(trigger: &Trigger) -> Kind {
    match trigger.delivery.situation_state() {
        Some(_) if trigger.is_clearing() => Kind::Cleared,
        Some(_) => Kind::Fired,
        None if trigger.topic.is_empty() => Kind::Report,
        None => Kind::Match,
    }
}

fn of_summary(summary: &Summary, kind: Kind) -> [(&'static str, Value); 7] {
    let now = Timestamp::from_microsecond(summary.time).unwrap_or_default();
    let zone = TimeZone::fixed(Offset::from_seconds(summary.utc_offset).unwrap_or(Offset::UTC));
    let local_time = zone.to_datetime(now).strftime("%Y-%m-%d %H:%M:%S").to_string();
    [
        ("device", summary.device.clone().into()),
        ("device_name", summary.name.clone().or(summary.device.clone()).into()),
        ("reason", summary.reason.clone().into()),
        ("time", now.to_string().into()),
        ("local_time", local_time.into()),
        ("epoch", now.as_second().into()),
        ("text", (kind != Kind::Report).then(|| wording::line(kind, summary, &Clock { zone, now })).into()),
    ]
}

/// A term's value, or else a dotted path into the delivery. `null` where there is neither.
pub fn look_up(facts: &Value, name: &str) -> Value {
    let terms = facts["values"].as_object().into_iter().flatten();
    let by_term = terms.into_iter().find(|(term, _)| term.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let by_path = facts.pointer(&format!("/{}", name.replace('.', "/")));
    if is_among(LATER_KEYS, name) { by_term.or(by_path) } else { by_path.or(by_term) }
        .cloned()
        .unwrap_or_default()
}

/// What the first release refused, and so a config may be refused for: a name that is no key, and is nowhere in the query.
pub fn check_loosely(name: &str, query: &str) -> anyhow::Result<()> {
    let (term, key) =
        (name.strip_prefix("values.").unwrap_or(name).to_lowercase(), name.split('.').next().unwrap_or(name));
    let is_key = (is_among(FIRST_KEYS, key) || is_among(LATER_KEYS, key)) && !name.starts_with("values.");
    let keys = format!("{FIRST_KEYS} {LATER_KEYS}").replace(' ', "`, `");
    ensure!(
        !name.is_empty() && (is_key || query.to_lowercase().contains(&term) || query.contains('*')),
        "`{{{{{name}}}}}` is neither a term of the query nor one of `{keys}`"
    );
    Ok(())
}

/// Why no delivery of a query gives a name, if none does.
pub fn doubt(name: &str, given: &DeliveryKeys) -> Option<String> {
    let DeliveryKeys { keys, terms, is_report, can_clear, .. } = given;
    let added = [
        (true, "rule state time local_time epoch"),
        (!is_report, "device device_name text"),
        (*can_clear, "reason"),
    ];
    let added = added.into_iter().filter(|(is_given, _)| *is_given).flat_map(|(_, keys)| keys.split(' '));
    let keys: Vec<_> = added.chain(keys.iter().copied()).collect();
    let is_term =
        |is_it: &dyn Fn(&String) -> bool| terms.as_ref().is_none_or(|terms| terms.iter().any(is_it));
    let is_given = match name.strip_prefix("values.") {
        Some(wanted) => is_term(&|term| term == wanted || term.eq_ignore_ascii_case(name)),
        None => {
            keys.contains(&name.split('.').next().unwrap_or(name))
                || is_term(&|term| term.eq_ignore_ascii_case(name))
        }
    };
    let all: Vec<_> = terms.iter().flatten().map(String::as_str).chain(keys).collect();
    (!is_given)
        .then(|| format!("`{{{{{name}}}}}` would always be empty: this query gives `{}`", all.join("`, `")))
}
