//! One notification, made of all the notices that wait for a channel.

use super::digest::{Item, digest};
use super::wording::{self, Clock};
use super::{Kind, Notice, Severity};
use crate::tables::aligned;

const MAX_TITLE_CHARS: usize = 160;

pub struct Letter {
    pub title: String,
    pub lines: Vec<String>,
    /// A report's headings and rows.
    pub table: Vec<Vec<String>>,
    /// The highest of its notices'. All-clears have none.
    pub severity: Severity,
}

impl Letter {
    pub fn test(channel: &str) -> Letter {
        let lines = vec![format!("This is a test of the channel \"{channel}\". It needs no answer.")];
        Letter { title: "Test from tildemq".into(), lines, table: Vec::new(), severity: Severity::Low }
    }

    /// `dropped` is how many more found no room.
    pub fn new(notices: &[&Notice], dropped: u64, clock: &Clock) -> Letter {
        let raised = notices.iter().filter(|notice| notice.kind < Kind::Cleared);
        let severity = raised.map(|notice| notice.severity).max().unwrap_or(Severity::None);
        let (title, mut lines, table) = match &digest(notices)[..] {
            [Item { latest: report, .. }] if report.kind == Kind::Report => {
                let title = format!("{}, {}", report.rule, clock.time(report.summary.time));
                let is_empty = report.table.is_empty().then(|| "Nothing to report.".into());
                (
                    title,
                    report
                        .text
                        .iter()
                        .flat_map(|text| text.lines())
                        .map(wording::one_line)
                        .chain(is_empty)
                        .collect(),
                    report.table.clone(),
                )
            }
            [only] => {
                let text = story(only, clock);
                let mut lines: Vec<_> = text.lines().map(wording::one_line).collect();
                lines.push(details(only.latest, ""));
                (lines[0].clone(), lines, Vec::new())
            }
            items => (count(items), items.iter().map(|item| line(item, clock)).collect(), Vec::new()),
        };
        if dropped > 0 {
            lines.insert(0, format!("{dropped} more could not be kept. The gateway lists its alarms."));
        }
        Letter {
            title: wording::one_line(&title).chars().take(MAX_TITLE_CHARS).collect(),
            lines,
            table,
            severity,
        }
    }

    /// Its lines and then its table's, within about so many bytes. A first line that is its title is left out if `has_title`.
    pub fn text(&self, has_title: bool, most_bytes: usize) -> (Vec<String>, Vec<String>) {
        let own = self.lines.iter().skip(usize::from(has_title && self.lines.first() == Some(&self.title)));
        let mut room = most_bytes;
        let mut fit = |mut lines: Vec<String>| {
            lines.iter_mut().for_each(|line| line.truncate(line.floor_char_boundary(most_bytes / 2)));
            let fits = |line: &&String| room.checked_sub(line.len() + 1).map(|rest| room = rest).is_some();
            let kept = lines.iter().take_while(fits).count();
            let left = lines.split_off(kept).len();
            lines.extend((left > 0).then(|| format!("… and {left} more")));
            lines
        };
        (fit(own.cloned().collect()), fit(aligned(&self.table)))
    }
}

fn said(notice: &Notice, clock: &Clock) -> String {
    let text = match (&notice.text, notice.kind) {
        (Some(text), Kind::Reminder) => format!("Not acknowledged. {text}"),
        (Some(text), _) => text.clone(),
        (None, kind) => wording::line(kind, &notice.summary, clock),
    };
    notice.update.iter().fold(text, |text, update| format!("{text}. Now: {update}"))
}

fn story(item: &Item<'_>, clock: &Clock) -> String {
    let firing = item.last_firing.filter(|_| item.has_ended());
    let before = firing.map(|firing| format!(". Before that: {}", said(firing, clock)));
    let times = (item.firings > 1).then(|| format!(". It has fired {} times", item.firings));
    [Some(said(item.latest, clock)), before, times].into_iter().flatten().collect()
}

/// The device is left out if `text` names it.
fn details(Notice { rule, severity, alarm, summary, .. }: &Notice, text: &str) -> String {
    let parts = [
        Some(wording::text(rule)).filter(|rule| !rule.is_empty()),
        summary.device.as_ref().map(|_| wording::device(summary)).filter(|device| !text.contains(device)),
        alarm.map(|id| format!("{} alarm {id}", severity.name())),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn line(item: &Item<'_>, clock: &Clock) -> String {
    let text = wording::one_line(&story(item, clock));
    format!("{text} ({})", details(item.latest, &text))
}

fn count(items: &[Item<'_>]) -> String {
    let of = |kind: Kind| items.iter().filter(|item| item.latest.kind == kind).count();
    let counts = [
        (of(Kind::Fired), ["alarm", "alarms"]),
        (of(Kind::Reminder), ["alarm not acknowledged", "alarms not acknowledged"]),
        (of(Kind::Match), ["event", "events"]),
        (of(Kind::Cleared), ["alarm ended", "alarms ended"]),
    ];
    let said = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, words)| format!("{count} {}", words[usize::from(*count > 1)]));
    let mut rules = Vec::new();
    for rule in items.iter().map(|item| item.latest.rule.as_str()) {
        rules.extend((!rule.is_empty() && !rules.contains(&rule)).then_some(rule));
    }
    format!("{}: {}", said.collect::<Vec<_>>().join(", "), rules.join(", "))
        .trim_end_matches([':', ' '])
        .into()
}
