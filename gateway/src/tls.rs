//! Certificates and keys, from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::diagnostics::text;

const MISMATCH: &str = "the certificate and the key cannot be used together";

/// The PEM files with which one side proves who it is.
pub struct IdentityFiles {
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// `None` if there is no certificate. With `client_ca`, clients must show a certificate from that authority.
pub fn server(
    identity: &IdentityFiles,
    client_ca: Option<&Path>,
    client_crl: Option<&Path>,
) -> anyhow::Result<Option<Arc<ServerConfig>>> {
    ensure!(client_crl.is_none() || client_ca.is_some(), "`client_crl` needs `client_ca`");
    let Some((chain, key)) = identity.read()? else {
        ensure!(client_ca.is_none(), "`client_ca` needs `certificate` and `key`");
        return Ok(None);
    };
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if let Some(authority) = client_ca {
        let revoked = client_crl.map(|path| read(path, "revocation list"));
        clients = WebPkiClientVerifier::builder_with_provider(roots(authority)?.into(), provider())
            .with_crls(revoked.transpose()?.unwrap_or_default())
            .only_check_end_entity_revocation()
            .build()
            .context("`client_ca` or `client_crl` cannot be used")?;
    }
    let server = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Some(server.with_client_cert_verifier(clients).with_single_cert(chain, key).context(MISMATCH)?.into()))
}

/// Trusts `ca`, or else the system's authorities.
pub fn client(identity: &IdentityFiles, ca: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let client = client.with_root_certificates(match ca {
        Some(path) => roots(path)?.into(),
        None => system_roots()?,
    });
    match identity.read()? {
        Some((chain, key)) => client.with_client_auth_cert(chain, key).context(MISMATCH),
        None => Ok(client.with_no_client_auth()),
    }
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

impl IdentityFiles {
    fn read(&self) -> anyhow::Result<Option<Identity>> {
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Ok(Some((
                read(certificate, "certificate")?,
                read(key, "private key without a passphrase")?.swap_remove(0),
            ))),
            (None, None) => Ok(None),
            _ => bail!("`certificate` and `key` go together"),
        }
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

/// Fails if the file has none.
fn read<T: PemObject>(path: &Path, kind: &str) -> anyhow::Result<Vec<T>> {
    let found: Result<Vec<T>, _> = T::pem_slice_iter(text::read(path)?.as_bytes()).collect();
    found
        .ok()
        .filter(|all| !all.is_empty())
        .with_context(|| format!("{} holds no {kind} in PEM form", path.display()))
}
