//! A `[[bridge]]` table.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use serde::Deserialize;
use tildemq_plugin::uplink::Reduction;
use tildemq_plugin::{Engine, Filter};

use crate::destination::{Destination, OneOrMore, Route, is_name};
use crate::diagnostics::Faults;
use crate::topic;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bridge {
    /// Names its spool and its counters.
    pub name: String,
    /// Several are the nodes of one cluster.
    pub address: Nodes,
    #[serde(default)]
    pub protocol: Protocol,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The authority of the broker's certificate, in place of the system's.
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The protocol to name in the TLS handshake, for a broker that shares its port with others.
    pub alpn: Option<String>,
    /// The levels that stand before each topic on the other broker.
    #[serde(default)]
    prefix: String,
    #[serde(default)]
    out: Vec<WrittenRoute>,
    #[serde(default)]
    r#in: Vec<WrittenRoute>,
    #[serde(default = "default_keep_alive")]
    pub keep_alive_seconds: u16,
    /// The largest packet that the other broker takes, where it does not say.
    pub packet_bytes: Option<NonZeroU32>,
    /// Past this, new messages are dropped. Without it, the spool may take the whole quota.
    pub spool_bytes: Option<NonZeroU64>,
}

fn default_keep_alive() -> u16 {
    30
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
pub enum Protocol {
    #[serde(rename = "3.1.1")]
    V3,
    #[default]
    #[serde(rename = "5")]
    V5,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a filter, or a table with `filter` and `prefix`, `only_changes`, `interval_seconds` or `compress`"
)]
enum WrittenRoute {
    Filter(String),
    Table {
        filter: String,
        prefix: Option<String>,
        #[serde(default)]
        only_changes: bool,
        interval_seconds: Option<u32>,
        compress: Option<bool>,
    },
}

impl Bridge {
    pub fn destination(&self) -> Destination {
        Destination {
            name: self.name.clone(),
            client_id: self.client_id.clone(),
            spool_bytes: self.spool_bytes,
            outbound: self.outbound(),
            inbound: self.inbound(),
        }
    }

    pub fn has_tls(&self) -> bool {
        self.address.0[0].has_tls
    }

    pub fn outbound(&self) -> Vec<Route> {
        self.routes(&self.out)
    }

    pub fn inbound(&self) -> Vec<Route> {
        self.routes(&self.r#in)
    }

    fn routes(&self, written: &[WrittenRoute]) -> Vec<Route> {
        let route = |route: &WrittenRoute| {
            let (filter, prefix, reduction) = match *route {
                WrittenRoute::Filter(ref filter) => (filter, &self.prefix, Reduction::default()),
                WrittenRoute::Table { ref filter, ref prefix, only_changes, interval_seconds, compress } => {
                    let compress = compress.unwrap_or(only_changes || interval_seconds.is_some());
                    (
                        filter,
                        prefix.as_ref().unwrap_or(&self.prefix),
                        Reduction { only_changes, interval_seconds, compress },
                    )
                }
            };
            let slash = if prefix.is_empty() || prefix.ends_with('/') { "" } else { "/" };
            Route { filter: filter.clone(), prefix: format!("{prefix}{slash}"), query: None, reduction }
        };
        written.iter().map(route).collect()
    }

    /// `key` is this table's.
    pub fn check(&self, key: &str, engine: Option<&Engine>, faults: &mut Faults) {
        let has_tls_files = self.ca.is_some() || self.certificate.is_some();
        for (field, is_wrong, cause) in [
            ("name", !is_name(&self.name), "a name has letters, digits, - and _"),
            ("client_id", self.client_id.as_deref() == Some(""), "a client id cannot be empty"),
            ("password", self.password.is_some() && self.user.is_none(), "a password needs a `user`"),
            ("address", has_tls_files && !self.has_tls(), "certificates need an mqtts:// address"),
            ("alpn", self.alpn.is_some() && !self.has_tls(), "ALPN needs an mqtts:// address"),
            (
                "alpn",
                self.alpn.as_ref().is_some_and(|name| !(1..=255).contains(&name.len())),
                "an ALPN protocol name has 1 to 255 bytes",
            ),
            ("keep_alive_seconds", self.keep_alive_seconds < 5, "the keep-alive must be 5 seconds or more"),
            (
                "out",
                self.out.is_empty() && self.r#in.is_empty(),
                "say what crosses, with `out`, `in` or both",
            ),
        ] {
            if is_wrong {
                faults.add(&format!("{key}.{field}"), cause);
            }
        }
        for (direction, routes) in [("out", self.outbound()), ("in", self.inbound())] {
            for (index, route) in routes.iter().enumerate() {
                let outcome = route.check(engine, direction == "out");
                faults.check(
                    &format!("{key}.{direction}.{index}"),
                    outcome.map_err(|cause| format!("`{}`: {cause}", route.filter)),
                );
            }
        }
    }
}

impl Route {
    fn check(&self, engine: Option<&Engine>, may_be_query: bool) -> Result<(), String> {
        let kind = engine
            .map(|engine| engine.read_filter(&self.filter))
            .transpose()
            .map_err(|error| error.to_string())?;
        topic::check_filter(&self.filter)?;
        match kind {
            _ if topic::has_wildcard(&self.prefix) => Err("a prefix cannot hold `+` or `#`".into()),
            _ if self.filter.starts_with("$share/") => Err("a bridge cannot join a shared group".into()),
            Some(Filter::Explain { .. }) => Err("an explanation cannot cross a bridge".into()),
            Some(Filter::Match { .. }) if !may_be_query => {
                Err("`in` takes plain filters; subscribe to the query here".into())
            }
            _ if self.reduction == Reduction::default() => Ok(()),
            _ if self.reduction.interval_seconds.is_some_and(|seconds| !(1..=86_400).contains(&seconds)) => {
                Err("`interval_seconds` is from 1 to 86400".into())
            }
            Some(Filter::Match { query, .. })
                if engine.is_some_and(|engine| engine.gives_readings(query)) =>
            {
                Ok(())
            }
            None => Ok(()),
            _ => Err("`only_changes`, `interval_seconds` and `compress` need a query with `format=readings`"
                .into()),
        }
    }
}

/// There is always one.
#[derive(Clone, Deserialize)]
#[serde(try_from = "OneOrMore<String>")]
pub struct Nodes(pub Vec<Remote>);

impl TryFrom<OneOrMore<String>> for Nodes {
    type Error = &'static str;

    fn try_from(written: OneOrMore<String>) -> Result<Nodes, Self::Error> {
        let nodes: Vec<_> = written.all().iter().cloned().map(Remote::try_from).collect::<Result<_, _>>()?;
        match &nodes[..] {
            [] => Err("the list of addresses is empty"),
            [first, rest @ ..] if rest.iter().any(|node| node.has_tls != first.has_tls) => {
                Err("the nodes of a cluster are all mqtt:// or all mqtts://")
            }
            _ => Ok(Nodes(nodes)),
        }
    }
}

/// `mqtt://host:port` or `mqtts://host:port`.
#[derive(Clone)]
pub struct Remote {
    /// An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    pub has_tls: bool,
}

impl TryFrom<String> for Remote {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Remote, Self::Error> {
        // The text is not repeated, since it may hold a password.
        const FORM: &str = "expected mqtt://host:port or mqtts://host:port, where the port is optional";
        let (has_tls, rest) = match text.trim().trim_end_matches('/').split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("mqtts") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("mqtt") => (false, rest),
            _ => return Err(FORM),
        };
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| FORM)?),
            None => (rest, if has_tls { 8883 } else { 1883 }),
        };
        let is_host = !host.is_empty()
            && !host.contains(['@', '/', ' '])
            && host.contains(':') == host.starts_with('[');
        is_host.then(|| Remote { host: host.into(), port, has_tls }).ok_or(FORM)
    }
}
