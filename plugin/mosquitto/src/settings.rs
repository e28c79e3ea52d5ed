//! The gateway's config, as far as it is about matching.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;
use tildemq_plugin::{Engine, Settings, Site, Table};
use tildemq_sources::{Files, Listed};

/// Other keys are passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Matching {
    matching: Settings,
    relatedness_table: Option<PathBuf>,
    profile_folder: Option<PathBuf>,
    site: SiteFiles,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SiteFiles {
    name: Option<String>,
    files: Vec<Listed>,
}

/// The site's files, and its name.
#[derive(Default)]
pub struct SiteSources {
    pub files: Files,
    name: Option<String>,
}

impl SiteSources {
    pub fn site(&self) -> Site {
        Site::named(self.files.sources(), &[], self.name.as_deref())
    }
}

pub fn engine(config: Option<&Path>) -> anyhow::Result<(Engine, SiteSources)> {
    let Some(path) = config else {
        return Ok((Engine::new(&Settings::default(), Table::builtin())?, SiteSources::default()));
    };
    let text = tildemq_sources::text::read(path)?;
    let beside = |name| path.with_file_name("").join(name);
    let load = || {
        let Matching { mut matching, relatedness_table, profile_folder, site } = toml::from_str(&text)?;
        if let Some(folder) = profile_folder.map(beside) {
            matching = tildemq_sources::profiles::add(matching, &folder)?;
        }
        if let Some((_, error)) =
            tildemq_sources::holidays::read(&mut matching, &path.with_file_name("")).pop()
        {
            return Err(error);
        }
        let table = match relatedness_table.map(beside) {
            Some(path) => Table::from_bytes(fs::read(&path).with_context(|| path.display().to_string())?)?,
            None => Table::builtin(),
        };
        let files = Files::open(site.files.iter().map(|file| file.within(&path.with_file_name(""))));
        anyhow::Ok((Engine::new(&matching, table)?, SiteSources { files, name: site.name }))
    };
    load().with_context(|| path.display().to_string())
}
