//! Certificates and keys, from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::{Bridge, Config, Listener, text};

const MISMATCH: &str = "the certificate and the key cannot be used together";

pub fn for_listener(listener: &Listener, config: &Config) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    ensure!(listener.client_crl.is_none() || listener.client_ca.is_some(), "`client_crl` needs `client_ca`");
    let Some((chain, key)) = identity(&listener.certificate, &listener.key, config)? else {
        ensure!(listener.client_ca.is_none(), "`client_ca` needs `certificate` and `key`");
        return Ok(None);
    };
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if let Some(authority) = &listener.client_ca {
        let revoked = listener.client_crl.as_ref().map(|path| read(&config.path(path), "revocation list"));
        clients =
            WebPkiClientVerifier::builder_with_provider(roots(&config.path(authority))?.into(), provider())
                .with_crls(revoked.transpose()?.unwrap_or_default())
                .only_check_end_entity_revocation()
                .build()
                .context("`client_ca` or `client_crl` cannot be used")?;
    }
    let server = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Some(server.with_client_cert_verifier(clients).with_single_cert(chain, key).context(MISMATCH)?.into()))
}

/// With its own certificate, or else the first listener's that has one.
pub fn for_console(config: &Config) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    let of_listeners = config.listeners.iter().map(|listener| (&listener.certificate, &listener.key));
    let mut all = [(&config.console.certificate, &config.console.key)].into_iter().chain(of_listeners);
    let Some((certificate, key)) = all.find(|(certificate, key)| certificate.is_some() || key.is_some())
    else {
        return Ok(None);
    };
    for_listener(
        &Listener { certificate: certificate.clone(), key: key.clone(), ..Listener::default() },
        config,
    )
}

pub fn for_bridge(bridge: &Bridge, config: &Config) -> anyhow::Result<Option<Arc<ClientConfig>>> {
    if !bridge.address.has_tls {
        return Ok(None);
    }
    let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let client = client.with_root_certificates(match &bridge.ca {
        Some(path) => roots(&config.path(path))?.into(),
        None => system_roots()?,
    });
    let mut client = match identity(&bridge.certificate, &bridge.key, config)? {
        Some((chain, key)) => client.with_client_auth_cert(chain, key).context(MISMATCH)?,
        None => client.with_no_client_auth(),
    };
    client.alpn_protocols.extend(bridge.alpn.clone().map(String::into_bytes));
    Ok(Some(client.into()))
}

/// For a server that one of the system's authorities vouches for.
pub fn for_web() -> anyhow::Result<Arc<ClientConfig>> {
    let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(client.with_root_certificates(system_roots()?).with_no_client_auth().into())
}

pub fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = parsed.subject().iter_common_name().next()?.as_str().ok()?;
    (!name.is_empty()).then(|| name.into())
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds for every target with a C compiler"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
    config: &Config,
) -> anyhow::Result<Option<Identity>> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some((
            read(&config.path(certificate), "certificate")?,
            read(&config.path(key), "private key without a passphrase")?.swap_remove(0),
        ))),
        (None, None) => Ok(None),
        _ => bail!("`certificate` and `key` go together"),
    }
}

fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read(path, "certificate")? {
        roots.add(certificate).with_context(|| format!("{} holds a damaged certificate", path.display()))?;
    }
    Ok(roots)
}

/// Read once, from `SSL_CERT_FILE` and `SSL_CERT_DIR` if either is set. A failure is not remembered, so that it can be
/// fixed without a restart.
fn system_roots() -> anyhow::Result<Arc<RootCertStore>> {
    static LOADED: Mutex<Option<Arc<RootCertStore>>> = Mutex::new(None);
    let mut loaded = LOADED.lock();
    if let Some(roots) = &*loaded {
        return Ok(roots.clone());
    }
    let (mut roots, found) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
    roots.add_parsable_certificates(found.certs);
    let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
    ensure!(
        !roots.is_empty(),
        "this system has no certificate authorities{cause}; install ca-certificates, or set SSL_CERT_FILE or a \
         bridge's `ca`"
    );
    Ok(loaded.insert(roots.into()).clone())
}

/// One at least.
fn read<T: PemObject>(path: &Path, kind: &str) -> anyhow::Result<Vec<T>> {
    let found: Result<Vec<T>, _> = T::pem_slice_iter(text::read(path)?.as_bytes()).collect();
    found
        .ok()
        .filter(|all| !all.is_empty())
        .with_context(|| format!("{} holds no {kind} in PEM form", path.display()))
}
