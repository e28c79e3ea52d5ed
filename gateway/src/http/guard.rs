//! Tells the console's own requests from those that another web page has made a browser send.

use std::net::IpAddr;

use hyper::http::uri::Authority;
use hyper::{Method, Uri, header};

use super::{ConnectionInfo, Request};
use crate::listener::Address;

pub fn host(request: &Request) -> Option<Authority> {
    let host = Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok()?;
    (!host.as_str().contains('@')).then_some(host)
}

/// Only a small device's HTTP/1.0 has no `Host`, and never a browser's.
fn has_host_that(request: &Request, is_good: impl Fn(&str) -> bool) -> bool {
    !request.headers().contains_key(header::HOST)
        || host(request).is_some_and(|host| is_good(host.host().to_ascii_lowercase().trim_end_matches('.')))
}

/// Whether it is from this machine, and not passed on by a proxy there.
pub fn is_local(request: &Request, connection: ConnectionInfo) -> bool {
    let is_passed_on = ["forwarded", "x-forwarded-for", "x-real-ip", "via"]
        .iter()
        .any(|name| request.headers().contains_key(*name));
    connection.is_loopback && !is_passed_on && has_host_that(request, Address::is_loopback_name)
}

/// Guards against DNS rebinding: a page can point its own name at the gateway, but the browser then sends that name as
/// `Host`.
pub fn names_the_gateway(request: &Request, connection: ConnectionInfo, names: &[String]) -> bool {
    has_host_that(request, |host| {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        Address::is_loopback_name(host)
            || is_address && !connection.is_loopback
            || names.iter().any(|name| name.eq_ignore_ascii_case(host))
    })
}

/// Whether another site made the browser send it. Following a link to a page is allowed, but not one to the API.
pub fn is_cross_site(request: &Request, is_api: bool) -> bool {
    let get = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let is_elsewhere = |url: &str| {
        url.parse::<Uri>()
            .ok()
            .and_then(|url| url.scheme().and(url.authority()).cloned())
            .is_none_or(|own| Some(own) != host(request))
    };
    let is_link = !is_api
        && request.method() == Method::GET
        && get("sec-fetch-mode").is_none_or(|mode| mode == "navigate");
    let is_from_elsewhere = match get("sec-fetch-site") {
        Some(site) => !["same-origin", "none"].contains(&site),
        None => get("referer").is_some_and(is_elsewhere),
    };
    get("origin").is_some_and(is_elsewhere) || is_from_elsewhere && !is_link
}
