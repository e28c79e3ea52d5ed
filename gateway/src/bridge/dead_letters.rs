//! Keeps the messages that the other broker or a store will never take, as a capture in the data folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::broker::BridgeHandle;
use crate::store::records::Message;

/// A file of this size takes the place of the one before it.
const FILE_BYTES: u64 = 1 << 20;
/// How much of a topic, and of a payload that cannot be kept, goes to the log.
const LOGGED_BYTES: usize = 300;

/// Keeps a message and logs it. If it cannot be kept the spool still goes on, as that may be what has filled the disk.
pub async fn set_aside(handle: &BridgeHandle, folder: Option<&Path>, message: &Message, reason: &str) {
    let outcome =
        match folder.map(|folder| folder.join(format!("rejected-{}.jsonl", handle.name.replace(':', ".")))) {
            Some(path) => keep(path, line(message, reason)).await,
            None => Err("there is no data folder".into()),
        };
    let topic = &message.topic[..message.topic.floor_char_boundary(LOGGED_BYTES)];
    let place = match outcome {
        Ok(path) => format!("it is kept in {}", path.display()),
        Err(cause) => {
            let start = String::from_utf8_lossy(&message.payload[..message.payload.len().min(LOGGED_BYTES)]);
            format!("it is not kept, as {cause}; its payload starts {start:?}")
        }
    };
    handle.warn_set_aside(&message.topic, format_args!("topic {topic:?}: {reason}; {place}"));
}

async fn keep(path: PathBuf, line: String) -> Result<PathBuf, String> {
    let write = move || match append(&path, &line) {
        Ok(()) => Ok(path),
        Err(error) => Err(format!("{} cannot be written ({error})", path.display())),
    };
    tokio::task::spawn_blocking(write).await.map_err(|error| error.to_string())?
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() >= FILE_BYTES) {
        fs::rename(path, path.with_extension("1.jsonl"))?;
    }
    let mut options = File::options();
    // It holds messages that the access rules may forbid.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.create(true).append(true).open(path)?;
    let length = file.metadata()?.len();
    // Half a line would spoil the next one too.
    file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(length)))
}

/// With the keys of `mosquitto_sub -F %j`.
fn line(message: &Message, reason: &str) -> String {
    let mut line = json!({
        "tst": jiff::Timestamp::now().to_string(),
        "topic": message.topic,
        "qos": message.qos,
        "retain": u8::from(message.retain),
        "reason": reason,
    });
    match std::str::from_utf8(&message.payload) {
        Ok(text) => line["payload"] = text.into(),
        Err(_) => line["payload_hex"] = hex::encode(&message.payload).into(),
    }
    let pairs: Vec<_> = message.user_properties.iter().map(|(name, value)| json!({name: value})).collect();
    for (key, value) in [
        ("content-type", message.content_type.clone().map(Value::from)),
        ("response-topic", message.response_topic.clone().map(Value::from)),
        ("correlation-data-hex", message.correlation_data.as_ref().map(|data| hex::encode(data).into())),
        ("user-properties", (!pairs.is_empty()).then(|| pairs.into())),
    ] {
        if let Some(value) = value {
            line["properties"][key] = value;
        }
    }
    format!("{line}\n")
}
