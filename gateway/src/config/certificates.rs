//! TLS for the listeners, the console and the bridges, from the files that the config names.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::{ClientConfig, ServerConfig};

use super::Config;
use crate::bridge_settings::Bridge;
use crate::listener::Listener;
use crate::tls::{self, IdentityFiles};

pub fn for_listener(listener: &Listener, config: &Config) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    let (client_ca, client_crl) =
        (resolve(&listener.client_ca, config), resolve(&listener.client_crl, config));
    tls::server(
        &identity(&listener.certificate, &listener.key, config),
        client_ca.as_deref(),
        client_crl.as_deref(),
    )
}

/// With its own certificate, or else that of the first listener that has one.
pub fn for_console(config: &Config) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    let of_listeners = config.listeners.iter().map(|listener| (&listener.certificate, &listener.key));
    let mut all = [(&config.console.certificate, &config.console.key)].into_iter().chain(of_listeners);
    match all.find(|(certificate, key)| certificate.is_some() || key.is_some()) {
        Some((certificate, key)) => tls::server(&identity(certificate, key, config), None, None),
        None => Ok(None),
    }
}

pub fn for_bridge(bridge: &Bridge, config: &Config) -> anyhow::Result<Option<Arc<ClientConfig>>> {
    if !bridge.has_tls() {
        return Ok(None);
    }
    let identity = identity(&bridge.certificate, &bridge.key, config);
    let mut client = tls::client(&identity, resolve(&bridge.ca, config).as_deref())?;
    client.alpn_protocols.extend(bridge.alpn.clone().map(String::into_bytes));
    Ok(Some(client.into()))
}

fn identity(certificate: &Option<PathBuf>, key: &Option<PathBuf>, config: &Config) -> IdentityFiles {
    IdentityFiles { certificate: resolve(certificate, config), key: resolve(key, config) }
}

fn resolve(path: &Option<PathBuf>, config: &Config) -> Option<PathBuf> {
    path.as_ref().map(|path| config.path(path))
}
