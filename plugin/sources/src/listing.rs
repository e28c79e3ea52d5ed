//! A site's file, as a config lists it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

/// A path, or a table with `path` and `prefix`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Listed {
    /// Where it is.
    pub path: PathBuf,
    /// The levels of the topics that it is limited to, or nothing.
    pub prefix: String,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a path, or a table with `path` and `prefix`")]
enum Written {
    Path(PathBuf),
    Limited { path: PathBuf, prefix: String },
}

impl TryFrom<Written> for Listed {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Listed, &'static str> {
        let (path, prefix) = match written {
            Written::Path(path) => return Ok(path.into()),
            Written::Limited { path, prefix } => (path, prefix),
        };
        match prefix.strip_suffix("/#").unwrap_or(&prefix).trim_end_matches('/') {
            levels if levels.is_empty() || levels.contains(['+', '#']) => {
                Err("a prefix is a topic's first levels, with no `+` or `#`")
            }
            levels => Ok(Listed { path, prefix: levels.into() }),
        }
    }
}

impl From<PathBuf> for Listed {
    fn from(path: PathBuf) -> Listed {
        Listed { path, prefix: String::new() }
    }
}

impl Listed {
    /// With its path starting from a folder.
    pub fn within(&self, folder: &Path) -> Listed {
        Listed { path: folder.join(&self.path), prefix: self.prefix.clone() }
    }
}
