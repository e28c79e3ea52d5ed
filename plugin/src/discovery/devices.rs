//! What announcements say of devices: which topics are one's, its name, and where it says that it is online.

use super::{About, Announced, Device, Discovery};

impl Discovery {
    pub fn speaks_of(&self, topic: &str) -> bool {
        self.about(topic).next().is_some()
    }

    fn devices<'a, 't>(&'a self, topic: &'t str) -> impl Iterator<Item = &'a Device> + use<'a, 't> {
        self.about(topic).filter_map(Announced::device)
    }

    /// The announced id of the one device on a topic, if that device has other topics too.
    pub fn device(&self, topic: &str) -> Option<&str> {
        let mut ids = self.devices(topic).filter_map(|device| device.id.as_deref());
        let id = ids.next().filter(|first| ids.all(|other| other == *first))?;
        self.device_topics.get(id).filter(|topics| topics.len() > 1).map(|_| id)
    }

    /// That of the device which has this field, or else of the topic's one device.
    pub fn device_name(&self, topic: &str, path: Option<&str>) -> Option<&str> {
        let own = self.about(topic).filter(|one| path.is_none() || one.path.as_deref() == path);
        let mut names = own.filter_map(|one| one.device()?.name.as_deref());
        names.next().filter(|first| names.all(|other| other == *first))
    }

    /// What Homie's `$name` or `$description` calls the device on this topic.
    pub fn name_on(&self, topic: &str) -> Option<&str> {
        self.about(topic).filter(|one| one.about == About::Field).find_map(|one| one.hint.name.as_deref())
    }

    /// Those that every field of a topic was announced with.
    pub fn availability_topics(&self, topic: &str) -> Vec<String> {
        let all = || self.devices(topic).filter(|device| !device.availability_topics.is_empty());
        let mut topics = all().next().map(|first| first.availability_topics.clone()).unwrap_or_default();
        topics.retain(|topic| all().all(|device| device.availability_topics.contains(topic)));
        topics
    }

    /// What a field was announced to hold for offline and for online.
    pub fn availability_payloads(&self, topic: &str, path: &str) -> Option<&[String; 2]> {
        let is_it = |one: &&Announced| one.about == About::Availability && one.path.as_deref() == Some(path);
        self.about(topic).find(is_it)?.hint.truths.as_ref()
    }

    pub(super) fn uncount_topic(&mut self, one: &Announced) {
        let Some(id) = one.device().and_then(|device| device.id.as_ref()) else { return };
        let Some(topics) = self.device_topics.get_mut(id) else { return };
        match topics.get_mut(&one.topic) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = topics.remove(&one.topic),
        }
        if topics.is_empty() {
            self.device_topics.remove(id);
        }
    }
}
