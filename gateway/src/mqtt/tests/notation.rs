//! Packets as text, so that a test reads as a conversation. It is written from the standard, apart from the codec.
//!
//! A packet is its type, its fields, and then flags and `name=value` properties. `-` is an empty string, `[100]` is a
//! hundred bytes, and `RAW c0 00` is any bytes.
//!
//! | From a client | From the server |
//! |---|---|
//! | `CONNECT id level=4 resume keep_alive=5 user=u will=topic will.qos=1` | `CONNACK present`, `CONNACK 0x87` |
//! | `PUBLISH topic payload qos=1 id=7 retain dup` | The same |
//! | `PUBACK 7 0x80`, `PUBREC`, `PUBREL`, `PUBCOMP` | The same |
//! | `SUBSCRIBE a,b qos=1 no_local as_published handling=2`, `UNSUBSCRIBE a,b` | `SUBACK 0x01,0x87`, `UNSUBACK 0x00` |
//! | `PINGREQ`, `DISCONNECT 0x04` | `PINGRESP`, `DISCONNECT 0x8e` |

#[derive(Clone, Copy)]
enum Value {
    /// Of so many bytes.
    Number(usize),
    Variable,
    Text,
    /// As `name:value`.
    Pair,
}

const PROPERTIES: [(&str, u8, Value); 18] = [
    ("utf8", 0x01, Value::Number(1)),
    ("expiry", 0x02, Value::Number(4)),
    ("type", 0x03, Value::Text),
    ("response", 0x08, Value::Text),
    ("correlation", 0x09, Value::Text),
    ("subscription", 0x0b, Value::Variable),
    ("session_expiry", 0x11, Value::Number(4)),
    ("assigned", 0x12, Value::Text),
    ("server_keep_alive", 0x13, Value::Number(2)),
    ("auth", 0x15, Value::Text),
    ("problems", 0x17, Value::Number(1)),
    ("delay", 0x18, Value::Number(4)),
    ("reason", 0x1f, Value::Text),
    ("receive_max", 0x21, Value::Number(2)),
    ("alias_max", 0x22, Value::Number(2)),
    ("alias", 0x23, Value::Number(2)),
    ("property", 0x26, Value::Pair),
    ("max_packet", 0x27, Value::Number(4)),
];

const TYPES: [&str; 16] = [
    "RAW",
    "CONNECT",
    "CONNACK",
    "PUBLISH",
    "PUBACK",
    "PUBREC",
    "PUBREL",
    "PUBCOMP",
    "SUBSCRIBE",
    "SUBACK",
    "UNSUBSCRIBE",
    "UNSUBACK",
    "PINGREQ",
    "PINGRESP",
    "DISCONNECT",
    "AUTH",
];

struct Words<'a>(Vec<&'a str>);

impl Words<'_> {
    fn value(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn number(&self, name: &str, default: u16) -> u16 {
        self.value(name).map_or(default, |value| value.parse().unwrap())
    }

    fn flag(&self, name: &str) -> u8 {
        self.0[1..].contains(&name).into()
    }

    fn code(&self) -> u8 {
        self.0.iter().find_map(|word| u8::from_str_radix(word.strip_prefix("0x")?, 16).ok()).unwrap_or(0)
    }

    /// Those whose names have this prefix. Nothing before MQTT 5.
    fn properties(&self, prefix: &str, is_v5: bool) -> Vec<u8> {
        let mut all = Vec::new();
        for (name, value) in self.0.iter().filter_map(|word| word.strip_prefix(prefix)?.split_once('=')) {
            let Some((_, id, kind)) = PROPERTIES.iter().find(|(own, ..)| *own == name) else { continue };
            all.push(*id);
            all.extend(match kind {
                Value::Number(bytes) => value.parse::<u32>().unwrap().to_be_bytes()[4 - bytes..].to_vec(),
                Value::Variable => variable(value.parse().unwrap()),
                Value::Text => string(value),
                Value::Pair => value.split(':').flat_map(string).collect(),
            });
        }
        if is_v5 { [variable(all.len()), all].concat() } else { Vec::new() }
    }
}

fn bytes(word: &str) -> Vec<u8> {
    match word.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(length) => vec![b'x'; length.parse().unwrap()],
        None if word == "-" => Vec::new(),
        None => word.into(),
    }
}

fn string(word: &str) -> Vec<u8> {
    let bytes = bytes(word);
    [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), &*bytes].concat()
}

fn variable(number: usize) -> Vec<u8> {
    if number < 0x80 {
        vec![number as u8]
    } else {
        [vec![number as u8 | 0x80], variable(number >> 7)].concat()
    }
}

/// Whether a CONNECT is one of MQTT 5.
pub fn is_v5(connect: &str) -> bool {
    Words(connect.split(' ').collect()).number("level", 5) & 0x7f == 5
}

pub fn encode(packet: &str, is_v5: bool) -> Vec<u8> {
    let words = Words(packet.split(' ').collect());
    let (properties, qos) = (words.properties("", is_v5), words.number("qos", 0) as u8);
    let id = words.number("id", 1).to_be_bytes().to_vec();
    let (flags, body) = match words.0[0] {
        "RAW" => return words.0[1..].iter().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect(),
        "CONNECT" => (0, connect(&words, is_v5)),
        "PUBLISH" => {
            let id = if qos == 0 { Vec::new() } else { id };
            let flags = words.flag("dup") << 3 | qos << 1 | words.flag("retain");
            (flags, [string(words.0[1]), id, properties, bytes(words.0[2])].concat())
        }
        "SUBSCRIBE" | "UNSUBSCRIBE" => {
            let handling = words.number("handling", 0) as u8;
            let options = qos | words.flag("no_local") << 2 | words.flag("as_published") << 3 | handling << 4;
            let options = if words.0[0] == "SUBSCRIBE" { vec![options] } else { Vec::new() };
            let filters = words.0[1].split(',').flat_map(|filter| [string(filter), options.clone()].concat());
            (2, [id, properties, filters.collect()].concat())
        }
        "PINGREQ" | "PINGRESP" => (0, Vec::new()),
        name => {
            let id = words.0.get(1).and_then(|id| id.parse::<u16>().ok()).map(u16::to_be_bytes);
            let code = is_v5.then(|| words.code());
            (2 * u8::from(name == "PUBREL"), id.into_iter().flatten().chain(code).chain(properties).collect())
        }
    };
    let kind = TYPES.iter().position(|name| *name == words.0[0]).expect(packet) as u8;
    [vec![kind << 4 | flags], variable(body.len()), body].concat()
}

fn connect(words: &Words<'_>, is_v5: bool) -> Vec<u8> {
    let level = words.number("level", 5) as u8;
    let name = words.value("protocol").unwrap_or(if level & 0x7f == 3 { "MQIsdp" } else { "MQTT" });
    let (mut flags, mut payload) = ((1 - words.flag("resume")) << 1, string(words.0[1]));
    if let Some(topic) = words.value("will") {
        flags |= 0x04 | (words.number("will.qos", 0) as u8) << 3 | words.flag("will.retain") << 5;
        let message = words.value("will.payload").unwrap_or("gone");
        payload.extend([words.properties("will.", is_v5), string(topic), string(message)].concat());
    }
    for (flag, name) in [(0x80, "user"), (0x40, "password")] {
        if let Some(value) = words.value(name) {
            flags |= flag;
            payload.extend(string(value));
        }
    }
    let keep_alive = words.number("keep_alive", 0).to_be_bytes().to_vec();
    [string(name), vec![level, flags], keep_alive, words.properties("", is_v5), payload].concat()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count).expect("a packet is cut short")
    }

    fn number(&mut self, bytes: usize) -> usize {
        self.take(bytes).iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    }

    fn variable(&mut self) -> usize {
        let digit = self.number(1);
        if digit < 0x80 { digit } else { digit & 0x7f | self.variable() << 7 }
    }

    fn string(&mut self) -> String {
        let length = self.number(2);
        word(self.take(length))
    }

    fn properties(&mut self, is_v5: bool) -> Vec<String> {
        let length = if is_v5 && !self.0.is_empty() { self.variable() } else { 0 };
        let (mut rest, mut all) = (Reader(self.take(length)), Vec::new());
        while !rest.0.is_empty() {
            let id = rest.number(1) as u8;
            let (name, _, kind) = PROPERTIES.iter().find(|(_, own, _)| *own == id).expect("a known property");
            let value = match kind {
                Value::Number(bytes) => rest.number(*bytes).to_string(),
                Value::Variable => rest.variable().to_string(),
                Value::Text => rest.string(),
                Value::Pair => format!("{}:{}", rest.string(), rest.string()),
            };
            all.push(format!("{name}={value}"));
        }
        all
    }

    /// Success is left out.
    fn code(&mut self) -> Option<String> {
        self.0.split_off_first().filter(|code| **code != 0).map(|code| format!("{code:#04x}"))
    }
}

fn word(bytes: &[u8]) -> String {
    match bytes {
        [] => "-".into(),
        [b'x', b'x', ..] if bytes.iter().all(|byte| *byte == b'x') => format!("[{}]", bytes.len()),
        _ => String::from_utf8_lossy(bytes).replace(' ', "_"),
    }
}

/// One whole packet of the server's.
pub fn decode(packet: &[u8], is_v5: bool) -> String {
    let (first, mut rest) = (packet[0], Reader(&packet[1..]));
    assert_eq!(rest.variable(), rest.0.len());
    let mut words = vec![TYPES[usize::from(first >> 4)].to_string()];
    match &*words[0] {
        "CONNACK" => {
            words.extend((rest.number(1) == 1).then(|| "present".into()));
            words.extend(rest.code());
        }
        "PUBLISH" => {
            let (topic, qos) = (rest.string(), first >> 1 & 3);
            let id = (qos > 0).then(|| format!("qos={qos} id={}", rest.number(2)));
            let properties = rest.properties(is_v5);
            words.extend([topic, word(rest.take(rest.0.len()))].into_iter().chain(id));
            words.extend((first & 1 != 0).then(|| "retain".into()));
            words.extend((first & 8 != 0).then(|| "dup".into()));
            words.extend(properties);
        }
        "SUBACK" | "UNSUBACK" => {
            rest.number(2);
            let properties = rest.properties(is_v5);
            let codes: Vec<_> = rest.take(rest.0.len()).iter().map(|code| format!("{code:#04x}")).collect();
            words.extend((!codes.is_empty()).then(|| codes.join(",")).into_iter().chain(properties));
        }
        "PINGRESP" | "DISCONNECT" => words.extend(rest.code()),
        _ => {
            words.push(rest.number(2).to_string());
            words.extend(rest.code());
        }
    }
    words.extend(rest.properties(is_v5));
    assert!(rest.0.is_empty(), "{words:?} has bytes left over");
    words.join(" ")
}
