//! What a site can tell the engine. `docs/devices.md` is the user's guide to these.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::calendar::{ScheduleSetting, Stretch};
use crate::decode::Layout;
use crate::lexicon::{
    DeviceRule, FieldRule, Lexicon, NO_QUANTITY, QuantitySetting, SourceRule, ThemeRule, UnitSystem,
    one_or_many,
};
use crate::limits::MemoryLimits;
use crate::resolve::UserRules;
use crate::situation::SituationSettings;
use crate::topic::TopicPattern;

const MAX_NAME_BYTES: usize = 160;

/// The engine's settings: the `[matching]` table of the gateway's config file.
///
/// Take the defaults, or deserialise one from any format that serde reads.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What a value is assumed to be in when nothing states its unit.
    pub(crate) units: UnitSystem,
    /// The site's IANA zone: that of schedules, of reports, and of times that state none. The machine's own by default.
    pub(crate) zone: Option<String>,
    /// Megabytes for resolved payload shapes, bound terms and scored texts. With too little, results stay the same but
    /// cost far more, and `$explain` forgets devices. At 0, nothing is reused.
    pub(crate) cache_mb: Option<u16>,
    #[serde(skip)]
    memory: MemoryLimits,
    /// Home Assistant's configs under these may describe any topic, whoever has published them.
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) discovery_prefixes: Vec<String>,
    /// Whether anything is known of particular vendors.
    pub(crate) profiles: bool,
    /// The user's, by name.
    #[serde(skip)]
    pub(crate) own_profiles: Vec<(String, Arc<str>)>,
    pub(crate) situations: SituationSettings,
    pub(crate) synonyms: Vec<Vec<String>>,
    pub(crate) opposites: Vec<Vec<String>>,
    pub(crate) theme: Vec<ThemeRule>,
    pub(crate) field: Vec<FieldRule>,
    pub(crate) source: Vec<SourceRule>,
    pub(crate) device: Vec<DeviceRule>,
    pub(crate) layout: Vec<Layout>,
    pub(crate) quantity: BTreeMap<String, QuantitySetting>,
    pub(crate) schedule: BTreeMap<String, ScheduleSetting>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            units: UnitSystem::Metric,
            zone: None,
            cache_mb: None,
            memory: MemoryLimits::default(),
            discovery_prefixes: vec!["homeassistant".into()],
            profiles: true,
            own_profiles: Vec::new(),
            situations: SituationSettings::default(),
            synonyms: Vec::new(),
            opposites: Vec::new(),
            theme: Vec::new(),
            field: Vec::new(),
            source: Vec::new(),
            device: Vec::new(),
            layout: Vec::new(),
            quantity: BTreeMap::new(),
            schedule: BTreeMap::new(),
        }
    }
}

/// Rules about fields, themes and devices that can change while an engine runs: see [`crate::Engine::set_overrides`].
///
/// They are written as `field`, `theme`, `source` and `device` are in [`Settings`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    pub(crate) field: Vec<FieldRule>,
    pub(crate) theme: Vec<ThemeRule>,
    pub(crate) source: Vec<SourceRule>,
    pub(crate) device: Vec<DeviceRule>,
}

impl Overrides {
    /// Whether each message is of the same device under both.
    pub(crate) fn identifies_as(&self, other: &Overrides) -> bool {
        fn moves(overrides: &Overrides) -> impl Iterator<Item = (&String, &Vec<TopicPattern>, &Vec<String>)> {
            let all = overrides.device.iter().filter(|rule| !rule.topic.is_empty() || !rule.joins.is_empty());
            all.map(|rule| (&rule.id, &rule.topic, &rule.joins))
        }
        self.source == other.source && moves(self).eq(moves(other))
    }

    /// The topics of each rule that is in only one of two, or may have changed its place.
    pub(crate) fn differences<'a>(&'a self, other: &'a Overrides) -> Vec<&'a [TopicPattern]> {
        fn between_equal_ends<'a, T: PartialEq>(a: &'a [T], b: &'a [T]) -> impl Iterator<Item = &'a T> {
            let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
            let end =
                a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count();
            a[start..a.len() - end].iter().chain(&b[start..b.len() - end])
        }
        let fields = between_equal_ends(&self.field, &other.field).map(|rule| &rule.topic[..]);
        fields.chain(between_equal_ends(&self.theme, &other.theme).map(|rule| &rule.topic[..])).collect()
    }
}

/// Everything that is wrong with some [`Settings`].
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(|(key, cause)| format!("{key}: {cause}")).collect::<Vec<_>>().join("\n"))]
pub struct SettingsError(pub(crate) Vec<(String, String)>);

impl SettingsError {
    /// Each fault's key, dotted and with lists counted from 0 as in `field.2`, and its cause.
    pub fn faults(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, cause)| (key.as_str(), cause.as_str()))
    }
}

impl Settings {
    /// Replaces the default limits. Where the settings have `cache_mb` or `situations.states`, those still apply.
    pub fn with_memory_limits(self, memory: MemoryLimits) -> Settings {
        Settings { memory, ..self }
    }

    /// Adds a profile, which wins over the built-in ones and over those added later. `text` is that of its TOML file.
    ///
    /// [`Engine::new`](crate::Engine::new) reports what is wrong with it, under the key `profiles.<name>`.
    pub fn with_profile(mut self, name: &str, text: &str) -> Settings {
        self.own_profiles.push((name.into(), text.into()));
        self
    }

    /// Has each of the schedules' `holiday_files` read. The error comes with its schedule's name.
    #[doc(hidden)]
    pub fn read_holiday_files<E>(
        &mut self,
        read: impl Fn(&Path, &TimeZone) -> Result<Vec<Stretch>, E>,
    ) -> Vec<(String, E)> {
        let (zone, mut faults) = (self.time_zone().unwrap_or(TimeZone::UTC), Vec::new());
        for (name, schedule) in &mut self.schedule {
            let mut all = Vec::new();
            for path in &schedule.holiday_files {
                match read(path, &zone) {
                    Ok(more) => all.extend(more),
                    Err(error) => faults.push((name.clone(), error)),
                }
            }
            schedule.from_files = Some(all);
        }
        faults
    }

    pub(crate) fn time_zone(&self) -> Result<TimeZone, String> {
        let Some(name) = &self.zone else { return Ok(TimeZone::try_system().unwrap_or(TimeZone::UTC)) };
        TimeZone::get(name)
            .map_err(|_| format!("there is no time zone `{name}`; use a name such as `Europe/Berlin`"))
    }

    pub(crate) fn lexicon(&self) -> Lexicon {
        let mut lexicon = Lexicon::new(&self.quantity, &self.synonyms);
        lexicon.has_us_degrees = self.units == UnitSystem::Us;
        lexicon.vendors.retain(|(_, rules)| self.profiles || rules.is_standard);
        lexicon
    }

    pub(crate) fn rules(&self) -> UserRules<'_> {
        UserRules {
            units: self.units,
            field: &self.field,
            theme: &self.theme,
            source: &self.source,
            layout: &self.layout,
            device: &self.device,
        }
    }

    pub(crate) fn memory_limits(&self) -> MemoryLimits {
        let cache = self.cache_mb.map_or(self.memory.cache, |mb| usize::from(mb).saturating_mul(1 << 20));
        MemoryLimits { cache, ..self.memory }
    }

    /// For the prefix on which a gateway itself talks to Home Assistant.
    #[doc(hidden)]
    pub fn add_discovery_prefix(&mut self, prefix: &str) {
        self.discovery_prefixes.push(prefix.into());
    }

    /// The faults that deserialising cannot see, by key.
    pub(crate) fn faults(&self, lexicon: &Lexicon) -> Vec<(String, String)> {
        let mut faults = Vec::new();
        let mut report =
            |key: String, fault: Result<(), String>| faults.extend(fault.err().map(|cause| (key, cause)));
        for (index, rule) in self.field.iter().enumerate() {
            report(format!("field.{index}"), rule.check(lexicon));
        }
        for (index, rule) in self.device.iter().enumerate() {
            report(format!("device.{index}"), check_device(rule));
        }
        for (index, layout) in self.layout.iter().enumerate() {
            report(format!("layout.{index}"), layout.check());
            for unit in layout.fields.iter().filter_map(|field| field.unit.as_ref()) {
                report(format!("layout.{index}"), lexicon.check_unit(unit, None));
            }
        }
        for (name, text) in &self.own_profiles {
            for fault in crate::profile::faults(text, lexicon) {
                report(format!("profiles.{name}"), Err(fault));
            }
        }
        for (name, setting) in &self.quantity {
            report(format!("quantity.{name}"), check_quantity(name, setting, lexicon));
        }
        for (name, schedule) in &self.schedule {
            report(format!("schedule.{name}"), schedule.check(name));
        }
        let is_bad =
            |prefix: &String| prefix.is_empty() || prefix.ends_with('/') || prefix.contains(['+', '#']);
        if self.discovery_prefixes.iter().any(is_bad) {
            report(
                "discovery_prefixes".into(),
                Err("each is a topic's first levels, with no `+`, `#` or last `/`".into()),
            );
        }
        for (key, groups) in [("synonyms", &self.synonyms), ("opposites", &self.opposites)] {
            if groups.iter().any(|group| group.len() < 2 || group.iter().any(|text| text.trim().is_empty())) {
                report(key.into(), Err(r#"each group needs two or more texts, such as [["a", "b"]]"#.into()));
            }
        }
        faults
    }
}

fn check_quantity(name: &String, setting: &QuantitySetting, lexicon: &Lexicon) -> Result<(), String> {
    if name == NO_QUANTITY || lexicon.quantities.iter().filter(|quantity| quantity.name == *name).count() > 1
    {
        Err("that quantity exists; give it more names with `synonyms`".into())
    } else if std::iter::once(name).chain(&setting.names).any(|name| !name.contains(char::is_alphabetic)) {
        Err("each name needs a word in it".into())
    } else {
        Ok(())
    }
}

pub(crate) fn check_device(rule: &DeviceRule) -> Result<(), String> {
    let is_name =
        |name: &String| (1..=MAX_NAME_BYTES).contains(&name.trim().len()) && !name.contains(char::is_control);
    if rule.id.is_empty() || rule.joins.iter().any(String::is_empty) {
        Err("a device's id must not be empty".into())
    } else if rule.joins.contains(&rule.id) {
        Err("a device cannot join itself".into())
    } else if !rule.name.iter().all(is_name) {
        Err(format!("a name has 1 to {MAX_NAME_BYTES} bytes, on one line"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vendors_rules_pass_the_checks_that_a_users_must() {
        let lexicon = Lexicon::default();
        assert!(!lexicon.vendors.is_empty());
        for (vendor, rules) in &lexicon.vendors {
            rules.field.iter().for_each(|rule| assert_eq!(rule.check(&lexicon), Ok(()), "{vendor}"));
        }
    }
}
