//! Alarms and their notifications in virtual time.

use std::path::Path;
use std::time::Instant;

use super::*;
use crate::notifications::wording::Clock;
use crate::notifications::{self, Letter, Severity};
use crate::store;
use crate::webhook::{Failure, Retry};

struct Rig {
    alarms: Alarms,
    seconds: u64,
    is_down: bool,
}

impl Rig {
    fn new() -> Rig {
        let (store, _) = Store::open(None, &store::Settings::default()).unwrap();
        let mut alarms = Alarms::new(store, Report::new(Instant::now()));
        let channel = |name| {
            let text = format!("name = '{name}'\nkind = 'slack'\nurl = 'http://127.0.0.1/'");
            toml::from_str::<notifications::Settings>(&text).unwrap().open(Path::new("")).unwrap().into()
        };
        alarms.outbox.configure(&["caretaker", "manager"].map(channel), 1 << 20);
        (alarms.most_bytes, alarms.log.most_bytes) = (1 << 20, 1 << 20);
        Rig { alarms, seconds: 0, is_down: false }
    }

    fn time(&self) -> Time {
        Time { wall: self.seconds as i64 * 1_000_000, uptime: Duration::from_secs(self.seconds) }
    }

    /// The caretaker is told at once and every 10 minutes, and the manager after 15.
    fn raise(&mut self, group: &str) {
        self.raise_as("air", Severity::High, group);
    }

    fn raise_as(&mut self, rule: &str, severity: Severity, group: &str) {
        let step = |channel: &str, after_seconds, repeat_seconds| Step {
            channel: channel.into(),
            after_seconds,
            repeat_seconds,
            tells_firing: true,
            tells_clearing: true,
            ..Step::default()
        };
        let subject =
            Subject { rule: rule.into(), topics: "#".into(), severity, summary: Summary::default() };
        self.alarms.raise(
            name(group),
            subject,
            vec![step("caretaker", 0, 600), step("manager", 900, 0)],
            self.time(),
        );
    }

    fn clear(&mut self, group: &str) {
        self.alarms.clear(
            &name(group),
            Summary { time: self.time().wall, ..Summary::default() },
            None,
            self.time(),
        );
    }

    fn operate(&mut self, operation: Operation) {
        self.alarms.operate(&name("a"), operation, unsigned(self.time()), self.time());
    }

    fn state(&self) -> State {
        self.alarms.listed.get(&name("a")).map_or(State::Normal, Alarm::state)
    }

    fn letters(&mut self, seconds: u64) -> Vec<(String, Letter)> {
        let (mut sent, clock) =
            (Vec::new(), Clock { zone: jiff::tz::TimeZone::UTC, now: jiff::Timestamp::UNIX_EPOCH });
        for _ in 0..seconds {
            self.seconds += 1;
            let time = self.time();
            self.alarms.tick(time, &mut |_| None);
            for sending in self.alarms.outbox.take_due(time.uptime, &clock) {
                let outcome = if self.is_down {
                    Err(Failure { cause: String::new(), retry: Retry::Later(None) })
                } else {
                    Ok(())
                };
                self.alarms.outbox.finish(&sending, outcome, time.uptime);
                sent.extend((!self.is_down).then(|| (sending.channel.name.clone(), sending.letter)));
            }
        }
        sent
    }

    /// Each letter's channel, and what its title starts with.
    fn wait(&mut self, seconds: u64) -> Vec<String> {
        let start = |title: &str| title.split_once(['.', ':']).map_or("", |(start, _)| start).to_string();
        let short = |(channel, letter): (String, Letter)| {
            format!("{channel} {}", start(&letter.title).replace("since 00", "")).trim().to_string()
        };
        self.letters(seconds).into_iter().map(short).collect()
    }
}

fn name(group: &str) -> Name {
    ("air".into(), group.into())
}

#[test]
fn the_states_follow_isa_18_2() {
    use State::*;
    let mut rig = Rig::new();
    for (step, expected) in [
        ("fire", Unacknowledged),
        ("acknowledge", Acknowledged),
        ("clear", Normal),
        ("fire", Unacknowledged),
        ("clear", Returned),
        ("fire", Unacknowledged),
        ("clear", Returned),
        ("acknowledge", Normal),
        ("fire", Unacknowledged),
        ("acknowledge", Acknowledged),
        ("shelve", Shelved),
        ("clear", Shelved),
        ("fire", Shelved),
        ("wait", Unacknowledged),
        ("shelve", Shelved),
        ("clear", Shelved),
        ("unshelve", Normal),
    ] {
        match step {
            "fire" => rig.raise("a"),
            "clear" => rig.clear("a"),
            "acknowledge" => rig.operate(Operation::Acknowledge),
            "shelve" => rig.operate(Operation::Shelve { until: rig.time().wall + 5_000_000 }),
            "unshelve" => rig.operate(Operation::Unshelve),
            _ => drop(rig.wait(5)),
        }
        assert_eq!(rig.state(), expected, "after {step}");
    }
    assert_eq!(rig.alarms.log.entries().count(), 17, "each step is logged");
}

#[test]
fn an_alarm_is_repeated_and_escalated_until_it_is_acknowledged_and_those_who_were_told_get_the_all_clear() {
    let mut rig = Rig::new();
    rig.raise("a");
    assert_eq!(rig.wait(700), ["caretaker", "caretaker Not acknowledged"]);
    rig.operate(Operation::Acknowledge);
    assert_eq!(rig.wait(5000), [""; 0]);
    rig.clear("a");
    assert_eq!(rig.wait(10), ["caretaker All clear"]);

    rig.raise("a");
    assert_eq!(rig.wait(1000)[2..], ["manager Not acknowledged"]);
    rig.clear("a");
    assert_eq!(rig.wait(5000), ["caretaker All clear", "manager All clear"]);
}

#[test]
fn a_shelved_alarm_tells_nobody_until_its_time_is_over() {
    let mut rig = Rig::new();
    rig.raise("a");
    rig.wait(10);
    rig.operate(Operation::Shelve { until: 3_000_000_000 });
    rig.clear("a");
    rig.raise("a");
    assert_eq!([rig.wait(2980).len(), rig.wait(20).len()], [0, 1]);

    rig.operate(Operation::Shelve { until: 4_000_000_000 });
    rig.clear("a");
    rig.raise("a");
    rig.clear("a");
    assert_eq!([rig.wait(900), rig.wait(900)], [vec![], vec!["caretaker All clear"]]);
}

#[test]
fn reminders_do_not_pile_up_in_an_outage_and_an_acknowledgement_withdraws_them() {
    let mut rig = Rig::new();
    rig.is_down = true;
    rig.raise("a");
    rig.wait(9000);
    assert_eq!(rig.alarms.outbox.len(), 3);
    rig.operate(Operation::Acknowledge);
    rig.clear("a");
    rig.is_down = false;
    assert_eq!(rig.wait(100), ["caretaker All clear"]);
}

#[test]
fn a_flood_is_one_letter_and_a_trickle_one_a_minute() {
    let mut rig = Rig::new();
    for second in 0..20 {
        (0..5).for_each(|at| rig.raise(&format!("{second} {at}")));
        assert_eq!(rig.wait(1), [""; 0]);
    }
    let letters = rig.letters(60);
    assert!(
        matches!(&letters[..], [(_, only)] if only.title == "100 alarms: air" && only.lines.len() == 100)
    );

    let mut rig = Rig::new();
    let sent: usize = (0..50).map(|at| (rig.raise(&at.to_string()), rig.wait(10).len()).1).sum();
    assert_eq!(sent, 5 + 500 / 60);
}

#[test]
fn a_clock_that_is_set_back_does_not_put_an_escalation_off() {
    let mut rig = Rig::new();
    rig.seconds = 1_000_000;
    rig.raise("a");
    rig.alarms.tick(Time { wall: 0, ..rig.time() }, &mut |_| None);
    rig.alarms.tick(Time { wall: 900_000_000, ..rig.time() }, &mut |_| None);
    assert!(rig.alarms.outbox.withdraw_reminders(1).contains(&"manager".into()));
}

#[test]
fn alarms_and_their_log_keep_within_their_bounds_and_the_returned_give_way() {
    let mut rig = Rig::new();
    (rig.alarms.most_bytes, rig.alarms.log.most_bytes) = (50_000, 20_000);
    rig.raise("a");
    for at in 0..1000 {
        rig.raise(&at.to_string());
        rig.clear(&at.to_string());
    }
    assert!(rig.alarms.bytes < 55_000 && rig.alarms.log.entries().count() < 100);
    assert!(rig.state() == State::Unacknowledged && rig.alarms.listed.contains_key(&name("999")));
}

#[test]
fn a_new_alarm_is_not_cut_for_all_clears_for_flapping_or_for_another_rules_flood() {
    let mut rig = Rig::new();
    (0..200).for_each(|at| rig.raise(&at.to_string()));
    for _ in 0..25 {
        rig.clear("0");
        rig.raise("0");
    }
    (100..200).for_each(|at| rig.clear(&at.to_string()));
    rig.raise_as("water", Severity::Low, "cellar");
    let (_, letter) = rig.letters(10).remove(0);
    assert_eq!(letter.title, "101 alarms, 100 alarms ended: air, water");
    assert!(letter.lines[0].contains("fired 26 times") && letter.lines[3].contains("water"));
}

#[test]
fn an_alarm_that_comes_and_goes_is_escalated_but_one_that_was_long_over_starts_anew() {
    let mut rig = Rig::new();
    let escalations = |rig: &mut Rig, pause| {
        rig.raise("a");
        let told = rig.wait(400).iter().filter(|letter| letter.starts_with("manager Not")).count();
        rig.clear("a");
        rig.wait(pause);
        told
    };
    assert_eq!([10, 10, 5000, 10].map(|pause| escalations(&mut rig, pause)), [0, 0, 1, 0]);
}

#[test]
fn a_graver_alarm_does_not_wait_for_the_minute_to_be_over() {
    let mut rig = Rig::new();
    for at in 0..6 {
        rig.raise_as("door", Severity::Low, &at.to_string());
        assert_eq!(rig.wait(6).len(), usize::from(at < 5));
    }
    rig.raise_as("smoke", Severity::Critical, "hall");
    assert_eq!(rig.wait(6), ["caretaker 2 alarms"]);
    rig.raise_as("smoke", Severity::Critical, "attic");
    assert_eq!(rig.wait(6).len(), 1);
}
