//! Tells the lists that have a layout of their own from an ordinary table.

use anyhow::Context;
use tildemq_plugin::Source;

use crate::{ede, haystack, knx};

/// Returns whether the rows were such a list, which is now in the source.
pub fn add_list(rows: &[Vec<String>], source: &mut Source) -> anyhow::Result<bool> {
    Ok(ede::read(rows, source).context("as a BACnet EDE list")?
        || haystack::read_rows(rows, source).context("as a Haystack export")?
        || knx::read_rows(rows, source).context("as an ETS export")?)
}
