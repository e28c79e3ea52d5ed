//! Containers that stay within a number of bytes.

mod interner;

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::fast::RandomState;
pub use interner::Interner;
use quick_cache::Weighter;
use quick_cache::unsync::DefaultLifecycle;

/// What the map itself spends on an entry, beyond its key and value.
const OVERHEAD: usize = 48;

/// The same list with no spare room. `shrink_to_fit` may keep the block that it has, as mimalloc does up to half empty.
pub fn exact_capacity<T>(mut list: Vec<T>) -> Vec<T> {
    let mut exact = Vec::with_capacity(list.len());
    exact.append(&mut list);
    exact
}

/// A map that forgets what is least used.
pub struct Cache<K, V>(quick_cache::unsync::Cache<K, (V, usize), ByStatedSize, RandomState>);

impl<K: Clone, V: Clone> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Cache(self.0.clone())
    }
}

#[derive(Clone)]
struct ByStatedSize;

impl<K, V> Weighter<K, (V, usize)> for ByStatedSize {
    fn weight(&self, _: &K, (_, heap): &(V, usize)) -> u64 {
        (heap + size_of::<(K, V)>() + OVERHEAD) as u64
    }
}

impl<K: Eq + Hash, V> Cache<K, V> {
    pub fn new(bytes: usize) -> Self {
        let (hasher, lifecycle) = (RandomState::default(), DefaultLifecycle::default());
        Cache(quick_cache::unsync::Cache::with(bytes / 1024, bytes as u64, ByStatedSize, hasher, lifecycle))
    }

    /// Takes over the entries of another cache, as far as they fit.
    pub fn inherit(&mut self, mut earlier: Self) {
        earlier.0.set_capacity(self.0.capacity());
        *self = earlier;
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map(|(value, _)| value)
    }

    /// `heap` is the size of what the key and the value point to.
    pub fn insert(&mut self, key: K, value: V, heap: usize) {
        self.0.insert(key, (value, heap));
    }

    /// Also returns the `heap` that it was inserted with.
    pub fn remove(&mut self, key: &K) -> Option<(V, usize)> {
        self.0.remove(key).map(|(_, entry)| entry)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&V) -> bool) {
        self.0.retain(|_, (value, _)| is_kept(value));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, (value, _))| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_within_its_bytes() {
        let mut cache = Cache::new(100_000);
        for key in 0..10_000 {
            cache.insert(key, key, 1000);
        }
        assert!((50..100).contains(&cache.values().count()));
    }
}
