//! A letter as e-mail, by SMTP.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper::http::uri::Authority;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart};
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use serde::Deserialize;

use super::Letter;
use super::channel::{Addresses, Settings};
use crate::diagnostics::text;
use crate::listener::Address;
use crate::webhook::{Failure, Retry};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TEXT_BYTES: usize = 200_000;
const TLS_PORT: u16 = 465;
const SUBMISSION_PORT: u16 = 587;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Security {
    Starttls,
    Tls,
    None,
}

pub struct Email {
    host: String,
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    to: Vec<Mailbox>,
    /// Servers allow a login few connections at once.
    turn: tokio::sync::Mutex<()>,
}

impl Email {
    pub fn new(settings: &Settings, login: Option<(String, String)>, folder: &Path) -> anyhow::Result<Email> {
        let server = settings.server.as_ref().and_then(|server| server.parse::<Authority>().ok());
        let is_whole = |server: &Authority| server.port_u16().is_some() || server.as_str() == server.host();
        let server = server.filter(|server| is_whole(server) && !server.as_str().contains('@'));
        let server = server.context("it needs a `server`, such as `smtp.example.com:587`")?;
        let host = server.host().trim_matches(['[', ']']).to_owned();
        let by_port = if server.port_u16() == Some(TLS_PORT) { Security::Tls } else { Security::Starttls };
        let security = settings.security.unwrap_or(by_port);
        ensure!(
            security != Security::None || login.is_none() || Address::is_loopback_name(&host),
            "a password is sent to another machine only over TLS"
        );
        let parameters = || {
            let mut tls = TlsParameters::builder(host.clone());
            if let Some(path) = &settings.ca {
                let authority =
                    Certificate::from_pem(text::read(&folder.join(path))?.as_bytes()).context("`ca`")?;
                tls = tls.certificate_store(CertificateStore::None).add_root_certificate(authority);
            }
            anyhow::Ok(tls.build_rustls()?)
        };
        let (tls, port) = match security {
            Security::Starttls => (Tls::Required(parameters()?), SUBMISSION_PORT),
            Security::Tls => (Tls::Wrapper(parameters()?), TLS_PORT),
            Security::None => (Tls::None, 25),
        };
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&host);
        let mut builder = builder.port(server.port_u16().unwrap_or(port)).tls(tls);
        if let Some(login) = login {
            builder = builder.credentials(login.into());
        }
        let mailbox = |text: &String| {
            text.trim().parse().ok().with_context(|| format!("`{text}` is no e-mail address"))
        };
        let to: Vec<Mailbox> = match &settings.to {
            Some(Addresses::One(only)) => vec![mailbox(only)?],
            Some(Addresses::Many(all)) => all.iter().map(mailbox).collect::<anyhow::Result<_>>()?,
            None => Vec::new(),
        };
        ensure!(!to.is_empty(), "it needs an address to send `to`");
        let from = mailbox(settings.from.as_ref().context("it needs an address to send `from`")?)?;
        Ok(Email { transport: builder.build(), host, from, to, turn: Default::default() })
    }

    pub fn recipients(&self) -> usize {
        self.to.len()
    }

    pub async fn send(&self, letter: &Letter, recipient: usize) -> Result<(), Failure> {
        let to = &self.to[recipient];
        let failure = |cause: String, retry| Failure {
            cause: format!("{}, for {}: {cause}", self.host, to.email),
            retry,
        };
        let message = self.message(to, letter).map_err(|error| failure(error.to_string(), Retry::Never))?;
        let _turn = self.turn.lock().await;
        match tokio::time::timeout(TIMEOUT, self.transport.send(message)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => {
                let retry = if error.is_permanent() { Retry::Never } else { Retry::Later(None) };
                Err(failure(super::wording::one_line(&error.to_string()), retry))
            }
            Err(_) => Err(failure(format!("it took more than {TIMEOUT:?}"), Retry::Later(None))),
        }
    }

    fn message(&self, to: &Mailbox, letter: &Letter) -> Result<Message, lettre::error::Error> {
        let id = format!("<{:032x}@{}>", fastrand::u128(..), self.from.email.domain());
        // RFC 3834: so that no out-of-office reply comes back.
        let automatic =
            HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        // A mail program would decode `=?...?=` in a subject.
        let subject = letter.title.replace("=?", "= ?");
        let builder = Message::builder()
            .from(self.from.clone())
            .to(to.clone())
            .subject(subject)
            .message_id(Some(id))
            .raw_header(automatic);
        let (lines, table) = letter.text(false, MAX_TEXT_BYTES);
        let plain = [&lines[..], &table].concat().join("\n") + "\n";
        if table.is_empty() {
            builder.header(ContentType::TEXT_PLAIN).body(plain)
        } else {
            builder.multipart(MultiPart::alternative_plain_html(plain, html(&lines, &letter.table)))
        }
    }
}

fn html(lines: &[String], table: &[Vec<String>]) -> String {
    let element = |tag: &str, text: &String| {
        format!("<{tag}>{}</{tag}>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    };
    let row = |(at, cells): (usize, &Vec<String>)| {
        let cells = cells.iter().map(|cell| element(if at == 0 { "th" } else { "td" }, cell));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let (lines, rows): (String, String) =
        (lines.iter().map(|line| element("p", line)).collect(), table.iter().enumerate().map(row).collect());
    format!(
        "{lines}<table border=\"1\" cellpadding=\"4\" style=\"border-collapse: collapse\">\n{rows}</table>\n"
    )
}
