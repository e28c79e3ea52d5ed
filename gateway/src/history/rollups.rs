//! Makes the [rollups](tildemq_plugin::rollup) from the history's batches, bounds them, and answers from them.

use std::collections::BTreeMap;

use tildemq_plugin::rollup::{Folder, Kind, Overlay, SHARDS, day_of};
use tildemq_plugin::{Delivery, Engine, QueryId};

use super::{Archive, Batch};
use crate::store::records::Progress;
use crate::store::{Key, Store, Table, rollups};

/// Whole days are kept this many times as long as their quarters.
const DAYS_TO_QUARTERS: usize = 10;

type Changed = Vec<(Kind, i64, Vec<u8>)>;
type Source<'a, 'b> = Overlay<'a, Archive<'b>>;

/// What the rollups hold.
#[derive(Clone, Copy, Default)]
pub struct Inventory {
    pub bytes: u64,
    pub days: u64,
    /// How many days have their quarters, and what those take.
    pub quarter_days: u64,
    pub quarter_bytes: u64,
}

fn key(kind: Kind, item: i64) -> Key {
    Key::new(Table::Rollups, &kind.name().into(), item)
}

/// Folds the batches that the rollups lack. `keep` takes each shard's rows, and after the last shard the progress. It
/// says whether to go on.
fn fold(
    engine: &mut Engine,
    source: &mut Source<'_, '_>,
    keep: &mut dyn FnMut(&mut Source<'_, '_>, Changed, Option<Progress>) -> bool,
) -> Folder {
    let (mut folder, mut progress) = (Folder::open(engine, source), source.stored.progress);
    let (mut numbers, mut open) = (Vec::new().into_iter(), Some(std::mem::take(&mut source.stored.open)));
    while open.is_some() {
        if numbers.len() == 0 {
            numbers = source.stored.numbers_after(progress.through).into_iter();
        }
        let (number, bytes) = match numbers.next() {
            Some(number) => (number, source.stored.batch(number)),
            None => (i64::MAX, open.take().unwrap_or_default()),
        };
        let mut batch = Batch::read(&bytes);
        while let Some(entry) = batch.as_mut().and_then(|batch| batch.next_where(|_, _| true)) {
            folder.add(engine, &entry.input(&entry.tags()).message(), number);
        }
        if open.is_some() {
            progress = Progress {
                first: if progress.first == 0 { number } else { progress.first },
                through: number,
            };
        }
        for shard in (0..SHARDS).filter(|_| open.is_none() || folder.needs_flushing()).collect::<Vec<_>>() {
            let changed = folder.flush(shard as usize, progress.through, source);
            if !keep(source, changed, (shard + 1 == SHARDS).then_some(progress)) {
                return folder;
            }
        }
    }
    folder
}

/// Brings the stored rollups up to the archive's last batch. Returns how many points they have, and how many samples
/// found no room. `wait` returns once the store has written all that it was given, and says whether that worked.
pub fn update(
    engine: &mut Engine,
    archive: &mut Archive<'_>,
    store: &Store,
    wait: &dyn Fn() -> bool,
) -> (usize, u64) {
    archive.open.clear();
    let mut source = Overlay { stored: archive, changed: BTreeMap::new() };
    let folder = fold(engine, &mut source, &mut |source, changed, progress| {
        // A row that could not be read must not be written over.
        if store.fault().is_some() || !store.capacity().1 {
            return false;
        }
        let atomic = store.atomic();
        changed.into_iter().for_each(|(kind, item, row)| store.update_bytes(key(kind, item), row.into()));
        if let Some(progress) = progress {
            store.update(rollups::progress_key(), &progress);
            source.stored.progress = progress;
        }
        drop(atomic);
        wait()
    });
    (folder.points(), folder.dropped)
}

/// The rollups with all that the history has besides.
pub fn up_to_date<'a, 'b>(engine: &mut Engine, archive: &'a mut Archive<'b>) -> Source<'a, 'b> {
    let mut source = Overlay { stored: archive, changed: BTreeMap::new() };
    fold(engine, &mut source, &mut |source, changed, _| {
        source.changed.extend(changed.into_iter().map(|(kind, item, row)| ((kind, item), row)));
        true
    });
    source
}

/// Whether they go further back than the history does, and `from` does too.
pub fn are_needed(archive: &mut Archive<'_>, from: i64) -> bool {
    let (Progress { first, through }, start) = (archive.progress, archive.numbers_after(0).first().copied());
    through > 0 && start.is_none_or(|start| first < start && from < start)
}

/// Gives a query's reports after `from` and up to `until`, unless only the history itself can, or can do so more exactly.
pub fn report(
    (engine, query): (&mut Engine, QueryId),
    archive: &mut Archive<'_>,
    (from, until, so_far): (i64, i64, bool),
    sees: &dyn Fn(&str) -> bool,
    each: &mut dyn FnMut(Delivery) -> bool,
) -> bool {
    let Some(is_exact) = engine.fits_rollups(query).filter(|_| archive.progress.through > 0) else {
        return false;
    };
    (is_exact || are_needed(archive, engine.lead_in(query, from))) && {
        let mut rows = up_to_date(engine, archive);
        engine.report_from_rollups(query, &mut rows, (from, until, so_far), sees, each)
    }
}

/// The rows of each day, the oldest first, and their bytes.
fn by_day(archive: &mut Archive<'_>, kind: Kind) -> Vec<(Vec<i64>, u64)> {
    let sizes = archive.sizes(kind);
    let days = sizes.chunk_by(|a, b| day_of(a.0) == day_of(b.0));
    days.map(|rows| (rows.iter().map(|(item, _)| *item).collect(), rows.iter().map(|(_, size)| size).sum()))
        .collect()
}

pub fn inventory(archive: &mut Archive<'_>) -> Inventory {
    trim(archive, (usize::MAX, u64::MAX), |_| {})
}

/// Keeps the newest days, so a wrong clock deletes nothing. Quarters go first where there is too little room.
pub fn trim(
    archive: &mut Archive<'_>,
    (most_days, most_bytes): (usize, u64),
    delete: impl Fn(Key),
) -> Inventory {
    let (points, days, quarters) =
        (archive.sizes(Kind::Points), by_day(archive, Kind::Days), by_day(archive, Kind::Quarters));
    let total = |days: &[(Vec<i64>, u64)]| days.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let mut bytes = points.iter().map(|(_, size)| size).sum::<u64>() + total(&days) + total(&quarters);
    let limits = [
        (Kind::Quarters, &quarters, most_days),
        (Kind::Days, &days, most_days.saturating_mul(DAYS_TO_QUARTERS)),
    ];
    let [quarters, days] = limits.map(|(kind, all, most)| {
        let mut kept = &all[..];
        while let [(items, size), rest @ ..] = kept
            && (kept.len() > most || bytes > most_bytes)
        {
            items.iter().for_each(|item| delete(key(kind, *item)));
            (kept, bytes) = (rest, bytes - size);
        }
        kept
    });
    if most_days == 0 {
        points.iter().for_each(|(item, _)| delete(key(Kind::Points, *item)));
        bytes = 0;
    }
    Inventory {
        bytes,
        days: days.len() as u64,
        quarter_days: quarters.len() as u64,
        quarter_bytes: total(quarters),
    }
}
