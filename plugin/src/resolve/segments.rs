//! Topic levels and keys as words. The same few occur in most shapes, so they are cached.

use std::cell::RefCell;
use std::sync::Arc;

use super::meaning::Segment;
use crate::cache::Cache;
use crate::lexicon::{Lexicon, Word};

type WordCache = Cache<Box<str>, Arc<[Word]>>;

#[derive(Clone)]
pub struct Segments {
    /// One for each combination of the two flags of [`Segment::new`].
    words: [RefCell<WordCache>; 4],
}

impl Segments {
    pub fn new(bytes: usize) -> Segments {
        Segments { words: [(); 4].map(|()| Cache::new(bytes / 4).into()) }
    }

    /// As [`Segment::new`].
    pub fn read<'a>(
        &self,
        text: &'a str,
        in_topic: bool,
        near_equipment: bool,
        lexicon: &Lexicon,
    ) -> Segment<'a> {
        let mut cache = self.words[2 * usize::from(in_topic) + usize::from(near_equipment)].borrow_mut();
        if let Some(words) = cache.get(text) {
            return Segment { text, words: words.clone(), in_topic };
        }
        let segment = Segment::new(text, in_topic, near_equipment, lexicon);
        let bytes = 3 * text.len() + segment.words.len() * (size_of::<Word>() + 32);
        cache.insert(text.into(), segment.words.clone(), bytes);
        segment
    }
}
