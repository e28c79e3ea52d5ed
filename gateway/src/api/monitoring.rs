//! `/metrics` and `/healthz`.

use hyper::{Method, StatusCode, header};

use crate::access::{Denial, Peer};
use crate::broker::Broker;
use crate::http::reply::{Response, text, with};
use crate::http::{ConnectionInfo, Request, credentials, guard, reply};
use crate::metrics;

fn refuse_method(request: &Request) -> Option<Response> {
    let error = || with(text(StatusCode::METHOD_NOT_ALLOWED, "only GET\n"), header::ALLOW, "GET, HEAD");
    (![Method::GET, Method::HEAD].contains(request.method())).then(error)
}

pub fn health(broker: &Broker, request: &Request) -> Response {
    refuse_method(request).unwrap_or_else(|| match broker.store().fault() {
        None => text(StatusCode::OK, "ok\n"),
        Some(_) => text(StatusCode::SERVICE_UNAVAILABLE, "routing, but cannot store\n"),
    })
}

/// Open to this machine. Others need the login and the rights that `$SYS` needs.
pub async fn metrics(broker: &Broker, request: &Request, connection: ConnectionInfo) -> Response {
    if let Some(error) = refuse_method(request) {
        return error;
    }
    let mut metrics = broker.pipeline().metrics();
    if !guard::is_local(request, connection) {
        let (user, password) = credentials(request).unzip();
        let peer = Peer { address: connection.address, is_local: false, certified: None };
        let rights = match broker
            .log_in(&peer, user.as_deref(), password.unwrap_or_default().as_bytes())
            .await
        {
            Err(Denial::Busy) => return text(StatusCode::SERVICE_UNAVAILABLE, "too many logins at once\n"),
            login => login.ok().and_then(|login| broker.rights(&login)),
        };
        metrics.retain(|metric| rights.as_ref().is_some_and(|rights| rights.may_read(&metric.topic())));
    }
    if metrics.is_empty() {
        return reply::challenge(text(
            StatusCode::UNAUTHORIZED,
            "this needs a user who may read $SYS/tildemq/#\n",
        ));
    }
    reply::typed(StatusCode::OK, "text/plain; version=0.0.4", metrics::exposition(&metrics))
}
