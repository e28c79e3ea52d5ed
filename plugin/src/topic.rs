//! MQTT's rules for topics and filters, and the patterns that settings use.

use serde::Deserialize;

use crate::glob::Glob;

/// Whether `filter` selects `topic`, by MQTT's rules: a leading wildcard leaves out `$` topics.
pub fn topic_matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Whether `topic` is `prefix` or lies under it, by whole levels.
pub(crate) fn is_below(topic: &str, prefix: &str) -> bool {
    topic.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether `topic` is the gateway's own, so that no client may publish on it.
pub fn is_reserved(topic: &str) -> bool {
    matches!(topic.split('/').next(), Some("$match" | "$explain" | "$now"))
}

/// What the topics of standing SPARQL queries start with.
pub const SOLUTIONS_PREFIX: &str = "$sparql/";

#[inline]
pub(crate) fn is_solution(topic: &str) -> bool {
    topic.starts_with('$') && topic.starts_with(SOLUTIONS_PREFIX)
}

/// A topic filter whose levels may also hold `*`, and which may start with `#`.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct TopicPattern {
    any_start: bool,
    levels: Vec<Glob>,
    any_end: bool,
}

impl TopicPattern {
    pub fn matches(&self, topic: &str) -> bool {
        self.start_in(topic).is_some()
    }

    /// How many levels a leading `#` stands for, if it matches.
    pub fn start_in(&self, topic: &str) -> Option<usize> {
        let may_start = self.any_start || self.levels.first().is_none_or(|first| first.may_start(topic));
        if !may_start || !self.any_end && self.levels.last().is_some_and(|last| !last.may_end(topic)) {
            return None;
        }
        let starts = if self.any_start { topic.split('/').count() } else { 1 };
        (0..starts).find(|start| {
            let mut levels = topic.split('/').skip(*start);
            self.levels.iter().all(|wanted| levels.next().is_some_and(|level| wanted.matches(level)))
                && (self.any_end || levels.next().is_none())
        })
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut levels: Vec<&str> = text.split('/').collect();
        let any_end = levels.pop_if(|last| *last == "#").is_some();
        let any_start = levels.first() == Some(&"#");
        let levels = &levels[usize::from(any_start)..];
        if text.is_empty() || levels.iter().any(|level| *level != "+" && level.contains(['+', '#'])) {
            return Err(format!(
                "`{text}` is no topic filter: `+` stands for a whole level, `#` for the first or last ones"
            ));
        }
        let levels = levels.iter().map(|&level| Glob::new(if level == "+" { "*" } else { level })).collect();
        Ok(TopicPattern { any_start, levels, any_end })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_follow_mqtt() {
        for (filter, topic, expected) in [
            ("a/#", "a", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("+/+", "/a", true),
            ("a", "a/b", false),
            ("#", "$SYS/a", false),
            ("$SYS/#", "$SYS/a", true),
            ("a/#", "a/$state", true),
        ] {
            assert_eq!(topic_matches(filter, topic), expected, "{filter} on {topic}");
        }
    }

    #[test]
    fn patterns_add_stars_and_a_free_start() {
        for (pattern, topic, expected) in [
            ("#", "a/b", true),
            ("#/set", "a/b/set", true),
            ("#/set", "a/set/b", false),
            ("#/set/#", "a/set/b", true),
            ("+/switch:*", "a/switch:0", true),
            ("a*", "ab/c", false),
        ] {
            let parsed = TopicPattern::try_from(pattern.to_string()).unwrap();
            assert_eq!(parsed.matches(topic), expected, "{pattern} on {topic}");
        }
        assert!(TopicPattern::try_from("a/#/b".to_string()).is_err());
    }
}
