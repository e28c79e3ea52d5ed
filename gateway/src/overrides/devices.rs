//! Changes to what the file says of devices.

use anyhow::ensure;
use toml_edit::{ArrayOfTables, Table, value};

use super::VERSION;
use super::draft::{Draft, listed, literal, text, texts};

/// Takes some texts out of a list, and the list out of its table if it is then empty. Returns whether any was there.
fn take_out(entry: &mut Table, key: &str, is_gone: impl Fn(&String) -> bool) -> bool {
    let mut own = texts(entry, key);
    let has_any = own.extract_if(.., |text| is_gone(text)).count() > 0;
    if has_any && own.is_empty() {
        entry.remove(key);
    } else if has_any {
        entry[key] = listed(&own);
    }
    has_any
}

impl Draft {
    /// A release that knows nothing of these lists is to say that the file is too new.
    pub(super) fn newer_list(&mut self, list: &str) -> anyhow::Result<&mut ArrayOfTables> {
        self.0["version"] = value(VERSION);
        self.matching_list(list)
    }

    /// Changes one device's entry. Entries that then say nothing are dropped.
    fn edit_device(&mut self, id: &str, edit: impl FnOnce(&mut Table)) -> anyhow::Result<()> {
        let list = self.newer_list("device")?;
        if list.iter().all(|entry| text(entry, "id") != Some(id)) {
            list.push(Table::from_iter([("id", value(id))]));
        }
        list.iter_mut().find(|entry| text(entry, "id") == Some(id)).map(edit);
        list.retain(|entry| entry.len() > 1);
        Ok(())
    }

    pub fn rename_device(&mut self, id: &str, name: Option<&str>) -> anyhow::Result<()> {
        self.edit_device(id, |entry| match name {
            Some(name) => entry["name"] = value(name.trim()),
            None => drop(entry.remove("name")),
        })
    }

    pub fn forget_device(&mut self, id: &str, time: &str) -> anyhow::Result<()> {
        self.edit_device(id, |entry| {
            entry.remove("name");
            entry["forgotten"] = value(time);
        })
    }

    pub fn join_device(&mut self, id: &str, into: &str) -> anyhow::Result<()> {
        ensure!(id != into, "a device cannot join itself");
        self.edit_device(into, |entry| {
            entry["joins"] = listed(&[texts(entry, "joins"), vec![id.into()]].concat())
        })
    }

    /// Releases what was joined or moved to a device, and ends the splitting by fields of its topics.
    pub fn undo_joins_and_splits(&mut self, id: &str, topics: &[String]) -> anyhow::Result<()> {
        let mut had_any =
            self.stop_splitting(&topics.iter().map(|topic| literal(topic)).collect::<Vec<_>>())?;
        self.edit_device(id, |entry| {
            had_any |= entry.remove("joins").is_some() | entry.remove("topic").is_some()
        })?;
        ensure!(
            had_any,
            "there is nothing to undo for this device; give the `topics` or the `fields` to split it by"
        );
        Ok(())
    }

    /// Returns whether any of the topics was split by fields.
    fn stop_splitting(&mut self, topics: &[String]) -> anyhow::Result<bool> {
        let (list, mut had_any) = (self.newer_list("source")?, false);
        let kept = std::mem::take(list).into_iter().filter_map(|mut entry| {
            let had_one = take_out(&mut entry, "topic", |topic| topics.contains(topic));
            had_any |= had_one;
            (!had_one || entry.contains_key("topic")).then_some(entry)
        });
        *list = kept.collect();
        Ok(had_any)
    }

    pub fn move_topics(&mut self, topics: &[String], into: &str) -> anyhow::Result<()> {
        let topics: Vec<_> = topics.iter().map(|topic| literal(topic)).collect();
        for entry in self.newer_list("device")?.iter_mut() {
            take_out(entry, "topic", |topic| topics.contains(topic));
            // Or they would come straight back.
            take_out(entry, "joins", |joined| joined == into);
        }
        self.edit_device(into, |entry| entry["topic"] = listed(&[texts(entry, "topic"), topics].concat()))
    }

    pub fn split_by_fields(&mut self, topics: &[String], fields: &[String]) -> anyhow::Result<()> {
        let topics: Vec<_> = topics.iter().map(|topic| literal(topic)).collect();
        for entry in self.newer_list("device")?.iter_mut() {
            take_out(entry, "topic", |topic| topics.contains(topic));
        }
        self.newer_list("device")?.retain(|entry| entry.len() > 1);
        self.stop_splitting(&topics)?;
        let list = self.newer_list("source")?;
        let earlier = std::mem::take(list);
        let fields = value(fields.iter().collect::<toml_edit::Array>());
        *list = [Table::from_iter([("topic", listed(&topics)), ("fields", fields)])]
            .into_iter()
            .chain(earlier)
            .collect();
        Ok(())
    }
}
