//! The plugins that Mosquitto's config loads, and so the ACL file that judges a client.
//!
//! Mosquitto asks the global plugins in the order of their lines, then its `acl_file`, and then the plugins of the
//! client's listener. The first answer counts, and an ACL file always has one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::conf_file::{Line, first_word};
use crate::version::Version;

/// The ACL files of Mosquitto 2.1's acl-file plugin.
pub struct Plugins {
    global_acl: Option<PathBuf>,
    /// For each listener, its place in the config and its file.
    listener_acls: Vec<(String, Option<PathBuf>)>,
}

impl Plugins {
    /// Refuses plugins that would keep this one from knowing who may read what.
    pub fn find(version: Version, lines: &[Line]) -> anyhow::Result<Plugins> {
        let Declared { plugins, listeners } = Declared::read(version, lines)?;
        check_order(&plugins)?;
        let global_acl = first_acl_file(plugins.iter().filter(|plugin| plugin.name.is_none()))?;
        let mut listener_acls = Vec::new();
        for listener in listeners.iter().filter(|listener| listener.is_mqtt) {
            let file = first_acl_file(listener.plugins.iter().map(|&index| &plugins[index]))?;
            listener_acls.push((listener.line.to_string(), file));
        }
        Ok(Plugins { global_acl, listener_acls })
    }

    /// The one file that judges all clients. `option` is the value of `acl_file`.
    pub fn acl_file<'a>(&'a self, option: Option<&'a Path>) -> anyhow::Result<Option<&'a Path>> {
        if let Some(file) = self.global_acl.as_deref().or(option) {
            return Ok(Some(file));
        }
        let Some((first, file)) = self.listener_acls.first() else { return Ok(None) };
        if let Some((other, _)) = self.listener_acls.iter().find(|(_, other)| other != file) {
            bail!(
                "the listeners at {first} and {other} have different ACL files, or only one has any; \
                 give all the same, or bridge a gateway in"
            );
        }
        Ok(file.as_deref())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    AclFile,
    /// It only checks logins.
    PasswordFile,
    /// This plugin, under whatever name it was installed, or one that it knows nothing of.
    Other,
}

struct Plugin<'a> {
    line: &'a Line,
    /// From `plugin_load`. A plugin without a name is global.
    name: Option<&'a str>,
    path: &'a str,
    kind: Kind,
    /// Mosquitto does not load a named plugin that no listener uses.
    is_loaded: bool,
    acl_file: Option<&'a str>,
}

impl<'a> Plugin<'a> {
    fn new(version: Version, line: &'a Line, name: Option<&'a str>, path: &'a str) -> Plugin<'a> {
        let kind = match (version, path.rsplit('/').next()) {
            (Version::V2_1, Some("mosquitto_acl_file.so")) => Kind::AclFile,
            (Version::V2_1, Some("mosquitto_password_file.so")) => Kind::PasswordFile,
            _ => Kind::Other,
        };
        Plugin { line, name, path, kind, is_loaded: name.is_none(), acl_file: None }
    }
}

struct Listener<'a> {
    line: &'a Line,
    is_mqtt: bool,
    plugins: Vec<usize>,
}

#[derive(Default)]
struct Declared<'a> {
    plugins: Vec<Plugin<'a>>,
    listeners: Vec<Listener<'a>>,
}

/// What the next lines of a file are about. Each file has its own.
#[derive(Default)]
struct Current {
    plugin: Option<usize>,
    listener: Option<usize>,
}

impl<'a> Declared<'a> {
    fn read(version: Version, lines: &'a [Line]) -> anyhow::Result<Declared<'a>> {
        let (mut declared, mut by_file) = (Declared::default(), HashMap::<_, Current>::new());
        for line in lines {
            declared.add(version, line, by_file.entry(&line.file).or_default())?;
        }
        Ok(declared)
    }

    fn add(&mut self, version: Version, line: &'a Line, current: &mut Current) -> anyhow::Result<()> {
        let Declared { plugins, listeners } = self;
        let (word, rest) = first_word(&line.value);
        match line.key.as_str() {
            "plugin" | "auth_plugin" | "global_plugin" => {
                current.plugin = Some(plugins.len());
                plugins.push(Plugin::new(version, line, None, &line.value));
            }
            "plugin_load" => {
                current.plugin = Some(plugins.len());
                plugins.push(Plugin::new(version, line, Some(word), rest));
            }
            "plugin_use" => {
                let name = line.value.as_str();
                let index = plugins.iter().position(|plugin| plugin.name == Some(name));
                let index = index.with_context(|| format!("{line}: there is no `plugin_load {name}`"))?;
                let listener = current
                    .listener
                    .with_context(|| format!("{line}: `plugin_use` follows no `listener`"))?;
                listeners[listener].plugins.push(index);
                plugins[index].is_loaded = true;
                current.plugin = Some(index);
            }
            // The last two make a default listener.
            "listener" | "port" | "bind_address" => {
                current.listener = Some(listeners.len());
                listeners.push(Listener { line, is_mqtt: true, plugins: Vec::new() });
            }
            "protocol" => {
                if let Some(index) = current.listener {
                    listeners[index].is_mqtt = word != "http_api";
                }
            }
            _ => {
                if let (Some("acl_file"), Some(index)) = (line.plugin_option(), current.plugin) {
                    plugins[index].acl_file = Some(&line.value);
                }
            }
        }
        Ok(())
    }
}

/// This plugin must be asked about every client, before any ACL answers.
fn check_order(plugins: &[Plugin<'_>]) -> anyhow::Result<()> {
    let mut others =
        plugins.iter().enumerate().filter(|(_, plugin)| plugin.is_loaded && plugin.kind == Kind::Other);
    let (position, own) = others.next().context("cannot find the config file that loads this plugin")?;
    if let Some((_, other)) = others.next() {
        bail!(
            "another plugin is loaded, whose access rules this one cannot know ({} at {}, and {} at {}); \
             bridge a gateway in instead",
            own.path,
            own.line,
            other.path,
            other.line
        );
    }
    ensure!(
        own.name.is_none(),
        "{}: this plugin serves all listeners, so load it with `plugin` or `global_plugin`",
        own.line
    );
    let earlier =
        plugins[..position].iter().find(|plugin| plugin.kind == Kind::AclFile && plugin.name.is_none());
    if let Some(acl) = earlier {
        bail!("{}: the acl-file plugin must come after this one, which is at {}", acl.line, own.line);
    }
    Ok(())
}

fn first_acl_file<'a>(mut plugins: impl Iterator<Item = &'a Plugin<'a>>) -> anyhow::Result<Option<PathBuf>> {
    let Some(plugin) = plugins.find(|plugin| plugin.kind == Kind::AclFile) else { return Ok(None) };
    let missing = || format!("{}: the acl-file plugin has no `plugin_opt_acl_file`", plugin.line);
    Ok(Some(plugin.acl_file.with_context(missing)?.into()))
}
