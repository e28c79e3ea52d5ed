//! The sources of the site: its files, and the Linked Data documents that queries ask for.

mod base;
mod documents;
mod fetch;
mod upload;

use std::sync::Arc;

pub use base::Base;
use documents::Documents;
pub use fetch::fetch;
use serde::Deserialize;
use tildemq_plugin::{Site, Source};
use tildemq_sources::{Files, Listed};
pub use upload::Upload;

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
    pub upload: Upload,
    pub files: Files,
    /// The demo's spreadsheet.
    pub built_in: Option<Source>,
    pub bases: Arc<[Base]>,
    pub documents: Documents,
}

impl Sources {
    pub fn new(upload: Upload, files: Files, settings: &Settings) -> Sources {
        Sources {
            name: settings.name.clone(),
            upload,
            files,
            bases: settings.linked_data[..].into(),
            ..Sources::default()
        }
    }

    pub fn site(&self) -> Site {
        self.site_with(self.upload.file.as_ref().map(|(_, source)| source))
    }

    /// With another uploaded file. As all that is done in the console, it wins over the config's.
    pub fn site_with(&self, upload: Option<&Source>) -> Site {
        let bases: Vec<_> = self.bases.iter().map(Base::to_string).collect();
        let sources = upload
            .into_iter()
            .chain(self.files.sources())
            .chain(&self.built_in)
            .chain(self.documents.sources());
        Site::named(sources, &bases, self.name.as_deref())
    }

    /// Why each file that cannot be used as it is now cannot.
    pub fn faults(&self) -> impl Iterator<Item = &str> {
        self.upload.fault.as_deref().into_iter().chain(self.files.faults().map(|(_, fault)| fault))
    }
}
