//! Who has sent a message, and so which topics it may describe if it is an announcement.

use tildemq_plugin::is_in_reach;

use crate::acl::{Access, Acl, Who};

#[derive(Clone, Copy)]
pub enum Publisher<'a> {
    Client(Who<'a>),
    /// One of Mosquitto's own, by its local client id. It is outside the ACL, and who sent it the message is not known.
    Bridge(&'a str),
}

impl<'a> Publisher<'a> {
    /// Mosquitto's database does not mark a bridge's message. It has no listener's port, but neither has one from a Unix
    /// socket, or a will. Those two had to pass the ACL.
    pub fn of_saved(acl: Option<&Acl>, who: Who<'a>, has_port: bool, topic: &str) -> Publisher<'a> {
        let client = Publisher::Client(who);
        if has_port || client.may_describe(acl, topic, topic) { client } else { Publisher::Bridge(who.id) }
    }

    pub fn id(self) -> &'a str {
        match self {
            Publisher::Client(who) => who.id,
            Publisher::Bridge(id) => id,
        }
    }

    /// Whether its message on `announcer` counts for `topic`.
    pub fn may_describe(self, acl: Option<&Acl>, announcer: &str, topic: &str) -> bool {
        acl.is_none_or(|acl| match self {
            Publisher::Client(who) => acl.verdict(who, Access::Write, topic) == Some(true),
            Publisher::Bridge(_) => is_in_reach(announcer, topic),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::version::Version;

    #[test]
    fn a_saved_message_has_its_users_rights_unless_only_a_bridge_can_have_sent_it() {
        let acl = Acl::parse("user ann\ntopic write a/#\ntopic write hall", Version::V2_0).unwrap();
        let ann = Who { id: "c", user: Some("ann") };
        for (has_port, announcer, topic, expected) in [
            (true, "a/sensor/x/config", "hall", true),
            (true, "a/sensor/x/config", "secret", false),
            (true, "b/sensor/x/config", "b/state", false),
            (false, "a/sensor/x/config", "hall", true),
            (false, "a/sensor/x/config", "secret", false),
            (false, "b/sensor/x/config", "b/state", true),
            (false, "b/sensor/x/config", "boiler", false),
            (false, "sensor/x/config", "sensor/state", false),
            (false, "zigbee2mqtt/bridge/devices", "zigbee2mqtt/probe", true),
        ] {
            let publisher = Publisher::of_saved(Some(&acl), ann, has_port, announcer);
            let counts = publisher.may_describe(Some(&acl), announcer, topic);
            assert_eq!(counts, expected, "{announcer} about {topic}, with a port: {has_port}");
        }
    }
}
