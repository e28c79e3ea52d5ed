//! A config with the flags applied, and all the files that it names read and checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::{ClientConfig, ServerConfig};
use tildemq_plugin::Engine;

use super::{Config, certificates};
use crate::access::{Access, Users, acl_file};
use crate::diagnostics::Faults;
use crate::export_settings;
use crate::listener::{Address, Listener};
use crate::notifications::{self, Channel};
use crate::overrides::{Newer, Overrides};
use crate::rules;
use crate::site::Sources;
use crate::sparql::standing;

#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// The config file (TOML)
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Listen for MQTT here, in place of the config's listeners; port 0 takes a free one [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Address>,
    /// Serve the console, its API, /metrics and /healthz here [default: 127.0.0.1:8080, if that is free]
    #[arg(long, value_name = "ADDR")]
    pub http: Option<Address>,
    /// Keep retained messages, sessions, spools, the history and the console's changes in this folder [default: in memory]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// A spreadsheet, database or building model that says where devices are; may be repeated
    #[arg(long, value_name = "FILE")]
    pub site: Vec<PathBuf>,
}

/// Why the config is loaded. At the start, a broken spreadsheet or overrides file is tolerated, so that a building's
/// broker still comes up after a power cut.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadMode {
    Check,
    Start,
    Reload,
}

pub struct Setup {
    /// It has one listener at least.
    pub config: Config,
    pub engine: Engine,
    pub engine_fingerprint: String,
    pub sources: Sources,
    pub site_warnings: Vec<String>,
    pub access: Access,
    pub channels: Vec<Channel>,
    /// For each listener.
    pub server_tls: Vec<Option<Arc<ServerConfig>>>,
    /// For each bridge.
    pub bridge_tls: Vec<Option<Arc<ClientConfig>>>,
    pub console_tls: Option<Arc<ServerConfig>>,
    /// Already applied to the engine.
    pub overrides: Overrides,
    pub overrides_path: Option<PathBuf>,
    /// Why the overrides could not be loaded, if the gateway starts without them.
    pub overrides_fault: Option<String>,
}

impl Setup {
    /// The error lists every mistake.
    pub fn load(flags: &Flags, mode: LoadMode) -> anyhow::Result<Setup> {
        let (mut config, mut faults) = Config::read(flags.config.as_deref())?;
        let is_from_flags = flags.listen.is_some() || config.listeners.is_empty();
        if is_from_flags {
            config.listeners =
                vec![Listener { address: flags.listen.unwrap_or_default(), ..Listener::default() }];
        }
        config.http = flags.http.or(config.http);
        let overrides_path = config.overrides_path(flags.data.as_deref());
        config.storage.folder =
            flags.data.clone().or(config.storage.folder.as_ref().map(|path| config.path(path)));

        let mut ignored_faults = Faults::default();
        let site_faults = if mode == LoadMode::Reload { &mut ignored_faults } else { &mut faults };
        let sources =
            config.sources(&flags.site, overrides_path.as_deref(), mode == LoadMode::Check, site_faults);
        let site = sources.site();
        let (mut engine, access) = (config.engine(&site, &mut faults), access(&config, &mut faults));
        let mut server_tls = Vec::new();
        for (index, listener) in config.listeners.iter().enumerate() {
            let key = if is_from_flags { String::new() } else { format!("listener.{index}") };
            faults.check(&key, check_exposure(&config, listener));
            server_tls.push(faults.check(&key, certificates::for_listener(listener, &config)).flatten());
        }
        // So that a mistake in `[matching]` hides none in a bridge's queries.
        let mut fallback_engine =
            engine.is_none().then(|| Config::default().engine(&site, &mut faults)).flatten();
        let mut bridge_tls = Vec::new();
        for (index, bridge) in config.bridges.iter().enumerate() {
            let key = format!("bridge.{index}");
            bridge.check(&key, engine.as_ref().or(fallback_engine.as_ref()), &mut faults);
            if config.bridges[..index].iter().any(|earlier| earlier.name == bridge.name) {
                faults.add(
                    &format!("{key}.name"),
                    format_args!("there are two bridges called `{}`", bridge.name),
                );
            }
            bridge_tls.push(faults.check(&key, certificates::for_bridge(bridge, &config)).flatten());
        }
        if let Some(engine) = engine.as_ref().or(fallback_engine.as_ref()) {
            let folder = config.path(Path::new(""));
            config.opened_exports = export_settings::open_all(&config.exports, engine, &folder, &mut faults);
        }
        rules::check_all(&config.rules, engine.as_mut().or(fallback_engine.as_mut()), &mut faults);
        standing::check_all(&config.sparql, engine.as_ref(), &mut faults);
        config.home_assistant.check(&mut faults);
        if let Some(host) = config.console.hosts.iter().find(|host| host.contains([':', '/', '*'])) {
            faults.add(
                "console.hosts",
                format_args!("`{host}` is not a bare name, such as `gateway.example.com`"),
            );
        }
        // An error in a listener's certificate has been reported already.
        let console_tls = certificates::for_console(&config).unwrap_or_else(|error| {
            let is_own = config.console.certificate.is_some() || config.console.key.is_some();
            if is_own {
                faults.add("console", error);
            }
            None
        });
        let loaded = engine
            .as_mut()
            .map(|engine| Overrides::load(overrides_path.as_deref(), engine, mode != LoadMode::Start));
        let (overrides, overrides_fault) = match loaded {
            Some(Err(error)) if mode == LoadMode::Start && !error.is::<Newer>() => {
                (None, Some(format!("{error:#}")))
            }
            other => (other.and_then(|loaded| faults.check("", loaded)), None),
        };
        let overrides = overrides.unwrap_or_else(Overrides::left_out);
        let channels = notifications::open_all(&config.channels, &config.path(Path::new("")), &mut faults);
        check_notifying(&config, if mode == LoadMode::Start { &[] } else { &overrides.rules }, &mut faults);
        let engine_fingerprint = config.engine_fingerprint();
        faults.finish(engine.map(|engine| Setup {
            config,
            engine,
            engine_fingerprint,
            sources,
            site_warnings: site.warnings(),
            access,
            channels,
            server_tls,
            bridge_tls,
            console_tls,
            overrides,
            overrides_path,
            overrides_fault,
        }))
    }

    /// What is no mistake, but can hardly be meant.
    pub fn warnings(&self) -> Vec<String> {
        let rules = self.overrides.rules_beside(&self.config.rules);
        let doubts = rules.iter().flat_map(|rule| {
            rule.doubts(&self.engine).into_iter().map(|doubt| format!("the rule {:?}: {doubt}", rule.name))
        });
        let restores = rules.iter().any(|rule| rule.actions.iter().any(|action| action.restore));
        let forgets = (restores && self.config.storage.folder.is_none()).then(|| {
            "with no data folder, a restart forgets the values that `restore` is to give back".into()
        });
        let is_known = |name: &str| self.config.has_channel(name);
        let unheard = rules.iter().filter_map(|rule| rule.check_channels(&is_known).err());
        let unspooled = (!self.config.opened_exports.is_empty() && self.config.storage.folder.is_none())
            .then(|| "with no data folder, a restart loses what an export has not sent yet".into());
        doubts.chain(unheard).chain(forgets).chain(unspooled).chain(self.site_warnings.clone()).collect()
    }
}

fn check_notifying(config: &Config, of_overrides: &[rules::Rule], faults: &mut Faults) {
    let is_known = |name: &str| config.has_channel(name);
    for (index, rule) in config.rules.iter().enumerate() {
        faults.check(&format!("rule.{index}"), rule.check_channels(&is_known));
    }
    for rule in of_overrides {
        faults.check(
            "",
            rule.check_channels(&is_known).map_err(|cause| format!("in the overrides file, {cause}")),
        );
    }
    if let Some(name) = config.control.notify.as_deref().filter(|name| !is_known(name)) {
        faults.add("control.notify", format_args!("no [[channel]] is called `{name}`"));
    }
    if config.control.confirm_seconds == 0 {
        faults.add("control.confirm_seconds", "it must be 1 or more");
    }
}

pub fn access(config: &Config, faults: &mut Faults) -> Access {
    let users = config.password_file.as_ref().map(|path| Users::read(&config.path(path), faults));
    let mut rules = config.access.clone();
    // A command that only reads the data has no listener.
    let has_logins = config.listeners.iter().any(|listener| config.has_logins(listener))
        || config.listeners.is_empty() && users.is_some();
    if let Some(index) = rules.iter().position(|rule| rule.names_user() && !has_logins) {
        faults.add(
            &format!("access.{index}"),
            "a rule for users needs a `password_file` or client certificates",
        );
    }
    if let Some(path) = &config.acl_file {
        rules.extend(acl_file::read(&config.path(path), faults));
    }
    Access::new(config.allow_anonymous, users, config.has_access_rules().then_some(rules))
}

fn check_exposure(config: &Config, listener: &Listener) -> Result<(), String> {
    if listener.address.is_loopback() || config.allow_anonymous || config.has_logins(listener) {
        return Ok(());
    }
    Err(format!(
        "anyone who reaches {} could connect; add users (`tildemq init` writes a config with one), \
         or put `allow_anonymous = true` at the top of the config file",
        listener.address.0
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listening(config: &str, listen: Option<&str>) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("users"), "").unwrap();
        std::fs::write(folder.path().join("config"), config).unwrap();
        let listen = listen.map(|address| address.parse().unwrap());
        let setup = Setup::load(
            &Flags { config: Some(folder.path().join("config")), listen, ..Flags::default() },
            LoadMode::Check,
        )
        .ok()?;
        Some(setup.config.listeners.iter().map(|one| one.address.0.to_string()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn listening_beyond_loopback_needs_users_or_allow_anonymous() {
        let two = "listener = [{ address = '[::1]:1' }, { address = '0.0.0.0:2' }]";
        for (config, listen, expected) in [
            ("", None, Some("127.0.0.1:1883")),
            ("allow_anonymous = true", None, Some("127.0.0.1:1883")),
            ("", Some("localhost:7"), Some("127.0.0.1:7")),
            ("", Some("0.0.0.0:7"), None),
            ("", Some("[::]:7"), None),
            (two, None, None),
            (two, Some("127.0.0.1:7"), Some("127.0.0.1:7")),
            (&format!("allow_anonymous = true\n{two}"), None, Some("[::1]:1 0.0.0.0:2")),
            (&format!("password_file = 'users'\n{two}"), None, Some("[::1]:1 0.0.0.0:2")),
        ] {
            assert_eq!(listening(config, listen).as_deref(), expected, "{config} {listen:?}");
        }
    }
}
