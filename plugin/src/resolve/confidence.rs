//! The chance that a reading's quantity, unit and scale are all right, and the reason where it is low.

use serde::{Serialize, Serializer};

use super::meaning::{Meaning, Segment};
use crate::lexicon::{Lexicon, Name, Strength};

/// Below this, a reading answers no approximate term for its quantity.
const DELIVERED_FROM: u8 = 50;
const MAX_WORDS_OF_AN_INSTANCE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Confidence {
    percent: u8,
    /// The weakest link.
    doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    Name,
    Setting,
    Alarm,
    List,
    Unlisted,
    Unit,
    Registers,
    Siblings,
    Falls,
    Size,
    Round,
    Humidity,
    Relayed,
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Doubt::Name => "its name says too little",
            Doubt::Setting => "in such a place, a field of this name is more often a setting or a limit",
            Doubt::Alarm => "its name may mean something else, and a false alarm is worse than none",
            Doubt::List => "it is in a long list, which may hold several quantities",
            Doubt::Unlisted => "its system's profile does not list it as a measurement",
            Doubt::Unit => "nothing states its unit, and its size does not settle it",
            Doubt::Registers => "its device sends raw registers, and nothing states the scale of this one",
            Doubt::Siblings => {
                "another of its device's values is not in the usual unit, and nothing states this one's"
            }
            Doubt::Falls => "it falls as well as rises, so it is no counter",
            Doubt::Size => "it has only had small values, as a count, a step or a larger unit would",
            Doubt::Round => "its name is unclear, and it has only had round values, as a setting would",
            Doubt::Humidity => "nothing states its unit, and it has been too hot and humid for a room in °C",
            Doubt::Relayed => "its site's gateway withholds it, and says why",
        }
    }

    pub fn is_of_quantity(self) -> bool {
        self == Doubt::Size || !self.is_of_unit()
    }

    pub fn is_of_unit(self) -> bool {
        matches!(self, Doubt::Unit | Doubt::Registers | Doubt::Siblings | Doubt::Size | Doubt::Humidity)
    }
}

impl Confidence {
    pub const CERTAIN: Confidence = Confidence { percent: 100, doubt: None };

    pub fn new(chance: f32, doubt: Doubt) -> Confidence {
        Confidence { percent: (chance * 100.0).round() as u8, doubt: Some(doubt) }
    }

    /// The chance that both hold. Two mild doubts do not withhold what a small sensor sends, where neither would.
    pub fn and(self, other: Confidence, is_small_sensor: bool) -> Confidence {
        let weaker = if other.percent < self.percent { other } else { self };
        let percent = (u16::from(self.percent) * u16::from(other.percent) + 50) / 100;
        let least = if is_small_sensor { weaker.percent.min(DELIVERED_FROM) } else { 0 };
        Confidence { percent: (percent as u8).max(least), ..weaker }
    }

    /// Why it is withheld, if it is.
    pub fn withheld(self) -> Option<Doubt> {
        self.doubt.filter(|_| self.percent < DELIVERED_FROM)
    }

    pub fn is_below(self, chance: f32) -> bool {
        f32::from(self.percent) < (chance * 100.0).round()
    }

    pub fn chance(self) -> f64 {
        f64::from(self.percent) / 100.0
    }

    /// That a field is what its name says. `above` are the levels and the keys above that.
    pub fn of_name(
        (name, meaning): (&Name, &Meaning<'_>),
        (above, has_unit): (&[Segment<'_>], bool),
        is_plant: bool,
        lexicon: &Lexicon,
    ) -> Confidence {
        let (weights, lists, quantity) =
            (&lexicon.grammar.confidence, &lexicon.grammar.not_measurements, &name.quantity);
        let parent = above.last();
        let spare = || meaning.spare_words().chain(parent.into_iter().flat_map(Segment::meanings));
        let is_record =
            meaning.words().chain(spare()).any(|word| lists.records.has(word) || lists.periods.has(word));
        // What stands before `leak` says where it is.
        let is_plain_alarm = quantity.is_alarm && name.strength == Strength::Strong && meaning.ends_in_name();
        let is_setting = !quantity.is_flag && !is_record && spare().any(|word| lists.on_plant.has(word))
            || !has_unit && !is_plain_alarm && meaning.words().any(|word| quantity.doubted.has(word));
        // Whatever else a sensor is called, it is no setting.
        let unexplained =
            meaning.unexplained_words(lexicon).min(if is_record || is_plain_alarm { 1 } else { 3 });
        let is_vague = name.is_vague && !(name.strength == Strength::Alone && meaning.has_place(lexicon));
        let names = if is_plant { &weights.on_plant } else { &weights.elsewhere };
        let is_unclear = || {
            is_plant && !is_plain_alarm && (name.strength == Strength::Alone || unexplained > 0)
                || meaning.last_word().is_some_and(|word| {
                    lists.after_alarms.has(&word.meaning) || lists.after_alarms.has(&word.spelling)
                })
                || name.strength != Strength::Strong
                    && above.iter().flat_map(Segment::meanings).any(|word| quantity.usual_in.has(word))
                || parent.into_iter().flat_map(Segment::meanings).any(|word| {
                    lists.above_alarms.has(word)
                        || name.strength == Strength::Alone && quantity.doubted.has(word)
                })
        };
        let is_spare_setting = |word: &str| lists.in_parents.has(word) && !quantity.tolerates(word);
        let by_strength = match name.strength {
            _ if parent.into_iter().flat_map(Segment::meanings).any(is_spare_setting) => {
                return Confidence::new(weights.setting_on_plant, Doubt::Setting);
            }
            _ if is_plant && is_setting => return Confidence::new(weights.setting_on_plant, Doubt::Setting),
            _ if quantity.is_alarm && is_unclear() => {
                return Confidence::new(weights.unclear_alarm, Doubt::Alarm);
            }
            _ if has_unit => names.with_unit,
            // `energy/kitchen` is an energy, where a long name below `energy` may be anything.
            _ if meaning.words_below > MAX_WORDS_OF_AN_INSTANCE && unexplained > 0 => weights.vague,
            _ if is_plant && is_vague => weights.vague,
            Strength::Strong => names.strong,
            Strength::Loose => names.loose,
            Strength::Alone => names.alone,
        };
        let unexplained = unexplained.min(if has_unit && !meaning.is_by_unit {
            1
        } else if has_unit {
            2
        } else {
            3
        });
        let is_extreme = !meaning.words().any(|word| lists.periods.has(word))
            && spare().any(|word| lists.extremes.has(word));
        let has_rival = !has_unit && !quantity.is_flag && meaning.names_second_quantity(lexicon);
        let factors = [
            (names.unexplained_word, unexplained),
            (names.second_quantity, usize::from(has_rival)),
            (names.extreme, usize::from(is_extreme)),
        ];
        let factors = factors.map(|(factor, times)| factor.powi(times as i32));
        Confidence::new(by_strength * factors.iter().product::<f32>(), Doubt::Name)
    }
}

impl Serialize for Confidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        crate::number::Number::Float(self.chance()).serialize(serializer)
    }
}
