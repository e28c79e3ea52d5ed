//! Patterns for a field's address, which is its topic's levels followed by its keys.

use foldhash::HashMap;

/// Whether a level fits one of a pattern: `+`, or alternatives between `|` in which `*` is any text.
fn level_fits(pattern: &str, level: &str) -> bool {
    pattern == "+" || pattern.split('|').any(|one| glob_fits(one, level))
}

/// Patterns stay text, since thousands of compiled ones would take memory whether or not they are used.
fn glob_fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

/// Whether all of `levels` fit. `#` stands for any levels at the start or at the end.
pub fn fits(pattern: &str, levels: &[&str]) -> bool {
    if let Some(rest) = pattern.strip_prefix("#/") {
        return (0..levels.len()).any(|start| fits(rest, &levels[start..]));
    }
    let mut levels = levels.iter();
    for wanted in pattern.split('/') {
        if wanted == "#" {
            return true;
        } else if !levels.next().is_some_and(|level| level_fits(wanted, level)) {
            return false;
        }
    }
    levels.next().is_none()
}

/// How many levels stand before the pattern, if `levels` end with it.
pub fn start_of_ending(pattern: &str, levels: &[&str]) -> Option<usize> {
    let start = levels.len().checked_sub(pattern.split('/').count())?;
    fits(pattern, &levels[start..]).then_some(start)
}

pub fn check(pattern: &str, allows_hash: bool) -> Result<(), String> {
    let inner = pattern.strip_prefix("#/").unwrap_or(pattern);
    let inner = if allows_hash { inner.strip_suffix("/#").unwrap_or(inner) } else { pattern };
    match inner.split('/').any(|level| level == "#") {
        _ if pattern.is_empty() => Err("a pattern must not be empty".into()),
        true if allows_hash => Err(format!("in `{pattern}`, `#` may only be the first or the last level")),
        true => Err(format!("`{pattern}` must have no `#`: it is found under any prefix")),
        false => Ok(()),
    }
}

/// Higher for a pattern that says more. Of a level's alternatives, the shortest counts.
pub fn specificity(pattern: &str) -> (bool, usize) {
    let shortest = |level: &str| level.split('|').map(|one| one.replace(['*', '+', '#'], "").len()).min();
    (!pattern.ends_with('#'), pattern.split('/').filter_map(shortest).sum())
}

/// Finds the patterns that may fit an address, by its last level.
#[derive(Default)]
pub struct LastLevels {
    literal: HashMap<Box<str>, Vec<u32>>,
    open: Vec<u32>,
}

impl LastLevels {
    pub fn insert(&mut self, pattern: &str, id: usize) {
        let last = pattern.rsplit('/').next().unwrap_or_default();
        if last.contains('*') || last == "+" || last == "#" {
            return self.open.push(id as u32);
        }
        last.split('|').for_each(|one| self.literal.entry(one.into()).or_default().push(id as u32));
    }

    pub fn candidates(&self, levels: &[&str]) -> impl Iterator<Item = usize> + use<'_> {
        let literal = levels.last().and_then(|last| self.literal.get(*last));
        literal.into_iter().flatten().chain(&self.open).map(|id| *id as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wildmatch::WildMatch;

    use super::*;

    #[test]
    fn patterns_fit_whole_addresses() {
        for (pattern, address, expected) in [
            ("a/+", "a/b", true),
            ("a/+", "a/b/c", false),
            ("L1|L2/u*", "L2/urms", true),
            ("#/u", "a/b/u", true),
            ("#/u", "u", true),
            ("config/#", "config/a/b", true),
            ("b", "a/b", false),
        ] {
            assert_eq!(fits(pattern, &address.split('/').collect::<Vec<_>>()), expected, "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(4096))]

        #[test]
        fn stars_mean_what_they_do_elsewhere(pattern in "[aé*]{0,6}", text in "[aé]{0,6}") {
            prop_assert_eq!(glob_fits(&pattern, &text), WildMatch::new(&pattern).matches(&text));
        }

        #[test]
        fn the_index_loses_no_pattern(pattern in "[ab*|+#/]{1,6}", address in "[ab/]{0,5}") {
            let (mut index, levels) = (LastLevels::default(), address.split('/').collect::<Vec<_>>());
            index.insert(&pattern, 0);
            let is_fit = check(&pattern, true).is_ok() && fits(&pattern, &levels);
            prop_assert!(!is_fit || index.candidates(&levels).next().is_some());
        }
    }
}
