//! From the rules that run, or ran before a restart, to those that are wanted, with no alarm left standing.

use std::collections::BTreeMap;

use tildemq_plugin::Remembered;

use super::hub::Hub;
use super::report::Loss;
use super::running_rule::{Record, RuleId, Running, Stored};
use crate::delivery::Trigger;
use crate::rules::{Rename, Rule};

/// A rule that is to start afresh, with the id, the record and the messages in mind of the one that had its name.
pub struct Fresh(Rule, Option<(RuleId, Record, Vec<Remembered>)>);

/// Says whether a wanted rule is what has become of one that runs.
type Likeness<'a> = &'a dyn Fn(&Rule, &Rule) -> bool;

impl Hub {
    pub fn wanted_rules(&self) -> Vec<Rule> {
        let mut wanted = self.overrides.rules_beside(&self.config.rules);
        if self.overrides.is_left_out {
            // Which of them the file still has is not known, and a mistake in it must not clear their alarms.
            let others = self.rules.running.iter().map(|running| &running.rule);
            wanted.extend(
                others.filter(|old| self.config.rules.iter().all(|new| new.name != old.name)).cloned(),
            );
        }
        wanted
    }

    /// Runs the rules that the store has, so that changes made meanwhile are then handled as in a reload.
    pub fn restore_rules(&mut self, all: BTreeMap<String, Stored>) {
        let (wanted, _transaction) = (self.wanted_rules(), self.store.transaction());
        for (name, stored) in all {
            let id = self.rules.new_id();
            let started = stored
                .rule(&name, &wanted)
                .map(|rule| Running::start(id, rule, &mut self.engine, &self.store));
            let Some(Ok(mut running)) = started else {
                if let Some(Err(error)) = started {
                    self.report
                        .lost(Loss::ActionFailed, &format!("{name}: any clearing that it owed: {error}"));
                }
                stored.delete(&name, &self.store);
                continue;
            };
            if running.restore(stored, &mut self.engine) {
                self.rules.running.push(running);
            } else {
                self.report.lost(Loss::Damaged, &name);
                running.delete_rows();
                self.engine.unsubscribe(running.query);
            }
        }
    }

    /// Edits the rules that can keep their state, and ends the others. This needs the engine in which they have run.
    /// Follow it with [`Self::start_rules`], in one transaction.
    pub fn retire_rules(&mut self, rename: Option<Rename>) -> Vec<Fresh> {
        let mut wanted: Vec<_> = self.wanted_rules().into_iter().map(Some).collect();
        let mut successors = vec![None; self.rules.running.len()];
        let likenesses: [Likeness<'_>; 4] = [
            &|old, new| {
                rename.as_ref().is_some_and(|Rename { from, to }| old.name == *from && new.name == *to)
            },
            &|old, new| old.name == new.name && old.hears_the_same(new),
            &|old, new| {
                old.hears_the_same(new) && old.actions.iter().any(|action| new.actions.contains(action))
            },
            &|old, new| old.name == new.name,
        ];
        for is_alike in likenesses {
            for (running, successor) in
                self.rules.running.iter().zip(&mut successors).filter(|(_, new)| new.is_none())
            {
                *successor =
                    wanted.iter_mut().find_map(|new| new.take_if(|new| is_alike(&running.rule, new)));
            }
        }
        let (mut fresh, mut changes, mut edited) = (Vec::new(), Vec::new(), Vec::new());
        for (position, successor) in successors.into_iter().enumerate().rev() {
            let old = self.rules.running[position].rule.clone();
            match &successor {
                Some(new) if *new == old => continue,
                Some(new) if new.hears_the_same(&old) => edited.push(self.edit_rule(position, new.clone())),
                _ => {
                    let remembered = self.engine.remembered(self.rules.running[position].query);
                    let Running { id, record, .. } = self.end_rule(position);
                    fresh.extend(successor.clone().map(|new| Fresh(new, Some((id, record, remembered)))));
                }
            }
            changes.push((old, successor));
        }
        // Only now, since one may have taken another's name.
        self.rules
            .running
            .iter_mut()
            .filter(|running| edited.contains(&running.id))
            .for_each(Running::store_all);
        self.rules.outbox.follow(&changes);
        self.rules.call_queued.notify_one();
        fresh.extend(wanted.into_iter().flatten().map(|new| Fresh(new, None)));
        fresh
    }

    fn edit_rule(&mut self, position: usize, new: Rule) -> RuleId {
        let running = &mut self.rules.running[position];
        running.delete_rows();
        let old = std::mem::replace(&mut running.rule, new);
        for clearing in self.engine.owed_clearings(running.query) {
            let (group, trigger) = (clearing.group.clone(), Trigger::from(clearing));
            let withdrawals = running.withdrawals.entry(group.clone()).or_default();
            withdrawals.extend(old.retained_topics(&trigger, |_| true));
            withdrawals.sort();
            withdrawals.dedup();
            running.store_owed(&group);
        }
        running.id
    }

    fn end_rule(&mut self, position: usize) -> Running {
        for clearing in self.engine.owed_clearings(self.rules.running[position].query) {
            self.rules.act_on(position, clearing.into(), &[], self.now, &mut self.report);
        }
        let ended = self.rules.running.remove(position);
        ended.delete_rows();
        self.engine.unsubscribe(ended.query);
        ended
    }

    /// Each starts from what is already true.
    pub fn start_rules(&mut self, fresh: Vec<Fresh>) {
        for Fresh(rule, predecessor) in fresh {
            let (id, record, remembered) =
                predecessor.unwrap_or_else(|| (self.rules.new_id(), Record::default(), Vec::new()));
            let mut running = match Running::start(id, rule.clone(), &mut self.engine, &self.store) {
                Ok(running) => running,
                Err(error) => {
                    tracing::error!("the rule {:?} cannot run: {error}", rule.name);
                    continue;
                }
            };
            running.record = record;
            running.store_all();
            let query = running.query;
            self.rules.running.push(running);
            let is_own = |topic: &str| rule.may_publish_on(topic);
            for occurrence in self.start_from_last_messages(query, &rule.topics, &remembered, is_own) {
                self.rules.offer_occurrence(query, occurrence.into(), &[]);
            }
        }
        let wanted = self.wanted_rules();
        self.rules
            .running
            .sort_by_cached_key(|running| wanted.iter().position(|rule| rule.name == running.rule.name));
    }
}
