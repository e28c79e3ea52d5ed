//! A counter or a gauge, as `$SYS` and Prometheus each name it. The names are public.

use std::collections::BTreeMap;

pub enum Metric {
    Gauge(&'static str, u64),
    Counter(&'static str, u64),
    Refused(&'static str, u64),
    Dropped(&'static str, u64),
    /// `bridge`, `export` or `sparql`, its name, and a gauge or counter of its own.
    Of(&'static str, String, Box<Metric>),
}

impl Metric {
    pub fn value(&self) -> u64 {
        match self {
            Metric::Gauge(_, value)
            | Metric::Counter(_, value)
            | Metric::Refused(_, value)
            | Metric::Dropped(_, value) => *value,
            Metric::Of(_, _, metric) => metric.value(),
        }
    }

    pub fn topic(&self) -> String {
        format!("$SYS/tildemq/{}", self.path())
    }

    pub fn path(&self) -> String {
        match self {
            Metric::Gauge(name, _) | Metric::Counter(name, _) => name.to_string(),
            Metric::Refused(kind, _) => format!("refused/{kind}"),
            Metric::Dropped(reason, _) => format!("dropped/{reason}"),
            Metric::Of("sparql", name, metric) => format!("sparql/{name}/{}", metric.path()),
            Metric::Of(kind, name, metric) => format!("{kind}s/{name}/{}", metric.path()),
        }
    }

    /// Its name and labels. A bridge's or an export's name has nothing to escape.
    fn prometheus_name(&self) -> (String, String) {
        match self {
            Metric::Gauge(name, _) => (name.replace('/', "_"), String::new()),
            Metric::Counter(name, _) => (name.replace('/', "_") + "_total", String::new()),
            Metric::Refused(kind, _) => ("refused_total".into(), format!("{{kind=\"{kind}\"}}")),
            Metric::Dropped(reason, _) => ("dropped_total".into(), format!("{{reason=\"{reason}\"}}")),
            Metric::Of(kind, name, metric) => {
                (format!("{kind}_{}", metric.prometheus_name().0), format!("{{{kind}=\"{name}\"}}"))
            }
        }
    }
}

/// Prometheus's text format.
pub fn exposition(metrics: &[Metric]) -> String {
    let mut families = BTreeMap::<String, String>::new();
    for metric in metrics {
        let (name, labels) = metric.prometheus_name();
        // Prometheus wants base units.
        let (name, value) = match name.strip_suffix("_days") {
            Some(stem) => (format!("{stem}_seconds"), metric.value().saturating_mul(86_400)),
            None => (name, metric.value()),
        };
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let family = families.entry(name.clone()).or_insert_with(|| {
            format!("# HELP tildemq_{name} See docs/monitoring.md.\n# TYPE tildemq_{name} {kind}\n")
        });
        *family += &format!("tildemq_{name}{labels} {value}\n");
    }
    families.into_values().collect()
}
