//! The commands of Home Assistant's entities: setpoints, positions, and on and off.

use serde_json::Value;

use super::home_assistant::{CLIMATE, Entity, Key, STATE, sent_for};
use super::template::{self, Extraction, Linear};
use super::{Announced, AnnouncedCommand, Conversion};
use crate::lexicon::{Command, VALUE, names_of};

const COMMAND: [Key; 2] = [["command_topic", "cmd_t"], ["command_template", "cmd_tpl"]];
const STATE_TEMPLATE: Key = ["state_value_template", "stat_val_tpl"];
const POSITION: [Key; 2] = [["position_topic", "pos_t"], ["position_template", "pos_tpl"]];
const SET_POSITION: [Key; 2] =
    [["set_position_topic", "set_pos_t"], ["set_position_template", "set_pos_tpl"]];
/// For the setpoints of [`CLIMATE`].
#[rustfmt::skip]
const SETPOINTS: [([Key; 2], Option<&str>); 3] = [
    ([["temperature_command_topic", "temp_cmd_t"], ["temperature_command_template", "temp_cmd_tpl"]], None),
    ([["temperature_low_command_topic", "temp_lo_cmd_t"], ["temperature_low_command_template", "temp_lo_cmd_tpl"]], Some("heating")),
    ([["temperature_high_command_topic", "temp_hi_cmd_t"], ["temperature_high_command_template", "temp_hi_cmd_tpl"]], Some("cooling")),
];
const SAME: Conversion = (1.0, 0.0);

/// A template with one expression, which is linear in its variable.
struct Template {
    payload: String,
    conversion: Conversion,
    is_whole: bool,
    /// Its variable is `position`, which is in per cent, and not `value`.
    takes_percent: bool,
}

impl Template {
    fn read(text: &str) -> Option<Template> {
        // In `{{{ value }}}` and the like, the outer braces are JSON's.
        let (before, rest) = text.rsplit_once("{{").filter(|(before, _)| !before.contains("{{"))?;
        let (expression, after) = rest.split_once("}}")?;
        let words: Vec<_> = expression.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        if text.contains("{%")
            || words.iter().any(|word| ["if", "lower", "upper", "replace", "value_json"].contains(word))
        {
            return None;
        }
        let takes_percent = words.contains(&"position");
        let extraction = template::read(&format!("{{{{{}}}}}", expression.replace("position", "value")))?;
        let Extraction::Linear(Linear { scale, offset, is_clipped: false, .. }) = extraction else {
            return None;
        };
        let compact = expression.replace(' ', "");
        Some(Template {
            payload: format!("{before}{VALUE}{after}").trim().into(),
            conversion: (scale, offset),
            is_whole: words.contains(&"int")
                || ["round", "round()", "round(0)"].iter().any(|end| compact.ends_with(end)),
            takes_percent,
        })
    }
}

/// The one, and then the other.
fn chained((scale, offset): Conversion, (by, plus): Conversion) -> Conversion {
    (scale * by, offset * by + plus)
}

impl Entity<'_> {
    pub(super) fn commands(&self, component: &str) -> Vec<Announced> {
        let is_json = self.text(["schema"; 2]) == Some("json");
        let commands = match component {
            "climate" | "water_heater" => {
                (0..SETPOINTS.len()).map(|at| self.setpoint(at, component)).collect()
            }
            "number" => {
                let range = [("min", 0.0), ("max", 100.0), ("step", 1.0)]
                    .map(|(key, usual)| self.number([key; 2], usual));
                vec![self.amount_command(STATE, COMMAND, range)]
            }
            "cover" => vec![self.position(POSITION, SET_POSITION, component)],
            "valve" if self.get(["reports_position", "pos"]) == Some(&Value::Bool(true)) => {
                vec![self.position(STATE, COMMAND, component)]
            }
            "valve" => {
                let sent = [(["payload_close", "pl_cls"], "CLOSE"), (["payload_open", "pl_open"], "OPEN")];
                let states =
                    [(["state_closed", "stat_clsd"], "closed"), (["state_open", "stat_open"], "open")];
                let [sent, states] =
                    [sent, states].map(|pair| pair.map(|(key, usual)| self.written(key, usual)));
                vec![self.on_off(self.get(STATE[1]), sent, states, component)]
            }
            "light" if is_json => {
                let sent = ["OFF", "ON"].map(|state| format!(r#"{{"state":"{state}"}}"#));
                vec![self.on_off(
                    Some(&"{{ value_json.state }}".into()),
                    sent,
                    ["OFF", "ON"].map(String::from),
                    component,
                )]
            }
            "light" if self.text(["schema"; 2]) == Some("template") => Vec::new(),
            "switch" | "light" | "fan" | "humidifier" => {
                let sent = [
                    self.written(["payload_off", "pl_off"], "OFF"),
                    self.written(["payload_on", "pl_on"], "ON"),
                ];
                let states = [
                    self.written(["state_off", "stat_off"], &sent[0]),
                    self.written(["state_on", "stat_on"], &sent[1]),
                ];
                vec![self.on_off(self.get(STATE_TEMPLATE).or(self.get(STATE[1])), sent, states, component)]
            }
            _ => Vec::new(),
        };
        commands.into_iter().flatten().collect()
    }

    /// Zigbee2MQTT writes its limits as texts.
    fn number(&self, key: Key, usual: f64) -> f64 {
        let written = self.get(key).and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        written.unwrap_or(usual)
    }

    /// Also returns whether its template takes a percentage.
    fn command(&self, [topic, template]: [Key; 2]) -> Option<(AnnouncedCommand, bool)> {
        let command = Command { topic: self.topic(topic)?, ..Command::default() };
        let text = self.get(template).and_then(Value::as_str).unwrap_or("{{ value }}");
        let Some(Template { payload, conversion, is_whole, takes_percent }) = Template::read(text) else {
            let fault = Some("its command template is not understood");
            return Some((AnnouncedCommand { command, fault, ..AnnouncedCommand::default() }, false));
        };
        let command = Command { payload: Some(payload), ..command };
        let conversions = Some([SAME, conversion]);
        Some((
            AnnouncedCommand { command, conversions, is_whole, ..AnnouncedCommand::default() },
            takes_percent,
        ))
    }

    fn field(&self, [topic, template]: [Key; 2]) -> Option<(String, Linear)> {
        match self.source(topic, self.get(template).or(self.get(STATE[1])))? {
            (topic, Extraction::Linear(field)) => Some((topic, field)),
            _ => None,
        }
    }

    fn amount_command(&self, state: [Key; 2], keys: [Key; 2], range: [f64; 3]) -> Option<Announced> {
        let ((topic, field), (mut found, _)) = (self.field(state)?, self.command(keys)?);
        [found.command.min, found.command.max, found.command.step] = range.map(Some);
        Some(Announced::control(topic, field.path, found.into()))
    }

    fn setpoint(&self, at: usize, component: &str) -> Option<Announced> {
        let (keys, role) = SETPOINTS[at];
        let is_fahrenheit =
            self.text(["temperature_unit", "temp_unit"]).is_some_and(|unit| unit.contains('F'));
        let modes = self.get(["modes"; 2]).and_then(Value::as_array);
        let has = |wanted: &[&str]| {
            modes.is_some_and(|modes| wanted.iter().any(|mode| modes.contains(&(*mode).into())))
        };
        let role = role.or((has(&["cool"]) && !has(&["heat", "heat_cool"])).then_some("cooling"));
        let (role, min, max) = match (component, is_fahrenheit) {
            ("climate", false) => (role, 7.0, 35.0),
            ("climate", true) => (role, 44.6, 95.0),
            (_, false) => (Some("water"), 43.3, 60.0),
            (_, true) => (Some("water"), 110.0, 140.0),
        };
        let step = self.number(["temp_step"; 2], 1.0);
        // Steps count from the minimum, which a conversion may have left between two of them.
        let min = (self.number(["min_temp"; 2], min) / step - 1e-9).ceil() * step;
        let range = [min, self.number(["max_temp"; 2], max), step];
        let mut announced = self.amount_command(CLIMATE[at + 1].0, keys, range)?;
        if let Some(super::Control::Command(command, _)) = announced.control.as_deref_mut() {
            (command.is_main, command.role) = (true, role);
        }
        Some(announced)
    }

    fn position(&self, state: [Key; 2], keys: [Key; 2], kind: &str) -> Option<Announced> {
        let ((topic, field), (mut found, takes_percent)) = (self.field(state)?, self.command(keys)?);
        let closed = self.number(["position_closed", "pos_clsd"], 0.0);
        let span = self.number(["position_open", "pos_open"], 100.0) - closed;
        if let Some([read, sent]) = &mut found.conversions {
            *read = chained((field.scale, field.offset), (100.0 / span, -100.0 * closed / span));
            *sent = chained(if takes_percent { SAME } else { (span / 100.0, closed) }, *sent);
            found.is_whole |= sent.0.abs() >= 0.9;
        }
        let class = self.text(["device_class", "dev_cla"]).filter(|_| kind == "cover");
        found.role = names_of("special roles").find(|role| Some(*role) == class);
        found.command = Command {
            min: Some(0.0),
            max: Some(100.0),
            step: Some(1.0),
            kind: Some(kind.into()),
            ..found.command
        };
        (span != 0.0).then(|| Announced::control(topic, field.path, found.into()))
    }

    fn on_off(
        &self,
        template: Option<&Value>,
        sent: [String; 2],
        states: [String; 2],
        kind: &str,
    ) -> Option<Announced> {
        let ((topic, extraction), (found, _)) = (self.source(STATE[0], template)?, self.command(COMMAND)?);
        let (path, states) = match extraction {
            Extraction::Linear(field) if field.is_identity() => (field.path, states),
            Extraction::Cases(cases) => {
                let states = [sent_for(&cases, &states[0])?, sent_for(&cases, &states[1])?];
                (cases.path, states)
            }
            _ => return None,
        };
        let [off, on] = sent.map(Some);
        let command = Command { off, on, kind: Some(kind.into()), ..found.command };
        Some(Announced::control(
            topic,
            path,
            AnnouncedCommand { command, states: Some(states), ..found }.into(),
        ))
    }
}
