//! Splits changes into SQLite transactions. Small ones keep the log short, and a failed one cheap to repeat.

use super::changes::{Change, Changes, Key};

const MAX_BYTES: usize = 64 << 10;
const MAX_ROWS: usize = 256;

/// Leaves in `changes` what was not written.
pub fn write_all(
    changes: &mut Changes,
    mut write: impl FnMut(&[(Key, Change)]) -> Result<(), String>,
) -> Result<(), String> {
    let rows = changes.in_order();
    let mut rest = rows.as_slice();
    while !rest.is_empty() {
        let mut count = count_within(rest.iter().map(|(_, change)| change.size()), MAX_ROWS, MAX_BYTES);
        if rest[count - 1].1.is_atomic {
            count += rest[count..].iter().take_while(|(_, change)| change.is_atomic).count();
        }
        let mut outcome = write(&rest[..count]);
        // The transactions may fit without what follows them. The deletions may fit by themselves, and make room.
        let transactions =
            rest[..count].iter().rposition(|(_, change)| change.is_atomic).map_or(0, |last| last + 1);
        let deletions = rest[..count].partition_point(|(_, change)| change.is_lone_deletion());
        for fewer in [transactions, deletions] {
            if outcome.is_err() && (1..count).contains(&fewer) {
                (count, outcome) = (fewer, write(&rest[..fewer]));
            }
        }
        outcome?;
        for (key, _) in &rest[..count] {
            changes.remove(key);
        }
        rest = &rest[count..];
    }
    Ok(())
}

/// How many items to take: one at least, and none after the one that reaches `max_bytes`.
pub fn count_within(sizes: impl Iterator<Item = usize>, max_count: usize, max_bytes: usize) -> usize {
    sizes.take(max_count).scan(0, |bytes, size| (*bytes < max_bytes).then(|| *bytes += size)).count()
}
