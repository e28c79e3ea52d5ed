//! Turns a name into known words: joins what was split, parts what was glued, expands and translates.

use foldhash::{HashMap, HashSet};
use tildemq_relatedness::words;

use super::grammar::Affixes;
use super::units::Units;

/// Of a longer name, only the last words are read.
const MAX_WORDS: usize = 32;
const MAX_GLUED_BYTES: usize = 40;
/// How many split words may make one known word: `carbon`, `dioxide`; `pm`, `2`, `5`.
const MAX_JOINED: usize = 4;
/// A quantity's word of this length is recognised inside any other word, and despite a typing error.
const LONG_WORD: usize = 7;

#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    pub meaning: String,
    /// As it was written, in lower case. This is what may be a unit.
    pub spelling: String,
}

#[derive(Default)]
pub struct Vocabulary {
    general: HashMap<String, Vec<String>>,
    /// Abbreviations of building management systems.
    points: HashMap<String, Vec<String>>,
    /// The letters that their names end in.
    endings: HashMap<String, Vec<String>>,
    /// The meanings that name a quantity by themselves.
    quantity_words: HashSet<String>,
    /// The meanings that say where a reading is taken.
    pub places: HashSet<String>,
    pub affixes: Affixes,
    /// Spellings of quantities' words that are recognised inside unknown words, the longest first.
    anchors: Vec<String>,
}

impl Vocabulary {
    /// Reads the format of `data/words.txt`.
    pub fn new(file: &str) -> Vocabulary {
        let mut vocabulary = Vocabulary::default();
        let mut heading = "";
        for line in file.lines().filter(|line| !line.starts_with('#')) {
            if line.starts_with('[') {
                heading = line;
            }
            let Some((meaning, spellings)) = line.split_once('=') else { continue };
            let meaning: Vec<String> = meaning.split_whitespace().map(String::from).collect();
            meaning.iter().for_each(|word| vocabulary.know(word));
            let section = match heading {
                "[points]" => &mut vocabulary.points,
                "[endings]" => &mut vocabulary.endings,
                _ => &mut vocabulary.general,
            };
            section.extend(
                spellings.split(',').map(|spelling| (joined(&words::split(spelling)), meaning.clone())),
            );
        }
        vocabulary
    }

    /// Makes a word known as itself.
    pub fn know(&mut self, word: &str) {
        self.general.entry(word.to_string()).or_insert_with(|| vec![word.to_string()]);
    }

    pub fn add_spelling(&mut self, spelling: &str, meaning: Vec<String>) {
        self.general.insert(joined(&words::split(spelling)), meaning);
    }

    pub fn knows(&self, word: &str) -> bool {
        self.general.contains_key(word)
    }

    pub fn set_quantity_words(&mut self, quantity_words: HashSet<String>) {
        self.quantity_words = quantity_words;
        let is_anchor = |spelling: &&String| {
            spelling.len() >= LONG_WORD && self.names_quantity(spelling) || self.affixes.heads.has(spelling)
        };
        let mut anchors: Vec<String> = self.general.keys().filter(is_anchor).cloned().collect();
        tiny_sort::stable::sort_by(&mut anchors, |a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.anchors = anchors;
    }

    fn names_quantity(&self, spelling: &str) -> bool {
        self.general
            .get(spelling)
            .is_some_and(|meaning| meaning.iter().any(|word| self.quantity_words.contains(word)))
    }

    /// `is_point` allows the abbreviations of building management systems, as capitals do word by word.
    pub fn read(&self, name: &str, units: &Units, is_point: bool) -> Vec<Word> {
        let split = self.part_kilo(self.part_formulas(words::split(name)), name);
        let mut rest = &split[split.len().saturating_sub(MAX_WORDS)..];
        let mut read: Vec<Word> = Vec::new();
        let mut follows_abbreviation = false;
        let ends_in_letter =
            matches!(name.as_bytes(), [.., b'A'..=b'Z' | b'0'..=b'9', b'-', b'T' | b'P' | b'C']);
        while let Some(first) = rest.first() {
            let is_point = is_point || first.len() > 1 && name.contains(&first.to_uppercase());
            let reader = Reader { vocabulary: self, units, is_point };
            let mut joins =
                (1..=rest.len().min(MAX_JOINED)).rev().map(|count| (count, joined(&rest[..count])));
            let (count, spelling) = joins
                .find(|(count, word)| reader.may_join(&rest[..*count], word))
                .unwrap_or((1, first.clone()));
            rest = &rest[count..];
            let ending = self.endings.get(&spelling).filter(|_| follows_abbreviation && rest.is_empty());
            let ending = ending.filter(|meaning| self.may_end(&read, meaning));
            for part in reader.parts(&spelling) {
                match ending.or_else(|| reader.meaning(part)) {
                    Some(meaning) => read.extend(meaning.iter().map(|word| Word {
                        meaning: word.clone(),
                        spelling: if meaning.len() == 1 && ending.is_none() {
                            part.into()
                        } else {
                            word.clone()
                        },
                    })),
                    None => {
                        read.push(Word { meaning: words::normalise(part).concat(), spelling: part.into() })
                    }
                }
            }
            if !words::is_number(&spelling) {
                // Before a hyphen and a last capital, as Metasys writes names, an unknown word is one too.
                let is_abbreviation =
                    reader.meaning(&spelling).map_or(ends_in_letter, |_| spelling.len() <= 4);
                follows_abbreviation = is_point && spelling.len() > 1 && is_abbreviation;
            }
        }
        read
    }

    /// The `F` of `SA-F` is a flow, but that of `SAT-F` a unit; the `C` of `VLV-C` is a command, but not that of `RET-C`.
    fn may_end(&self, before: &[Word], ending: &[String]) -> bool {
        let names_quantity = ending.iter().any(|word| self.quantity_words.contains(word));
        let mut named = before
            .iter()
            .map(|word| word.meaning.as_str())
            .filter(|word| self.quantity_words.contains(*word));
        if names_quantity {
            named.next().is_none()
        } else {
            named.any(|word| ["valve", "damper"].contains(&word))
        }
    }

    /// Splitting leaves `totalkWh` as `totalk` `wh`, which would be a thousandth.
    fn part_kilo(&self, mut split: Vec<String>, name: &str) -> Vec<String> {
        for i in (1..split.len()).rev().take(MAX_WORDS).filter(|_| name.contains("kW") || name.contains("kV"))
        {
            let is_unit = split[i].starts_with(['w', 'v']) && split[i].len() <= 4;
            if is_unit && split[i - 1].len() > 1 && split[i - 1].ends_with('k') && !self.knows(&split[i - 1])
            {
                split[i - 1].pop();
                split[i].insert(0, 'k');
            }
        }
        split
    }

    /// Splitting leaves `RMCO2` as `rmco` `2`. This makes it `rm` `co` `2`, which joins up again.
    fn part_formulas(&self, mut split: Vec<String>) -> Vec<String> {
        for i in (1..split.len()).rev().take(MAX_WORDS) {
            let Some((stem, end)) = split[i - 1].split_at_checked(split[i - 1].len().saturating_sub(2))
            else {
                continue;
            };
            let is_glued = stem.len() > 1
                && words::is_number(&split[i])
                && self.knows(stem)
                && !self.knows(&split[i - 1]);
            if is_glued && self.names_quantity(&format!("{end}{}", split[i])) {
                split.splice(i - 1..i, [stem, end].map(String::from));
            }
        }
        split
    }
}

/// Words as one, keeping two numbers apart: `pm1.0` is not `pm10`.
fn joined(words: &[String]) -> String {
    let mut joined = String::new();
    for word in words {
        if words::is_number(word) && joined.ends_with(|c: char| c.is_ascii_digit()) {
            joined.push('.');
        }
        joined.extend(word.chars().map(|c| if c == 'μ' { 'u' } else { c }));
    }
    joined
}

struct Reader<'a> {
    vocabulary: &'a Vocabulary,
    units: &'a Units,
    is_point: bool,
}

impl<'a> Reader<'a> {
    fn meaning(&self, spelling: &str) -> Option<&'a Vec<String>> {
        let Vocabulary { general, points, .. } = self.vocabulary;
        let singular = || general.get(spelling.strip_suffix('s').filter(|singular| singular.len() > 3)?);
        points.get(spelling).filter(|_| self.is_point).or_else(|| general.get(spelling)).or_else(singular)
    }

    fn is_known(&self, spelling: &str) -> bool {
        self.meaning(spelling).is_some() || !self.units.in_name(spelling).is_empty()
    }

    /// Stray letters do not make an abbreviation: `S_S` and `A_M` stay apart, where `DA-P` joins.
    fn may_join(&self, parts: &[String], word: &str) -> bool {
        let is_abbreviation =
            self.is_point && parts[0].len() > 1 && self.vocabulary.points.contains_key(word);
        // `t_ext` is no text.
        if matches!(parts, [letter, place] if letter == "t" && self.vocabulary.places.contains(place)) {
            return false;
        }
        parts.len() == 1
            || is_abbreviation
            || self.vocabulary.knows(word)
            || !self.units.in_name(word).is_empty()
    }

    fn parts<'w>(&self, word: &'w str) -> Vec<&'w str>
    where
        'a: 'w,
    {
        if self.is_known(word)
            || !(3..=MAX_GLUED_BYTES).contains(&word.len())
            || !word.bytes().all(|b| b.is_ascii_lowercase())
        {
            return vec![word];
        }
        let mistyped = || self.mistyped(word).map(|meant| vec![meant]);
        self.cover(word)
            .or_else(mistyped)
            .or_else(|| self.around_anchor(word))
            .or_else(|| self.after_letter(word))
            .unwrap_or(vec![word])
    }

    /// The fewest known words that spell `word`.
    fn cover<'w>(&self, word: &'w str) -> Option<Vec<&'w str>> {
        let mut best: Vec<Option<Vec<&str>>> = vec![None; word.len() + 1];
        best[0] = Some(Vec::new());
        for end in 1..=word.len() {
            for start in 0..end {
                let Some(before) = &best[start] else { continue };
                let is_shorter = best[end].as_ref().is_none_or(|known| before.len() + 1 < known.len());
                if is_shorter && self.may_follow(before, &word[start..end], end == word.len()) {
                    best[end] = Some([before.as_slice(), &[&word[start..end]]].concat());
                }
            }
        }
        best.pop()?
    }

    fn may_follow(&self, before: &[&str], part: &str, is_last: bool) -> bool {
        let after_quantity = || before.iter().any(|earlier| self.vocabulary.names_quantity(earlier));
        match part.len() {
            3.. => self.is_known(part),
            2 if self.is_point && (self.vocabulary.points.contains_key(part) || part == "kw") => true,
            1 if self.is_point && part == "t" => is_last && !before.is_empty(),
            2 if before.is_empty() => self.vocabulary.affixes.before.has(part) && !is_last,
            length => self.vocabulary.affixes.after.has(part) && (is_last || length == 2) && after_quantity(),
        }
    }

    fn mistyped(&self, word: &str) -> Option<&'a str> {
        let is_near = |anchor: &&String| {
            anchor.len() > LONG_WORD
                && anchor.len().abs_diff(word.len()) <= 1
                && anchor[..1] == word[..1]
                && strsim::osa_distance(anchor, word) == 1
        };
        self.vocabulary.anchors.iter().filter(|anchor| anchor.is_ascii()).find(is_near).map(String::as_str)
    }

    /// `cylbottomtemp`, `betriebstemperatur`: unknown letters around a word that cannot be chance.
    fn around_anchor<'w>(&self, word: &'w str) -> Option<Vec<&'w str>> {
        // `rfind` takes far longer to find nothing.
        self.vocabulary.anchors.iter().filter(|anchor| word.contains(anchor.as_str())).find_map(|anchor| {
            let start = word.rfind(anchor.as_str())?;
            let (before, found) = (&word[..start], &word[start..]);
            let from_anchor = self.cover(found).or_else(|| {
                let (anchor, after) = found.split_at(anchor.len());
                (anchor.len() >= LONG_WORD).then(|| vec![anchor, after])
            })?;
            Some([self.cover(before).unwrap_or(vec![before]), from_anchor].concat())
        })
    }

    /// `hrain`, `pbaro`, and the engineer's `tamb` and `tout`.
    fn after_letter<'w>(&self, word: &'w str) -> Option<Vec<&'w str>> {
        let (letter, rest) = word.split_at(1);
        if rest.len() >= 4 && self.vocabulary.names_quantity(rest) {
            return Some(vec![letter, rest]);
        }
        let is_place = |part: &str| {
            self.meaning(part)
                .is_some_and(|words| words.iter().any(|word| self.vocabulary.places.contains(word)))
        };
        let parts = (letter == "t" && rest.len() >= 3).then(|| self.cover(rest))??;
        parts.iter().all(|part| is_place(part)).then(|| [&[letter], &parts[..]].concat())
    }
}
