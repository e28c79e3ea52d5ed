//! The callbacks in a stand-in for Mosquitto, which combines their answers as each version does.

use std::cell::{Cell, RefCell};
use std::fs;

use tempfile::TempDir;

use super::*;
use crate::api::{DEFER, DENIED, IGNORE, READ, SUBSCRIBE, SUCCESS, UNSUBSCRIBE, WRITE};
use crate::version::Version::{V2_0, V2_1};

const ACL: &str = "user ann\ntopic readwrite lab/#\nuser device\ntopic write #";
const LISTENER_ACL: &str =
    "plugin_load a mosquitto_acl_file.so\nplugin_opt_acl_file ACL\nlistener 1\nplugin_use a";
const ANN: Who = Who { id: "a", user: Some("ann") };
const DEVICE: Who = Who { id: "d", user: Some("device") };

#[derive(Default)]
struct Recorder {
    has_last_check: Cell<bool>,
    published: RefCell<Vec<String>>,
    errors: RefCell<String>,
    kicked: RefCell<Vec<String>>,
}

impl Host for Recorder {
    fn publish(&self, message: &Outgoing) {
        self.published.borrow_mut().push(message.topic.clone());
    }

    fn log_warning(&self, _: &str) {}

    fn log_error(&self, line: &str) {
        self.errors.borrow_mut().push_str(line);
    }

    fn add_last_check(&self) -> bool {
        !self.has_last_check.replace(true)
    }

    fn remove_last_check(&self) {
        self.has_last_check.set(false);
    }

    fn kick(&self, client: &str) {
        self.kicked.borrow_mut().push(client.into());
    }
}

/// Where Mosquitto really has the rules of `ACL`, whatever its config says.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rules {
    Nowhere,
    Global,
    OnListener,
}

struct StandIn {
    folder: TempDir,
    hooks: Hooks<Recorder>,
    rules: Rules,
}

fn configure(folder: &TempDir, lines: &str) -> PathBuf {
    let [acl, conf] = ["acl", "conf"].map(|name| folder.path().join(name));
    fs::write(&acl, ACL).unwrap();
    fs::write(&conf, format!("plugin tildemq.so\n{lines}").replace("ACL", acl.to_str().unwrap())).unwrap();
    conf
}

fn message(topic: &str) -> Incoming<'_> {
    Incoming { topic, payload: br#"{"n": 1}"#, qos: 0, retain: !is_own(topic) }
}

impl StandIn {
    fn start(version: Version, lines: &str, rules: Rules) -> StandIn {
        let folder = tempfile::tempdir().unwrap();
        let mut hooks = Hooks::new(Recorder::default(), version, &[configure(&folder, lines)], None).unwrap();
        hooks.tick(Instant::now());
        StandIn { folder, hooks, rules }
    }

    fn reload(&mut self, lines: &str) {
        configure(&self.folder, lines);
        self.hooks.reload();
        self.hooks.tick(Instant::now());
    }

    fn allows(&mut self, who: Who<'_>, access: i32, topic: &str) -> bool {
        let version = self.hooks.version;
        let is_granted =
            matches!(access, SUBSCRIBE | UNSUBSCRIBE) || who.id == DEVICE.id || topic.starts_with("lab/");
        let by_rules = if is_granted { SUCCESS } else { DENIED };
        let is_answer = |code| code != DEFER && (version == V2_0 || code != IGNORE);
        let mut code = self.hooks.check(who, access, message(topic)).code(version);
        if !is_answer(code) && self.rules == Rules::Global {
            code = by_rules;
        }
        if !is_answer(code) && self.hooks.host.has_last_check.get() {
            code = self.hooks.last_check().code(version);
        }
        if !is_answer(code) && self.rules == Rules::OnListener {
            code = by_rules;
        }
        code == SUCCESS || (version == V2_1 && code == IGNORE)
    }

    fn retain(&mut self, topic: &str) {
        assert!(self.allows(DEVICE, WRITE, topic));
        self.hooks.message(Publisher::Client(DEVICE), message(topic));
    }

    /// The topics of the replay that a new subscription gets.
    fn replay(&mut self) -> Vec<String> {
        assert!(self.allows(ANN, SUBSCRIBE, "$match/n/#"));
        self.hooks.tick(Instant::now());
        self.hooks.host.published.take()
    }
}

#[test]
fn mosquitto_judges_plain_messages_and_its_acl_file_judges_matches() {
    for (version, lines, rules) in [
        (V2_0, "", Rules::Nowhere),
        (V2_0, "acl_file ACL", Rules::Global),
        (V2_1, "", Rules::Nowhere),
        (V2_1, "acl_file ACL", Rules::Global),
        (V2_1, "plugin mosquitto_acl_file.so\nplugin_opt_acl_file ACL", Rules::Global),
        (V2_1, LISTENER_ACL, Rules::OnListener),
    ] {
        let (mut mosquitto, is_open) = (StandIn::start(version, lines, rules), rules == Rules::Nowhere);
        for (access, prefix) in [(READ, ""), (WRITE, ""), (READ, "$match/n/")] {
            assert!(mosquitto.allows(ANN, access, &format!("{prefix}lab/a")), "{version:?} {lines}");
            assert_eq!(
                mosquitto.allows(ANN, access, &format!("{prefix}secret")),
                is_open,
                "{version:?} {lines}"
            );
        }
        assert!(!mosquitto.allows(DEVICE, WRITE, "$match/n/lab/a"));
        assert_eq!(mosquitto.hooks.host.errors.take(), "");
    }
}

#[test]
fn on_2_1_no_plain_message_is_allowed_ahead_of_an_acl_that_the_plugin_knows_nothing_of() {
    let mut mosquitto = StandIn::start(V2_1, "", Rules::OnListener);
    for access in [READ, WRITE] {
        assert!(mosquitto.allows(ANN, access, "lab/a"));
        assert!(!mosquitto.allows(ANN, access, "secret"));
    }
}

#[test]
fn on_2_0_nothing_is_allowed_if_mosquitto_has_not_loaded_its_acl_file() {
    let mut mosquitto = StandIn::start(V2_0, "", Rules::Nowhere);
    for lines in ["acl_file ACL", "acl_file missing", "misspelt 1"] {
        mosquitto.reload(lines);
        assert!(!mosquitto.allows(ANN, READ, "secret"), "{lines}");
    }
    mosquitto.reload("");
    assert!(mosquitto.allows(ANN, READ, "secret"));
}

#[test]
fn an_acl_that_outlasts_its_line_in_the_config_stops_the_matching() {
    for version in [V2_0, V2_1] {
        let mut mosquitto = StandIn::start(version, "acl_file ACL", Rules::Global);
        mosquitto.retain("secret");
        mosquitto.retain("lab/a");
        mosquitto.reload("");
        assert_eq!(mosquitto.replay(), [""; 0]);
        assert!(mosquitto.hooks.host.errors.take().contains("does not name"));
        mosquitto.reload("acl_file ACL");
        assert_eq!(mosquitto.replay(), ["$match/n/lab/a"]);
    }
}

#[test]
fn a_reload_that_is_not_understood_stops_matches_but_not_plain_messages() {
    for version in [V2_0, V2_1] {
        let mut mosquitto = StandIn::start(version, "", Rules::Nowhere);
        mosquitto.reload("future_acl x");
        assert!(mosquitto.hooks.host.errors.take().contains("`future_acl` is no option"));
        mosquitto.retain("lab/a");
        assert_eq!(mosquitto.replay(), [""; 0]);
        assert!(!mosquitto.allows(ANN, READ, "$match/n/lab/a"));
        mosquitto.reload("");
        assert_eq!(mosquitto.replay(), ["$match/n/lab/a"]);
    }
}

#[test]
fn on_2_1_a_match_does_not_wait_for_the_tick() {
    for (lines, rules) in [("", Rules::Nowhere), (LISTENER_ACL, Rules::OnListener)] {
        let mut mosquitto = StandIn::start(V2_1, lines, rules);
        mosquitto.retain("lab/old");
        assert!(mosquitto.allows(ANN, SUBSCRIBE, "$match/n/#"));
        assert_eq!(mosquitto.hooks.host.published.take(), ["$match/n/lab/old"]);
        mosquitto.retain("lab/new");
        assert_eq!(mosquitto.hooks.host.published.take(), ["$match/n/lab/new"]);
    }
}

#[test]
fn on_2_1_another_user_cannot_take_an_id_until_its_replay_is_routed() {
    let (mut mosquitto, bob) =
        (StandIn::start(V2_1, LISTENER_ACL, Rules::OnListener), Who { user: Some("bob"), ..ANN });
    assert!(mosquitto.allows(ANN, SUBSCRIBE, "$match/n/#"));
    for who in [ANN, DEVICE, bob] {
        mosquitto.hooks.connect(who);
    }
    mosquitto.hooks.tick(Instant::now());
    mosquitto.hooks.connect(bob);
    assert_eq!(mosquitto.hooks.host.kicked.take(), [bob.id]);
}
