//! Who may connect, and what each may read and write. `docs/access.md` is the guide.

pub mod acl_file;
pub mod announcing;
mod login_limiter;
mod login_queue;
mod password;
mod rules;
mod users;

use std::net::SocketAddr;

pub use login_limiter::LoginLimiter;
pub use password::Hash;
pub use rules::{Rights, Rule};
pub use users::Users;

pub struct Access {
    allow_anonymous: bool,
    /// Without a password file, a name and a password are ignored.
    users: Option<Users>,
    /// Without rules, everything is allowed.
    rules: Option<Vec<Rule>>,
}

/// What a listener knows of a connection before any MQTT.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// A program on this machine, and not some web page in its browser.
    pub is_local: bool,
    /// The common name of a certificate that has been verified.
    pub certified: Option<String>,
}

/// Who a client has shown itself to be.
#[derive(Clone)]
pub enum Login {
    Anonymous { is_local: bool },
    Password { user: String, hash: Hash },
    Certificate { user: String },
}

impl Login {
    pub fn user(&self) -> Option<&str> {
        match self {
            Login::Anonymous { .. } => None,
            Login::Password { user, .. } | Login::Certificate { user } => Some(user),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denial {
    NoLogin,
    WrongPassword,
    /// Too many others wait for their passwords to be checked.
    Busy,
}

impl Access {
    pub fn new(allow_anonymous: bool, users: Option<Users>, rules: Option<Vec<Rule>>) -> Access {
        Access { allow_anonymous, users, rules }
    }

    /// Never blocks. It calls `done` at once, unless a password must be hashed or is refused: then the limiter's
    /// thread calls it.
    pub fn start_login(
        &self,
        limiter: &LoginLimiter,
        peer: &Peer,
        user: Option<&str>,
        password: &[u8],
        done: impl FnOnce(Result<Login, Denial>) + Send + 'static,
    ) {
        let login = match (&peer.certified, &self.users, user.filter(|user| !user.is_empty())) {
            (Some(user), ..) => Login::Certificate { user: user.clone() },
            (None, Some(users), Some(user)) => {
                let Some(hash) = users.hash(user) else {
                    return limiter.delay_refusal(move || done(Err(Denial::WrongPassword)));
                };
                let login = Login::Password { user: user.into(), hash: hash.clone() };
                let done = move |outcome: Result<(), Denial>| done(outcome.map(|()| login));
                return limiter.verify(peer.address.ip(), hash.clone(), password, done);
            }
            _ => Login::Anonymous { is_local: peer.is_local },
        };
        done(if self.admits(&login) { Ok(login) } else { Err(Denial::NoLogin) });
    }

    /// [`Self::start_login`] as a future.
    pub async fn log_in(
        &self,
        limiter: &LoginLimiter,
        peer: &Peer,
        user: Option<&str>,
        password: &[u8],
    ) -> Result<Login, Denial> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.start_login(limiter, peer, user, password, move |outcome| _ = sender.send(outcome));
        receiver.await.unwrap_or(Err(Denial::Busy))
    }

    /// Whether a login is good, or still is after a reload.
    pub fn admits(&self, login: &Login) -> bool {
        match login {
            Login::Anonymous { is_local } => self.allow_anonymous || *is_local && self.users.is_none(),
            Login::Password { user, hash } => {
                self.users.as_ref().and_then(|users| users.hash(user)) == Some(hash)
            }
            Login::Certificate { .. } => true,
        }
    }

    pub fn has_users(&self) -> bool {
        self.users.is_some()
    }

    pub fn has_user(&self, user: &str) -> bool {
        self.users.as_ref().is_some_and(|users| users.hash(user).is_some())
    }

    pub fn rights(&self, client: &str, user: Option<&str>) -> Rights {
        self.rules.as_ref().map_or(Rights::All, |rules| Rights::of(rules, client, user))
    }
}
