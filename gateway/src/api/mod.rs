//! The web console's files and the API beneath it. `docs/api.md` describes each route.
//!
//! Work that takes longer than routing a message runs on another thread, with a snapshot of the engine.

mod alarms;
mod assets;
mod call;
mod changes;
mod channels;
mod corrections;
mod device;
mod device_changes;
mod device_view;
mod devices;
mod dry_run;
mod health;
mod ingest;
mod live;
mod logins;
mod model;
mod monitoring;
mod now;
mod overview;
mod places;
mod profile;
mod readings;
mod review;
mod rule_trial;
mod rules;
mod search;
mod series;
mod set;
mod settings;
mod site;
mod sparql;
mod vocabulary;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::sync::Semaphore;

use crate::broker::Broker;
use crate::http::reply::Response;
use crate::http::{self, ConnectionInfo, Handler, Request, guard};
use crate::site_updater::SiteUpdater;
use call::{ApiError, ApiResult, Call};
use device_view::DeviceViewCache;
use health::FileFaults;
use logins::Sessions;
pub use settings::Settings;

/// The device view is freed after this long without a request.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// Each has an engine and a thread of its own.
const MAX_CONCURRENT_SEARCHES: usize = 2;

/// The part of the config that the API uses. A reload replaces it.
pub struct RuntimeSettings {
    pub console: Settings,
    pub tls: Option<Arc<ServerConfig>>,
    pub overrides_path: Option<PathBuf>,
    pub data_folder: Option<PathBuf>,
    pub packet_bytes: usize,
    pub metric_series: usize,
}

impl RuntimeSettings {
    /// Adds the machine's own names to the configured hosts.
    fn with_own_names(mut self) -> Arc<RuntimeSettings> {
        self.console.hosts.extend(own_names());
        Arc::new(self)
    }
}

/// The MQTT listener that the console's code snippets connect to.
#[derive(Clone, Copy)]
pub struct AdvertisedListener {
    pub address: SocketAddr,
    pub has_tls: bool,
}

/// The machine's name, also as mDNS and home routers give it.
fn own_names() -> Vec<String> {
    #[cfg(unix)]
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    #[cfg(not(unix))]
    let name = std::env::var("COMPUTERNAME").ok();
    name.iter()
        .flat_map(|name| ["", ".local", ".home.arpa"].map(|domain| format!("{name}{domain}")))
        .collect()
}

pub struct Api {
    broker: Broker,
    settings: Mutex<Arc<RuntimeSettings>>,
    advertised_listener: Option<AdvertisedListener>,
    sessions: Sessions,
    device_view: Arc<tokio::sync::Mutex<DeviceViewCache>>,
    searches: Arc<Semaphore>,
    /// Apart from the searches, so that a slow query holds up none of the console.
    sparql: Arc<Semaphore>,
    site: SiteUpdater,
    /// Locked while the overrides or the uploaded site file change.
    pub editing: tokio::sync::Mutex<()>,
    pub faults: Mutex<FileFaults>,
}

impl Handler for Api {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.settings().tls.clone()
    }

    async fn handle(self: &Arc<Self>, request: Request, connection: ConnectionInfo) -> Response {
        let needs_tls = !connection.has_tls && !connection.is_loopback && self.tls().is_some();
        match request.uri().path() {
            "/healthz" => monitoring::health(&self.broker, &request),
            _ if needs_tls => http::redirect_to_https(&request),
            "/metrics" => monitoring::metrics(&self.broker, &request, connection).await,
            _ => self.answer(request, connection).await,
        }
    }
}

impl Api {
    pub fn new(
        broker: Broker,
        site: SiteUpdater,
        settings: RuntimeSettings,
        advertised_listener: Option<AdvertisedListener>,
        overrides_fault: Option<String>,
    ) -> Arc<Api> {
        Arc::new(Api {
            device_view: Arc::new(DeviceViewCache::new(broker.clone()).into()),
            broker,
            settings: Mutex::new(settings.with_own_names()),
            advertised_listener,
            sessions: Sessions::default(),
            searches: Semaphore::new(MAX_CONCURRENT_SEARCHES).into(),
            sparql: Semaphore::new(MAX_CONCURRENT_SEARCHES).into(),
            site,
            editing: Default::default(),
            faults: FileFaults { overrides: overrides_fault, reload: None }.into(),
        })
    }

    fn settings(&self) -> Arc<RuntimeSettings> {
        self.settings.lock().clone()
    }

    pub fn set_settings(&self, settings: RuntimeSettings) {
        *self.settings.lock() = settings.with_own_names();
    }

    pub async fn evict_idle_view(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIME / 2).await;
            let unused = self
                .device_view
                .try_lock()
                .ok()
                .and_then(|mut device_view| device_view.clear_if_unused_for(IDLE_TIME));
            if let Some(unused) = unused {
                tokio::task::spawn_blocking(|| drop(unused));
            }
        }
    }

    async fn answer(self: &Arc<Self>, request: Request, connection: ConnectionInfo) -> Response {
        let is_api = request.uri().path().starts_with("/api/") || request.uri().path() == readings::PATH;
        let answer = if !guard::names_the_gateway(&request, connection, &self.settings().console.hosts) {
            Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "the gateway does not know itself by this name; add it to `hosts` under [console]",
            ))
        } else if guard::is_cross_site(&request, is_api) {
            Err(ApiError::new(StatusCode::FORBIDDEN, "requests from other sites are refused"))
        } else if is_api {
            Box::pin(self.route(request, connection)).await
        } else {
            assets::get(&request)
        };
        answer.unwrap_or_else(ApiError::into_response)
    }

    async fn route(self: &Arc<Self>, request: Request, connection: ConnectionInfo) -> ApiResult {
        let path = request.uri().path().trim_start_matches("/api/").to_owned();
        let method = if request.method() == Method::HEAD { Method::GET } else { request.method().clone() };
        if (&method, path.as_str()) == (&Method::POST, "session") {
            return logins::log_in(self, request, connection).await;
        }
        let call = Call {
            identity: logins::identify(self, &request, connection).await?,
            api: self.clone(),
            request,
        };
        match (method.as_str(), path.as_str()) {
            ("GET", "session") => logins::describe(&call),
            ("DELETE", "session") => logins::log_out(&call),
            ("GET", "relatedness") => vocabulary::relatedness(&call),
            ("GET", "quantities") => vocabulary::quantities(&call),
            ("GET", "suggestions") => vocabulary::suggestions(call).await,
            ("GET", "trial") => dry_run::get(call).await,
            ("GET", "matches") => live::get(&call),
            ("GET", "now") => now::get(call).await,
            ("GET", readings::PATH) => readings::get(call).await,
            ("GET", "history") => search::history(call).await,
            ("GET" | "POST", "sparql") => sparql::answer(call).await,
            ("GET", "series") => series::get(call).await,
            ("GET", "devices") => devices::list(call).await,
            ("GET", "device") => devices::get(call).await,
            ("DELETE", "device") => device_changes::forget(call).await,
            ("PUT", "device/name") => device_changes::rename(call).await,
            ("POST", "device/join") => device_changes::join(call).await,
            ("POST", "device/split") => device_changes::split(call).await,
            ("GET", "profile") => profile::get(call).await,
            ("POST", "devices/labels") => devices::labels(call).await,
            ("GET", "places") => places::get(call).await,
            ("GET", "overview") => overview::get(call).await,
            ("GET", "review") => review::fields(call).await,
            ("GET", "review/questions") => review::questions(call).await,
            ("GET", "corrections") => corrections::list(&call),
            ("PUT", "corrections") => corrections::put(call).await,
            ("POST", "corrections/trial") => corrections::trial(call).await,
            ("GET", "site") => site::get(call).await,
            ("PUT", "site") => site::put(call).await,
            ("DELETE", "site") => site::delete(call).await,
            ("POST", "site/trial") => site::trial(call).await,
            ("PUT", "tags") => changes::tag(call).await,
            ("GET", "overrides") => changes::show(&call),
            ("GET", "situations") => rules::situations(&call),
            ("GET", "rules") => rules::list(call).await,
            ("POST" | "PUT", "rules") => rules::save(call).await,
            ("DELETE", "rules") => rules::delete(call).await,
            ("POST", "rules/trial") => rule_trial::post(call).await,
            ("GET", "alarms") => alarms::list(&call),
            ("GET", "alarms/log") => alarms::log(call).await,
            ("POST", "alarms/acknowledge" | "alarms/shelve" | "alarms/unshelve") => {
                alarms::operate(call, &path).await
            }
            ("GET", "channels") => channels::list(&call),
            ("POST", "channels/test") => channels::test(call).await,
            ("POST", "set") => set::post(call).await,
            ("GET", "health") => health::get(call).await,
            ("GET", "clients") => health::clients(&call),
            ("POST" | "PUT", path) if path.starts_with("ingest/") => {
                ingest::post(call, &path["ingest/".len()..]).await
            }
            (method, path) => Err(ApiError::no_route(method, path)),
        }
    }
}
