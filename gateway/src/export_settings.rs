//! An `[[export]]` table.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use serde::Deserialize;
use tildemq_plugin::Engine;

use crate::destination::{Destination, EXPORT, OneOrMore, Route, is_name};
use crate::diagnostics::Faults;
use crate::secret::Secret;
use crate::topic;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    name: Option<String>,
    /// Several are the nodes of one cluster.
    url: OneOrMore<Secret>,
    query: Option<String>,
    topics: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    interval_seconds: Option<NonZeroU32>,
    spool_bytes: Option<NonZeroU64>,
}

#[derive(Clone)]
pub struct Export {
    /// That of its spool.
    pub name: String,
    /// There is always one.
    pub urls: Vec<Uri>,
    pub headers: HeaderMap,
    /// How long lines gather for a batch.
    pub interval: Duration,
    route: Route,
    spool_bytes: Option<NonZeroU64>,
}

/// Paths of secrets start from `folder`.
pub fn open_all(all: &[Settings], engine: &Engine, folder: &Path, faults: &mut Faults) -> Vec<Export> {
    let mut opened = Vec::new();
    for (index, settings) in all.iter().enumerate() {
        let key = format!("export.{index}");
        opened.extend(settings.open(&key, engine, folder, faults).map(|export| (key, settings, export)));
    }
    let names: Vec<_> = opened.iter().map(|(.., export)| export.name.clone()).collect();
    let mut exports = Vec::<Export>::new();
    for (key, settings, mut export) in opened {
        // Their order in the file must not decide whose spool is whose.
        if settings.name.is_none() && names.iter().filter(|name| **name == export.name).count() > 1 {
            let digest = crc32fast::hash(format!("{}{:?}", export.urls[0], export.route.key()).as_bytes());
            export.name = format!("{}-{digest:08x}", export.name);
        }
        if exports.iter().any(|earlier| earlier.name == export.name) {
            faults.add(&key, format_args!("there are two exports called `{}`", &export.name[EXPORT.len()..]));
        }
        exports.push(export);
    }
    exports
}

impl Settings {
    fn open(&self, key: &str, engine: &Engine, folder: &Path, faults: &mut Faults) -> Option<Export> {
        let urls = self.url.all().iter().map(|secret| url(&secret.read(folder)?)).collect();
        let urls = faults.check(&format!("{key}.url"), check_any(urls));
        let query = engine.as_line_protocol(self.query.as_deref().unwrap_or("*"));
        let query = faults.check(&format!("{key}.query"), query);
        let filter = self.topics.clone().unwrap_or("#".into());
        faults.check(&format!("{key}.topics"), topic::check_filter(&filter));
        let header = |(name, secret): (&String, &Secret)| {
            let value = secret.read(folder).with_context(|| format!("`{name}`"))?;
            let mut value =
                HeaderValue::try_from(value).map_err(|_| anyhow!("`{name}` must be one line of text"))?;
            value.set_sensitive(true);
            anyhow::Ok((HeaderName::try_from(name).with_context(|| format!("`{name}`"))?, value))
        };
        let headers = self.headers.iter().map(header).collect::<anyhow::Result<HeaderMap>>();
        let headers = faults.check(&format!("{key}.headers"), headers);
        if self.name.as_deref().is_some_and(|name| !is_name(name)) {
            faults.add(&format!("{key}.name"), "a name has letters, digits, - and _");
        }
        let urls = urls?;
        let by_host = || {
            urls[0]
                .authority()
                .map_or("", |host| host.as_str())
                .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
        };
        Some(Export {
            name: format!("{EXPORT}{}", self.name.clone().unwrap_or_else(by_host)),
            headers: headers?,
            interval: Duration::from_secs(self.interval_seconds.map_or(1, NonZeroU32::get).into()),
            route: Route { filter, query: Some(query?), ..Route::default() },
            spool_bytes: self.spool_bytes,
            urls,
        })
    }
}

fn check_any(urls: anyhow::Result<Vec<Uri>>) -> anyhow::Result<Vec<Uri>> {
    urls.and_then(|urls| Some(urls).filter(|urls| !urls.is_empty()).context("the list is empty"))
}

/// The error does not repeat it, since it may hold a password.
fn url(text: &str) -> anyhow::Result<Uri> {
    let url =
        text.trim().parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let url = url.context("expected a URL such as http://localhost:8086/write?db=site")?;
    let has_login = url.authority().is_some_and(|host| host.as_str().contains('@'));
    ensure!(!has_login, "give a login as `headers = {{ Authorization = \"...\" }}`");
    let precision =
        url.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("precision="));
    ensure!(
        precision.is_none_or(|unit| ["n", "ns", "nanosecond", "auto"].contains(&unit)),
        "times are sent in nanoseconds, so leave `precision` out"
    );
    Ok(url)
}

impl Export {
    pub fn destination(&self) -> Destination {
        Destination {
            name: self.name.clone(),
            client_id: None,
            spool_bytes: self.spool_bytes,
            outbound: vec![self.route.clone()],
            inbound: Vec::new(),
        }
    }
}
