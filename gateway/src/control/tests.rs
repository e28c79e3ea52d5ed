//! A commanded point in virtual time.

use std::time::Duration;

use serde_json::json;

use super::point::Point;
use super::{Order, Settings};
use crate::store::records;

struct Rig {
    point: Point,
    now: u64,
    sent: Vec<f64>,
}

impl Rig {
    fn new(value: f64, is_position: bool) -> Rig {
        let encoding =
            json!({"topic": "d/set", "payload": "{{value}}", "conversion": [1, 0], "is_whole": false});
        let writable = json!({"device": "d", "topic": "d", "path": "", "point": 1, "value": value, "is_position": is_position, "step": 0.5, "encoding": encoding});
        Rig {
            point: Point::new(serde_json::from_value(writable).unwrap(), None, None),
            now: 0,
            sent: Vec::new(),
        }
    }

    fn order(&self) -> Order<'static> {
        Order { rule: "", wall: self.now as i64 * 1_000_000, now: Duration::from_secs(self.now) }
    }

    /// Returns what is sent meanwhile.
    fn wait(&mut self, seconds: u64) -> Vec<f64> {
        for _ in 0..seconds {
            let (settings, now) = (Settings::default(), self.order().now);
            self.point.expire(&settings, now);
            self.point.prepare(&settings, now);
            self.sent.extend(self.point.take_due(&settings, now));
            self.now += 1;
        }
        std::mem::take(&mut self.sent)
    }

    fn hear(&mut self, value: f64) {
        self.point.hear(value, &Settings::default(), self.order());
    }

    /// As [`Self::wait`], with a device that obeys at once.
    fn obey(&mut self) -> Vec<f64> {
        let mut all = Vec::new();
        for _ in 0..300 {
            all.extend(self.wait(1).into_iter().inspect(|value| self.hear(*value)));
        }
        all
    }

    fn hold(&mut self, rule: &str, value: f64) {
        self.point.hold((rule.into(), String::new()), value, self.order());
    }

    fn release(&mut self, rule: &str) {
        self.point.release(&(rule.into(), String::new()), self.order());
    }

    fn restart(&mut self) {
        self.point = records::decode(&records::encode(&self.point)).unwrap();
        self.point.resume(&Settings::default(), self.order());
    }
}

#[test]
fn of_two_rules_the_later_has_the_say_and_the_last_to_clear_restores() {
    for (first_out, last_out, expected) in [("a", "b", vec![]), ("b", "a", vec![8.0])] {
        let mut rig = Rig::new(21.0, false);
        rig.hold("a", 8.0);
        assert_eq!(rig.obey(), [8.0]);
        rig.hold("b", 16.0);
        assert_eq!(rig.obey(), [16.0]);
        rig.release(first_out);
        assert_eq!(rig.obey(), expected);
        rig.release(last_out);
        assert_eq!(rig.obey(), [21.0]);
        assert!(rig.point.is_idle(&Settings::default(), rig.order().now));
    }
}

#[test]
fn what_is_set_for_good_while_a_point_is_held_is_what_it_gets_back() {
    let mut rig = Rig::new(21.0, false);
    rig.hold("window", 8.0);
    rig.point.set(None, 17.0, rig.order());
    assert_eq!(rig.obey(), [8.0]);
    rig.release("window");
    assert_eq!(rig.obey(), [17.0]);
}

#[test]
fn a_persons_change_stays_even_if_it_is_back_to_the_earlier_value() {
    for value in [8.5, 19.0, 21.0] {
        let mut rig = Rig::new(21.0, false);
        rig.hold("a", 8.0);
        rig.obey();
        rig.restart();
        rig.hear(value);
        rig.release("a");
        assert_eq!((rig.obey(), rig.point.has_failed()), (vec![], false));
    }
}

#[test]
fn a_command_with_no_effect_is_repeated_twice_and_a_restoring_one_waits_for_its_device() {
    let mut rig = Rig::new(21.0, false);
    rig.point.take_over(18.0, rig.order());
    assert_eq!((rig.wait(119), rig.point.has_failed()), (vec![18.0; 3], false));
    assert_eq!((rig.wait(999), rig.point.has_failed()), (vec![], true));
    rig.hear(21.0);
    assert_eq!(rig.obey(), [0.0; 0], "it has expired");

    rig.hold("a", 8.0);
    rig.obey();
    rig.release("a");
    assert_eq!((rig.wait(9999), rig.point.has_failed()), (vec![21.0; 3], true));
    rig.restart();
    rig.hear(8.0);
    assert_eq!((rig.obey(), rig.point.has_failed()), (vec![21.0], false));
}

#[test]
fn a_blind_on_its_way_is_no_persons_change_but_one_that_is_stopped_or_turned_back_is() {
    for (reports, expected) in
        [(&[80.0, 40.0, 1.0][..], vec![100.0]), (&[80.0, 40.0], vec![]), (&[40.0, 70.0], vec![])]
    {
        let mut rig = Rig::new(100.0, true);
        rig.hold("sun", 0.0);
        assert_eq!(rig.wait(1), [0.0]);
        for report in reports {
            rig.hear(*report);
            assert_eq!(rig.wait(100), [0.0; 0]);
        }
        rig.wait(100);
        assert!(!rig.point.has_failed());
        rig.release("sun");
        assert_eq!(rig.obey(), expected, "{reports:?}");
    }
}

#[test]
fn a_restore_is_sent_again_when_the_command_before_it_takes_effect_late() {
    let mut rig = Rig::new(21.0, false);
    rig.hold("a", 8.0);
    rig.wait(20);
    rig.release("a");
    rig.wait(999);
    rig.hear(8.0);
    assert!(rig.point.has_failed());
    assert_eq!((rig.obey(), rig.point.has_failed()), (vec![21.0], false));
}

#[test]
fn rounding_limits_echoes_and_stale_reports_do_not_cost_the_restore() {
    for (is_position, first, wanted, reports, restored) in [
        (false, 21.0, 7.5, &[8.0][..], 21.0),
        (false, 21.0, 8.0, &[16.0], 21.0),
        (false, 21.0, 8.0, &[8.0, 10.0], 21.0),
        (false, 21.0, 8.0, &[8.0, 23.0, 8.0], 21.0),
        (false, 21.0, 8.0, &[8.0, 21.0, 8.0], 21.0),
        // A person turns it while the command is on its way.
        (false, 21.0, 8.0, &[22.0, 8.0], 22.0),
        (true, 30.0, 100.0, &[100.0, 50.0, 70.0, 100.0], 30.0),
    ] {
        for clears_before in 1..=reports.len() {
            let mut rig = Rig::new(first, is_position);
            rig.hold("a", wanted);
            rig.wait(1);
            reports[..clears_before].iter().for_each(|report| rig.hear(*report));
            if clears_before < reports.len() && rig.point.is_held() {
                continue;
            }
            rig.release("a");
            reports[clears_before..].iter().for_each(|report| rig.hear(*report));
            assert_eq!(rig.obey(), [restored], "{reports:?}, cleared after {clears_before}");
        }
    }
}

#[test]
fn a_restore_that_is_echoed_and_not_carried_out_is_repeated_and_then_fails() {
    let mut rig = Rig::new(21.0, false);
    rig.hold("a", 8.0);
    rig.obey();
    rig.release("a");
    let mut sent = Vec::new();
    for _ in 0..121 {
        sent.extend(
            rig.wait(1)
                .into_iter()
                .inspect(|echo| [*echo, 8.0].into_iter().for_each(|value| rig.hear(value))),
        );
    }
    assert_eq!((sent, rig.point.has_failed()), (vec![21.0; 3], true));
}

#[test]
fn a_person_who_turns_it_further_than_a_lost_command_has_the_say() {
    let mut rig = Rig::new(21.0, false);
    rig.hold("a", 8.0);
    rig.wait(3);
    rig.hear(5.0);
    rig.release("a");
    assert_eq!(rig.obey(), [0.0; 0]);
}

/// Two rules come and go, the device is slow and at times deaf, and the gateway restarts.
#[test]
fn whatever_happens_the_point_ends_at_its_first_value_and_no_commands_come_too_close() {
    for seed in 0..2000 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(21.0, false));
        let (mut device, mut on_the_way, mut last_sent) = (21.0, std::collections::VecDeque::new(), None);
        for _ in 0..random.u32(..120) {
            let (rule, value) = [("a", 8.0), ("b", 16.0)][random.usize(..2)];
            match random.u8(..12) {
                0 | 1 => rig.hold(rule, value),
                2 | 3 => rig.release(rule),
                4..7 => device = on_the_way.pop_front().inspect(|value| rig.hear(*value)).unwrap_or(device),
                7 => rig.hear(device),
                8 if random.u8(..4) == 0 => (last_sent, ()) = (None, rig.restart()),
                _ => {}
            }
            for value in rig.wait(1) {
                assert!(last_sent.replace(rig.now).is_none_or(|last| rig.now >= last + 5), "{seed}");
                on_the_way.extend((random.u8(..5) > 0).then_some(value));
            }
        }
        ["a", "b"].into_iter().for_each(|rule| rig.release(rule));
        device = on_the_way.into_iter().inspect(|value| rig.hear(*value)).last().unwrap_or(device);
        assert_eq!(rig.obey().pop().unwrap_or(device), 21.0, "{seed}");
    }
}
