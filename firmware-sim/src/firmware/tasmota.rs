//! Tasmota: readings nested under each sensor's name, with the units beside them at the top.

use chrono::Timelike;

use super::decimal::Decimal;
use super::{Device, Outbox, Sensed};

pub fn announce(device: &Device, out: &mut Outbox) {
    write!(out, "Online");
    out.send_retained(format_args!("tele/{}/LWT", device.name));
}

pub fn climate(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    let temperature = out.reading("temperature", sensed.temperature, 1);
    let humidity = out.reading("humidity", sensed.humidity, 1);
    let dew_point = out.reading("dew_point", sensed.dew_point(), 1);
    let pressure = out.reading("pressure", sensed.pressure, 1);
    let chip = out.chip_temperature(sensed.chip_temperature, 1);
    open(sensed, out);
    write!(out, r#""BME280":{{"Temperature":{temperature},"Humidity":{humidity},"#);
    write!(out, r#""DewPoint":{dew_point},"Pressure":{pressure}}},"ESP32":{{"Temperature":{chip}}},"#);
    write!(out, r#""PressureUnit":"hPa","TempUnit":"C"}}"#);
    send(device, out);
}

pub fn climate_us(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    let temperature = out.fahrenheit("temperature", sensed.temperature, 1);
    let humidity = out.reading("humidity", sensed.humidity, 1);
    let dew_point = out.fahrenheit("dew_point", sensed.dew_point(), 1);
    open(sensed, out);
    write!(out, r#""AM2301":{{"Temperature":{temperature},"Humidity":{humidity},"#);
    write!(out, r#""DewPoint":{dew_point}}},"TempUnit":"F"}}"#);
    send(device, out);
}

/// It reports once a minute.
pub fn plug(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    energy(device, sensed, sensed.power / 60.0, out);
}

#[cfg(feature = "week")]
pub fn meter(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    energy(device, sensed, sensed.energy_since_report * 1000.0, out);
}

fn energy(device: &Device, sensed: &Sensed, watt_hours_since_report: f64, out: &mut Outbox) {
    let total = out.reading("energy", sensed.energy, 3);
    let yesterday = out.reading("energy", sensed.energy_yesterday, 3);
    let today = out.reading("energy", sensed.energy_today, 3);
    let period = Decimal::new(watt_hours_since_report, 0);
    let power = out.reading("power", sensed.power, 0);
    let apparent = out.reading("apparent_power", sensed.apparent_power(), 0);
    let reactive = out.reading("reactive_power", sensed.reactive_power(), 0);
    let factor = out.reading("power_factor", sensed.power_factor, 2);
    let voltage = out.reading("voltage", sensed.voltage, 0);
    let current = out.reading("current", sensed.current(), 3);
    open(sensed, out);
    write!(out, r#""ENERGY":{{"TotalStartTime":"2025-09-15T10:12:41","Total":{total},"#);
    write!(out, r#""Yesterday":{yesterday},"Today":{today},"Period":{period},"#);
    write!(out, r#""Power":{power},"ApparentPower":{apparent},"ReactivePower":{reactive},"#);
    write!(out, r#""Factor":{factor},"Voltage":{voltage},"Current":{current}}}}}"#);
    send(device, out);
}

#[cfg(feature = "week")]
pub fn heating_circuit(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    open(sensed, out);
    // `DS18Alias` puts a name in the place of `DS18B20-1`.
    for (channel, alias, celsius) in
        [(1, "Supply", sensed.supply_temperature), (2, "Return", sensed.return_temperature)]
    {
        out.of_channel(channel);
        let (address, temperature) = (device.address(), out.reading("temperature", celsius, 1));
        write!(out, r#""{alias}":{{"Id":"3C01{address:06X}{channel:02X}","Temperature":{temperature}}},"#);
    }
    write!(out, r#""TempUnit":"C"}}"#);
    send(device, out);
}

/// Three Zigbee sensors, each under its short address. The first two share a message.
pub fn zigbee_bridge(device: &Device, sensed: &Sensed, out: &mut Outbox) {
    for members in [&[1, 2][..], &[3]] {
        write!(out, r#"{{"ZbReceived":"#);
        for (position, &member) in members.iter().enumerate() {
            out.of_member(member);
            let address = (device.address() + 0x3D5B * u32::from(member)) % 0xFFF0 + 1;
            let temperature = out.reading("temperature", sensed.temperature - 1.5 * f64::from(member), 2);
            let humidity = out.reading("humidity", sensed.humidity + f64::from(member), 2);
            let link = out.reading("signal_quality", 2.0 * (sensed.signal + 110.0), 0);
            let before = if position == 0 { '{' } else { ',' };
            write!(
                out,
                r#"{before}"0x{address:04X}":{{"Device":"0x{address:04X}","Temperature":{temperature},"#
            );
            write!(out, r#""Humidity":{humidity},"Endpoint":1,"LinkQuality":{link}}}"#);
        }
        write!(out, "}}}}");
        send(device, out);
    }
}

fn open(sensed: &Sensed, out: &mut Outbox) {
    let time = sensed.time();
    let (date, hour, minute, second) = (time.date(), time.hour(), time.minute(), time.second());
    write!(out, r#"{{"Time":"{date}T{hour:02}:{minute:02}:{second:02}","#);
}

fn send(device: &Device, out: &mut Outbox) {
    out.send(format_args!("tele/{}/SENSOR", device.name));
}
