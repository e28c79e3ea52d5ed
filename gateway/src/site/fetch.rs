//! One document of Linked Data, within its bases and a limit of time.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;
use hyper::{Request, Uri, header};

use super::Base;
use crate::web;

const MAX_REDIRECTS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(10);
const FORMATS: &str = "text/turtle, application/n-triples;q=0.9, application/ld+json;q=0.8";

pub async fn fetch(mut url: String, bases: &[Base]) -> anyhow::Result<Bytes> {
    let follow = async {
        for _ in 0..=MAX_REDIRECTS {
            ensure!(
                bases.iter().any(|base| base.holds(&url)),
                "{url:?} is not under a base of `linked_data`"
            );
            let uri: Uri = url.parse()?;
            let answer =
                web::send(Request::get(&uri).header(header::ACCEPT, FORMATS).body(Default::default())?)
                    .await?;
            let place = answer.headers().get(header::LOCATION).filter(|_| answer.status().is_redirection());
            url = match place.map(|place| place.to_str()).transpose()? {
                None if answer.status().is_success() => return Ok(answer.into_body()),
                None => bail!("the answer is {}", answer.status()),
                Some(place) if place.contains("://") => place.into(),
                Some(path) if path.starts_with('/') => {
                    format!("{}{path}", &url[..url.len() - web::target(&uri).len()])
                }
                Some(name) => format!("{}/{name}", url.rsplit_once('/').map_or(&*url, |(folder, _)| folder)),
            };
            url.truncate(url.find('#').unwrap_or(url.len()));
        }
        bail!("it is redirected more than {MAX_REDIRECTS} times")
    };
    tokio::time::timeout(TIMEOUT, follow).await.map_err(|_| anyhow!("it took more than {TIMEOUT:?}"))?
}
