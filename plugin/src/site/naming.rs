//! The shorter names that a place also has.

use tildemq_relatedness::words;

use super::vocabulary::Name;

/// `C180` for `room_C180`, and `2` for `second floor`, under a name that is such a place.
pub fn without_kind(text: &str, name: &Name) -> Option<String> {
    let place = name.place?;
    let mut words = words::normalise(text);
    let count = words.len();
    words.retain(|word| Name::new(word).place != Some(place));
    (1..count).contains(&words.len()).then(|| words.join(" "))
}

/// `1100 a` for `HQ2_Rm_1100A`, and `1` for `Annex Floor 1`. But `Meeting room 2` is not room 2.
pub fn without_building(text: &str, name: &Name) -> Option<String> {
    let (place, words) = (name.place.filter(|place| (1..=2).contains(&place.size))?, words::normalise(text));
    let is_kind = |word: &String| Name::new(word).place == Some(place) || place.short_words.has_key(word);
    let at = words.iter().position(is_kind)?;
    let rest = words[at + 1..].join(" ");
    let start = text.split(['_', '-', ' ', '.']).next()?;
    let starts_with_code =
        start.len() > 1 && !start.contains(char::is_lowercase) && text.contains(char::is_lowercase);
    let is_number = rest.contains(|c: char| c.is_ascii_digit()) && (place.size > 1 || rest.len() >= 3);
    (!rest.is_empty() && (at == 0 || starts_with_code || is_number)).then_some(rest)
}

/// `Basement` for `HQ2_Basement`, in the building `HQ2`.
pub fn without_start<'a>(text: &'a str, building: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(building.len())?;
    let own = rest.trim_start_matches(['_', '-', ' ', '.', ':']);
    (start.eq_ignore_ascii_case(building) && (1..rest.len()).contains(&own.len())).then_some(own)
}
