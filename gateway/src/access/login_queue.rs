//! The passwords that wait to be hashed. Addresses take turns, and so do the users of one address.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use super::Hash;

/// How many different passwords may wait for one user from one address. At most one of them can be right.
pub const MAX_GUESSES: usize = 16;
/// Room for about 8,000 clients.
const MAX_BYTES: usize = 4 << 20;
/// Roughly what a check takes without its password, and what a waiter takes.
const ENTRY_BYTES: usize = 256;

/// A keyed digest of a stored hash and a password.
pub type Digest = [u8; 32];

/// One password to hash, and the logins that wait for the result.
pub struct Check<W> {
    pub digest: Digest,
    pub hash: Hash,
    pub password: Box<[u8]>,
    pub waiters: Vec<W>,
}

impl<W> Check<W> {
    fn bytes(&self) -> usize {
        self.password.len() + ENTRY_BYTES * (1 + self.waiters.len())
    }
}

pub struct LoginQueue<W> {
    addresses: RoundRobin<IpAddr, Address<W>>,
    bytes: usize,
}

struct Address<W> {
    /// A user is known by its stored hash.
    users: RoundRobin<Hash, Vec<Check<W>>>,
    bytes: usize,
}

impl<W> LoginQueue<W> {
    pub fn new() -> Self {
        LoginQueue { addresses: RoundRobin::new(), bytes: 0 }
    }

    /// Adds a check, or its waiters to an equal one. Returns the waiters for which there is no room.
    pub fn push(&mut self, from: IpAddr, check: Check<W>) -> Vec<W> {
        let address = self.addresses.entry(from, || Address { users: RoundRobin::new(), bytes: 0 });
        let checks = address.users.entry(check.hash.clone(), || Vec::with_capacity(1));
        let mut added = check.bytes();
        if let Some(equal) = checks.iter_mut().find(|other| other.digest == check.digest) {
            added = ENTRY_BYTES * check.waiters.len();
            equal.waiters.extend(check.waiters);
        } else if checks.len() < MAX_GUESSES {
            checks.push(check);
        } else {
            return check.waiters;
        }
        address.bytes += added;
        self.bytes += added;
        let mut refused = Vec::new();
        while self.bytes > MAX_BYTES
            && let Some(evicted) = self.evict()
        {
            refused.extend(evicted.waiters);
        }
        refused
    }

    /// The check whose turn it is.
    pub fn pop(&mut self) -> Option<Check<W>> {
        let from = self.addresses.advance()?;
        let user = self.addresses.values.get_mut(&from)?.users.advance()?;
        self.remove(from, &user, |checks| Some(checks.remove(0)))
    }

    /// Takes out waiters. Their checks keep their places, for when the clients try again.
    pub fn take_waiters(&mut self, is_taken: impl Fn(&W) -> bool) -> Vec<W> {
        let mut taken = Vec::new();
        for address in self.addresses.values.values_mut() {
            let before = taken.len();
            for check in address.users.values.values_mut().flatten() {
                taken.extend(check.waiters.extract_if(.., |waiter| is_taken(waiter)));
            }
            address.bytes -= ENTRY_BYTES * (taken.len() - before);
        }
        self.bytes -= ENTRY_BYTES * taken.len();
        taken
    }

    /// Removes the newest check of the user that takes most room, at the address that takes most room.
    fn evict(&mut self) -> Option<Check<W>> {
        let (&from, address) = self.addresses.largest(|address| address.bytes)?;
        let user = address.users.largest(|checks| checks.iter().map(Check::bytes).sum())?.0.clone();
        self.remove(from, &user, Vec::pop)
    }

    fn remove(
        &mut self,
        from: IpAddr,
        user: &Hash,
        take: impl FnOnce(&mut Vec<Check<W>>) -> Option<Check<W>>,
    ) -> Option<Check<W>> {
        let address = self.addresses.values.get_mut(&from)?;
        let checks = address.users.values.get_mut(user)?;
        let check = take(checks)?;
        if checks.is_empty() {
            address.users.remove(user);
        }
        address.bytes -= check.bytes();
        self.bytes -= check.bytes();
        if address.users.order.is_empty() {
            self.addresses.remove(&from);
        }
        Some(check)
    }
}

/// A map whose keys take turns.
struct RoundRobin<K, V> {
    order: VecDeque<K>,
    values: HashMap<K, V>,
}

impl<K: Clone + Eq + std::hash::Hash, V> RoundRobin<K, V> {
    fn new() -> Self {
        RoundRobin { order: VecDeque::new(), values: HashMap::new() }
    }

    /// A new key has the last turn.
    fn entry(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        self.values.entry(key).or_insert_with_key(|key| {
            self.order.push_back(key.clone());
            new()
        })
    }

    /// Moves the first key to the end, and returns it.
    fn advance(&mut self) -> Option<K> {
        let key = self.order.pop_front()?;
        self.order.push_back(key.clone());
        Some(key)
    }

    /// Among equals, the one with the last turn.
    fn largest(&self, size: impl Fn(&V) -> usize) -> Option<(&K, &V)> {
        self.order.iter().map(|key| (key, &self.values[key])).max_by_key(|(_, value)| size(value))
    }

    fn remove(&mut self, key: &K) {
        self.values.remove(key);
        // From the end, where `advance` has just put it.
        if let Some(index) = self.order.iter().rposition(|other| other == key) {
            self.order.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A waiter is its host, user and password.
    type Attempt = (u8, usize, usize);

    fn push(queue: &mut LoginQueue<Attempt>, attempt @ (host, user, password): Attempt) -> Vec<Attempt> {
        let hash = Hash::parse(&format!("$6${user:08}${}", "A".repeat(86))).unwrap();
        let mut digest = Digest::default();
        digest[..size_of::<usize>()].copy_from_slice(&password.to_ne_bytes());
        queue.push(
            [10, 0, 0, host].into(),
            Check { digest, hash, password: [].into(), waiters: vec![attempt] },
        )
    }

    /// The waiters of each check, in the order of their turns.
    fn drain(mut queue: LoginQueue<Attempt>) -> Vec<Vec<Attempt>> {
        let checks = std::iter::from_fn(|| queue.pop()).map(|check| check.waiters).collect();
        assert_eq!((queue.bytes, queue.addresses.values.len()), (0, 0));
        checks
    }

    #[test]
    fn guesses_delay_no_other_user_or_address() {
        let mut queue = LoginQueue::new();
        let refused: Vec<_> = (0..100).flat_map(|guess| push(&mut queue, (1, 1, guess))).collect();
        assert_eq!(refused, (MAX_GUESSES..100).map(|guess| (1, 1, guess)).collect::<Vec<_>>());
        assert_eq!(push(&mut queue, (1, 2, 0)), []);
        assert_eq!(push(&mut queue, (2, 1, 100)), []);
        let order = drain(queue).concat();
        assert_eq!(order[..4], [(1, 1, 0), (2, 1, 100), (1, 2, 0), (1, 1, 1)]);
        assert_eq!(order.len(), MAX_GUESSES + 2);
    }

    #[test]
    fn clients_with_one_user_and_password_share_a_check() {
        let mut queue = LoginQueue::new();
        for _ in 0..2000 {
            assert_eq!(push(&mut queue, (1, 1, 1)), []);
        }
        assert_eq!(drain(queue), [[(1, 1, 1); 2000]]);
    }

    #[test]
    fn clients_behind_one_address_keep_their_places_when_they_try_again() {
        let mut queue = LoginQueue::new();
        for user in 0..2000 {
            assert_eq!(push(&mut queue, (1, user, 0)), []);
        }
        assert_eq!(queue.take_waiters(|_| true).len(), 2000);
        for user in (0..2000).rev() {
            assert_eq!(push(&mut queue, (1, user, 0)), []);
        }
        assert_eq!(drain(queue), (0..2000).map(|user| [(1, user, 0)]).collect::<Vec<_>>());
    }

    #[test]
    fn a_full_queue_makes_room_at_the_cost_of_the_address_and_user_that_take_most() {
        let (mut queue, room) = (LoginQueue::new(), MAX_BYTES / (2 * ENTRY_BYTES));
        for index in 0..room {
            assert_eq!(push(&mut queue, (1, index / MAX_GUESSES, index)), []);
        }
        let last = |user: usize| (1, user, (user + 1) * MAX_GUESSES - 1);
        let users = room / MAX_GUESSES;
        assert_eq!(push(&mut queue, (2, 0, 0)), [last(users - 1)]);
        assert_eq!(push(&mut queue, (1, users, 0)), [last(users - 2)]);
        assert_eq!(drain(queue).len(), room);
    }
}
