//! `/api/alarms`: the list, the log, and acknowledging and shelving.

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tildemq_plugin::introspection::Summary;

use super::call::{self, ApiError, ApiResult, Call};
use super::device::is_in;
use super::logins::Identity;
use crate::alarms::{Alarm, Entry, Event, Operation, Signature, Subject};
use crate::history::time_at;
use crate::notifications::Kind;
use crate::notifications::wording::{self, Clock};

const USUAL_LIMIT: usize = 200;
const MAX_LIMIT: usize = 1_000;
const MAX_SHELF_SECONDS: u32 = 31 * 86_400;
const MAX_NOTE_BYTES: usize = 256;

fn may_see(identity: &Identity, topics: &str, summary: &Summary) -> bool {
    identity.is_admin || identity.rights.may_see_result(topics, summary.topics.as_ref())
}

fn is_visible(identity: &Identity, subject: &Subject) -> bool {
    may_see(identity, &subject.topics, &subject.summary)
}

fn time(micros: i64) -> String {
    call::time(time_at(micros))
}

fn values(summary: &Summary) -> Value {
    let all = || summary.values.iter().chain(&summary.place);
    let values: Map<_, _> = all().map(|one| (one.term.clone(), one.value.clone())).collect();
    let units: Map<_, _> =
        all().filter_map(|one| Some((one.term.clone(), one.unit.clone()?.into()))).collect();
    let text = if summary.reason.is_some() { wording::values(summary) } else { wording::present(summary) };
    json!({"time": time(summary.time), "values": values, "units": units, "text": text, "device": summary.device})
}

fn signature(Signature { time: when, user, note }: &Signature) -> Value {
    json!({"time": time(*when), "user": user, "note": note})
}

fn describe(id: i64, Subject { rule, severity, summary, .. }: &Subject, kind: Kind, clock: &Clock) -> Value {
    json!({
        "id": id, "rule": Some(rule).filter(|rule| !rule.is_empty()), "severity": severity, "text": wording::line(kind, summary, clock),
        "place": wording::place(summary), "room": summary.room, "floor": summary.floor, "form": summary.form,
        "device": summary.device, "device_name": summary.name.as_ref().or(summary.device.as_ref()),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
    /// Of the list: only those that are active and not shelved.
    #[serde(default)]
    active: bool,
    floor: Option<String>,
    room: Option<String>,
    /// Of the log: only entries below this number, and only this alarm's.
    before: Option<i64>,
    id: Option<i64>,
}

impl Page {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(USUAL_LIMIT).min(MAX_LIMIT)
    }
}

pub fn list(call: &Call) -> ApiResult {
    let (page, mut pipeline): (Page, _) = (call.parameters()?, call.api.broker.pipeline());
    let clock = pipeline.local_clock();
    let (counts, alarms) = pipeline.with_rules(|rules, context| {
        let is_wanted = |alarm: &Alarm| {
            let Summary { floor, room, .. } = &alarm.subject.summary;
            is_visible(&call.identity, &alarm.subject)
                && page.id.is_none_or(|id| id == alarm.id)
                && is_in(&page.room, room.as_deref())
                && (floor.is_none() || is_in(&page.floor, floor.as_deref()))
        };
        let mut all: Vec<_> = rules.alarms.all().filter(|(_, alarm)| is_wanted(alarm)).collect();
        tiny_sort::stable::sort_by_key(&mut all, |(_, alarm)| {
            (alarm.state(), std::cmp::Reverse((alarm.subject.severity, alarm.subject.summary.time)))
        });
        let is_active = |alarm: &Alarm| alarm.cleared.is_none() && alarm.shelved.is_none();
        let counts = [all.len(), all.iter().filter(|(_, alarm)| is_active(alarm)).count()];
        all.retain(|(_, alarm)| !page.active || is_active(alarm));
        let listed = all.iter().skip(page.offset).take(page.limit()).map(|((rule, group), alarm)| {
            let query = rules.rules().find(|(own, ..)| own.name == *rule).map(|(_, query, _)| query);
            let latest = alarm.cleared.clone().or_else(|| context.engine.summary_now(query?, group));
            let latest = latest.filter(|latest| may_see(&call.identity, &alarm.subject.topics, latest));
            let mut listed = describe(alarm.id, &alarm.subject, Kind::Fired, &clock);
            (listed["state"], listed["active"]) = (json!(alarm.state()), json!(alarm.cleared.is_none()));
            (listed["fired"], listed["now"]) =
                (values(&alarm.subject.summary), json!(latest.as_ref().map(values)));
            listed["since"] = time(alarm.subject.summary.since).into();
            listed["cleared"] = json!(
                alarm
                    .cleared
                    .as_ref()
                    .map(|clearing| json!({"time": time(clearing.time), "reason": clearing.reason}))
            );
            listed["acknowledged"] = json!(alarm.acknowledged.as_ref().map(signature));
            listed["shelved"] = json!(alarm.shelved.as_ref().map(|(_, by)| signature(by)));
            if let Some((until, _)) = alarm.shelved {
                listed["shelved"]["until"] = time(until).into();
            }
            listed
        });
        (counts, listed.collect::<Vec<_>>())
    });
    drop(pipeline);
    call::json(
        &json!({"count": counts[0], "active": counts[1], "alarms": alarms, "zone": clock.zone.iana_name()}),
    )
}

pub async fn log(call: Call) -> ApiResult {
    let page: Page = call.parameters()?;
    let clock = call.api.broker.pipeline().local_clock();
    let entries = call.api.broker.pipeline().rule_runner().alarms.log.entries();
    let work = move || {
        let is_wanted = |(number, entry): &(i64, Entry)| {
            page.before.is_none_or(|before| *number < before)
                && page.id.is_none_or(|id| id == entry.alarm)
                && is_visible(&call.identity, &entry.subject)
        };
        let listed = entries.filter(is_wanted).skip(page.offset).take(page.limit()).map(
            |(number, Entry { alarm, event, by, until, subject })| {
                let mut listed = describe(
                    alarm,
                    &subject,
                    if event == Event::Cleared { Kind::Cleared } else { Kind::Fired },
                    &clock,
                );
                (listed["number"], listed["event"], listed["until"]) =
                    (number.into(), json!(event), json!(until.map(time)));
                (listed["time"], listed["user"], listed["note"]) =
                    (time(by.time).into(), json!(by.user), json!(by.note));
                (listed["values"], listed["reason"]) =
                    (values(&subject.summary)["values"].take(), json!(subject.summary.reason));
                listed
            },
        );
        call::json(&json!({"log": listed.collect::<Vec<_>>(), "zone": clock.zone.iana_name()}))
    };
    tokio::task::spawn_blocking(work).await.map_err(ApiError::failed)?
}

/// It changes all the alarms that are named, or none.
pub async fn operate(mut call: Call, route: &str) -> ApiResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Given {
        #[serde(default)]
        ids: Vec<i64>,
        /// In place of `ids`: each of its alarms.
        rule: Option<String>,
        seconds: Option<u32>,
        note: Option<String>,
    }
    if !call.identity.is_operator {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this needs a user in `operators` or `admins` under [console]",
        ));
    }
    let Given { mut ids, rule, seconds, note } = call::json_body(&mut call.request).await?;
    let is_shelving = route == "alarms/shelve";
    if is_shelving != seconds.is_some()
        || seconds.is_some_and(|seconds| !(1..=MAX_SHELF_SECONDS).contains(&seconds))
    {
        return Err(ApiError::bad("shelving, and nothing else, takes `seconds`: from 1 second to 31 days"));
    } else if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES)
        || ids.len() > MAX_LIMIT
        || ids.is_empty() == rule.is_none()
    {
        return Err(ApiError::bad(format_args!(
            "it takes from 1 to {MAX_LIMIT} `ids` or else a `rule`, and a `note` of up to {MAX_NOTE_BYTES} bytes"
        )));
    }
    let (identity, broker) = (&call.identity, &call.api.broker);
    broker.pipeline().operate(|rules, context| {
        let visible = rules.alarms.all().filter(|(_, alarm)| is_visible(identity, &alarm.subject));
        let names: foldhash::HashMap<_, _> = visible.map(|(name, alarm)| (alarm.id, name)).collect();
        if let Some(rule) = rule {
            ids.extend(names.iter().filter(|(_, (own, _))| *own == rule).map(|(id, _)| id));
            if ids.is_empty() {
                return Err(ApiError::new(
                    StatusCode::NOT_FOUND,
                    format_args!("no alarm of the rule `{rule}` is listed"),
                ));
            }
            tiny_sort::stable::sort(&mut ids);
        }
        let find = |id: &i64| {
            names
                .get(id)
                .map(|name| (*name).clone())
                .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format_args!("no alarm {id} is listed")))
        };
        let operation = match seconds {
            Some(seconds) => Operation::Shelve { until: context.time.wall + i64::from(seconds) * 1_000_000 },
            None if route == "alarms/unshelve" => Operation::Unshelve,
            None => Operation::Acknowledge,
        };
        let by = Signature { time: context.time.wall, user: identity.login.user().map(String::from), note };
        let chosen = ids.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        chosen.iter().for_each(|name| rules.alarms.operate(name, operation, by.clone(), context.time));
        Ok::<_, ApiError>(())
    })?;
    match broker.store().commit().await {
        true => call::done(),
        false => {
            Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "it is in effect, but could not be stored"))
        }
    }
}
