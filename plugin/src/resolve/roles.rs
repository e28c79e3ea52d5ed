//! What a reading is for, where its kind of equipment says more than its name: a heat pump's inlet is its return.

use tildemq_relatedness::words::is_number;

use super::qualifiers::Qualifiers;
use super::survey::Survey;
use crate::lexicon::{Lexicon, Quantity, RoleRule};

/// `words` are those of the name and of what is above it. A role that is `is_stated` is only completed, never changed.
pub fn apply(
    qualifiers: &mut Qualifiers,
    (quantity, words): (&Quantity, &[&str]),
    (survey, is_stated): (&Survey<'_>, bool),
    lexicon: &Lexicon,
) {
    qualifiers.is_on_plant = survey.kinds.is_plant() && (is_stated || !survey.is_of_room || quantity.phased);
    let is_stored_or_made = ["solar", "battery"].iter().any(|word| qualifiers.has_word(word, lexicon));
    qualifiers.is_on_plant |= quantity.phased && is_stored_or_made;
    let applies = |rule: &&RoleRule| {
        rule.quantities.has(&quantity.name)
            && survey.kinds.meets(&rule.on)
            && (!is_stated || rule.on.is_empty())
    };
    for rule in lexicon.equipment.roles.iter().filter(applies) {
        let has_word = rule.with.is_empty() || words.iter().any(|word| rule.with.has(word));
        let is_plain =
            |word: &String| is_number(word) || rule.with.has(word) || lexicon.equipment.parts.has(word);
        let is_alone =
            || qualifiers.others.iter().all(is_plain) && !qualifiers.has_place_besides(&rule.with, lexicon);
        if has_word && (!rule.is_alone || is_alone()) {
            rule.drops.iter().for_each(|word| qualifiers.remove(word, lexicon));
            let mut added: Vec<_> = rule.adds.iter().collect();
            tiny_sort::stable::sort(&mut added);
            added.into_iter().for_each(|word| qualifiers.imply(word, quantity, lexicon));
        }
    }
}
