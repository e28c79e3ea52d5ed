//! How long the history and its rollups will really last, at the rate at which they have grown.

use std::time::Duration;

use super::Settings;
use super::rollups::Inventory;
use crate::metrics::Metric;

const DAY: f64 = 86_400.0;
/// A shorter history says little about a day's traffic.
const SHORTEST: Duration = Duration::from_secs(600);
/// What a school of about 200 devices stores in a day.
const TYPICAL_BYTES: f64 = 2.5e6;

#[derive(Clone, Copy, Default)]
pub struct Outlook {
    /// What the history takes, and the time from its first message to its last.
    pub bytes: u64,
    pub span: Duration,
    pub rollups: Inventory,
    pub points: u64,
}

/// Of a database that may grow to `capacity`.
pub fn most_rollup_bytes(capacity: u64) -> u64 {
    capacity / 5 * 2
}

impl Outlook {
    fn bytes_a_day(&self) -> Option<f64> {
        (self.span >= SHORTEST && self.bytes > 0).then(|| self.bytes as f64 * DAY / self.span.as_secs_f64())
    }

    /// Days, where that is less than the settings ask for.
    fn shortfall(&self, settings: &Settings, quota: Option<u64>) -> Option<f64> {
        let days = settings.most_bytes(quota) as f64 / self.bytes_a_day()?;
        (days < f64::from(settings.days)).then_some(days)
    }

    /// How many days of quarters will be kept.
    fn quarter_days(&self, settings: &Settings, quota: Option<u64>) -> u64 {
        let (Inventory { bytes, days, quarter_days, quarter_bytes }, wanted) =
            (self.rollups, settings.rollup_days() as u64);
        let Some(quota) = quota else { return 0 };
        // Today's have only begun.
        let a_day =
            quarter_bytes / quarter_days.saturating_sub(1).max(1) + (bytes - quarter_bytes) / days.max(1);
        most_rollup_bytes(quota).checked_div(a_day).map_or(wanted, |room| room.min(wanted))
    }

    pub fn metrics(&self, settings: &Settings, quota: Option<u64>) -> [Metric; 6] {
        let lasts =
            self.shortfall(settings, quota).map_or(settings.keep().as_secs(), |days| (days * DAY) as u64);
        // `$SYS` would otherwise change with every message.
        let in_minutes = |seconds: u64| seconds / 60 * 60;
        [
            Metric::Gauge("history/kept_seconds", in_minutes(self.span.as_secs())),
            Metric::Gauge("history/lasts_seconds", in_minutes(lasts)),
            Metric::Gauge("rollups/bytes", self.rollups.bytes),
            Metric::Gauge("rollups/points", self.points),
            Metric::Gauge("rollups/kept_days", self.rollups.days),
            Metric::Gauge("rollups/lasts_days", self.quarter_days(settings, quota)),
        ]
    }

    /// Where `history.days` is more than there is room for, or will be for a site of the usual size.
    pub fn warning(&self, settings: &Settings, quota: Option<u64>) -> Option<String> {
        let (most, days) = (settings.most_bytes(quota) as f64, settings.days);
        let remedy =
            if quota.is_some() { "raise history.bytes and storage.quota_bytes" } else { "set a data folder" };
        let (rate, whose) = self
            .bytes_a_day()
            .map_or((TYPICAL_BYTES, "that 200 devices might store"), |rate| (rate, "so far"));
        let is_asked_for = quota.is_some() || self.is_measured() || days > Settings::default().days;
        (most / rate < f64::from(days) && is_asked_for).then(|| {
            format!(
                "history.days is {days}, but at the {:.1} MB a day {whose}, its {:.0} MB last about {:.1} days; {remedy}",
                rate / 1e6,
                most / 1e6,
                most / rate
            )
        })
    }

    pub fn is_measured(&self) -> bool {
        self.bytes_a_day().is_some()
    }

    /// For `tildemq check`.
    pub fn describe(&self, settings: &Settings, quota: Option<u64>) -> String {
        let (most, days) = (settings.most_bytes(quota) as f64 / 1e6, settings.days);
        let messages = match (self.shortfall(settings, quota), self.bytes_a_day()) {
            _ if days == 0 => return "no history is kept".into(),
            (Some(short), _) => format!("about {short:.1} days"),
            (None, Some(rate)) => format!("{days} days, at {:.1} MB a day", rate / 1e6),
            (None, None) => {
                format!("{days} days, if messages take up to {:.1} MB a day", most / f64::from(days))
            }
        };
        match self.quarter_days(settings, quota) {
            0 => format!("the history lasts {messages}, and has no rollups"),
            quarters => format!("the history lasts {messages}, and its rollups {quarters} days"),
        }
    }
}
