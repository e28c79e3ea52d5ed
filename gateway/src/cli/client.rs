//! The commands' way to a running gateway: its API.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use hyper::{Method, Request, header};
use serde_json::Value;

use crate::config::Config;
use crate::listener::Address;
use crate::{web, webhook};

const TIMEOUT: Duration = Duration::from_secs(30);
const PASSWORD: &str = "TILDEMQ_PASSWORD";

#[derive(Args)]
pub struct Gateway {
    /// The gateway's console [default: http://127.0.0.1:8080]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The gateway's config file, for its `http` address
    #[arg(long, value_name = "FILE", global = true, conflicts_with = "url")]
    config: Option<PathBuf>,
    /// Log in as this user. The password is asked for, or taken from TILDEMQ_PASSWORD
    #[arg(long, value_name = "NAME", global = true)]
    user: Option<String>,
}

pub struct Client {
    url: String,
    authorization: Option<String>,
}

impl Client {
    pub fn new(Gateway { url, config, user }: &Gateway) -> anyhow::Result<Client> {
        let Address(mut address) = Config::read(config.as_deref())?
            .0
            .http
            .unwrap_or(Address(SocketAddr::from((Ipv4Addr::LOCALHOST, 8080))));
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let url = url.as_ref().map_or(format!("http://{address}"), |url| url.trim_end_matches('/').into());
        ensure!(webhook::url(&url).is_ok(), "--url is an http:// or https:// URL with no login in it");
        let login = |user: &String| {
            let password = match std::env::var(PASSWORD) {
                Ok(password) => password,
                Err(_) if std::io::stdin().is_terminal() => {
                    rpassword::prompt_password(format!("Password for {user}: "))?
                }
                Err(_) => bail!("put the password of {user} in {PASSWORD}"),
            };
            Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
        };
        Ok(Client { url, authorization: user.as_ref().map(login).transpose()? })
    }

    /// A GET, or with a body a POST.
    pub fn call(&self, route: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}/api/{route}", self.url))
            .extension(web::ReadBody);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let body = body.map_or(String::new(), |body| body.to_string());
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body.into())?;
        let answer = block_on(async { tokio::time::timeout(TIMEOUT, web::send(request)).await })?;
        let answer = answer
            .map_err(Into::into)
            .flatten()
            .with_context(|| format!("cannot reach the gateway at {}", self.url))?;
        let content: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        match content["error"].as_str() {
            _ if answer.status().is_success() => Ok(content),
            Some(cause) if answer.status() == 401 && self.authorization.is_none() => {
                bail!("{cause}; give --user")
            }
            Some(cause) => bail!("{cause}"),
            None => bail!("{} answers {}", self.url, answer.status()),
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}
