//! The readings that a term means in messages of one shape.

use std::ops::Deref;
use std::sync::Arc;

use super::enrichment::SiteValue;
use super::term::{Target, Term};
use crate::number::reaches;
use crate::resolve::{Reading, Shape};

/// The table's scores are no finer than this, so names that are this close tie.
const TABLE_TOLERANCE: f32 = 0.05;
/// A field of the message that is named this well wins over any of the site's.
const OWN_FIELD: f32 = 0.8;

/// The best-named come first.
#[derive(Clone)]
pub struct Binding {
    ranked: Ranked,
    /// How many of them count.
    tied: u32,
    /// What the site's values among them take, as far as no earlier binding has them.
    site_bytes: u32,
}

/// Most bindings have one reading, which then takes no allocation and no further memory access.
#[derive(Clone)]
enum Ranked {
    One((Origin, f32)),
    Several(Box<[(Origin, f32)]>),
}

#[derive(Clone)]
enum Origin {
    /// A position among the message's readings.
    Message(usize),
    Site(SiteValue),
}

impl FromIterator<(Origin, f32)> for Ranked {
    fn from_iter<T: IntoIterator<Item = (Origin, f32)>>(all: T) -> Ranked {
        match <[_; 1]>::try_from(Vec::from_iter(all)) {
            Ok([only]) => Ranked::One(only),
            Err(all) => Ranked::Several(all.into()),
        }
    }
}

impl Deref for Ranked {
    type Target = [(Origin, f32)];

    fn deref(&self) -> &Self::Target {
        match self {
            Ranked::One(only) => std::slice::from_ref(only),
            Ranked::Several(all) => all,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub reading: &'a Reading,
    /// For one of the site's values, the entities on the way to it.
    pub via: Option<&'a Arc<[Arc<str>]>>,
    pub score: f32,
}

impl Binding {
    pub fn new(term: &Term, target: Target<'_>) -> Binding {
        Binding::of_fields(term, target).or_site(term, target)
    }

    /// Among the message's own readings.
    pub fn of_fields(term: &Term, target: Target<'_>) -> Binding {
        let readings = target.shape.readings();
        let mut ranked: Vec<_> =
            readings.iter().map(|reading| term.score(reading, target)).enumerate().collect();
        ranked.retain(|&(at, score)| match term.text {
            Some(_) => reaches(score, term.min),
            None => readings[at].quantity.is_some() && !readings[at].is_withheld(),
        });
        tiny_sort::stable::sort_by(&mut ranked, |a, b| b.1.total_cmp(&a.1));
        if term.text.is_none() {
            ranked.iter_mut().for_each(|(_, score)| *score = 1.0);
        }
        let best = ranked.first().map_or(0.0, |(_, score)| *score);
        let tolerance = if term.quantity.is_none() && best < 1.0 { TABLE_TOLERANCE } else { 1e-6 };
        let tied = ranked.iter().take_while(|(_, score)| *score >= best - tolerance).count();
        Binding {
            ranked: ranked.into_iter().map(|(at, score)| (Origin::Message(at), score)).collect(),
            tied: tied as u32,
            site_bytes: 0,
        }
    }

    /// Whether the site could have a better-named value.
    pub fn is_weak(&self) -> bool {
        self.best_score() < OWN_FIELD
    }

    fn best_score(&self) -> f32 {
        self.ranked.first().map_or(0.0, |(_, score)| *score)
    }

    /// The site's values instead, if they are better named.
    pub fn or_site(self, term: &Term, target: Target<'_>) -> Binding {
        let mut bytes = 0;
        let found = if self.is_weak() { target.enricher.find(term, target, &mut bytes) } else { Vec::new() };
        if found.iter().all(|(_, score)| *score <= self.best_score()) {
            return self;
        }
        let tied = found.len();
        Binding {
            ranked: found.into_iter().map(|(value, score)| (Origin::Site(value), score)).collect(),
            tied: tied as u32,
            site_bytes: bytes as u32,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ranked.is_empty()
    }

    pub fn best_named<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = Candidate<'a>> {
        candidates(&self.ranked[..self.tied as usize], shape)
    }

    /// The best-named and its score, if that is one of the message's fields and no other ties with it.
    #[inline(always)]
    pub fn only_field<'a>(&self, shape: &'a Shape) -> Option<(&'a Reading, f32)> {
        let (Origin::Message(at), score) = self.ranked.first().filter(|_| self.has_one_best())? else {
            return None;
        };
        Some((&shape.readings()[*at], *score))
    }

    pub fn has_one_best(&self) -> bool {
        self.tied == 1
    }

    /// All of the message's own readings that it means, each with its score.
    pub fn fields<'s>(&self, shape: &'s Shape) -> impl Iterator<Item = (&'s Reading, f32)> {
        self.ranked.iter().filter_map(|(origin, score)| match origin {
            Origin::Message(at) => Some((&shape.readings()[*at], *score)),
            Origin::Site(_) => None,
        })
    }

    /// These are looked at only for `top=`.
    pub fn others<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = Candidate<'a>> {
        candidates(&self.ranked[self.tied as usize..], shape)
    }

    pub fn heap_bytes(&self) -> usize {
        let several = if let Ranked::Several(all) = &self.ranked { size_of_val(&**all) } else { 0 };
        several + self.site_bytes as usize
    }
}

fn candidates<'a>(ranked: &'a [(Origin, f32)], shape: &'a Shape) -> impl Iterator<Item = Candidate<'a>> {
    ranked.iter().map(|&(ref origin, score)| match origin {
        Origin::Message(at) => Candidate { reading: &shape.readings()[*at], via: None, score },
        Origin::Site(SiteValue { reading, via, .. }) => Candidate { reading, via: Some(via), score },
    })
}
