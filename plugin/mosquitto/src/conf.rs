//! Mosquitto's config, of which it tells a plugin nothing. What is not understood here is an error.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, slice};

use anyhow::{Context, bail, ensure};

use crate::conf_file::{self, Line};
use crate::plugins::Plugins;
use crate::version::Version;

/// What the plugin needs of `mosquitto.conf`.
#[derive(Debug, Default, PartialEq)]
pub struct Conf {
    /// The file that judges every client. `None` where Mosquitto lets all clients do everything.
    pub acl_file: Option<PathBuf>,
    /// Where Mosquitto saves retained messages and sessions, if it does.
    pub database: Option<PathBuf>,
}

/// Reads the config as Mosquitto does, at the start and on a reload.
pub struct ConfReader {
    version: Version,
    /// Of several files on the command line, only the last is reloaded.
    reloaded_file: PathBuf,
    /// Mosquitto passes over the lines about plugins on a reload, so these are from the start.
    plugins: Plugins,
}

impl ConfReader {
    pub fn start(version: Version, files: &[PathBuf]) -> anyhow::Result<(ConfReader, Conf)> {
        let reloaded_file = files.last().context("Mosquitto's command line names no config file")?.clone();
        let lines = read(version, files)?;
        let reader = ConfReader { version, reloaded_file, plugins: Plugins::find(version, &lines)? };
        let conf = reader.conf(&lines)?;
        Ok((reader, conf))
    }

    pub fn reload(&self) -> anyhow::Result<Conf> {
        self.conf(&read(self.version, slice::from_ref(&self.reloaded_file))?)
    }

    fn conf(&self, lines: &[Line]) -> anyhow::Result<Conf> {
        let last = |keys: &[&str]| lines.iter().rfind(|line| keys.contains(&line.key.as_str()));
        let acl_file = self.plugins.acl_file(last(&["acl_file"]).map(|line| Path::new(&line.value)))?;
        let file = last(&["persistence_file"]).map_or("mosquitto.db", |line| &line.value);
        let database = last(&["persistence_location"])
            .map_or(file.into(), |folder| format!("{}/{file}", folder.value).into());
        let persists = last(&["persistence", "retained_persistence"]).map_or(Ok(false), Line::flag)?;
        Ok(Conf { acl_file: acl_file.map(PathBuf::from), database: persists.then_some(database) })
    }
}

pub fn files_on_command_line() -> anyhow::Result<Vec<PathBuf>> {
    let line = fs::read("/proc/self/cmdline").context("cannot read Mosquitto's command line")?;
    let arguments: Vec<_> = line.split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
    let named = arguments.windows(2).filter(|pair| pair[0] == "-c" || pair[0] == "--config-file");
    Ok(named.map(|pair| pair[1].into()).collect())
}

fn read(version: Version, files: &[PathBuf]) -> anyhow::Result<Vec<Line>> {
    let lines = conf_file::read(files)?;
    for line in &lines {
        // Mosquitto refuses an option that it does not know, so this is a newer one's, and may be about access.
        let is_known = line.plugin_option().is_some()
            || include_str!("options.txt").lines().any(|option| option == line.key);
        ensure!(
            is_known,
            "{line}: `{}` is no option of Mosquitto 2.0 or 2.1, and may bear on access",
            line.key
        );
    }
    if let Some(line) = per_listener_settings(version, &lines)? {
        bail!("{line}: this plugin needs `per_listener_settings false`; or bridge a gateway in");
    }
    Ok(lines)
}

/// The line that gives each listener rules of its own, if one does.
fn per_listener_settings(version: Version, lines: &[Line]) -> anyhow::Result<Option<&Line>> {
    let mut in_force = None;
    for line in lines {
        match line.key.as_str() {
            "per_listener_settings" if line.flag()? => in_force = Some(line),
            // 2.1 does not let it be unset.
            "per_listener_settings" if version == Version::V2_0 => in_force = None,
            "acl_file" | "plugin" | "auth_plugin" if in_force.is_some() => break,
            _ => {}
        }
    }
    Ok(in_force)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::version::Version::{V2_0, V2_1};

    /// Expands the shorthands of the cases. `--- name` starts another file, which `INCLUDE` includes.
    fn write(folder: &Path, config: &str) -> PathBuf {
        let config = config
            .replace("; ", "\n")
            .replace("INCLUDE", &format!("include_dir {}", folder.display()))
            .replace("TILDEMQ", "/usr/lib/tildemq/mosquitto.so")
            .replace("ACL_SO", "/usr/lib/mosquitto_acl_file.so");
        for file in format!("main\n{config}").split("\n--- ") {
            let (name, text) = file.split_once('\n').unwrap();
            fs::write(folder.join(name), text).unwrap();
        }
        folder.join("main")
    }

    fn start(version: Version, config: &str) -> Result<Conf, String> {
        let folder = tempfile::tempdir().unwrap();
        let started = ConfReader::start(version, &[write(folder.path(), config)]);
        started.map(|(_, conf)| conf).map_err(|error| error.to_string())
    }

    #[test]
    fn the_acl_file_is_the_one_that_mosquitto_asks_first() {
        const LOADED: &str = "plugin TILDEMQ; plugin_load a ACL_SO; plugin_opt_acl_file a";
        for (version, config, expected) in [
            (V2_0, "plugin TILDEMQ; per_listener_settings false; #acl_file no", None),
            (V2_0, "per_listener_settings true; per_listener_settings 0; auth_plugin TILDEMQ", None),
            (
                V2_0,
                "INCLUDE; --- a.conf; plugin TILDEMQ\r\n acl_file  my acl \r\n--- b.conf.off; acl_file b",
                Some("my acl"),
            ),
            (
                V2_1,
                "global_plugin TILDEMQ; plugin_opt_config x; acl_file a; listener 1; listener 2",
                Some("a"),
            ),
            (
                V2_1,
                "plugin TILDEMQ; INCLUDE; --- _.conf; acl_file last; --- z.conf; acl_file z",
                Some("last"),
            ),
            (
                V2_1,
                "plugin TILDEMQ; INCLUDE; --- aa.conf; acl_file last; --- Ab.conf; acl_file b",
                Some("last"),
            ),
            (V2_1, "plugin TILDEMQ; plugin ACL_SO; plugin_opt_acl_file a; acl_file b", Some("a")),
            (
                V2_1,
                "plugin TILDEMQ; global_plugin ACL_SO; auth_opt_acl_file b; plugin_opt_acl_file a",
                Some("a"),
            ),
            (V2_1, "plugin mosquitto_password_file.so; plugin_opt_password_file p; plugin TILDEMQ", None),
            (
                V2_1,
                "plugin TILDEMQ; plugin_load p mosquitto_password_file.so; listener 1; plugin_use p",
                None,
            ),
            (V2_1, "plugin TILDEMQ; plugin_load unused other.so; listener 1", None),
            (V2_1, &format!("{LOADED}; listener 1"), None),
            (V2_1, &format!("{LOADED}; listener 1; plugin_use a; listener 2; plugin_use a"), Some("a")),
            (V2_1, &format!("{LOADED}; listener 1; plugin_use a; listener 2; protocol http_api"), Some("a")),
            (V2_1, &format!("{LOADED}; listener 1; plugin_use a; listener 2; acl_file b"), Some("b")),
            (
                V2_1,
                &format!("{LOADED}; plugin_load x x.so; listener 1; plugin_use a; plugin_opt_acl_file b"),
                Some("b"),
            ),
            (
                V2_1,
                "plugin_load a ACL_SO; INCLUDE; plugin_opt_acl_file a; listener 1; plugin_use a; --- t.conf; plugin TILDEMQ",
                Some("a"),
            ),
        ] {
            let found = start(version, config).map(|conf| conf.acl_file);
            assert_eq!(found, Ok(expected.map(PathBuf::from)), "{config}");
        }
    }

    #[test]
    fn rules_that_cannot_be_known_are_refused() {
        const USED: &str =
            "plugin TILDEMQ; plugin_load a ACL_SO; plugin_opt_acl_file a; listener 1; plugin_use a";
        for (version, config, cause) in [
            (V2_0, "listener 1", "cannot find"),
            (V2_0, "plugin TILDEMQ; INCLUDE; --- a.conf; auth_plugin other.so", "another plugin"),
            (V2_0, "plugin TILDEMQ; plugin ACL_SO; plugin_opt_acl_file a", "another plugin"),
            (V2_0, "per_listener_settings true; plugin TILDEMQ", "main:1: this plugin needs `per_listener"),
            (V2_0, "per_listener_settings 1; plugin TILDEMQ; per_listener_settings false", "per_listener"),
            (
                V2_1,
                "per_listener_settings true; per_listener_settings false; global_plugin TILDEMQ",
                "per_listener",
            ),
            (V2_1, "plugin TILDEMQ; per_listener_settings maybe", "main:2: `maybe` is not"),
            (V2_1, "plugin TILDEMQ; listener_acl_file a", "main:2: `listener_acl_file` is no option"),
            (V2_1, "plugin TILDEMQ; acl_file\ta", "is no option"),
            (V2_1, "plugin TILDEMQ; acl_file", "main:2: `acl_file` has no value"),
            (V2_1, "plugin TILDEMQ; # \0; acl_file a", "NUL"),
            (V2_1, "plugin TILDEMQ; include_dir /no/such/folder", "cannot read /no/such/folder"),
            (
                V2_1,
                "plugin TILDEMQ; plugin_load d mosquitto_dynamic_security.so; listener 1; plugin_use d",
                "dynamic_security",
            ),
            (V2_1, "plugin TILDEMQ; global_plugin mosquitto_persist_sqlite.so", "another plugin"),
            (V2_1, "plugin other.so; plugin_load t TILDEMQ; listener 1; plugin_use t", "another plugin"),
            (
                V2_1,
                "plugin ACL_SO; plugin_opt_acl_file a; plugin_load t TILDEMQ; listener 1; plugin_use t",
                "`global_plugin`",
            ),
            (V2_1, "plugin ACL_SO; plugin_opt_acl_file a; plugin TILDEMQ", "must come after"),
            (V2_1, "plugin TILDEMQ; plugin ACL_SO", "no `plugin_opt_acl_file`"),
            (V2_1, "plugin TILDEMQ; listener 1; plugin_use a", "no `plugin_load a`"),
            (V2_1, "plugin TILDEMQ; plugin_load a ACL_SO; plugin_use a", "follows no `listener`"),
            (V2_1, &format!("{USED}; listener 2"), "different ACL files"),
            (V2_1, &format!("port 2; {USED}"), "different ACL files"),
            (
                V2_1,
                &format!("{USED}; plugin_load b ACL_SO; plugin_opt_acl_file b; listener 2; plugin_use b"),
                "different ACL",
            ),
            (
                V2_1,
                &format!("{USED}; listener 2; INCLUDE; protocol http_api; --- a.conf; listener 3"),
                "different ACL",
            ),
        ] {
            let error = start(version, config).unwrap_err();
            assert!(error.contains(cause), "{config}: {error}");
        }
    }

    #[test]
    fn the_database_is_found() {
        for (config, expected) in [
            ("persistence true; persistence_location /a", Some("/a/mosquitto.db")),
            ("retained_persistence 1; persistence_file b", Some("b")),
            ("retained_persistence true; persistence false", None),
        ] {
            let found = start(V2_0, &format!("plugin TILDEMQ; {config}")).unwrap().database;
            assert_eq!(found, expected.map(PathBuf::from), "{config}");
        }
    }

    #[test]
    fn a_reload_keeps_the_plugins_of_the_start_and_reads_only_the_last_file() {
        let folder = tempfile::tempdir().unwrap();
        let first = "plugin TILDEMQ; acl_file first; --- second; \
                     plugin_load a ACL_SO; plugin_opt_acl_file a; listener 1; plugin_use a";
        let files = [write(folder.path(), first), folder.path().join("second")];
        let (reader, conf) = ConfReader::start(V2_1, &files).unwrap();
        assert_eq!(conf.acl_file, Some("first".into()));
        fs::write(&files[1], "listener 1").unwrap();
        assert_eq!(reader.reload().unwrap().acl_file, Some("a".into()));
    }
}
