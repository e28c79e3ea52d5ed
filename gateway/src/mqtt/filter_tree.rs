//! Topic filters as a tree of levels, so that a topic finds its filters without meeting the others.

use std::str::Split;

use foldhash::HashMap;

/// A value for each filter. Filters must have passed `topic::check_filter`, which bounds the recursion.
pub struct FilterTree<T> {
    value: Option<T>,
    /// The value of this filter with `/#` after it. It is so common that it has no node.
    rest: Option<T>,
    children: HashMap<Box<str>, FilterTree<T>>,
}

impl<T> Default for FilterTree<T> {
    fn default() -> Self {
        FilterTree { value: None, rest: None, children: HashMap::default() }
    }
}

impl<T> FilterTree<T> {
    pub fn is_empty(&self) -> bool {
        self.value.is_none() && self.rest.is_none() && self.children.is_empty()
    }

    /// Lets `change` fill, alter or empty the filter's place.
    pub fn update(&mut self, filter: &str, change: impl FnOnce(&mut Option<T>)) {
        self.update_below(filter.split('/'), change);
    }

    fn update_below(&mut self, mut levels: Split<'_, char>, change: impl FnOnce(&mut Option<T>)) {
        let Some(level) = levels.next() else { return change(&mut self.value) };
        if level == "#" {
            return change(&mut self.rest);
        }
        let child = self.children.entry(level.into()).or_default();
        child.update_below(levels, change);
        if child.is_empty() {
            self.children.remove(level);
        }
    }

    /// Visits the value of each filter that matches `topic`, a name without wildcards.
    pub fn visit(&mut self, topic: &str, visitor: &mut impl FnMut(&mut T)) {
        self.visit_below(topic.split('/'), !topic.starts_with('$'), visitor);
    }

    fn visit_below(
        &mut self,
        mut levels: Split<'_, char>,
        wildcards: bool,
        visitor: &mut impl FnMut(&mut T),
    ) {
        if wildcards && let Some(value) = &mut self.rest {
            visitor(value);
        }
        if self.value.is_none() && self.children.is_empty() {
            return;
        }
        let Some(level) = levels.next() else { return self.value.iter_mut().for_each(visitor) };
        if wildcards && let Some(any) = self.children.get_mut("+") {
            any.visit_below(levels.clone(), true, visitor);
        }
        if let Some(same) = self.children.get_mut(level) {
            same.visit_below(levels, true, visitor);
        }
    }
}

#[cfg(test)]
mod tests {
    use tildemq_plugin::topic_matches;

    use super::*;
    use crate::topic::check_filter;

    /// Every name of one to three of these levels.
    fn names(levels: &[&str]) -> Vec<String> {
        let mut names = Vec::new();
        for first in levels {
            names.push(first.to_string());
            for second in levels {
                names.push(format!("{first}/{second}"));
                names.extend(levels.iter().map(|third| format!("{first}/{second}/{third}")));
            }
        }
        names
    }

    #[test]
    fn the_tree_agrees_with_matching_one_by_one_and_leaves_nothing_behind() {
        let mut filters = names(&["a", "$b", "", "+", "#"]);
        filters.retain(|filter| check_filter(filter).is_ok());
        filters.sort();
        let mut tree = FilterTree::default();
        for filter in &filters {
            tree.update(filter, |place| *place = Some(filter));
        }
        for topic in names(&["a", "$b", "", "é"]).iter().filter(|topic| !topic.is_empty()) {
            let mut found = Vec::new();
            tree.visit(topic, &mut |filter| found.push(*filter));
            found.sort();
            let expected: Vec<_> = filters.iter().filter(|filter| topic_matches(filter, topic)).collect();
            assert_eq!(found, expected, "{topic}");
        }
        for filter in &filters {
            tree.update(filter, |place| *place = None);
        }
        assert!(tree.is_empty());
    }
}
