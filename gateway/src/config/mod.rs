//! The config file. `docs/configuration.md` describes each key.

mod certificates;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;
use tildemq_plugin::{Engine, Settings, Site, Table};
use tildemq_sources::Files;

pub use setup::{Flags, LoadMode, Setup};

use crate::access::{Access, Rights, Rule};
use crate::bridge_settings::Bridge;
use crate::diagnostics::{Faults, LogLevel, parse_toml, text};
use crate::export_settings::{self, Export};
use crate::listener::{Address, Listener};
use crate::memory::{Budget, Share};
use crate::overrides::{self, Overrides};
use crate::site::{self, Sources};
use crate::sparql::standing;
use crate::{
    api, broker, control, history, home_assistant, limits, mqtt, notifications, pipeline, rules, store,
};

/// Everything that a config file can say.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Lets in clients that give no user name, on every listener.
    pub allow_anonymous: bool,
    pub password_file: Option<PathBuf>,
    acl_file: Option<PathBuf>,
    pub log_level: LogLevel,
    /// Gives plain deliveries the `theme` user property that matches have.
    tag_plain_deliveries: bool,
    /// Takes the place of the built-in table.
    relatedness_table: Option<PathBuf>,
    /// The user's own profiles.
    profile_folder: Option<PathBuf>,
    /// Where the console, its API, `/metrics` and `/healthz` answer.
    pub http: Option<Address>,
    pub console: api::Settings,
    pub home_assistant: home_assistant::Settings,
    #[serde(rename = "listener")]
    pub listeners: Vec<Listener>,
    pub storage: store::Settings,
    #[serde(rename = "memory_mb")]
    pub memory: Budget,
    limits: limits::Settings,
    access: Vec<Rule>,
    #[serde(rename = "bridge")]
    pub bridges: Vec<Bridge>,
    #[serde(rename = "export")]
    exports: Vec<export_settings::Settings>,
    /// The same, once they have been checked and their secrets read.
    #[serde(skip)]
    pub opened_exports: Vec<Export>,
    #[serde(rename = "rule")]
    pub rules: Vec<rules::Rule>,
    #[serde(rename = "channel")]
    pub channels: Vec<notifications::Settings>,
    sparql: Vec<standing::Settings>,
    control: control::Settings,
    pub history: history::Settings,
    matching: Settings,
    site: site::Settings,
    /// The file's folder. A service has no useful working directory, so paths start here.
    #[serde(skip)]
    folder: Option<PathBuf>,
}

impl Config {
    /// Reads the valid parts of the file and collects the errors. Without a file it gives the defaults.
    pub fn read(path: Option<&Path>) -> anyhow::Result<(Config, Faults)> {
        let Some(path) = path else { return Ok(Default::default()) };
        let (config, faults) = parse_toml(path, &text::read(path)?);
        Ok((Config { folder: Some(path.parent().unwrap_or(Path::new("")).into()), ..config }, faults))
    }

    /// The matching engine of a config file, which needs none of its passwords or keys.
    pub fn load_engine(
        path: Option<&Path>,
        site_files: &[PathBuf],
        data: Option<&Path>,
    ) -> anyhow::Result<(Engine, Site)> {
        let (config, mut faults) = Config::read(path)?;
        let site =
            config.sources(site_files, config.overrides_path(data).as_deref(), true, &mut faults).site();
        let engine = config.engine(&site, &mut faults);
        let mut engine = faults.finish(engine)?;
        Overrides::load(config.overrides_path(data).as_deref(), &mut engine, false)?;
        Ok((engine, site))
    }

    /// A user's rights, for a command that reads on their behalf.
    pub fn rights_of(&self, user: &str) -> anyhow::Result<Rights> {
        let mut faults = Faults::default();
        let access = setup::access(self, &mut faults);
        faults.finish(Some(access.rights("", Some(user))))
    }

    fn has_channel(&self, name: &str) -> bool {
        self.channels.iter().any(|channel| channel.name == name)
    }

    pub fn packet_bytes(&self) -> usize {
        self.limits.within(self.memory).packet_bytes
    }

    pub fn metric_series(&self) -> usize {
        self.limits.metric_series(self.memory)
    }

    pub fn sparql_limits(&self) -> limits::SparqlLimits {
        self.limits.sparql(self.memory)
    }

    pub fn into_broker_settings(
        self,
        access: Access,
        channels: Vec<notifications::Channel>,
    ) -> broker::Settings {
        let (limits, has_access_rules) = (self.limits.within(self.memory), self.has_access_rules());
        let sparql_limits = self.sparql_limits();
        let Config {
            sparql,
            tag_plain_deliveries,
            memory: budget,
            rules,
            control,
            bridges,
            opened_exports,
            history,
            home_assistant,
            storage,
            ..
        } = self;
        let storage = store::Settings { memory_bytes: Some(budget.bytes(Share::StoreInMemory)), ..storage };
        broker::Settings {
            core: mqtt::Settings {
                limits,
                access: access.into(),
                tags_plain_deliveries: tag_plain_deliveries,
            },
            pipeline: pipeline::Settings {
                budget,
                has_access_rules,
                rules,
                sparql,
                sparql_limits,
                channels: channels.into_iter().map(Into::into).collect(),
                control,
                destinations: bridges
                    .iter()
                    .map(Bridge::destination)
                    .chain(opened_exports.iter().map(Export::destination))
                    .collect(),
                history,
                home_assistant,
                storage,
            },
        }
    }

    pub fn has_access_rules(&self) -> bool {
        self.acl_file.is_some() || !self.access.is_empty()
    }

    /// An unusable site file is an error if a flag names it, or if `is_strict`.
    fn sources(
        &self,
        from_flags: &[PathBuf],
        overrides_path: Option<&Path>,
        is_strict: bool,
        faults: &mut Faults,
    ) -> Sources {
        let listed = self.site.files.iter().map(|file| file.within(&self.path(Path::new(""))));
        let files = Files::open(from_flags.iter().cloned().map(Into::into).chain(listed));
        if self
            .site
            .name
            .as_ref()
            .is_some_and(|name| name.trim().is_empty() || name.contains(char::is_control))
        {
            faults.add("site.name", "a site's name is one line of text");
        }
        for (_, fault) in
            files.faults().filter(|(path, _)| is_strict || from_flags.iter().any(|one| one == path))
        {
            faults.add("", fault);
        }
        let upload = site::Upload::open(overrides_path);
        upload.fault.iter().filter(|_| is_strict).for_each(|fault| faults.add("", fault));
        Sources::new(upload, files, &self.site)
    }

    pub fn path(&self, written: &Path) -> PathBuf {
        self.folder.as_ref().map_or_else(|| written.into(), |folder| folder.join(written))
    }

    /// `data` is the flag's folder. With neither a config file nor a data folder there is no such file.
    pub fn overrides_path(&self, data: Option<&Path>) -> Option<PathBuf> {
        let data = data.map(PathBuf::from).or_else(|| Some(self.path(self.storage.folder.as_ref()?)));
        let named = self.console.overrides_file.as_ref().map(|path| self.path(path));
        named.or_else(|| Some(data.or_else(|| self.folder.clone())?.join(overrides::NAME)))
    }

    /// Whether a key names some way for clients to log in.
    fn has_logins(&self, listener: &Listener) -> bool {
        self.password_file.is_some() || listener.client_ca.is_some()
    }

    /// With `None`, the errors are in `faults`.
    fn engine(&self, site: &Site, faults: &mut Faults) -> Option<Engine> {
        let table = faults.check("relatedness_table", self.table()).unwrap_or_else(Table::builtin);
        let mut matching =
            faults.check("profile_folder", self.matching()).unwrap_or_else(|| self.matching.clone());
        for (name, error) in tildemq_sources::holidays::read(&mut matching, &self.path(Path::new(""))) {
            faults.add(&format!("matching.schedule.{name}.holiday_files"), format_args!("{error:#}"));
        }
        let report = |error: tildemq_plugin::SettingsError| {
            for (key, cause) in error.faults() {
                match key.strip_prefix("profiles.") {
                    Some(name) => faults.add("profile_folder", format!("{name}.toml: {cause}")),
                    None => faults.add(&format!("matching.{key}"), cause),
                }
            }
        };
        let mut settings = matching.with_memory_limits(self.memory.for_engine());
        if let Some(prefix) = self.home_assistant.custom_prefix() {
            settings.add_discovery_prefix(prefix);
        }
        let mut engine = Engine::new(&settings, table).map_err(report).ok()?;
        engine.set_site(site.clone());
        Some(engine)
    }

    fn matching(&self) -> anyhow::Result<Settings> {
        match &self.profile_folder {
            Some(folder) => tildemq_sources::profiles::add(self.matching.clone(), &self.path(folder)),
            None => Ok(self.matching.clone()),
        }
    }

    fn table(&self) -> anyhow::Result<Table> {
        let Some(path) = self.relatedness_table.as_ref().map(|path| self.path(path)) else {
            return Ok(Table::builtin());
        };
        let refusal = || format!("cannot use the relatedness table {}", path.display());
        Table::from_bytes(std::fs::read(&path).with_context(refusal)?).with_context(refusal)
    }

    /// Equal for two configs whose engines would behave the same.
    fn engine_fingerprint(&self) -> String {
        let table = self.relatedness_table.as_ref().map(|path| self.path(path));
        let changed = table.as_ref().and_then(|path| path.metadata().ok()?.modified().ok());
        let mut matching = self.matching().ok();
        if let Some(matching) = &mut matching {
            tildemq_sources::holidays::read(matching, &self.path(Path::new("")));
        }
        format!(
            "{:?}",
            (matching, self.memory.for_engine(), self.home_assistant.custom_prefix(), table, changed)
        )
    }
}
