//! Keeps the engine's site up to date with its files, and with the Linked Data that queries ask for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tildemq_plugin::{Engine, Site};
use tokio::task::{JoinSet, spawn_blocking};

use crate::broker::Broker;
use crate::site::{Sources, fetch};

const INTERVAL: Duration = Duration::from_millis(500);
const FETCHES_AT_ONCE: usize = 8;

/// Reads and joins the sources on a blocking thread. Routing waits only while the new site is swapped in.
#[derive(Clone)]
pub struct SiteUpdater {
    sources: Arc<Mutex<Sources>>,
    /// A copy, since the sources stay locked while a large file is read.
    faults: Arc<Mutex<Vec<String>>>,
    broker: Broker,
}

impl SiteUpdater {
    /// The broker's engine has the site of these sources already.
    pub fn new(sources: Sources, broker: Broker) -> SiteUpdater {
        let faults: Vec<String> = sources.faults().map(String::from).collect();
        faults
            .iter()
            .for_each(|fault| tracing::error!("a site file is left out until it is mended: {fault}"));
        SiteUpdater { sources: Arc::new(sources.into()), faults: Arc::new(faults.into()), broker }
    }

    pub fn faults(&self) -> Vec<String> {
        self.faults.lock().clone()
    }

    /// It blocks while the sources are in use.
    pub fn with_sources<T>(&self, look: impl FnOnce(&Sources) -> T) -> T {
        look(&self.sources.lock())
    }

    /// As [`Self::update`], on this thread.
    pub fn change(&self, change: impl FnOnce(&mut Sources, &Broker) -> bool) {
        let mut sources = self.sources.lock();
        if change(&mut sources, &self.broker) {
            set_site(&self.broker, sources.site());
        }
        *self.faults.lock() = sources.faults().map(String::from).collect();
    }

    /// `change` returns whether the site has to be joined again.
    async fn update(&self, change: impl FnOnce(&mut Sources, &Broker) -> bool + Send + 'static) {
        let updater = self.clone();
        let _ = spawn_blocking(move || updater.change(change)).await;
    }

    pub async fn reload(&self, Sources { name, upload, mut files, bases, .. }: Sources) {
        self.update(move |sources, _| {
            files.faults().for_each(|(_, fault)| log_reread_failure(fault));
            files.inherit(std::mem::take(&mut sources.files));
            sources.documents.retain(|url| bases.iter().any(|base| base.holds(url)));
            match upload.fault {
                Some(fault) => log_reread_failure(sources.upload.fault.insert(fault)),
                None if upload.is_stored() => sources.upload = upload,
                None => {}
            }
            (sources.name, sources.files, sources.bases) = (name, files, bases);
            true
        })
        .await;
    }

    pub async fn run(self) {
        let mut fetches = JoinSet::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            if self
                .sources
                .try_lock()
                .is_none_or(|sources| sources.bases.is_empty() && sources.files.sources().next().is_none())
            {
                continue;
            }
            let fetched: Vec<(String, _)> =
                std::iter::from_fn(|| fetches.try_join_next()).flatten().collect();
            let (free_slots, (sender, due)) = (FETCHES_AT_ONCE - fetches.len(), std::sync::mpsc::channel());
            self.update(move |sources, broker| {
                let (now, mut has_changed) = (Instant::now(), false);
                let outcomes = sources.files.refresh();
                if outcomes.iter().any(Result::is_ok) {
                    let site = sources.site();
                    site.warnings().iter().for_each(|warning| broker.report().warn("site", warning, warning));
                    set_site(broker, site);
                }
                for outcome in outcomes {
                    outcome.map_or_else(
                        |fault| log_reread_failure(&fault),
                        |path| tracing::info!("{} was read again", path.display()),
                    );
                }
                for (url, body) in fetched {
                    has_changed |= sources.documents.arrive(&url, body, now).unwrap_or_else(|error| {
                        broker.report().warn(
                            "cannot fetch Linked Data",
                            &url,
                            format_args!("{error:#} ({url:?})"),
                        );
                        false
                    });
                }
                for url in broker.with_engine(Engine::take_requests) {
                    has_changed |= sources.documents.request(url, now);
                }
                let _ = sender.send((sources.documents.take_due(free_slots, now), sources.bases.clone()));
                has_changed
            })
            .await;
            let Ok((urls, bases)) = due.try_recv() else { continue };
            for (url, bases) in urls.into_iter().map(|url| (url, bases.clone())) {
                fetches.spawn(async move { (url.clone(), fetch(url, &bases).await) });
            }
        }
    }
}

fn set_site(broker: &Broker, site: Site) {
    // Freeing a large one takes a while, so the engine is let go first.
    drop(broker.with_engine(|engine| engine.set_site(site)));
}

fn log_reread_failure(fault: &str) {
    tracing::error!("a site file was not read again, and its last good version stays: {fault}");
}
