//! The sources of the site: its files, and the Linked Data documents that queries ask for.

mod base;
mod documents;
mod fetch;

use std::sync::Arc;

pub use base::Base;
use documents::Documents;
pub use fetch::fetch;
use serde::Deserialize;
use tildemq_plugin::{Site, Source};
use tildemq_sources::{Files, Listed};

/// The `[site]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The `site` of every device to which no file gives one.
    pub name: Option<String>,
    pub files: Vec<Listed>,
    pub linked_data: Vec<Base>,
}

/// All that a site is made from.
#[derive(Default)]
pub struct Sources {
    pub name: Option<String>,
    pub files: Files,
    /// The demo's spreadsheet.
    pub built_in: Option<Source>,
    pub bases: Arc<[Base]>,
    pub documents: Documents,
}

impl Sources {
    pub fn new(files: Files, settings: &Settings) -> Sources {
        Sources {
            name: settings.name.clone(),
            files,
            bases: settings.linked_data[..].into(),
            ..Sources::default()
        }
    }

    pub fn site(&self) -> Site {
        let bases: Vec<_> = self.bases.iter().map(Base::to_string).collect();
        let sources = self.files.sources().chain(&self.built_in).chain(self.documents.sources());
        Site::named(sources, &bases, self.name.as_deref())
    }
}
