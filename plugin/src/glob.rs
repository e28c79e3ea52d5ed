//! Patterns with `*` and `?`. Every new shape meets hundreds, so most are ruled out by their literal parts first.

use wildmatch::WildMatch;

const WILDCARDS: [char; 2] = ['*', '?'];

#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    /// The text before the first wildcard, and after the last. Without any, both are the whole pattern.
    prefix: Box<str>,
    suffix: Box<str>,
    wild: Option<WildMatch>,
}

impl Glob {
    pub fn new(pattern: &str) -> Glob {
        Glob {
            prefix: pattern.split(WILDCARDS).next().unwrap_or_default().into(),
            suffix: pattern.rsplit(WILDCARDS).next().unwrap_or_default().into(),
            wild: pattern.contains(WILDCARDS).then(|| WildMatch::new(pattern)),
        }
    }

    pub fn matches(&self, text: &str) -> bool {
        match &self.wild {
            None => *self.prefix == *text,
            Some(wild) => self.may_start(text) && self.may_end(text) && wild.matches(text),
        }
    }

    /// False if no start of `text` matches.
    pub fn may_start(&self, text: &str) -> bool {
        text.len() >= self.prefix.len() && self.prefix.bytes().zip(text.bytes()).all(|(a, b)| a == b)
    }

    /// False if no end of `text` matches.
    pub fn may_end(&self, text: &str) -> bool {
        text.len() >= self.suffix.len()
            && self.suffix.bytes().rev().zip(text.bytes().rev()).all(|(a, b)| a == b)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(4096))]

        #[test]
        fn the_shortcuts_change_no_result(pattern in "[aé*?]{0,5}", text in "[aé]{0,5}") {
            prop_assert_eq!(Glob::new(&pattern).matches(&text), WildMatch::new(&pattern).matches(&text));
        }
    }
}
