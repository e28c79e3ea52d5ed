//! Who may keep how much state. Subscribers cannot take the rules' reserve, nor one user the others' room.

use std::sync::Arc;

use foldhash::HashMap;

/// The rules' reserve, and one user's share, are each this part of all states.
const PARTS: usize = 4;

/// Whose states a situation's are.
#[derive(Clone, Default, PartialEq)]
pub enum Account {
    /// The broker's own: a rule or a bridge.
    #[default]
    Broker,
    User(Arc<str>),
    /// Several users subscribe to it.
    Shared,
}

pub struct Quota {
    limit: usize,
    total: usize,
    of_subscribers: usize,
    of_users: HashMap<Arc<str>, usize>,
}

impl Quota {
    pub fn new(limit: usize) -> Quota {
        Quota { limit, total: 0, of_subscribers: 0, of_users: HashMap::default() }
    }

    pub fn has_room(&self, account: &Account) -> bool {
        let subscribers_have_room =
            || self.total < self.limit && self.of_subscribers < self.limit - self.limit / PARTS;
        let part = self.limit.div_ceil(PARTS);
        match account {
            Account::Broker => self.total < self.limit || self.total - self.of_subscribers < part,
            Account::Shared => subscribers_have_room(),
            Account::User(user) => {
                subscribers_have_room() && self.of_users.get(user).is_none_or(|used| *used < part)
            }
        }
    }

    pub fn reweigh(&mut self, account: &Account, before: usize, after: usize) {
        if before == after {
            return;
        }
        self.total = self.total + after - before;
        if *account != Account::Broker {
            self.of_subscribers = self.of_subscribers + after - before;
        }
        if let Account::User(user) = account {
            let used = self.of_users.remove(user).unwrap_or(0) + after - before;
            self.of_users.extend((used > 0).then(|| (user.clone(), used)));
        }
    }
}
