//! The caller's buffer, and the writer that fills it with a payload and its ground truth together.

use core::fmt::{self, Write};

use heapless::{String, Vec};

use super::decimal::Decimal;

/// One reading that a payload states.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Truth {
    /// The gateway's name for the quantity, such as `temperature` or `battery_level`.
    pub quantity: &'static str,
    /// The stated value, after the device's rounding, in the quantity's own unit. True and open are 1.
    pub value: f64,
    /// Whether this is the temperature of the device's own chip.
    pub internal: bool,
    /// Which of the devices behind a hub it is from, counted from 1. The sender itself is 0.
    pub member: u8,
    /// Which phase it is of, counted from 1. A total, or a reading of no phase, is 0. A heating circuit's
    /// supply is 1, and its return 2.
    pub channel: u8,
    /// How many milliseconds before the message it was measured.
    pub age_millis: u32,
}

impl Truth {
    /// Of the sender as a whole, at the time of sending.
    const PLAIN: Self =
        Self { quantity: "", value: 0.0, internal: false, member: 0, channel: 0, age_millis: 0 };
}

/// Room for one MQTT message: 128 bytes of topic and 1,536 of payload.
#[derive(Clone, Debug, Default)]
pub struct Message {
    topic: String<128>,
    payload: Vec<u8, 1536>,
    retain: bool,
    truth: Vec<Truth, 12>,
}

impl Message {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The payload.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Whether the broker should retain it.
    pub fn retain(&self) -> bool {
        self.retain
    }

    /// The readings that the payload states.
    pub fn truth(&self) -> &[Truth] {
        &self.truth
    }

    fn clear(&mut self) {
        self.topic.clear();
        self.payload.clear();
        self.truth.clear();
    }
}

/// Why a device could not write its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteError {
    /// The device's name is empty, or a name holds a character that would need escaping.
    BadName,
    /// A message did not fit. Neither it nor any after it was sent.
    TooLong,
}

impl fmt::Display for WriteError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::BadName => {
                "a device needs a name, and names hold only ASCII letters, digits, spaces, - and _"
            }
            Self::TooLong => "the topic or payload does not fit the buffer: use shorter names",
        })
    }
}

impl core::error::Error for WriteError {}

/// Remembers an overflow until `finish`, so that vendor code reads like the payloads that it writes.
pub(super) struct Outbox<'a> {
    message: &'a mut Message,
    send: &'a mut dyn FnMut(&Message),
    overflowed: bool,
    /// Whose the next readings are, and of when, until the message is sent.
    next: Truth,
}

impl<'a> Outbox<'a> {
    pub fn new(message: &'a mut Message, send: &'a mut dyn FnMut(&Message)) -> Self {
        message.clear();
        Self { message, send, overflowed: false, next: Truth::PLAIN }
    }

    pub fn of_member(&mut self, member: u8) {
        self.next.member = member;
    }

    pub fn of_channel(&mut self, channel: u8) {
        self.next.channel = channel;
    }

    pub fn aged(&mut self, millis: u32) {
        self.next.age_millis = millis;
    }

    /// Rounds a reading that is sent in its quantity's own unit, and records it.
    pub fn reading(&mut self, quantity: &'static str, value: f64, places: u32) -> Decimal {
        let stated = Decimal::new(value, places);
        self.record(quantity, stated.value());
        stated
    }

    /// The same, for a reading sent in thousandths of that unit (mV, Wh).
    pub fn thousandths(&mut self, quantity: &'static str, value: f64, places: u32) -> Decimal {
        let stated = Decimal::new(value * 1000.0, places);
        self.record(quantity, stated.scaled(1.0, 1000.0));
        stated
    }

    /// The same, for a temperature sent in °F.
    pub fn fahrenheit(&mut self, quantity: &'static str, celsius: f64, places: u32) -> Decimal {
        let stated = Decimal::fahrenheit(celsius, places);
        self.record(quantity, stated.to_celsius());
        stated
    }

    /// The same, for the device's own temperature.
    pub fn chip_temperature(&mut self, celsius: f64, places: u32) -> Decimal {
        let stated = Decimal::new(celsius, places);
        self.record_chip_temperature(stated.value());
        stated
    }

    pub fn flag(&mut self, quantity: &'static str, value: bool) -> bool {
        self.record(quantity, f64::from(value));
        value
    }

    pub fn record(&mut self, quantity: &'static str, value: f64) {
        self.overflowed |= self.message.truth.push(Truth { quantity, value, ..self.next }).is_err();
    }

    pub fn record_chip_temperature(&mut self, value: f64) {
        let truth = Truth { quantity: "temperature", value, internal: true, ..self.next };
        self.overflowed |= self.message.truth.push(truth).is_err();
    }

    /// Appends to the payload; `write!` calls this.
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        self.overflowed |= self.message.payload.write_fmt(text).is_err();
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) {
        self.overflowed |= self.message.payload.extend_from_slice(bytes).is_err();
    }

    /// Sends what has been written and recorded, and starts the next message.
    pub fn send(&mut self, topic: fmt::Arguments) {
        self.dispatch(topic, false);
    }

    pub fn send_retained(&mut self, topic: fmt::Arguments) {
        self.dispatch(topic, true);
    }

    pub fn finish(self) -> Result<(), WriteError> {
        if self.overflowed { Err(WriteError::TooLong) } else { Ok(()) }
    }

    fn dispatch(&mut self, topic: fmt::Arguments, retain: bool) {
        self.overflowed |= self.message.topic.write_fmt(topic).is_err();
        self.message.retain = retain;
        if !self.overflowed {
            (self.send)(self.message);
        }
        self.message.clear();
        self.next = Truth::PLAIN;
    }
}
