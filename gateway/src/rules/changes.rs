//! From the rules that run, or ran before a restart, to those that are wanted, with no alarm left standing.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tildemq_plugin::{Engine, Occurrence, QueryId, Remembered};

use super::running::{Record, RuleId, Running, Stored};
use super::{Context, Rename, Rule, RuleRunner};
use crate::delivery::Trigger;
use crate::report::Loss;
use crate::router::Router;
use crate::store::{Contents, Item, Table};

/// A rule that is to start afresh, with the id, the record and the remembered messages of the one that had its name.
pub struct Fresh(Rule, Option<(RuleId, Record, Vec<Remembered>)>);

/// Says whether a wanted rule is what has become of one that runs.
type Likeness<'a> = &'a dyn Fn(&Rule, &Rule) -> bool;

impl RuleRunner {
    /// Runs the rules that the store has, so that changes made meanwhile are then handled as in a reload.
    pub fn restore(&mut self, contents: &mut Contents, wanted: &[Rule], context: &mut Context<'_>) {
        self.alarms.restore(contents);
        self.control.restore(contents, &self.report, context.order(""));
        let mut all = BTreeMap::<String, Stored>::new();
        for (key, row) in contents.rows.remove(&Table::Rules).unwrap_or_default() {
            all.entry(key.owner.to_string()).or_default().own.insert(key.item, row);
        }
        for (key, row) in self.report.take_records::<Bytes>(&self.store, contents, Table::Situations) {
            let Item::Text(group) = key.item else { continue };
            all.entry(key.owner.to_string()).or_default().state.insert(group.to_string(), row);
        }
        self.restore_rules(all, wanted, context.engine, context.time.uptime);
        self.has_restored = true;
        let mut calls = self.report.take_records(&self.store, contents, Table::Outbox);
        tiny_sort::stable::sort_by_key(&mut calls, |(key, _)| key.number());
        calls.into_iter().for_each(|(key, call)| self.outbox.restore(&key.owner, key.number(), call));
    }

    fn restore_rules(
        &mut self,
        all: BTreeMap<String, Stored>,
        wanted: &[Rule],
        engine: &mut Engine,
        now: Duration,
    ) {
        let _transaction = self.store.transaction();
        for (name, stored) in all {
            let id = self.new_id();
            let started =
                stored.rule(&name, wanted).map(|rule| Running::start(id, rule, engine, &self.store));
            let Some(Ok(mut running)) = started else {
                if let Some(Err(error)) = started {
                    self.report
                        .lost(Loss::ActionFailed, &format!("{name}: any clearing that it owed: {error}"));
                }
                stored.delete(&name, &self.store);
                continue;
            };
            if running.restore(stored, engine, now) {
                self.running.push(running);
            } else {
                self.report.lost(Loss::Damaged, &name);
                running.delete_rows();
                engine.unsubscribe(running.query);
            }
        }
    }

    /// Edits the rules that can keep their state, and ends the others. This needs the engine in which they have run.
    /// Follow it with [`Self::start`], in one transaction.
    pub fn retire(
        &mut self,
        wanted: &[Rule],
        rename: Option<Rename>,
        context: &mut Context<'_>,
    ) -> Vec<Fresh> {
        let mut wanted: Vec<_> = wanted.iter().cloned().map(Some).collect();
        let mut successors = vec![None; self.running.len()];
        let likenesses: [Likeness<'_>; 4] = [
            &|old, new| {
                rename.as_ref().is_some_and(|Rename { from, to }| old.name == *from && new.name == *to)
            },
            &|old, new| old.name == new.name && old.hears_the_same(new),
            &|old, new| {
                old.hears_the_same(new)
                    && (old.actions == new.actions
                        || old.actions.iter().any(|action| new.actions.contains(action)))
            },
            &|old, new| old.name == new.name,
        ];
        for is_alike in likenesses {
            for (running, successor) in
                self.running.iter().zip(&mut successors).filter(|(_, new)| new.is_none())
            {
                *successor =
                    wanted.iter_mut().find_map(|new| new.take_if(|new| is_alike(&running.rule, new)));
            }
        }
        let (mut fresh, mut changes, mut edited) = (Vec::new(), Vec::new(), Vec::new());
        for (position, successor) in successors.into_iter().enumerate().rev() {
            let old = self.running[position].rule.clone();
            match &successor {
                Some(new) if *new == old => continue,
                Some(new) if new.hears_the_same(&old) => {
                    edited.push(self.edit_rule(position, new.clone(), context.engine))
                }
                _ => {
                    let remembered = context.engine.remembered(self.running[position].query);
                    let Running { id, record, .. } = self.end_rule(position, context);
                    fresh.extend(successor.clone().map(|new| Fresh(new, Some((id, record, remembered)))));
                }
            }
            changes.push((old, successor));
        }
        // Only now, since one may have taken another's name.
        self.running.iter_mut().filter(|running| edited.contains(&running.id)).for_each(Running::store_all);
        self.outbox.follow(&changes);
        self.follow_points(context);
        let names = changes.iter().filter_map(|(old, new)| Some((&*old.name, &*new.as_ref()?.name)));
        let names = names.filter(|(old, new)| old != new).collect();
        self.alarms.rename(&names, context.time);
        self.control.rename(&names, context.time.wall);
        let has_restored = std::mem::take(&mut self.has_restored);
        for position in 0..self.running.len() {
            if has_restored || edited.contains(&self.running[position].id) {
                self.renew_alarms(position, context);
            }
        }
        self.call_queued.notify_one();
        fresh.extend(wanted.into_iter().flatten().map(|new| Fresh(new, None)));
        fresh
    }

    fn edit_rule(&mut self, position: usize, new: Rule, engine: &mut Engine) -> RuleId {
        let running = &mut self.running[position];
        running.delete_rows();
        let old = running.replace_rule(new);
        for clearing in engine.owed_clearings(running.query) {
            let (group, trigger) = (clearing.group.clone(), Trigger::from(clearing));
            let withdrawals = running.withdrawals.entry(group.clone()).or_default();
            withdrawals.extend(old.retained_topics(&trigger, |_| true));
            tiny_sort::stable::sort(withdrawals);
            withdrawals.dedup();
            running.store_owed(&group);
        }
        running.id
    }

    fn end_rule(&mut self, position: usize, context: &mut Context<'_>) -> Running {
        for clearing in context.engine.owed_clearings(self.running[position].query) {
            self.act_on(position, clearing.into(), &[], context);
        }
        let ended = self.running.remove(position);
        ended.delete_rows();
        context.engine.unsubscribe(ended.query);
        ended
    }

    /// In an engine that has inherited from their last.
    pub fn resubscribe(&mut self, engine: &mut Engine) {
        self.finder = Default::default();
        self.running.retain_mut(|running| {
            let outcome = running.resubscribe(engine);
            outcome
                .inspect_err(|error| tracing::error!("the rule {:?} cannot run: {error}", running.rule.name))
                .is_ok()
        });
    }

    /// `catch_up` starts a rule's situation from what is already true, and returns what is active then.
    pub fn start(
        &mut self,
        fresh: Vec<Fresh>,
        wanted: &[Rule],
        router: &mut Router,
        catch_up: impl Fn(&mut Router, QueryId, &Rule, &[Remembered]) -> Vec<Occurrence>,
    ) {
        for Fresh(rule, predecessor) in fresh {
            let (id, record, remembered) =
                predecessor.unwrap_or_else(|| (self.new_id(), Record::default(), Vec::new()));
            let mut running = match Running::start(id, rule.clone(), router.engine_mut(), &self.store) {
                Ok(running) => running,
                Err(error) => {
                    tracing::error!("the rule {:?} cannot run: {error}", rule.name);
                    continue;
                }
            };
            running.record = record;
            running.store_all();
            let query = running.query;
            self.running.push(running);
            for occurrence in catch_up(router, query, &rule, &remembered) {
                self.offer_occurrence(&occurrence, &[]);
            }
        }
        let places: foldhash::HashMap<_, _> = wanted.iter().map(|rule| &rule.name).zip(0..).collect();
        tiny_sort::stable::sort_by_key(&mut self.running, |running| places.get(&running.rule.name).copied());
    }
}
