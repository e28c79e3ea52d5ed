//! wmbusmeters: one flat JSON object a telegram, with each unit at the end of its key.

use chrono::Timelike;

use super::{Device, Outbox, Sensed};

pub fn water(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    let total = out.reading("volume", sensed.volume, 3).trimmed();
    let rssi = out.reading("signal_strength", sensed.signal, 0);
    let (name, id, time) = (device.name, device.address(), sensed.time());
    let (date, hour, minute, second) = (time.date(), time.hour(), time.minute(), time.second());
    write!(out, r#"{{"_":"telegram","media":"water","meter":"apator162","name":"{name}","id":"{id:08}","#);
    write!(out, r#""total_m3":{total},"timestamp":"{date}T{hour:02}:{minute:02}:{second:02}Z","#);
    write!(out, r#""device":"im871a[00418273]","rssi_dbm":{rssi}}}"#);
    out.send(format_args!("wmbusmeters/{name}"));
}
