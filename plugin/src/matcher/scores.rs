//! Relatedness behind bounded caches, so that a text is embedded once and a pair is scored once.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock};

use tildemq_relatedness::{Phrase, Relatedness, Theme, words};

use crate::cache::Cache;
use crate::lexicon::Lexicon;

/// About what a word takes in a text or a theme once that is embedded.
const WORD_BYTES: usize = 112;

pub struct Text {
    pub id: u64,
    pub written: Box<str>,
    pub key: String,
    pub words: Vec<String>,
    /// Exact comparisons never need it.
    phrase: OnceLock<Phrase>,
}

pub struct Themes {
    pub id: u64,
    tags: Vec<String>,
    theme: OnceLock<Theme>,
}

impl Themes {
    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }
}

/// A text, in the light of its subscription's or its event's tags.
pub type Themed<'a> = (&'a Text, &'a Themes);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Name,
    Value,
}

pub struct Scores {
    relatedness: Relatedness,
    texts: RefCell<Cache<Box<str>, Arc<Text>>>,
    themes: RefCell<Cache<Vec<String>, Arc<Themes>>>,
    meanings: RefCell<Cache<Box<str>, Arc<[String]>>>,
    pairs: RefCell<Cache<(Role, [u64; 4]), f32>>,
    /// Ids are never reused, so a score outlives the texts that it is about without going wrong.
    last_id: Cell<u64>,
}

impl Scores {
    pub fn new(relatedness: Relatedness, bytes: usize) -> Scores {
        Scores {
            relatedness,
            texts: RefCell::new(Cache::new(bytes / 2)),
            themes: RefCell::new(Cache::new(bytes / 8)),
            meanings: RefCell::new(Cache::new(bytes / 32)),
            pairs: RefCell::new(Cache::new(bytes / 32 * 11)),
            last_id: Cell::new(0),
        }
    }

    fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    pub fn text(&self, written: &str) -> Arc<Text> {
        if let Some(text) = self.texts.borrow().get(written) {
            return text.clone();
        }
        let words = words::normalise(written);
        let bytes = size_of::<Text>() + 5 * written.len() + WORD_BYTES * (words.len() + 1);
        let text = Arc::new(Text {
            id: self.next_id(),
            written: written.into(),
            key: words::key(written),
            words,
            phrase: OnceLock::new(),
        });
        self.texts.borrow_mut().insert(written.into(), text.clone(), bytes);
        text
    }

    /// What the words of a topic or a path stand for.
    pub fn meanings(&self, text: &str, lexicon: &Lexicon) -> Arc<[String]> {
        if let Some(meanings) = self.meanings.borrow().get(text) {
            return meanings.clone();
        }
        let meanings: Arc<[_]> = lexicon.meanings(text).into();
        let bytes = text.len() + meanings.iter().map(|word| word.len() + 40).sum::<usize>();
        self.meanings.borrow_mut().insert(text.into(), meanings.clone(), bytes);
        meanings
    }

    pub fn themes(&self, tags: &[String]) -> Arc<Themes> {
        if let Some(themes) = self.themes.borrow().get(tags) {
            return themes.clone();
        }
        let themes = Arc::new(Themes { id: self.next_id(), tags: tags.to_vec(), theme: OnceLock::new() });
        let bytes =
            tags.iter().map(|tag| 3 * tag.len() + 2 * WORD_BYTES).sum::<usize>() + size_of::<Themes>();
        self.themes.borrow_mut().insert(tags.to_vec(), themes.clone(), bytes);
        themes
    }

    pub fn score(&self, role: Role, asked: Themed<'_>, found: Themed<'_>) -> f32 {
        if asked.0.key == found.0.key {
            return 1.0;
        }
        let key = (role, [asked.0.id, asked.1.id, found.0.id, found.1.id]);
        if let Some(&score) = self.pairs.borrow().get(&key) {
            return score;
        }
        let [(a, a_theme), (b, b_theme)] = [asked, found].map(|(text, themes)| {
            (
                text.phrase.get_or_init(|| self.relatedness.phrase(&text.written)),
                themes.theme.get_or_init(|| self.relatedness.theme(&themes.tags)),
            )
        });
        let score = match role {
            Role::Name => self.relatedness.names(a, a_theme, b, b_theme),
            Role::Value => self.relatedness.values(a, a_theme, b, b_theme),
        };
        self.pairs.borrow_mut().insert(key, score, 0);
        score
    }
}
