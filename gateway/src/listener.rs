//! The `[[listener]]` tables, and addresses to listen on.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

/// A socket on which MQTT clients connect.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub address: Address,
    #[serde(default)]
    pub websocket: bool,
    /// With `key`, makes it TLS.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Clients must show a certificate from this authority, whose common name is their user name.
    pub client_ca: Option<PathBuf>,
    /// The certificates that the authority has revoked.
    pub client_crl: Option<PathBuf>,
}

/// An IP address, or `localhost`, with a port.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl Address {
    pub fn is_loopback(self) -> bool {
        self.0.ip().to_canonical().is_loopback()
    }

    /// Whether the host of a URL is this machine.
    pub fn is_loopback_name(host: &str) -> bool {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl Default for Address {
    fn default() -> Self {
        Address((Ipv4Addr::LOCALHOST, 1883).into())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = match text.strip_prefix("localhost:") {
            Some(port) => port.parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()),
            None => text.parse().ok(),
        };
        address.map(Address).ok_or_else(|| {
            format!("`{text}` is not an IP address with a port, such as 127.0.0.1:1883 or [::1]:1883")
        })
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
