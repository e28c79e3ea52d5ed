//! Discovery, rules, timers, retained messages, reloads and kills, mixed at random, against a model of the alarms that
//! are due. `ALARM_SEEDS=0..50` runs other seeds than the usual ones.

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

use crate::rig::Version::V5;
use crate::rig::*;

const STEPS: usize = 60;
const PROBES: usize = 4;
const ACCESS: &str = "[[access]]\nclient = 'intruder'\nwrite = ['devices/%c/#']
[[access]]\nclient = 'site'\nwrite = ['#']
[[access]]\nclient = 'manager'\nread = ['alarms/#']\nwrite = ['mark']\n";

/// Each source's firings and clearings, in order.
type Alarms = BTreeMap<String, Vec<String>>;

#[derive(Clone, Copy, Default)]
struct Probe {
    /// The last number that it has sent, unless that has been cleared.
    reading: Option<u8>,
    is_in_fahrenheit: bool,
    is_alarmed: bool,
}

#[derive(Default)]
struct Model {
    /// The first half retain their messages.
    probes: [Probe; PROBES],
    /// The threshold of the rule on the probes, in °C, while there is such a rule.
    threshold: Option<u8>,
    renames: u8,
    engines: u8,
    is_stuffy: bool,
    is_overloaded: bool,
    /// Whether a probe has sent anything since the last clean stop. A kill may take that from the history.
    has_unsaved_history: bool,
    due: Alarms,
    due_calls: Vec<&'static str>,
}

fn state(is_active: bool) -> &'static str {
    if is_active { "fired" } else { "cleared" }
}

fn topic(probe: usize) -> String {
    format!("lab/probe{probe}")
}

fn retains(probe: usize) -> bool {
    probe < PROBES / 2
}

impl Model {
    fn config(&self, webhook: &str) -> String {
        // The default payload, on a topic that every rule hears.
        let tell = "on = 'both'\npublish = 'alarms/site'\nretain = true";
        let hot = self.threshold.map_or(String::new(), |threshold| {
            rule(
                &format!("hot {}", self.renames),
                &format!("temperature~ > {threshold} °C; on=change"),
                "",
                tell,
            )
        });
        let call = format!("[[rule.action]]\non = 'both'\nwebhook = '{webhook}'\npayload = '{{{{state}}}}'");
        let stuffy = rule("stuffy", "co2~ > 1000 ppm for 300 ms", "", &format!("{tell}\n{call}"));
        let peak = rule("peak", "sum(power~) > 8 kW", "", tell);
        format!("matching.cache_mb = {}\n{ACCESS}{hot}{stuffy}{peak}", 40 + self.engines)
    }

    fn expect(&mut self, source: &str, is_active: bool) {
        self.due.entry(source.into()).or_default().push(state(is_active).into());
    }

    fn set_alarm(&mut self, probe: usize, is_alarmed: bool) {
        if std::mem::replace(&mut self.probes[probe].is_alarmed, is_alarmed) != is_alarmed {
            self.expect(&topic(probe), is_alarmed);
        }
    }

    fn judge(&mut self, probe: usize) {
        let Probe { reading, is_in_fahrenheit, .. } = self.probes[probe];
        let celsius =
            reading.map(f64::from).map(|raw| if is_in_fahrenheit { (raw - 32.0) / 1.8 } else { raw });
        self.set_alarm(probe, celsius.zip(self.threshold).is_some_and(|(value, most)| value > most.into()));
    }

    /// Returns the message that says so.
    fn report(&mut self, probe: usize, reading: Option<u8>) -> Outgoing {
        (self.probes[probe].reading, self.has_unsaved_history) = (reading, true);
        self.judge(probe);
        let payload = reading.map_or(String::new(), |reading| format!(r#"{{"temperature": {reading}}}"#));
        Outgoing { retain: retains(probe), ..Outgoing::new(&topic(probe), payload) }
    }

    fn change_config(&mut self, random: &mut Rng) {
        self.engines += u8::from(random.bool());
        match random.choice([None, Some(26), Some(40)]).unwrap() {
            threshold if threshold == self.threshold || random.bool() => self.renames += 1,
            threshold => {
                self.threshold = threshold;
                for probe in 0..PROBES {
                    self.set_alarm(probe, false);
                    self.judge(probe);
                }
            }
        }
    }
}

fn announcement(on: &str, probe: usize, is_in_fahrenheit: bool) -> Outgoing {
    let config = serde_json::json!({
        "stat_t": topic(probe),
        "dev_cla": "temperature",
        "unit_of_meas": if is_in_fahrenheit { "°F" } else { "°C" },
        "val_tpl": "{{ value_json.temperature }}",
    });
    Outgoing::new(&format!("{on}/sensor/probe{probe}/config"), config.to_string())
}

struct Run {
    model: Model,
    random: Rng,
    site: Site,
    gateway: Gateway,
    receiver: Receiver,
}

impl Run {
    async fn start(seed: u64) -> Run {
        let (model, receiver) = (Model { threshold: Some(26), ..Model::default() }, Receiver::start());
        let site = Site::new(&model.config(&receiver.url));
        let gateway = site.start();
        let mut manager = gateway.login(Login::persistent(V5, "manager")).await;
        manager.subscribe("alarms/#").await;
        manager.disconnect().await;
        Run { model, random: Rng::with_seed(seed), site, gateway, receiver }
    }

    async fn send(&self, client: &str, message: Outgoing) {
        println!("{client}: {} {}", message.topic, String::from_utf8_lossy(&message.payload));
        assert!(self.gateway.client(V5, client).await.send(message).await);
    }

    fn change_config(&mut self) {
        self.model.change_config(&mut self.random);
        println!("the threshold is {:?}, and the engine number {}", self.model.threshold, self.model.engines);
        self.site.configure(&self.model.config(&self.receiver.url));
    }

    fn any_report(&mut self) -> Outgoing {
        let probe = self.random.usize(..PROBES);
        let is_cleared = retains(probe) && self.random.u8(..4) == 0;
        self.model.report(probe, self.random.choice([20, 33, 50, 95]).filter(|_| !is_cleared))
    }

    async fn step(mut self) -> Run {
        let (probe, coin) = (self.random.usize(..PROBES), self.random.bool());
        match self.random.u8(..16) {
            0..5 => {
                let message = self.any_report();
                self.send("site", message).await;
            }
            5 => {
                self.model.probes[probe].is_in_fahrenheit = coin;
                self.send("site", announcement("homeassistant", probe, coin)).await;
            }
            6 => self.send("intruder", announcement("devices/intruder", probe, coin).retained()).await,
            7 | 8 => {
                // The timer runs on through the next steps, but must have fired before the air clears.
                if self.model.is_stuffy {
                    self.check().await;
                }
                self.model.is_stuffy ^= true;
                self.model.expect("lab/air", self.model.is_stuffy);
                self.model.due_calls.push(state(self.model.is_stuffy));
                let co2 = if self.model.is_stuffy { 1500 } else { 500 };
                self.send("site", Outgoing::new("lab/air", format!(r#"{{"co2": {co2}}}"#))).await;
            }
            9 => {
                if std::mem::replace(&mut self.model.is_overloaded, coin) != coin {
                    self.model.expect("meter", coin);
                }
                let power = if coin { 9 } else { 1 };
                self.send("site", Outgoing::new("meter", format!(r#"{{"power_kw": {power}}}"#))).await;
            }
            10 | 11 => {
                println!("reload");
                self.change_config();
                self.gateway.reload();
                self.commit(&mut self.gateway.client(V5, "site").await).await;
            }
            12 => return self.restart().await,
            13 | 14 => return self.crash(coin).await,
            _ => self.check().await,
        }
        self
    }

    /// Returns once all earlier changes are stored, since the store keeps their order.
    async fn commit(&self, client: &mut Client) {
        client.retain("mark", "x").await;
        client.retain("mark", "").await;
    }

    async fn restart(mut self) -> Run {
        println!("restart");
        self.change_config();
        self.gateway.stop().await;
        self.model.has_unsaved_history = false;
        let run = Run { gateway: self.site.start(), ..self };
        run.commit(&mut run.gateway.client(V5, "site").await).await;
        run
    }

    async fn crash(mut self, is_during_publish: bool) -> Run {
        println!("kill");
        let unanswered = is_during_publish.then(|| self.any_report());
        if !self.model.has_unsaved_history {
            self.change_config();
        }
        let mut device = Stepper::connect(self.gateway.port, Login::new(V5, "site")).await;
        if let Some(Outgoing { topic, payload, retain, .. }) = unanswered.clone() {
            use rumqttc::v5::mqttbytes::v5::{Packet, Publish};
            let publish = Publish { pkid: 1, retain, ..Publish::new(topic, QoS::AtLeastOnce, payload, None) };
            device.write(Packet::Publish(publish)).await;
            std::thread::sleep(std::time::Duration::from_micros(self.random.u64(..3000)));
        }
        drop(self.gateway);
        let mut run = Run { gateway: self.site.start(), ..self };
        run.commit(&mut run.gateway.client(V5, "site").await).await;
        if let Some(message) = unanswered {
            run.send("site", message).await;
        }
        // Devices repeat what only the history had.
        for probe in 0..PROBES {
            let reading = run.model.probes[probe].reading;
            if run.model.has_unsaved_history && retains(probe) == reading.is_none() {
                let message = run.model.report(probe, reading);
                run.send("site", message).await;
            }
        }
        run
    }

    /// The manager is connected only here, so that no kill can make a delivery come twice.
    async fn check(&mut self) {
        let due = std::mem::take(&mut self.model.due);
        println!("due: {due:?}");
        let mut manager = self.gateway.login(Login::persistent(V5, "manager")).await;
        let mut messages = manager.received().await;
        let is_of_timer = |message: &&Received| message.json()["source"] == "lab/air";
        while messages.iter().filter(is_of_timer).count() < self.model.due_calls.len() {
            messages.push(manager.next().await);
        }
        let mut told = Alarms::new();
        for alarm in messages.iter().map(Received::json) {
            let [source, state] = ["source", "state"].map(|key| alarm[key].as_str().unwrap().to_owned());
            told.entry(source).or_default().push(state);
        }
        assert_eq!(told, due);

        let (mut calls, deadline) = (Vec::new(), Instant::now() + TIMEOUT);
        while self.gateway.metric("rules_waiting_calls") > 0 {
            assert!(Instant::now() < deadline, "the webhook has had only {calls:?}");
            calls.extend(self.receiver.try_next().map(|call| call.answer("200 OK")));
            tokio::task::yield_now().await;
        }
        // A call that a kill has cut off is made again.
        calls.dedup();
        assert_eq!(calls, std::mem::take(&mut self.model.due_calls));

        self.gateway.measures("backlog_bytes", |bytes| bytes == 0).await;
        self.commit(&mut manager).await;
        manager.disconnect().await;
    }
}

#[tokio::test]
async fn the_alarms_are_those_of_the_model() {
    let seeds = std::env::var("ALARM_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut run = Run::start(seed).await;
        for _ in 0..STEPS {
            run = run.step().await;
        }
        run.check().await;
    }
}
