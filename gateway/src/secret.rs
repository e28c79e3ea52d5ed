//! A password, a token or a secret URL in the config. It has no way to be shown.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::diagnostics::text;

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"expected a string, { file = "..." } or { env = "..." }"#
)]
pub enum Secret {
    Written(String),
    File { file: PathBuf },
    Environment { env: String },
}

impl Secret {
    /// A file's path starts from `folder`. Its last line break is no part of it.
    pub fn read(&self, folder: &Path) -> anyhow::Result<String> {
        let secret = match self {
            Secret::Written(text) => text.clone(),
            Secret::File { file } => text::read(&folder.join(file))?.trim_end_matches(['\r', '\n']).into(),
            Secret::Environment { env } => {
                std::env::var(env).ok().with_context(|| format!("the environment has no variable `{env}`"))?
            }
        };
        ensure!(!secret.is_empty(), "it is empty");
        Ok(secret)
    }
}
