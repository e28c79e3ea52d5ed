//! The journal: a small file of checksummed records, to which a commit costs one append. `docs/storage.md` has the format.
//!
//! After each flush the file is overwritten from its start under a new random id, and not truncated, so that a sync
//! need not write the file's metadata too. The database holds the id of the records that it lacks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ciborium::Value;
use serde::{Serialize, Serializer};

use super::changes::{Change, Changes, Item, Key, Table};
use super::row::{pack, unpack};
use super::{Rows, records};

pub const FILE_NAME: &str = "tildemq.journal";
pub const MAX_BYTES: u64 = 1 << 20;
/// The first byte of each record's body.
const VERSION: u8 = 1;
/// The id, the body's length and its checksum.
const HEADER_BYTES: usize = 16;

/// The table's name, the owner, the item, the data unless it is a deletion, and whether it is part of a transaction.
type Entry<Text, Item, Data> = (Text, Text, Item, Option<Data>, bool);

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Item::Number(number) => serializer.serialize_i64(*number),
            Item::Text(text) => serializer.serialize_str(text),
        }
    }
}

/// The body of a record. Recovery takes all of it or none.
pub struct Record(Vec<u8>);

impl Record {
    fn new(entries: &[Entry<&str, impl Serialize, impl Serialize>]) -> Record {
        Record([&[VERSION][..], &records::encode(&entries)].concat())
    }

    pub fn of_changes(changes: &Changes) -> Record {
        let entries = changes.iter().map(|(Key { table, owner, item }, change)| {
            (table.name(), &**owner, item, change.data.as_ref(), change.is_atomic)
        });
        Record::new(&entries.collect::<Vec<_>>())
    }

    pub fn of_batches(batches: &[(i64, Bytes)]) -> Record {
        let entries = batches.iter().map(|(number, batch)| {
            (Table::History.name(), "", number, Some(Bytes::from(pack(batch).into_owned())), false)
        });
        Record::new(&entries.collect::<Vec<_>>())
    }

    /// In bytes, with its header.
    pub fn size(&self) -> u64 {
        (HEADER_BYTES + self.0.len()) as u64
    }
}

pub struct Journal {
    path: PathBuf,
    /// Opened by the first [`Self::start`], so that an idle gateway creates nothing.
    file: Option<File>,
    id: u64,
    size: u64,
    is_synced: bool,
}

impl Journal {
    pub fn new(folder: &Path) -> Journal {
        Journal { path: folder.join(FILE_NAME), file: None, id: 0, size: 0, is_synced: true }
    }

    /// The bytes appended since the last start.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Begins to overwrite the records, which must be synced in the database by now.
    pub fn start(&mut self, id: u64) -> io::Result<()> {
        self.id = id;
        if let Some(file) = &mut self.file {
            return file.rewind();
        }
        let file = File::create(&self.path)?;
        // A power cut must not lose the file's name.
        #[cfg(unix)]
        if let Some(folder) = self.path.parent() {
            File::open(folder)?.sync_all()?;
        }
        self.file = Some(file);
        Ok(())
    }

    /// After an error the file may end in part of a record, so nothing more may be appended until the next start.
    pub fn append(&mut self, Record(body): &Record) -> io::Result<()> {
        let file = self.file.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let (id, length) = (self.id.to_le_bytes(), (body.len() as u32).to_le_bytes());
        let record = [&id[..], &length, &crc32fast::hash(body).to_le_bytes(), body].concat();
        self.is_synced = false;
        file.write_all(&record)?;
        self.size += record.len() as u64;
        Ok(())
    }

    /// Returns whether there was anything to sync.
    pub fn sync(&mut self) -> Result<bool, String> {
        if self.is_synced {
            return Ok(false);
        }
        let synced = match &self.file {
            Some(file) => file.sync_data(),
            None => File::options().write(true).open(&self.path).and_then(|file| file.sync_data()),
        };
        synced.map_err(|error| format!("cannot sync {}: {error}", self.path.display()))?;
        self.is_synced = true;
        Ok(true)
    }

    /// Notes that the database has all the records.
    pub fn mark_flushed(&mut self) {
        (self.size, self.is_synced) = (0, true);
    }

    /// Deletes the file. Its records must be synced in the database by now.
    pub fn remove(&mut self) {
        self.file = None;
        // A file that stays behind is ignored, since the database has no id for it.
        let _ = fs::remove_file(&self.path);
    }

    /// Reads the records with this id, up to the first that is torn or damaged.
    pub fn recover(&mut self, id: u64) -> io::Result<Recovered> {
        let mut bytes = Vec::new();
        match File::open(&self.path) {
            Ok(file) => file.take(MAX_BYTES).read_to_end(&mut bytes)?,
            // A backup of the database has an id, and comes without the file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Recovered::default()),
            Err(error) => return Err(error),
        };
        // A process that was killed may have left them unsynced.
        self.is_synced = false;
        Recovered::parse(&bytes, id)
    }
}

/// What a journal's records add up to.
#[derive(Default)]
pub struct Recovered {
    pub changes: Changes,
    /// The history's batches, unpacked.
    pub batches: Rows,
    /// The offset of a record that could not be read.
    pub damaged_at: Option<usize>,
}

impl Recovered {
    fn parse(bytes: &[u8], id: u64) -> io::Result<Recovered> {
        let (mut recovered, mut rest, id) = (Recovered::default(), bytes, id.to_le_bytes());
        while let Some(([version, body @ ..], next)) = split_record(rest, id) {
            if *version != VERSION {
                return Err(io::Error::other(format!(
                    "it has format {version}, from a newer tildemq; this one reads format {VERSION}"
                )));
            }
            let Some(entries) = decode_entries(body) else { break };
            for (key, change) in entries {
                match (key.table, &change.data) {
                    (Table::History, Some(row)) => {
                        recovered.batches.push((key.number(), unpack(row).into_owned().into()));
                    }
                    _ => recovered.changes.apply(key, change),
                }
            }
            rest = next;
        }
        // What follows the last record is left from earlier ids, unless a record is torn or damaged.
        if rest.windows(id.len()).any(|window| window == id) {
            recovered.damaged_at = Some(bytes.len() - rest.len());
        }
        Ok(recovered)
    }
}

/// Returns the first record's body, if it is intact, and the bytes after it.
fn split_record(bytes: &[u8], id: [u8; 8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.strip_prefix(&id)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some((body, rest))
}

fn decode_entries(body: &[u8]) -> Option<Vec<(Key, Change)>> {
    let entries: Vec<Entry<String, Value, Bytes>> = records::decode(body)?;
    let entries = entries.into_iter().map(|(name, owner, item, data, is_atomic)| {
        let (table, _) = Table::ALL.into_iter().find(|(_, known)| *known == name)?;
        let item = match item {
            Value::Text(text) => Item::Text(text.into()),
            number => Item::Number(number.as_integer()?.try_into().ok()?),
        };
        // A flush that was cut short may have written any row, so none counts as new.
        Some((Key { table, owner: owner.into(), item }, Change { data, is_new: false, is_atomic }))
    });
    entries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: u64 = 0x0123_4567_89ab_cdef;

    /// Appends records that each set two rows to their number, and returns the file and where each record ends.
    fn write(journal: &mut Journal, id: u64, count: u8) -> (Vec<u8>, Vec<usize>) {
        journal.mark_flushed();
        journal.start(id).unwrap();
        let ends = (1..=count).map(|number| {
            let mut changes = Changes::default();
            for item in [Item::Number(-1), Item::Text("a/#".into())] {
                changes.put(Key { table: Table::Rules, owner: "é".into(), item }, vec![number].into(), true);
            }
            journal.append(&Record::of_changes(&changes)).unwrap();
            journal.size() as usize
        });
        let ends = ends.collect();
        (fs::read(&journal.path).unwrap(), ends)
    }

    fn values(recovered: &Recovered) -> Vec<usize> {
        recovered.changes.iter().map(|(_, change)| change.data.as_ref().unwrap()[0].into()).collect()
    }

    #[test]
    fn a_cut_or_a_flipped_bit_anywhere_leaves_the_whole_records_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let (bytes, ends) = write(&mut Journal::new(folder.path()), ID, 4);
        for at in 0..bytes.len() {
            let whole = ends.partition_point(|end| *end <= at);
            let expected = if whole == 0 { vec![] } else { vec![whole; 2] };
            let zero_filled = [&bytes[..at], &[0; 999]].concat();
            for torn in [&bytes[..at], &zero_filled] {
                assert_eq!(values(&Recovered::parse(torn, ID).unwrap()), expected, "{at}");
            }
            for bit in 0..8 {
                let mut damaged = bytes.clone();
                damaged[at] ^= 1 << bit;
                let recovered = Recovered::parse(&damaged, ID).unwrap();
                assert_eq!(values(&recovered), expected, "{at}");
                assert!(recovered.damaged_at.is_some() || whole == 3, "{at}");
            }
        }
    }

    #[test]
    fn records_that_are_left_from_an_earlier_id_are_ignored() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(folder.path());
        write(&mut journal, ID, 4);
        let recovered = Recovered::parse(&write(&mut journal, ID + 1, 2).0, ID + 1).unwrap();
        assert_eq!((values(&recovered), recovered.damaged_at), (vec![2, 2], None));
    }

    /// Later releases must read these bytes too.
    #[test]
    fn format_1_is_read() {
        let body = b"\x01\x82\x85\x68retained\x61a\x00\x41\x07\xf4\x85\x6dsubscriptions\x61c\x61#\xf6\xf5";
        let header = [&ID.to_le_bytes()[..], &39u32.to_le_bytes(), &0x0cc31072_u32.to_le_bytes()].concat();
        let Recovered { changes, .. } = Recovered::parse(&[&header[..], body].concat(), ID).unwrap();
        let retained = changes.get(&Key::only(Table::Retained, &"a".into())).unwrap();
        assert_eq!((retained.data.as_deref(), retained.is_atomic), (Some(&[7][..]), false));
        let key = Key { table: Table::Subscriptions, owner: "c".into(), item: Item::Text("#".into()) };
        assert_eq!(changes.get(&key), Some(&Change { data: None, is_new: false, is_atomic: true }));
    }

    #[test]
    fn a_newer_format_is_refused_and_not_taken_for_damage() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(folder.path());
        journal.start(ID).unwrap();
        journal.append(&Record(vec![VERSION + 1])).unwrap();
        assert!(journal.recover(ID).err().unwrap().to_string().contains("from a newer tildemq"));
    }
}
