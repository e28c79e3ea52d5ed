//! What the commands that read a gateway's data folder share.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, ValueEnum};
use tildemq_plugin::{Engine, topic_matches};

use super::ConfigFile;
use crate::access::{Rights, announcing};
use crate::config::Config;
use crate::store::Reader;
use crate::tables::Sheet;
use crate::topic;

#[derive(Args)]
#[group(id = "stored")]
pub struct Options {
    /// Only messages on these topics
    #[arg(long, value_name = "FILTER", default_value = "#")]
    topics: String,
    /// Only what the access rules let this user read; it needs --config
    #[arg(long, value_name = "NAME", requires = "config")]
    user: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    #[arg(default_value_if("json", "true", "json"), default_value_if("csv", "true", "csv"))]
    pub format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with_all = ["format", "csv"])]
    json: bool,
    /// The same as --format csv
    #[arg(long, conflicts_with = "format")]
    csv: bool,
    /// The gateway's data folder [default: the config's]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    /// One object on each line
    Json,
    /// For a spreadsheet
    Csv,
    /// Line protocol, to fill a time-series store (history only)
    Influx,
}

impl Format {
    /// JSON and line protocol have been printed as it came.
    pub fn write(self, sheet: &Sheet, out: &mut impl Write) -> anyhow::Result<()> {
        match self {
            Format::Table => sheet.write_text(out)?,
            Format::Csv => {
                let mut bytes = Vec::new();
                sheet.write_csv(&mut bytes)?;
                out.write_all(&bytes)?;
            }
            Format::Json | Format::Influx => {}
        }
        Ok(())
    }
}

/// Says which topics are asked for and may be read.
pub trait Visibility: Fn(&str) -> bool + Clone + Send + Sync + 'static {}

impl<T: Fn(&str) -> bool + Clone + Send + Sync + 'static> Visibility for T {}

impl ConfigFile {
    /// The engine knows what devices have announced to the gateway, if `reads_folder` and one is named.
    pub fn open(
        &self,
        data: Option<&Path>,
        reads_folder: bool,
    ) -> anyhow::Result<(Config, Engine, Option<Reader>)> {
        let (config, _) = Config::read(self.config.as_deref())?;
        let mut engine = self.engine_with(data)?;
        let folder = data.map(PathBuf::from).or(config.storage.folder.as_ref().map(|path| config.path(path)));
        let reader = folder.filter(|_| reads_folder).map(|folder| Reader::open(&folder)).transpose()?;
        for (topic, announcement) in
            reader.as_ref().map(Reader::announcements).transpose()?.unwrap_or_default()
        {
            announcing::restore(&mut engine, &topic, &announcement, config.has_access_rules());
        }
        Ok((config, engine, reader))
    }
}

impl Options {
    pub fn open(
        &self,
        reads_folder: bool,
    ) -> anyhow::Result<(Engine, Option<Reader>, impl Visibility + use<>)> {
        let (config, engine, reader) = self.config.open(self.data.as_deref(), reads_folder)?;
        let rights = self.user.as_deref().map_or(Ok(Rights::All), |user| config.rights_of(user))?;
        topic::check_filter(&self.topics).map_err(anyhow::Error::msg).context("--topics")?;
        let topics = self.topics.clone();
        Ok((engine, reader, move |topic: &str| topic_matches(&topics, topic) && rights.may_read(topic)))
    }
}
