//! Folds and orders the notices that go in one letter, so that what matters most survives a cut.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Kind, Notice};

/// So many of each rule's go before the rest, so that one rule's flood does not hide another's alarm.
const LEADING: usize = 3;

/// One match, or all that has happened to one alarm.
pub struct Item<'a> {
    pub latest: &'a Notice,
    pub last_firing: Option<&'a Notice>,
    pub firings: usize,
}

impl Item<'_> {
    pub fn has_ended(&self) -> bool {
        self.latest.kind == Kind::Cleared
    }
}

/// Active alarms first, then matches, then what has ended. In each, the gravest first.
pub fn digest<'a>(notices: &[&'a Notice]) -> Vec<Item<'a>> {
    let (mut items, mut positions) = (Vec::new(), BTreeMap::new());
    for &notice in notices {
        let at = notice.alarm.map_or(items.len(), |id| *positions.entry(id).or_insert(items.len()));
        if at == items.len() {
            items.push(Item { latest: notice, last_firing: None, firings: 0 });
        }
        let item = &mut items[at];
        item.latest = notice;
        if notice.kind == Kind::Fired {
            (item.last_firing, item.firings) = (Some(notice), item.firings + 1);
        }
    }
    let mut counts = BTreeMap::<_, usize>::new();
    let rank = |item: Item<'a>| {
        let Notice { kind, rule, severity, .. } = item.latest;
        let stage = (*kind).max(Kind::Reminder);
        let count = counts.entry((stage, rule)).or_default();
        *count += 1;
        ((stage, *count > LEADING, Reverse(*severity)), item)
    };
    let mut ranked: Vec<_> = items.into_iter().map(rank).collect();
    tiny_sort::stable::sort_by_key(&mut ranked, |(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}
