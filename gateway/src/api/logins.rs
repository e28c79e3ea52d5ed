//! Authentication. A browser sends a token in a header, since a cookie would also go to every other port of the
//! machine.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::call::{self, ApiError, ApiResult, Call};
use super::{AdvertisedListener, Api, health};
use crate::access::{Denial, Login, Peer, Rights};
use crate::http::{ConnectionInfo, Request, authorization, credentials, guard};

const IDLE_TIME: Duration = Duration::from_secs(14 * 86_400);
const MAX_SESSIONS_PER_USER: usize = 32;
/// The limit on a login's body, which is read before authentication.
const LOGIN_BYTES: usize = 4096;

pub struct Identity {
    pub login: Login,
    /// Set if the caller sent a token.
    pub token_watch: Option<TokenWatch>,
    pub rights: Rights,
    pub is_admin: bool,
    pub is_operator: bool,
}

/// Keyed by a token's digest, so that the timing of a look-up reveals nothing about any token.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Vec<u8>, (Login, LastUse)>>);

type LastUse = watch::Sender<Instant>;

/// Tells a streaming response when its token has ended. Holding one does not keep the token alive.
#[derive(Clone)]
pub struct TokenWatch(watch::Receiver<Instant>);

impl TokenWatch {
    /// Returns once the token has been logged out or evicted, or has expired.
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
    fn begin(&self, login: Login) -> Result<String, ApiError> {
        let mut random = [0; 32];
        SystemRandom::new()
            .fill(&mut random)
            .map_err(|_| ApiError::failed("the system gives no random numbers"))?;
        let (token, mut all) = (hex::encode(random), self.0.lock());
        all.retain(|_, (_, used)| used.borrow().elapsed() < IDLE_TIME);
        let own = || all.iter().filter(|(_, (other, _))| other.user() == login.user());
        let oldest = own()
            .min_by_key(|(_, (_, used))| *used.borrow())
            .filter(|_| own().count() >= MAX_SESSIONS_PER_USER);
        if let Some(key) = oldest.map(|(key, _)| key.clone()) {
            all.remove(&key);
        }
        all.insert(key(&token), (login, LastUse::new(Instant::now())));
        Ok(token)
    }

    fn find(&self, token: &str) -> Option<(Login, Option<TokenWatch>)> {
        let mut all = self.0.lock();
        let (login, used) =
            all.get_mut(&key(token)).filter(|(_, used)| used.borrow().elapsed() < IDLE_TIME)?;
        used.send_replace(Instant::now());
        Some((login.clone(), Some(TokenWatch(used.subscribe()))))
    }
}

fn unknown(api: &Api, cause: &str) -> ApiError {
    let no_users = "from another machine this needs a login, and the gateway has no users; `tildemq init` writes a config with one";
    ApiError::new(StatusCode::UNAUTHORIZED, if api.broker.has_users() { cause } else { no_users })
}

async fn check(
    api: &Api,
    connection: ConnectionInfo,
    is_local: bool,
    (user, password): (String, String),
) -> Result<Login, ApiError> {
    let peer = Peer { address: connection.address, is_local, certified: None };
    match api.broker.log_in(&peer, Some(&user), password.as_bytes()).await {
        Ok(login) if is_local || login.user().is_some() => Ok(login),
        Err(Denial::Busy) => {
            Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too many logins at once; try again"))
        }
        _ => Err(unknown(api, "the user name or the password is wrong")),
    }
}

pub async fn identify(
    api: &Api,
    request: &Request,
    connection: ConnectionInfo,
) -> Result<Identity, ApiError> {
    let is_local = guard::is_local(request, connection);
    let login = match (authorization(request, "bearer"), credentials(request)) {
        (Some(token), _) => api.sessions.find(token),
        (_, Some(given)) => Some((check(api, connection, is_local, given).await?, None)),
        _ => is_local.then_some((Login::Anonymous { is_local }, None)),
    };
    let known = login.and_then(|(login, token_watch)| Some((api.broker.rights(&login)?, login, token_watch)));
    let (rights, login, token_watch) = known.ok_or_else(|| unknown(api, "this needs a login"))?;
    let is_admin = match login.user() {
        Some(user) => api.settings().console.admins.iter().any(|admin| admin == user),
        // Admins can add rules, which would bypass any access rule.
        None => rights == Rights::All && !api.broker.has_users(),
    };
    let is_listed = |user: &str| api.settings().console.operators.iter().any(|operator| operator == user);
    let is_operator = is_admin || login.user().is_some_and(is_listed);
    Ok(Identity { login, token_watch, rights, is_admin, is_operator })
}

pub async fn log_in(api: &Api, mut request: Request, connection: ConnectionInfo) -> ApiResult {
    #[derive(Deserialize)]
    struct Given {
        user: String,
        password: String,
    }
    let given = serde_json::from_slice(&call::body(&mut request, LOGIN_BYTES).await?);
    // The error could repeat the password.
    let Given { user, password } =
        given.map_err(|_| ApiError::bad("the body is JSON with `user` and `password`"))?;
    let login = check(api, connection, false, (user, password)).await?;
    call::json(&json!({"token": api.sessions.begin(login)?}))
}

pub fn log_out(call: &Call) -> ApiResult {
    if let Some(token) = authorization(&call.request, "bearer") {
        call.api.sessions.0.lock().remove(&key(token));
    }
    call::done()
}

pub fn describe(Call { api, identity, .. }: &Call) -> ApiResult {
    let mqtt = api.advertised_listener.map(|AdvertisedListener { address, has_tls }| {
        json!({"address": (!address.ip().is_unspecified()).then(|| address.ip()), "port": address.port(), "tls": has_tls})
    });
    call::json(&json!({
        "user": identity.login.user(),
        "admin": identity.is_admin,
        "operator": identity.is_operator,
        "health": health::may_see(identity),
        "overrides_broken": api.faults.lock().overrides.is_some(),
        "zone": api.broker.with_engine(|engine| engine.zone()).iana_name(),
        "has_users": api.broker.has_users(),
        "saves": api.settings().overrides_path.is_some(),
        "mqtt": mqtt,
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
