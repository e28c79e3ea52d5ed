//! The Linked Data documents that have been asked for, and when each is to be fetched.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use tildemq_plugin::Source;

const MAX_DOCUMENTS: usize = 2_000;
const MAX_BYTES: usize = 8 << 20;
const FRESH_FOR: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_secs(5);

struct Document {
    /// The last good version.
    content: Option<(Bytes, Source)>,
    /// `None` while it is being fetched.
    due: Option<Instant>,
    failures: u32,
    requested: Instant,
}

#[derive(Default)]
pub struct Documents(BTreeMap<String, Document>);

impl Documents {
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.0.values().filter_map(|document| Some(&document.content.as_ref()?.1))
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|url, _| keeps(url));
    }

    /// Returns whether a document was evicted. Only one that no query has needed for an hour is, or else two would
    /// keep displacing each other.
    pub fn request(&mut self, url: String, now: Instant) -> bool {
        let mut has_lost = false;
        if self.0.len() >= MAX_DOCUMENTS && !self.0.contains_key(&url) {
            let is_spare =
                |one: &Document| one.content.is_none() && one.failures > 0 || now - one.requested > FRESH_FOR;
            let spare = self
                .0
                .iter()
                .filter(|(_, one)| is_spare(one))
                .min_by_key(|(_, one)| (one.content.is_some(), one.requested));
            let Some(spare) = spare.map(|(url, _)| url.clone()) else { return false };
            has_lost = self.0.remove(&spare).is_some_and(|gone| gone.content.is_some());
        }
        self.0
            .entry(url)
            .or_insert(Document { content: None, due: Some(now), failures: 0, requested: now })
            .requested = now;
        has_lost
    }

    pub fn take_due(&mut self, most: usize, now: Instant) -> Vec<String> {
        let mut due: Vec<_> =
            self.0.iter_mut().filter(|(_, one)| one.due.is_some_and(|due| due <= now)).collect();
        tiny_sort::stable::sort_by_key(&mut due, |(_, one)| (one.failures, one.due));
        let take = |(url, one): (&String, &mut Document)| {
            one.due = None;
            url.clone()
        };
        due.into_iter().take(most).map(take).collect()
    }

    /// Returns whether the document has changed. After a failure, the last good version stays.
    pub fn arrive(&mut self, url: &str, body: anyhow::Result<Bytes>, now: Instant) -> anyhow::Result<bool> {
        let others =
            self.0.iter().filter(|(other, _)| *other != url).filter_map(|(_, one)| one.content.as_ref());
        let taken: usize = others.map(|(body, _)| body.len()).sum();
        let Some(document) = self.0.get_mut(url) else { return Ok(false) };
        document.due = Some(now + FRESH_FOR.min(FIRST_RETRY * (1 << document.failures.min(10))));
        document.failures = document.failures.saturating_add(1);
        let body = body?;
        ensure!(
            taken + body.len() <= MAX_BYTES,
            "the documents are over the limit of {} MiB in all",
            MAX_BYTES >> 20
        );
        let is_new = document.content.as_ref().is_none_or(|(earlier, _)| *earlier != body);
        if is_new {
            document.content = Some((body.clone(), tildemq_sources::parse(url, &body)?));
        }
        (document.due, document.failures) = (Some(now + FRESH_FOR), 0);
        Ok(is_new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_fetched_again_when_it_is_old_and_outlasts_a_failure() {
        let (mut all, now, url) = (Documents::default(), Instant::now(), "http://data.example/a");
        let body = || Ok(Bytes::from("<a> <b> <c> ."));
        all.request(url.into(), now);
        assert_eq!((all.take_due(8, now), all.take_due(8, now)), (vec![url.into()], vec![]));
        assert!(all.arrive(url, body(), now).unwrap());
        all.request(url.into(), now);
        assert_eq!((all.take_due(8, now).len(), all.take_due(8, now + FRESH_FOR).len()), (0, 1));
        assert!(all.arrive(url, Ok("<a> <b>".into()), now).is_err());
        assert_eq!((all.sources().count(), all.take_due(8, now + FIRST_RETRY).len()), (1, 1));
        assert!(!all.arrive(url, body(), now).unwrap());
    }

    #[test]
    fn requests_are_bounded() {
        let (mut all, now) = (Documents::default(), Instant::now());
        (0..2 * MAX_DOCUMENTS).for_each(|number| assert!(!all.request(number.to_string(), now)));
        assert_eq!(all.0.len(), MAX_DOCUMENTS);
    }
}
