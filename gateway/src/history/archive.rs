//! The history's batches and the rollups' rows, read by a thread of the gateway or by another process.

use std::ops::RangeInclusive;

use bytes::Bytes;
use tildemq_plugin::rollup::{self, Kind};
use tokio::runtime::Handle;

use super::{Batch, Entry, unpack};
use crate::store::records::Progress;
use crate::store::rollups::Wanted;
use crate::store::{Order, Reader, Rows, Store};

enum Source<'a> {
    Store(Store, Handle),
    Folder(&'a Reader),
}

/// Reading blocks the thread.
pub struct Archive<'a> {
    source: Source<'a>,
    pub progress: Progress,
    /// The number of the last batch, and the batch that is still open.
    pub last: i64,
    pub open: Vec<u8>,
    /// The first read that failed. It has given nothing.
    fault: Option<anyhow::Error>,
}

impl Archive<'_> {
    pub fn of_store(store: Store, progress: Progress, (last, open): (i64, Vec<u8>)) -> Archive<'static> {
        Archive { source: Source::Store(store, Handle::current()), progress, last, open, fault: None }
    }

    pub fn of_folder(reader: &Reader) -> anyhow::Result<Archive<'_>> {
        let (progress, (_, last)) = (reader.rollups_progress()?, reader.history_size()?);
        Ok(Archive { source: Source::Folder(reader), progress, last, open: Vec::new(), fault: None })
    }

    /// Whether all that has been read is whole.
    pub fn check(&mut self) -> anyhow::Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }

    fn checked<T: Default>(&mut self, read: anyhow::Result<T>) -> T {
        read.map_err(|error| self.fault.get_or_insert(error)).unwrap_or_default()
    }

    /// The numbers of the next few batches.
    pub fn numbers_after(&mut self, after: i64) -> Vec<i64> {
        let rows = match &self.source {
            Source::Store(store, runtime) => {
                Ok(runtime.block_on(store.read_summaries(after + 1..=self.last, Order::OldestFirst)))
            }
            Source::Folder(reader) => reader.history_summaries(after),
        };
        self.checked(rows)
            .into_iter()
            .map(|(number, _)| number)
            .filter(|number| *number <= self.last)
            .collect()
    }

    /// Calls `each` for the messages that arrived within some times. See [`super::Scan::ordered_after`].
    pub fn each_entry<E>(
        &mut self,
        times: RangeInclusive<i64>,
        ordered_after: i64,
        mut each: impl FnMut(&Entry<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut read = |bytes: &[u8]| {
            let mut batch = Batch::read(bytes);
            let mut entries =
                std::iter::from_fn(|| batch.as_mut()?.next_where(|_, arrival| times.contains(&arrival)));
            entries.try_for_each(|entry| each(&entry))
        };
        let mut after = times.start().saturating_sub(1);
        while let numbers @ [_, ..] = self.numbers_after(after).as_slice() {
            for &number in numbers {
                if after > ordered_after.max(*times.end()) {
                    return Ok(());
                }
                read(&self.batch(number))?;
                after = number;
            }
        }
        read(&self.open)
    }

    pub fn batch(&mut self, number: i64) -> Vec<u8> {
        let row = match &self.source {
            Source::Store(store, runtime) => Ok(runtime.block_on(store.read_batch(number))),
            Source::Folder(reader) => reader.batch(number).map(Option::unwrap_or_default),
        };
        unpack(&self.checked(row)).into_owned()
    }

    /// That of the oldest message.
    pub fn first_arrival(&mut self) -> Option<i64> {
        let first = self.numbers_after(0).first().copied();
        let bytes = first.map(|number| self.batch(number)).unwrap_or_else(|| self.open.clone());
        Batch::read(&bytes).and_then(|mut batch| Some(batch.next_where(|_, _| true)?.arrival)).or(first)
    }

    fn rollups(&mut self, kind: Kind, wanted: Wanted) -> Rows {
        let rows = match &self.source {
            Source::Store(store, runtime) => Ok(runtime.block_on(store.read_rollups(kind.name(), wanted))),
            Source::Folder(reader) => reader.rollups(kind.name(), wanted),
        };
        self.checked(rows)
    }

    /// Each row's item and its bytes, in order.
    pub fn sizes(&mut self, kind: Kind) -> Vec<(i64, u64)> {
        let size = |bytes: Bytes| bytes.first_chunk().copied().map_or(0, u64::from_le_bytes);
        self.rollups(kind, Wanted::Sizes).into_iter().map(|(item, bytes)| (item, size(bytes))).collect()
    }
}

impl rollup::Rows for Archive<'_> {
    fn get(&mut self, kind: Kind, item: i64) -> Option<Vec<u8>> {
        self.rollups(kind, Wanted::Row(item)).pop().map(|(_, row)| row.into())
    }

    fn items(&mut self, kind: Kind) -> Vec<i64> {
        self.sizes(kind).into_iter().map(|(item, _)| item).collect()
    }
}
