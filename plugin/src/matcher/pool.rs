//! Values that are shared by key, and dropped with their last user.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slotmap::{Key, SlotMap};

pub struct Pool<K: Key, T> {
    slots: SlotMap<K, Slot<T>>,
    by_key: HashMap<Box<str>, K>,
}

struct Slot<T> {
    value: T,
    key: Box<str>,
    users: usize,
}

impl<K: Key, T> Default for Pool<K, T> {
    fn default() -> Self {
        Pool { slots: SlotMap::with_key(), by_key: HashMap::default() }
    }
}

impl<K: Key, T> Pool<K, T> {
    /// Counts one more user of the value under `key`, if there is one.
    pub fn share(&mut self, key: &str) -> Option<K> {
        let id = *self.by_key.get(key)?;
        self.slots[id].users += 1;
        Some(id)
    }

    pub fn add(&mut self, key: &str, value: T) -> K {
        let id = self.slots.insert(Slot { value, key: key.into(), users: 1 });
        self.by_key.insert(key.into(), id);
        id
    }

    /// Returns the value if this was its last user.
    pub fn release(&mut self, id: K) -> Option<T> {
        let slot = self.slots.get_mut(id)?;
        slot.users -= 1;
        if slot.users > 0 {
            return None;
        }
        let slot = self.slots.remove(id)?;
        self.by_key.remove(&slot.key);
        Some(slot.value)
    }

    pub fn has_one_user(&self, id: K) -> bool {
        self.slots.get(id).is_some_and(|slot| slot.users == 1)
    }

    pub fn get(&self, id: K) -> Option<&T> {
        self.slots.get(id).map(|slot| &slot.value)
    }

    pub fn key(&self, id: K) -> Option<&str> {
        self.slots.get(id).map(|slot| &*slot.key)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }
}

impl<K: Key, T> Index<K> for Pool<K, T> {
    type Output = T;

    fn index(&self, id: K) -> &T {
        &self.slots[id].value
    }
}

impl<K: Key, T> IndexMut<K> for Pool<K, T> {
    fn index_mut(&mut self, id: K) -> &mut T {
        &mut self.slots[id].value
    }
}
