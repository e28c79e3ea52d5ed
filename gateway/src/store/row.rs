//! A batch in the store: its bytes, compressed, and a summary that lets a reader skip it.

use std::borrow::Cow;

use super::batch::Frames;

/// The first byte of a compressed row. A plain batch starts with its version, which must differ from this.
const COMPRESSED: u8 = 2;
/// More than a full batch and the largest message that has readings. A damaged row could claim any size.
const MAX_BYTES: usize = 1 << 20;

pub fn pack(batch: &[u8]) -> Cow<'_, [u8]> {
    let packed = [&[COMPRESSED][..], &lz4_flex::compress_prepend_size(batch)].concat();
    if packed.len() < batch.len() && batch.len() <= MAX_BYTES { packed.into() } else { batch.into() }
}

/// A damaged row gives no bytes.
pub fn unpack(row: &[u8]) -> Cow<'_, [u8]> {
    let Some(packed) = row.strip_prefix(&[COMPRESSED]) else { return row.into() };
    let sized = lz4_flex::block::uncompressed_size(packed).ok().filter(|(size, _)| *size <= MAX_BYTES);
    sized.and_then(|(size, block)| lz4_flex::decompress(block, size).ok()).unwrap_or_default().into()
}

/// The number of the batch before one, and each kind of message that it holds.
pub struct Summary<'a> {
    pub previous: i64,
    kinds: &'a [[u8; 8]],
}

impl Summary<'_> {
    pub fn write(batch: &[u8]) -> Vec<u8> {
        let Some(batch) = Frames::read(batch) else { return Vec::new() };
        let (previous, mut kinds) = (batch.previous, batch.map(|frame| frame.kind).collect::<Vec<_>>());
        kinds.sort_unstable();
        kinds.dedup();
        previous.to_le_bytes().into_iter().chain(kinds.into_iter().flat_map(u64::to_le_bytes)).collect()
    }

    pub fn read(row: &[u8]) -> Option<Summary<'_>> {
        let (previous, kinds) = row.as_chunks().0.split_first()?;
        Some(Summary { previous: i64::from_le_bytes(*previous), kinds })
    }

    pub fn kinds(&self) -> impl Iterator<Item = u64> {
        self.kinds.iter().copied().map(u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_unpacks_to_its_batch_and_damage_causes_no_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 1..300 {
            let batch: Vec<u8> = [1].into_iter().chain((0..length).map(|_| random.u8(..2))).collect();
            let mut row = pack(&batch).into_owned();
            assert!(row.len() <= batch.len() && unpack(&row) == batch);
            let at = random.usize(..row.len());
            row[at] = random.u8(..);
            assert!(unpack(&row).len() <= MAX_BYTES);
        }
        assert!(pack(&[1; 1000]).len() < 100);
    }
}
