//! The table of the present, from each device's last messages.

use std::time::{Duration, SystemTime};

use tildemq_plugin::{Delivery, Engine, QueryError};

use crate::history::Entry;
use crate::input::{Input, OWN_CLIENT};

/// `engine` must be nobody else's, since its clock is set. A message from the future is as old as one from now.
pub fn table<'a>(
    engine: &mut Engine,
    (query, sees): (&str, impl Fn(&str) -> bool + Send + Sync + 'static),
    messages: (impl Iterator<Item = Entry<'a>>, impl Iterator<Item = Input<'a>>),
    now: SystemTime,
) -> Result<Delivery, QueryError> {
    engine.set_time(now, now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
    let age = |input: &Input<'_>| now.duration_since(input.arrival).unwrap_or(Duration::ZERO);
    let sees = move |topic: &str| !topic.starts_with('$') && sees(topic);
    with_inputs(messages, |inputs| {
        engine.present(query, sees, inputs.iter().map(|input| (input.message(), age(input))))
    })
}

/// Lends the last messages, with the retained ones of other topics, in the order in which they arrived.
pub fn with_inputs<'a, T>(
    (last, retained): (impl Iterator<Item = Entry<'a>>, impl Iterator<Item = Input<'a>>),
    work: impl FnOnce(&[Input<'_>]) -> T,
) -> T {
    let last: Vec<_> = last.map(|entry| (entry, entry.tags())).collect();
    let mut inputs: Vec<_> = last.iter().map(|(entry, tags)| entry.input(tags)).collect();
    let topics: foldhash::HashSet<_> = inputs.iter().map(|input| input.topic).collect();
    let is_new = |input: &Input<'_>| !topics.contains(input.topic) && input.client != OWN_CLIENT;
    for input in retained.filter(is_new) {
        inputs.push(input);
    }
    tiny_sort::stable::sort_by_key(&mut inputs, |input| input.arrival);
    work(&inputs)
}
