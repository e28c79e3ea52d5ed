//! What is wrong with a rule about a field, beyond what deserialising it can see.

use super::{FieldRule, Lexicon, NO_QUANTITY};

impl FieldRule {
    pub fn check(&self, lexicon: &Lexicon) -> Result<(), String> {
        if self.topic.is_empty() && self.path.is_empty() {
            return Err("say which fields are meant, with `topic`, `path` or both".into());
        }
        self.check_effect(lexicon)
    }

    pub fn check_effect(&self, lexicon: &Lexicon) -> Result<(), String> {
        if self.scale.is_some_and(|scale| !scale.is_normal())
            || self.offset.is_some_and(|offset| !offset.is_finite())
        {
            return Err("`scale` and `offset` must be numbers, and `scale` not 0".into());
        }
        let quantity = self.quantity.as_deref();
        if let Some(name) = quantity.filter(|&name| name != NO_QUANTITY && lexicon.quantity(name).is_none()) {
            let known = lexicon.quantities.iter().map(|quantity| &quantity.name);
            let nearest =
                known.min_by_key(|known| strsim::osa_distance(known, name)).map_or("", String::as_str);
            return Err(format!(
                "there is no quantity `{name}`; the nearest is `{nearest}`, and [matching.quantity.{name}] would add it"
            ));
        }
        let is_number = quantity.and_then(|name| lexicon.quantity(name)).is_some_and(|one| !one.is_flag);
        if is_number && self.r#true.len() + self.r#false.len() > 0 {
            return Err("`true` and `false` are for quantities that are true or false".into());
        }
        self.command.as_ref().map_or(Ok(()), |command| command.check(lexicon))?;
        self.unit.as_ref().map_or(Ok(()), |unit| lexicon.check_unit(unit, quantity))
    }
}

/// Shorter words are too often one letter from each other.
const MIN_MISSPELT_BYTES: usize = 5;

impl Lexicon {
    /// Any word may be a role, but one that is a slip away from a known role would quietly answer nothing.
    pub fn check_role(&self, role: &str) -> Result<(), String> {
        let is_unknown = |word: &&str| word.len() >= MIN_MISSPELT_BYTES && !self.knows(word);
        for word in role.split(' ').filter(is_unknown) {
            let near = self.qualifiers.keys().filter(|known| strsim::osa_distance(known, word) == 1);
            if let Some(meant) = near.filter(|known| word.strip_suffix('s') != Some(known)).min() {
                return Err(format!("there is no role `{word}`; the nearest is `{meant}`"));
            }
        }
        Ok(())
    }

    pub fn check_unit(&self, symbol: &str, quantity: Option<&str>) -> Result<(), String> {
        let Some(unit) = self.units.parse(symbol) else {
            let suggestion = self.units.nearest(symbol).map(|near| format!("; the nearest is `{near}`"));
            return Err(format!("there is no unit `{symbol}`{}", suggestion.unwrap_or_default()));
        };
        match quantity.and_then(|name| self.quantity(name)) {
            Some(quantity) if !quantity.fits(unit) => {
                Err(format!("`{symbol}` is not a unit of {}", quantity.name))
            }
            _ => Ok(()),
        }
    }
}
