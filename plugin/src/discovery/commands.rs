//! What announcements say of how a field is set.

use super::{Announced, Discovery, Hint, MayWrite, homie};
use crate::lexicon::Command;

/// `value * scale + offset`
pub type Conversion = (f64, f64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnnouncedCommand {
    pub command: Command,
    /// From the field's value to the one that is set, and from that to what is sent. Without them, both are the field's own number.
    pub conversions: Option<[Conversion; 2]>,
    /// What the field holds for off and for on, if that is not what is sent.
    pub states: Option<[String; 2]>,
    /// Only whole numbers are sent.
    pub is_whole: bool,
    /// It is the setpoint that its thermostat goes by.
    pub is_main: bool,
    /// Which setpoint it is, where its name need not say.
    pub role: Option<&'static str>,
    /// Why it cannot be used.
    pub fault: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "it is boxed as a whole")]
pub(super) enum Control {
    /// With whether its announcer may say where it goes.
    Command(AnnouncedCommand, bool),
    /// One of those that Homie 3 and 4 give on topics of their own.
    Attribute(homie::Attribute, String),
}

impl Control {
    pub(super) fn bytes(&self) -> usize {
        size_of::<Control>()
            + match self {
                Control::Attribute(_, text) => text.len(),
                Control::Command(AnnouncedCommand { command, states, .. }, _) => {
                    let Command { topic, payload, on, off, kind, .. } = command;
                    let texts = [payload, on, off, kind].into_iter().flatten().chain(states.iter().flatten());
                    texts.chain([topic]).map(String::len).sum()
                }
            }
    }
}

impl From<AnnouncedCommand> for Box<Control> {
    fn from(command: AnnouncedCommand) -> Box<Control> {
        Control::Command(command, false).into()
    }
}

impl Announced {
    /// It says nothing of how the field is read.
    pub(super) fn control(topic: String, path: String, control: Box<Control>) -> Announced {
        Announced {
            control: Some(control),
            is_only_control: true,
            ..Announced::field(topic, Some(path), Hint::default())
        }
    }

    /// Or a client could have the gateway write where it may not.
    pub(super) fn judge_command(&mut self, may_write: MayWrite<'_>) {
        if let Some(Control::Command(AnnouncedCommand { command, .. }, is_own)) = self.control.as_deref_mut()
        {
            let is_below = command.topic.strip_prefix(&self.topic).is_some_and(|rest| rest.starts_with('/'));
            *is_own = is_below || may_write(&command.topic);
        }
    }
}

impl Discovery {
    /// Where several announce one, the same wins in whatever order they have come.
    pub fn command(&self, topic: &str, path: &str) -> Option<AnnouncedCommand> {
        let controls = || {
            self.places(topic).filter_map(|(whose, position)| {
                let (one, _) = self.announcements.get(whose)?.get(*position)?;
                let is_of_field = one.topic == topic && one.path.as_deref() == Some(path);
                Some((whose, one.control.as_deref().filter(|_| is_of_field)?))
            })
        };
        let commands = controls().filter_map(|(whose, control)| {
            let Control::Command(command, is_own) = control else { return None };
            let is_allowed = *is_own || self.is_trusted(whose);
            let fault =
                command.fault.or((!is_allowed).then_some("its announcer may not write its command topic"));
            Some((whose, AnnouncedCommand { fault, ..command.clone() }))
        });
        let attribute = |wanted| {
            controls().find_map(|(_, control)| match control {
                Control::Attribute(which, text) if *which == wanted => Some(text.as_str()),
                _ => None,
            })
        };
        let best =
            commands.min_by_key(|(whose, command)| (command.fault.is_some(), !command.is_main, *whose));
        best.map(|(_, command)| command).or_else(|| {
            attribute(homie::Attribute::Settable)?;
            homie::command(topic, attribute(homie::Attribute::Datatype)?, attribute(homie::Attribute::Format))
        })
    }
}
