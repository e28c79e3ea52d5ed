//! Equal values share one allocation, and count once against a memory limit.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

/// How many unequal values with one hash can be shared.
const MAX_COLLISIONS: u64 = 16;
const MIN_SWEEP_INTERVAL: usize = 64;
/// What the table spends on an entry.
const OVERHEAD: usize = 64;

/// It keeps no value alive. A value's first user pays for it, and the interner pays for all the others.
pub struct Interner<T> {
    /// Each with the bytes that it counts for here. Collisions take the following keys.
    entries: HashMap<u64, (Weak<T>, usize)>,
    bytes: usize,
    max_bytes: usize,
    /// How many more additions or refusals there may be before dropped values are looked for.
    until_sweep: usize,
}

impl<T> Clone for Interner<T> {
    fn clone(&self) -> Self {
        Interner { entries: self.entries.clone(), ..*self }
    }
}

impl<T> Interner<T> {
    pub fn new(max_bytes: usize) -> Self {
        Interner { entries: HashMap::default(), bytes: 0, max_bytes, until_sweep: MIN_SWEEP_INTERVAL }
    }

    /// Finds the value that `is_same` as `draft`, or makes it. Adds to `owed` what the caller must count as its own.
    pub fn intern<D>(
        &mut self,
        (draft, hash, bytes): (D, u64, usize),
        is_same: impl Fn(&T, &D) -> bool,
        make: impl FnOnce(D) -> T,
        owed: &mut usize,
    ) -> Arc<T> {
        let (bytes, mut free) = (bytes + OVERHEAD, None);
        if self.until_sweep == 0 {
            self.sweep();
        }
        for key in (0..MAX_COLLISIONS).map(|step| hash.wrapping_add(step)) {
            let Some((weak, counted)) = self.entries.get_mut(&key) else {
                free = free.or(Some(key));
                break;
            };
            let Some(value) = weak.upgrade() else {
                free = free.or(Some(key));
                continue;
            };
            if !is_same(&value, &draft) {
                continue;
            }
            if *counted == 0 && self.bytes + bytes <= self.max_bytes {
                (*counted, self.bytes) = (bytes, self.bytes + bytes);
            } else if *counted == 0 {
                *owed += bytes;
                self.until_sweep -= 1;
            }
            return value;
        }
        let value = Arc::new(make(draft));
        *owed += bytes;
        if let Some(key) = free {
            let replaced = self.entries.insert(key, (Arc::downgrade(&value), 0));
            self.bytes -= replaced.map_or(0, |(_, counted)| counted);
            self.until_sweep -= 1;
        }
        value
    }

    fn sweep(&mut self) {
        self.entries.retain(|_, (weak, _)| weak.strong_count() > 0);
        self.bytes = self.entries.values().map(|(_, counted)| counted).sum();
        self.until_sweep = MIN_SWEEP_INTERVAL.max(self.entries.len() / 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Also returns whether the caller pays. All values collide.
    fn intern(interner: &mut Interner<u32>, value: u32) -> (Arc<u32>, bool) {
        let mut owed = 0;
        (interner.intern((value, 0, 1000), u32::eq, |value| value, &mut owed), owed > 0)
    }

    #[test]
    fn equal_values_are_shared_and_paid_for_by_their_users_once_it_is_full() {
        let mut interner = Interner::new(1500);
        let all = [1, 1, 1, 2, 2].map(|value| intern(&mut interner, value));
        assert_eq!(all.each_ref().map(|(value, _)| **value), [1, 1, 1, 2, 2]);
        assert_eq!(all.each_ref().map(|(_, pays)| *pays), [true, false, false, true, true]);
        assert!(Arc::ptr_eq(&all[0].0, &all[2].0) && Arc::ptr_eq(&all[3].0, &all[4].0));
    }

    #[test]
    fn dropped_values_are_forgotten() {
        let mut interner = Interner::new(1 << 30);
        for value in 0..10_000u64 {
            let mut intern = || interner.intern((value, value << 8, 1000), u64::eq, |value| value, &mut 0);
            drop([intern(), intern()]);
        }
        assert!(interner.entries.len() <= MIN_SWEEP_INTERVAL && interner.bytes < 100_000);
    }
}
