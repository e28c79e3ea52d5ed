//! `format=readings`: a message's points with their meaning and context, for another gateway.

use std::sync::Arc;

use flate2::{Compress, Compression, FlushCompress, Status};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::to_json;
use crate::decode::MAX_NODES;
use crate::decode::relayed::{DICTIONARY, MAX_BYTES, VALUES, VERSION};
use crate::resolve::{DeviceDescription, PointDescription};

/// The most points that one part can have.
pub const MAX_POINTS: usize = MAX_NODES - VALUES - 1;
/// Parts and samples beyond this go into a further payload, since brokers limit theirs.
const USUAL_BYTES: usize = 96 << 10;

/// One part of a message.
#[derive(Clone)]
pub struct Snapshot {
    pub device: Arc<DeviceDescription>,
    pub points: Arc<[PointDescription]>,
    pub online: Option<bool>,
    pub sample: Sample,
}

#[derive(Clone, Serialize)]
pub struct Sample {
    /// A will has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// By the gateway's clock, where the device has stated the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<Timestamp>,
    /// One for each point, in the unit that it was sent in.
    pub values: Vec<Value>,
}

#[derive(Serialize)]
struct Part<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    received: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    online: Option<bool>,
    device: &'a DeviceDescription,
    points: Vec<PointDescription>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<&'a Sample>,
}

impl Snapshot {
    pub fn is_like(&self, other: &Snapshot) -> bool {
        (self.online, &self.device, &self.points) == (other.online, &other.device, &other.points)
    }

    fn part(&self, earlier: &[&Snapshot]) -> Vec<u8> {
        let (&Sample { time, received, ref values }, mut points) = (&self.sample, self.points.to_vec());
        points.iter_mut().zip(values).for_each(|(point, value)| point.value = value.clone());
        let earlier = earlier.iter().map(|one| &one.sample).collect();
        to_json(&Part { time, received, online: self.online, device: &self.device, points, earlier })
    }
}

/// One payload, unless they are too many for one. Samples of one device, the oldest first, share their description.
pub fn encode(topic: &str, snapshots: &[Snapshot]) -> Vec<Vec<u8>> {
    let mut runs: Vec<Vec<&Snapshot>> = Vec::new();
    let mut latest = foldhash::HashMap::<&str, usize>::default();
    for snapshot in snapshots {
        match latest.get(&*snapshot.device.id).filter(|at| runs[**at][0].is_like(snapshot)) {
            Some(at) => runs[*at].push(snapshot),
            None => {
                latest.insert(&snapshot.device.id, runs.len());
                runs.push(vec![snapshot]);
            }
        }
    }
    let head = format!(r#"{{"tildemq":"{VERSION}","topic":{},"parts":["#, Value::from(topic));
    let (mut payloads, mut room) = (Vec::<Vec<u8>>::new(), (0, 0));
    for run in runs {
        let alone = run[0].part(&[]);
        // What each sample takes at the other gateway, in nodes and in bytes.
        let (nodes, bytes) = (VALUES + run[0].points.len(), alone.len() + topic.len());
        for samples in run.chunks(((MAX_NODES - 1) / nodes).min(MAX_BYTES / bytes).max(1)) {
            let (last, earlier) = samples.split_last().expect("no chunk is empty");
            let part = if run.len() == 1 { alone.clone() } else { last.part(earlier) };
            let needed = (nodes * samples.len(), bytes * samples.len());
            let fits = |payload: &&mut Vec<u8>| {
                needed.0 <= room.0 && needed.1 <= room.1 && payload.len() + part.len() <= USUAL_BYTES
            };
            match payloads.last_mut().filter(fits) {
                Some(payload) => payload.extend([&b","[..], &part].concat()),
                None => {
                    payloads.push([head.as_bytes(), &part].concat());
                    room = (MAX_NODES - 1, MAX_BYTES);
                }
            }
            room = (room.0.saturating_sub(needed.0), room.1.saturating_sub(needed.1));
        }
    }
    payloads.iter_mut().for_each(|payload| payload.extend(b"]}"));
    payloads
}

/// Keeps its tables from one payload to the next.
pub struct Compressor(Compress);

impl Default for Compressor {
    fn default() -> Compressor {
        Compressor(Compress::new(Compression::best(), true))
    }
}

impl Compressor {
    /// The payload itself, if it would get no shorter.
    pub fn compress(&mut self, payload: Vec<u8>) -> Vec<u8> {
        let mut compressed = Vec::with_capacity(payload.len());
        self.0.reset();
        let outcome = self.0.set_dictionary(DICTIONARY);
        let outcome =
            outcome.and_then(|_| self.0.compress_vec(&payload, &mut compressed, FlushCompress::Finish));
        if matches!(outcome, Ok(Status::StreamEnd)) { compressed } else { payload }
    }
}
