//! The predicates on one term, ordered by threshold, so that a value meets only those that it could satisfy.

use std::ops::Range;

use super::{PredicateKey, QueryKey};
use crate::lexicon::Unit;

/// Which numbers could give a predicate the truth that a query needs of it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Reach {
    From(f64),
    UpTo(f64),
    At(f64),
    /// There is no telling without trying.
    Unknown,
}

/// A predicate, the truth that some queries need of it, and those of them that it wakes.
pub struct Gate {
    pub predicate: PredicateKey,
    pub truth: bool,
    pub watchers: Vec<QueryKey>,
    users: usize,
    /// Its number in the ladder, which stays while positions change. A removed gate's is used again.
    pub slot: u32,
    /// The ladder's version when it was added.
    pub added: u64,
}

/// Names a gate, and says where it belongs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// Different for each predicate of each query, and so fit to name a ladder that it starts.
    pub serial: u64,
    pub predicate: PredicateKey,
    pub truth: bool,
    pub reach: Reach,
    pub unit: Option<&'a Unit>,
    /// The predicate's score can depend on a message's tags.
    pub is_themed: bool,
}

/// The gates of one kind of reach and one unit, in the order of their thresholds.
pub struct Ladder {
    /// Never used twice.
    pub id: u64,
    /// Changes whenever a gate is added or removed.
    pub version: u64,
    pub is_themed: bool,
    /// The first gate's.
    kind: Reach,
    pub unit: Option<Unit>,
    pub gates: Vec<Gate>,
    /// These two are apart from the gates, so that a search touches little memory.
    thresholds: Vec<f64>,
    is_watched: Vec<u8>,
    /// By slot: each gate's position, and a bit for whether it is watched.
    positions: Vec<u32>,
    watched_slots: Vec<u32>,
    free_slots: Vec<u32>,
    pub watchers: usize,
}

#[derive(Default)]
pub struct Index {
    pub ladders: Vec<Ladder>,
}

impl Place<'_> {
    fn threshold(self) -> f64 {
        match self.reach {
            Reach::From(threshold) | Reach::UpTo(threshold) | Reach::At(threshold) => threshold,
            Reach::Unknown => 0.0,
        }
    }
}

impl Ladder {
    fn takes(&self, place: Place<'_>) -> bool {
        std::mem::discriminant(&self.kind) == std::mem::discriminant(&place.reach)
            && self.is_themed == place.is_themed
            && self.unit.as_ref().map(|unit| &unit.symbol) == place.unit.map(|unit| &unit.symbol)
    }

    /// Where a gate is, or would be.
    fn find(&self, place: Place<'_>) -> Result<usize, usize> {
        let equal = self.at(place.threshold());
        let found = self.gates[equal.clone()]
            .binary_search_by_key(&(place.predicate, place.truth), |gate| (gate.predicate, gate.truth));
        found.map(|offset| equal.start + offset).map_err(|offset| equal.start + offset)
    }

    fn at(&self, value: f64) -> Range<usize> {
        self.thresholds.partition_point(|&one| one < value)
            ..self.thresholds.partition_point(|&one| one <= value)
    }

    pub fn has_thresholds(&self) -> bool {
        self.kind != Reach::Unknown
    }

    /// The positions that a number reaches. Its own are among them, since a float may have lost digits.
    pub fn reached_by(&self, value: f64) -> Range<usize> {
        match self.kind {
            Reach::From(_) => 0..self.thresholds.partition_point(|&one| one <= value),
            Reach::UpTo(_) => self.thresholds.partition_point(|&one| one < value)..self.gates.len(),
            Reach::At(_) => self.at(value),
            Reach::Unknown => 0..self.gates.len(),
        }
    }

    pub fn watched(&self, positions: Range<usize>) -> impl Iterator<Item = &Gate> {
        let (mut next, end) = (positions.start, positions.end);
        std::iter::from_fn(move || {
            let flags = &self.is_watched[next..end];
            next += 1 + if *flags.first()? == 1 { 0 } else { memchr::memchr(1, flags)? };
            Some(&self.gates[next - 1])
        })
    }

    /// The watched gates among some slots.
    pub fn watched_among(&self, slots: &Slots) -> impl Iterator<Item = &Gate> {
        slots.0.iter().flat_map(move |&(word, bits)| {
            let mut bits = bits & self.watched_slots[word as usize];
            std::iter::from_fn(move || {
                let slot = (bits != 0).then(|| word * u32::BITS + bits.trailing_zeros())?;
                bits &= bits - 1;
                Some(&self.gates[self.positions[slot as usize] as usize])
            })
        })
    }

    fn insert(&mut self, position: usize, place: Place<'_>) {
        let slot = self.free_slots.pop().unwrap_or(self.gates.len() as u32);
        self.version += 1;
        let Place { predicate, truth, .. } = place;
        self.gates.insert(
            position,
            Gate { predicate, truth, watchers: Vec::new(), users: 0, slot, added: self.version },
        );
        self.thresholds.insert(position, place.threshold());
        self.is_watched.insert(position, 0);
        self.positions.resize(self.gates.len() + self.free_slots.len(), 0);
        self.watched_slots.resize(self.positions.len().div_ceil(u32::BITS as usize), 0);
        self.renumber_from(position);
    }

    fn remove(&mut self, position: usize) {
        self.version += 1;
        self.free_slots.push(self.gates.remove(position).slot);
        self.thresholds.remove(position);
        self.is_watched.remove(position);
        self.renumber_from(position);
    }

    fn renumber_from(&mut self, first: usize) {
        for (position, gate) in self.gates.iter().enumerate().skip(first) {
            self.positions[gate.slot as usize] = position as u32;
        }
    }
}

/// A set of one ladder's slots: the words of a bitmap that are not zero, each with its number.
pub struct Slots(Box<[(u32, u32)]>);

impl Slots {
    pub fn new(slots: impl Iterator<Item = u32>) -> Slots {
        let mut slots: Vec<_> = slots.collect();
        slots.sort_unstable();
        let word = |same: &[u32]| {
            (same[0] / u32::BITS, same.iter().fold(0, |bits, slot| bits | 1 << (slot % u32::BITS)))
        };
        Slots(slots.chunk_by(|a, b| a / u32::BITS == b / u32::BITS).map(word).collect())
    }

    pub fn contains(&self, slot: u32) -> bool {
        let found = self.0.binary_search_by_key(&(slot / u32::BITS), |(word, _)| *word);
        found.is_ok_and(|at| self.0[at].1 >> (slot % u32::BITS) & 1 == 1)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

impl Index {
    /// Counts one more query that may watch a gate, and makes room for it, so that watching allocates nothing.
    pub fn add(&mut self, place: Place<'_>) {
        let ladder = self.ladders.iter().position(|ladder| ladder.takes(place)).unwrap_or_else(|| {
            let (gates, thresholds, is_watched, positions, watched_slots, free_slots) = Default::default();
            self.ladders.push(Ladder {
                id: place.serial,
                version: 0,
                is_themed: place.is_themed,
                kind: place.reach,
                unit: place.unit.cloned(),
                gates,
                thresholds,
                is_watched,
                positions,
                watched_slots,
                free_slots,
                watchers: 0,
            });
            self.ladders.len() - 1
        });
        let ladder = &mut self.ladders[ladder];
        let position = ladder.find(place).unwrap_or_else(|position| {
            ladder.insert(position, place);
            position
        });
        let gate = &mut ladder.gates[position];
        gate.users += 1;
        gate.watchers.reserve(gate.users - gate.watchers.len());
    }

    pub fn remove(&mut self, place: Place<'_>) {
        let Some((ladder, position)) = self.locate(place) else { return };
        ladder.gates[position].users -= 1;
        if ladder.gates[position].users == 0 {
            ladder.remove(position);
            self.ladders.retain(|ladder| !ladder.gates.is_empty());
        }
    }

    pub fn set_watching(&mut self, place: Place<'_>, query: QueryKey, is_watching: bool) {
        let Some((ladder, position)) = self.locate(place) else { return };
        let Gate { watchers, slot, .. } = &mut ladder.gates[position];
        if is_watching {
            watchers.push(query);
            ladder.watchers += 1;
        } else if let Some(own) = watchers.iter().position(|watcher| *watcher == query) {
            watchers.swap_remove(own);
            ladder.watchers -= 1;
        }
        let (word, bit) = (&mut ladder.watched_slots[(*slot / u32::BITS) as usize], 1 << (*slot % u32::BITS));
        *word = if watchers.is_empty() { *word & !bit } else { *word | bit };
        ladder.is_watched[position] = u8::from(!watchers.is_empty());
    }

    fn locate(&mut self, place: Place<'_>) -> Option<(&mut Ladder, usize)> {
        let ladder = self.ladders.iter_mut().find(|ladder| ladder.takes(place))?;
        let position = ladder.find(place).ok()?;
        Some((ladder, position))
    }
}
