//! Who is asking. A browser shows a token in a header: a cookie would also go to every other port of the machine.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::Console;
use super::call::{self, Answer, Call, Refusal};
use crate::access::{Caller, Denial, Login, Rights};
use crate::http::{Peer, Request, authorization, credentials, guard};

const IDLE_TIME: Duration = Duration::from_secs(14 * 86_400);
const MOST_OF_ONE_USER: usize = 32;
/// Anybody can send these.
const LOGIN_BYTES: usize = 4096;

pub struct Visitor {
    pub login: Login,
    /// Of one who has shown a token.
    pub lease: Option<Lease>,
    pub rights: Rights,
    pub is_admin: bool,
}

/// By the digest of a token, so that the time of a look-up says nothing of any.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Vec<u8>, (Login, LastUse)>>);

type LastUse = watch::Sender<Instant>;

/// Lets an answer that goes on know when its token has ended. Holding one is no use of the token.
#[derive(Clone)]
pub struct Lease(watch::Receiver<Instant>);

impl Lease {
    /// Returns once the token has been logged out, has made room for another, or has been idle too long.
    pub async fn ended(&mut self) {
        loop {
            let expiry = *self.0.borrow_and_update() + IDLE_TIME;
            let Ok(Ok(())) = tokio::time::timeout_at(expiry.into(), self.0.changed()).await else { return };
        }
    }
}

fn key(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().into()
}

impl Sessions {
    fn begin(&self, login: Login) -> Result<String, Refusal> {
        let mut random = [0; 32];
        SystemRandom::new()
            .fill(&mut random)
            .map_err(|_| Refusal::failed("the system gives no random numbers"))?;
        let (token, mut all) = (hex::encode(random), self.0.lock());
        all.retain(|_, (_, used)| used.borrow().elapsed() < IDLE_TIME);
        let own = || all.iter().filter(|(_, (other, _))| other.user() == login.user());
        let oldest =
            own().min_by_key(|(_, (_, used))| *used.borrow()).filter(|_| own().count() >= MOST_OF_ONE_USER);
        oldest.map(|(key, _)| key.clone()).map(|key| all.remove(&key));
        all.insert(key(&token), (login, LastUse::new(Instant::now())));
        Ok(token)
    }

    fn find(&self, token: &str) -> Option<(Login, Option<Lease>)> {
        let mut all = self.0.lock();
        let (login, used) =
            all.get_mut(&key(token)).filter(|(_, used)| used.borrow().elapsed() < IDLE_TIME)?;
        used.send_replace(Instant::now());
        Some((login.clone(), Some(Lease(used.subscribe()))))
    }
}

fn unknown(console: &Console, cause: &str) -> Refusal {
    let no_users = "from another machine this needs a login, and the gateway has no users; `tildemq init` writes a config with one";
    Refusal::new(StatusCode::UNAUTHORIZED, if console.broker.has_users() { cause } else { no_users })
}

async fn check(
    console: &Console,
    peer: Peer,
    is_local: bool,
    (user, password): (String, String),
) -> Result<Login, Refusal> {
    let caller = Caller { address: peer.address, is_local, certified: None };
    match console.broker.log_in(&caller, Some(&user), password.as_bytes()).await {
        Ok(login) if is_local || login.user().is_some() => Ok(login),
        Err(Denial::Busy) => {
            Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many logins at once; try again"))
        }
        _ => Err(unknown(console, "the user name or the password is wrong")),
    }
}

pub async fn identify(console: &Console, request: &Request, peer: Peer) -> Result<Visitor, Refusal> {
    let is_local = guard::is_local(request, peer);
    let login = match (authorization(request, "bearer"), credentials(request)) {
        (Some(token), _) => console.sessions.find(token),
        (_, Some(given)) => Some((check(console, peer, is_local, given).await?, None)),
        _ => is_local.then_some((Login::Anonymous { is_local }, None)),
    };
    let known = login.and_then(|(login, lease)| Some((console.broker.rights(&login)?, login, lease)));
    let (rights, login, lease) = known.ok_or_else(|| unknown(console, "this needs a login"))?;
    let is_admin = match login.user() {
        Some(user) => console.terms().admins.iter().any(|admin| admin == user),
        // A rule would be a way round any access rule.
        None => rights == Rights::All && !console.broker.has_users(),
    };
    Ok(Visitor { login, lease, rights, is_admin })
}

pub async fn log_in(console: &Console, mut request: Request, peer: Peer) -> Answer {
    #[derive(Deserialize)]
    struct Given {
        user: String,
        password: String,
    }
    let given = serde_json::from_slice(&call::body(&mut request, LOGIN_BYTES).await?);
    // The error could repeat the password.
    let Given { user, password } =
        given.map_err(|_| Refusal::bad("the body is JSON with `user` and `password`"))?;
    let login = check(console, peer, false, (user, password)).await?;
    call::json(&json!({"token": console.sessions.begin(login)?}))
}

pub fn log_out(call: &Call) -> Answer {
    authorization(&call.request, "bearer").map(|token| call.console.sessions.0.lock().remove(&key(token)));
    call::done()
}

pub fn describe(Call { console, visitor, .. }: &Call) -> Answer {
    let mqtt = console.door.map(|(address, has_tls)| {
        json!({"address": (!address.ip().is_unspecified()).then(|| address.ip()), "port": address.port(), "tls": has_tls})
    });
    call::json(&json!({
        "user": visitor.login.user(),
        "admin": visitor.is_admin,
        "has_users": console.broker.has_users(),
        "saves": console.terms().overrides_path.is_some(),
        "mqtt": mqtt,
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
