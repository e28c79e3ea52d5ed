//! What a field is called, for terms that are not about a quantity.

use tildemq_relatedness::words;

use super::fields::Field;
use super::meaning::Segment;
use crate::cache::exact_capacity;
use crate::lexicon::Grammar;

#[derive(PartialEq)]
pub struct Names {
    /// Its key, the name of its record, or the level of the topic that names it.
    pub own: Box<str>,
    /// The key above that, or what the device announced it as. It may be empty.
    pub parent: Box<str>,
    /// The keys of the spellings that an exact term may have.
    exact: Vec<Box<str>>,
}

impl Names {
    /// `head` is the segment where the field's meaning starts.
    pub fn new(
        field: &Field<'_>,
        key: &str,
        segments: &[Segment<'_>],
        head: usize,
        grammar: &Grammar,
    ) -> Names {
        let says_only_value = |segment: &Segment<'_>| {
            segment.meanings().all(|word| words::is_number(word) || grammar.values.has(word))
        };
        let last = segments.len() - 1;
        let has_own_key = !segments[last].in_topic && field.index.is_none() && segments[last].text != "value";
        let named = if has_own_key {
            last
        } else {
            segments.iter().rposition(|segment| !says_only_value(segment)).unwrap_or(last)
        };
        let above =
            named.checked_sub(1).filter(|&above| segments[above].in_topic == segments[named].in_topic);
        let (own, parent) = match segments[last].text {
            // A bare `state` is called that as much as it is called after the level above it.
            level if field.path.is_empty() && named < last && !words::is_number(level) => {
                (level, segments[named].text)
            }
            _ => (segments[named].text, above.map_or("", |above| segments[above].text)),
        };
        // `{"temperature": {"reading": 21}}` is called `temperature` too.
        let wraps = segments[head].in_topic == segments[named].in_topic
            && segments[head + 1..].iter().all(says_only_value);
        let spellings = [segments[named].text, segments[last].text, key, &field.path]
            .into_iter()
            .chain(wraps.then(|| segments[head].text));
        let mut exact: Vec<Box<str>> = spellings
            .chain(field.labels.first().copied())
            .map(|spelling| words::key(spelling).into())
            .collect();
        tiny_sort::stable::sort(&mut exact);
        exact.dedup();
        exact.retain(|key| !key.is_empty());
        Names { own: own.into(), parent: parent.into(), exact: exact_capacity(exact) }
    }

    pub fn only(name: &str) -> Names {
        Names { own: name.into(), parent: "".into(), exact: vec![words::key(name).into()] }
    }

    /// Its own name and its path count without being listed in `also`.
    pub fn described(own: &str, parent: &str, path: &str, also: &[String]) -> Names {
        let all = [own, path].into_iter().chain(also.iter().map(String::as_str));
        let exact = all.map(words::key).filter(|key| !key.is_empty()).map(Into::into).collect();
        Names { own: own.into(), parent: parent.into(), exact }
    }

    pub fn besides(&self, path: &str) -> Vec<String> {
        let plain = [&*self.own, path].map(words::key);
        self.exact.iter().map(|key| key.to_string()).filter(|key| !plain.contains(key)).collect()
    }

    /// Whether `key`, from [`words::key`], is one of the field's own names.
    pub fn has(&self, key: &str) -> bool {
        self.exact.iter().any(|name| **name == *key)
    }

    pub fn heap_bytes(&self) -> usize {
        self.own.len() + self.parent.len() + self.exact.iter().map(|name| name.len() + 32).sum::<usize>()
    }
}
