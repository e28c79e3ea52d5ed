//! `mqtts://`: ALPN, the server's name, and the system's authorities.

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::bridge::{PROTOCOLS, SPOOLED, bridge};
use crate::rig::Version::V3;
use crate::rig::mock_broker::{Answer, MockBroker, Script};
use crate::rig::*;

const ALPN: &str = "x-amzn-mqtt-ca";

/// A broker with a certificate from the site's `ca.pem`, and the site with a bridge to it.
fn over_tls(script: Script, protocol: &str, rest: &str) -> (MockBroker, Site) {
    let site = Site::furnished("");
    (start_broker(&site, script, protocol, rest), site)
}

/// Starts a broker with the site's `server.pem`, and gives the site a bridge to it.
#[allow(deprecated, reason = "the gateway's own provider")]
fn start_broker(site: &Site, script: Script, protocol: &str, rest: &str) -> MockBroker {
    let chain = vec![CertificateDer::from_pem_file(site.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(site.path("server.key")).unwrap();
    let mut tls = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    tls.alpn_protocols.push(ALPN.into());
    let broker = MockBroker::start(Script { tls: Some(tls.into()), ..script });
    site.configure(&bridge(broker.port, protocol, rest).replace("mqtt:", "mqtts:"));
    broker
}

#[tokio::test]
async fn alpn_is_offered_only_when_it_is_set() {
    for (protocol, alpn) in PROTOCOLS.into_iter().zip([None, Some(ALPN)]) {
        let line = alpn.map(|name| format!("alpn = '{name}'")).unwrap_or_default();
        let (broker, site) =
            over_tls(Script::default(), protocol, &format!("out = ['a']\nca = 'ca.pem'\n{line}"));
        let (gateway, large) = (site.start(), "x".repeat(1 << 20));
        gateway.client(V3, "d").await.publish("a", &large).await;
        broker.sees(|seen| seen.texts() == [&large]).await;
        broker.seen(|seen| assert_eq!(seen.alpn, [alpn.map(Vec::from)]));
    }
}

#[test]
fn an_alpn_name_that_cannot_be_sent_is_refused() {
    for (scheme, name, cause) in [
        ("mqtt:", "mqtt", "needs an mqtts://"),
        ("mqtts:", "", "1 to 255"),
        ("mqtts:", &"x".repeat(256), "1 to 255"),
    ] {
        let config = bridge(1, "5", &format!("out = ['a']\nalpn = '{name}'")).replace("mqtt:", scheme);
        let outcome = Site::new(&config).run(&["check"], "");
        assert!(outcome.code == 2 && outcome.errors.contains(cause), "{}", outcome.errors);
    }
}

#[tokio::test]
async fn hanging_up_without_closing_tls_is_a_refusal_too() {
    let script =
        Script::publishing(|message, _| if message.text == "bad" { Answer::Close } else { Answer::Accept });
    let (broker, site) = over_tls(script, "3.1.1", "out = ['a']\nca = 'ca.pem'");
    let mut gateway = site.start();
    gateway.client(V3, "d").await.send_all(["bad", "good"].map(|text| Outgoing::new("a", text))).await;
    gateway.measures(SPOOLED, |count| count == 0).await;
    broker.seen(|seen| assert_eq!(seen.texts(), ["good"]));
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let (site, other) =
        (Site::new(""), rcgen::generate_simple_self_signed(["other.example".into()]).unwrap());
    site.write("server.pem", other.cert.pem());
    site.write("server.key", other.signing_key.serialize_pem());
    let broker = start_broker(&site, Script::default(), "5", "out = ['a']\nca = 'server.pem'");
    assert!(site.start().logged("no link to").contains("not valid for name"));
    assert_eq!(broker.seen(|seen| seen.connections), 0);
}

#[tokio::test]
async fn the_systems_authorities_are_read_once_from_ssl_cert_file() {
    let (broker, site) = over_tls(Script::default(), "5", "in = ['a']");
    let config = site.path("tildemq.toml").display().to_string();
    let mut gateway =
        Gateway::trusting(&site.path("ca.pem"), &["serve", "--listen", "127.0.0.1:0", "--config", &config]);
    broker.sees(|seen| seen.granted.len() == 1).await;
    std::fs::remove_file(site.path("ca.pem")).unwrap();
    // A reload that had to read the file would fail, and leave the first connection as it is.
    gateway.reload();
    broker.sees(|seen| seen.granted.len() == 2).await;
    assert_eq!(broker.seen(|seen| seen.connections), 2);
}
