//! Which group a situation has each device in, and the move from one to another.

use std::sync::Arc;

use super::SharedState;
use super::group::{Group, Scope, Step};
use super::report::Heard;
use super::watch::{Entry, Watch};

impl Watch {
    /// Creates the group if the message `starts` one, and moves its sender out of any other. Returns whether the group exists.
    pub(super) fn admit(
        &mut self,
        key: &str,
        starts: bool,
        heard: &Heard<'_>,
        shared: &mut SharedState,
    ) -> bool {
        let earlier = self.members.group_of(heard.origin.device, heard.origin.sender).cloned();
        let is_in = match &earlier {
            Some((_, earlier)) => **earlier == *key,
            None => self.is_by_device() && self.groups.contains_key(key),
        };
        let mut moved = Vec::new();
        if is_in {
            return true;
        } else if let Some((sender, earlier)) = earlier {
            // A meter takes along what it has counted.
            let points =
                self.groups.get(&earlier).and_then(|entry| entry.group.devices.get(heard.origin.device));
            let own = points.into_iter().flat_map(|points| &points.0);
            moved.extend(own.filter(|point| point.sender == sender && point.trend.is_some()).cloned());
            self.leave(heard.origin.device, sender, &earlier, shared);
            self.step(
                &earlier,
                Step::Forget(heard.origin.device, Scope::Sender(heard.origin.sender, heard.origin.topic)),
                shared,
            );
        }
        if !starts {
            return self.groups.contains_key(key);
        } else if !shared.has_room(self) {
            shared.overflowed.insert(self.id);
            self.lacks_devices = true;
            // Known devices go on.
            return self.groups.get(key).is_some_and(|entry| entry.group.knows(heard.origin.device));
        }
        let device = (heard.record)(&self.account).device.clone();
        let known = self.groups.get_key_value(key).map(|(key, _)| key.clone());
        let key = known.unwrap_or_else(|| if self.is_by_device() { device.clone() } else { key.into() });
        if !self.groups.contains_key(&key) {
            self.insert(key.clone(), Group::new(self.definition.form), shared);
        }
        self.join(device, heard.origin.sender, &key, shared);
        if let Some(Entry { group, .. }) = self.groups.get_mut(&key).filter(|_| !moved.is_empty()) {
            let before = group.weight();
            group.devices =
                Vec::from_iter(std::mem::take(&mut group.devices).into_points().chain(moved)).into();
            let after = group.weight();
            self.reweigh(before, after, shared);
        }
        true
    }

    pub(super) fn join(&mut self, device: Arc<str>, sender: u64, key: &Arc<str>, shared: &mut SharedState) {
        let is_by_device = self.is_by_device();
        if self
            .groups
            .get_mut(key)
            .is_some_and(|entry| !is_by_device && entry.members.insert((device.clone(), sender)))
        {
            self.members.add(device, sender, key.clone());
            self.reweigh(0, 1, shared);
        }
    }

    pub(super) fn leave(&mut self, device: &str, sender: u64, key: &str, shared: &mut SharedState) {
        let before = self.members.len();
        self.groups.get_mut(key).map(|entry| entry.members.remove(&(device.into(), sender)));
        self.members.remove(device, sender, key);
        self.reweigh(before, self.members.len(), shared);
    }

    /// Keeps just the members that the group's state refers to.
    pub(super) fn renew_members(&mut self, key: &str, shared: &mut SharedState) {
        let Some((key, entry)) = self.groups.get_key_value(key).filter(|_| !self.is_by_device()) else {
            return;
        };
        let (key, wanted) = (key.clone(), entry.group.members());
        for (device, sender) in entry.members.difference(&wanted).cloned().collect::<Vec<_>>() {
            self.leave(&device, sender, &key, shared);
        }
        wanted.into_iter().for_each(|(device, sender)| self.join(device, sender, &key, shared));
    }
}
