//! Checks passwords one at a time on a thread of its own, and remembers the results.

use std::collections::{HashSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use parking_lot::{Condvar, Mutex, MutexGuard};
use ring::hmac;

use super::login_queue::{Check, Digest, LoginQueue};
use super::password::HashMemory;
use super::{Denial, Hash};

/// A login that has waited this long is answered "busy", though its password is still checked.
const TIMEOUT: Duration = Duration::from_secs(20);
const TIMEOUT_SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// A refusal takes at least this long, so that its speed does not tell whether the user exists.
const REFUSAL_DELAY: Duration = Duration::from_millis(250);
/// Beyond this many, the oldest refusals go out early.
const MAX_DELAYED_REFUSALS: usize = 4096;
const MAX_REMEMBERED_WRONG: usize = 4096;
const MAX_REMEMBERED_RIGHT: usize = 65_536;

type Outcome = Result<(), Denial>;

struct Waiter {
    since: Instant,
    done: Box<dyn FnOnce(Outcome) + Send>,
}

impl Waiter {
    fn new(done: impl FnOnce(Outcome) + Send + 'static) -> Waiter {
        Waiter { since: Instant::now(), done: Box::new(done) }
    }
}

/// Dropping it ends the thread, and leaves waiting logins unanswered.
pub struct LoginLimiter {
    key: hmac::Key,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl LoginLimiter {
    pub fn new() -> anyhow::Result<LoginLimiter> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new());
        let key = key.map_err(|_| anyhow!("the system gives no random numbers"))?;
        let shared =
            Arc::new(Shared { state: Mutex::new(State::new(Instant::now())), changed: Condvar::new() });
        let (thread, own) = (std::thread::Builder::new().name("logins".into()), shared.clone());
        thread.spawn(move || run(&own)).context("cannot start the thread that checks passwords")?;
        Ok(LoginLimiter { key, shared })
    }

    /// Calls `done` at once for a password that is known to be right, and otherwise from the limiter's thread.
    pub(super) fn verify(
        &self,
        address: IpAddr,
        hash: Hash,
        password: &[u8],
        done: impl FnOnce(Outcome) + Send + 'static,
    ) {
        let digest = self.digest(&hash, password);
        let mut state = self.shared.state.lock();
        if state.right.contains(&digest) {
            drop(state);
            return done(Ok(()));
        }
        let check = Check { digest, hash, password: password.into(), waiters: vec![Waiter::new(done)] };
        state.submit(address.to_canonical(), check);
        self.shared.changed.notify_one();
    }

    /// Calls `done` as late as a wrong password would be refused.
    pub(super) fn delay_refusal(&self, done: impl FnOnce() + Send + 'static) {
        self.shared.state.lock().refuse([Waiter::new(|_| done())], Denial::WrongPassword);
        self.shared.changed.notify_one();
    }

    /// It covers the stored hash, so no result outlasts a change of password.
    fn digest(&self, hash: &Hash, password: &[u8]) -> Digest {
        let mut context = hmac::Context::with_key(&self.key);
        for part in [hash.as_str().as_bytes(), b"\n", password] {
            context.update(part);
        }
        let mut digest = Digest::default();
        digest.copy_from_slice(context.sign().as_ref());
        digest
    }
}

impl Drop for LoginLimiter {
    fn drop(&mut self) {
        self.shared.state.lock().is_stopping = true;
        self.shared.changed.notify_one();
    }
}

/// Neither a hash nor a callback runs under the lock.
fn run(shared: &Shared) {
    let (mut state, mut memory) = (shared.state.lock(), None);
    while !state.is_stopping {
        let (next, answers) = (state.start_check(), state.take_answers(Instant::now()));
        if next.is_some() || !answers.is_empty() {
            let is_right = MutexGuard::unlocked(&mut state, || {
                for (waiter, outcome) in answers {
                    (waiter.done)(outcome);
                }
                next.map(|(hash, password)| {
                    hash.verifies(&password, memory.get_or_insert_with(HashMemory::new))
                })
            });
            if let Some(is_right) = is_right {
                state.finish_check(is_right);
            }
        } else if let Some(due) = state.next_refusal() {
            shared.changed.wait_until(&mut state, due);
        } else if let Some(unused) = memory.take() {
            MutexGuard::unlocked(&mut state, || drop(unused));
        } else {
            shared.changed.wait(&mut state);
        }
    }
}

struct State {
    queue: LoginQueue<Waiter>,
    /// The password that is being hashed, and who waits for it.
    running: Option<(Digest, Vec<Waiter>)>,
    right: HashSet<Digest>,
    /// Apart from the right ones, so that guesses displace none of those.
    wrong: HashSet<Digest>,
    accepted: Vec<Waiter>,
    /// In the order in which they are due.
    refused: VecDeque<(Waiter, Denial)>,
    next_timeout_scan: Instant,
    is_stopping: bool,
}

impl State {
    fn new(now: Instant) -> State {
        State {
            queue: LoginQueue::new(),
            running: None,
            right: HashSet::new(),
            wrong: HashSet::new(),
            accepted: Vec::new(),
            refused: VecDeque::new(),
            next_timeout_scan: now,
            is_stopping: false,
        }
    }

    fn submit(&mut self, address: IpAddr, check: Check<Waiter>) {
        if self.wrong.contains(&check.digest) {
            self.refuse(check.waiters, Denial::WrongPassword);
        } else if let Some((_, waiters)) = self.running.as_mut().filter(|(own, _)| *own == check.digest) {
            waiters.extend(check.waiters);
        } else {
            let without_room = self.queue.push(address, check);
            self.refuse(without_room, Denial::Busy);
        }
    }

    /// The next stored hash and password to compare.
    fn start_check(&mut self) -> Option<(Hash, Box<[u8]>)> {
        while let Some(check) = self.queue.pop() {
            // The same password may have had an earlier turn, from another address.
            if self.right.contains(&check.digest) {
                self.accepted.extend(check.waiters);
            } else if self.wrong.contains(&check.digest) {
                self.refuse(check.waiters, Denial::WrongPassword);
            } else {
                self.running = Some((check.digest, check.waiters));
                return Some((check.hash, check.password));
            }
        }
        None
    }

    fn finish_check(&mut self, is_right: bool) {
        let Some((digest, waiters)) = self.running.take() else { return };
        if is_right {
            remember(&mut self.right, digest, MAX_REMEMBERED_RIGHT);
            self.accepted.extend(waiters);
        } else {
            remember(&mut self.wrong, digest, MAX_REMEMBERED_WRONG);
            self.refuse(waiters, Denial::WrongPassword);
        }
    }

    fn refuse(&mut self, waiters: impl IntoIterator<Item = Waiter>, denial: Denial) {
        for waiter in waiters {
            let index = self.refused.partition_point(|(other, _)| other.since <= waiter.since);
            self.refused.insert(index, (waiter, denial));
        }
    }

    fn next_refusal(&self) -> Option<Instant> {
        self.refused.front().map(|(waiter, _)| waiter.since + REFUSAL_DELAY)
    }

    /// The answers that are due.
    fn take_answers(&mut self, now: Instant) -> Vec<(Waiter, Outcome)> {
        if now >= self.next_timeout_scan {
            self.next_timeout_scan = now + TIMEOUT_SCAN_INTERVAL;
            let timed_out = self.queue.take_waiters(|waiter| now >= waiter.since + TIMEOUT);
            self.refuse(timed_out, Denial::Busy);
        }
        let due = self.refused.partition_point(|(waiter, _)| now >= waiter.since + REFUSAL_DELAY);
        let excess = self.refused.len().saturating_sub(MAX_DELAYED_REFUSALS);
        let refused = self.refused.drain(..due.max(excess)).map(|(waiter, denial)| (waiter, Err(denial)));
        self.accepted.drain(..).map(|waiter| (waiter, Ok(()))).chain(refused).collect()
    }
}

fn remember(digests: &mut HashSet<Digest>, digest: Digest, capacity: usize) {
    if digests.len() >= capacity {
        digests.clear();
    }
    digests.insert(digest);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, channel};

    use super::*;

    fn verify(limiter: &LoginLimiter, hash: &Hash, password: &str) -> Receiver<Outcome> {
        let (sender, receiver) = channel();
        let done = move |outcome| sender.send(outcome).unwrap();
        limiter.verify([10, 0, 0, 1].into(), hash.clone(), password.as_bytes(), done);
        receiver
    }

    #[test]
    fn a_right_password_is_remembered_until_the_stored_hash_changes() {
        let limiter = LoginLimiter::new().unwrap();
        let (old, new) = (Hash::of("old").unwrap(), Hash::of("new").unwrap());
        assert_eq!(verify(&limiter, &old, "old").recv(), Ok(Ok(())));
        assert_eq!(verify(&limiter, &old, "old").try_recv(), Ok(Ok(())));
        assert_eq!(verify(&limiter, &new, "old").recv(), Ok(Err(Denial::WrongPassword)));
        assert_eq!(verify(&limiter, &new, "new").recv(), Ok(Ok(())));
    }

    #[test]
    fn a_callback_may_start_another_login() {
        let (limiter, (sender, receiver)) = (Arc::new(LoginLimiter::new().unwrap()), channel());
        let own = limiter.clone();
        limiter.delay_refusal(move || own.delay_refusal(move || sender.send("refused").unwrap()));
        assert_eq!(receiver.recv(), Ok("refused"));
    }

    fn submit(state: &mut State, host: u8, password: u8, since: Instant) {
        let hash = Hash::parse(&format!("$6$salt${}", "A".repeat(86))).unwrap();
        let waiters = vec![Waiter { since, done: Box::new(drop) }];
        let check = Check { digest: [password; 32], hash, password: [password].into(), waiters };
        state.submit([10, 0, 0, host].into(), check);
    }

    fn outcomes(state: &mut State, now: Instant) -> Vec<Outcome> {
        state.take_answers(now).into_iter().map(|(_, outcome)| outcome).collect()
    }

    #[test]
    fn a_password_is_hashed_once_wherever_and_whenever_it_comes_again() {
        for (is_right, outcome) in [(true, Ok(())), (false, Err(Denial::WrongPassword))] {
            let start = Instant::now();
            let mut state = State::new(start);
            submit(&mut state, 1, 7, start);
            submit(&mut state, 2, 7, start);
            assert!(state.start_check().is_some());
            submit(&mut state, 1, 7, start);
            state.finish_check(is_right);
            submit(&mut state, 3, 7, start);
            assert!(state.start_check().is_none());
            assert_eq!(outcomes(&mut state, start + REFUSAL_DELAY), [outcome; 4]);
        }
    }

    #[test]
    fn a_login_that_timed_out_is_still_checked() {
        let start = Instant::now();
        let mut state = State::new(start);
        submit(&mut state, 1, 7, start);
        assert_eq!(outcomes(&mut state, start + TIMEOUT / 2), []);
        assert_eq!(outcomes(&mut state, start + TIMEOUT), [Err(Denial::Busy)]);
        assert!(state.start_check().is_some());
        state.finish_check(true);
        assert!(state.right.contains(&[7; 32]));
    }

    #[test]
    fn refusals_are_delayed_unless_there_are_too_many() {
        let start = Instant::now();
        let mut state = State::new(start);
        state.wrong.insert([7; 32]);
        for _ in 0..MAX_DELAYED_REFUSALS + 3 {
            submit(&mut state, 1, 7, start);
        }
        assert_eq!(outcomes(&mut state, start).len(), 3);
        assert_eq!(state.next_refusal(), Some(start + REFUSAL_DELAY));
        assert_eq!(outcomes(&mut state, start + REFUSAL_DELAY).len(), MAX_DELAYED_REFUSALS);
    }
}
