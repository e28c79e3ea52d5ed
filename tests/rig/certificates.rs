//! A certificate authority for one test.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa,
    KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber, date_time_ymd,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::Site;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for 127.0.0.1, whose common name and serial number are `name`.
    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let (mut params, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.serial_number = Some(SerialNumber::from_slice(name.as_bytes()));
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes `<name>.pem` and `<name>.key`.
    pub fn issue_to(&self, site: &Site, name: &str) {
        let (certificate, key) = self.issue(name);
        site.write(&format!("{name}.pem"), certificate.pem());
        site.write(&format!("{name}.key"), key.serialize_pem());
    }

    pub fn revoking(&self, name: &str) -> String {
        let revoked = RevokedCertParams {
            serial_number: SerialNumber::from_slice(name.as_bytes()),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2999, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }

    #[allow(deprecated, reason = "the gateway's own provider")]
    pub fn server(&self) -> ServerConfig {
        let (certificate, key) = self.issue("server");
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate.into()], key).unwrap()
    }

    /// A client that trusts this authority, and shows a certificate with a name from some authority.
    #[allow(deprecated, reason = "the gateway's own provider")]
    pub fn client(&self, identity: Option<(&Authority, &str)>) -> Option<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let client = ClientConfig::builder().with_root_certificates(roots);
        Some(Arc::new(match identity.map(|(authority, name)| authority.issue(name)) {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                client.with_client_auth_cert(vec![certificate.into()], key).unwrap()
            }
            None => client.with_no_client_auth(),
        }))
    }
}
