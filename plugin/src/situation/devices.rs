//! The points of each device in a group.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::points::{Point, Points};

/// So many points take about as much memory as the rest of one device's state.
const POINTS_A_STATE: usize = 2;
const SAMPLES_A_STATE: usize = 16;

/// Sorted by device. None is empty.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<Point>")]
pub struct Devices {
    all: Vec<(Arc<str>, Points)>,
    weight: usize,
}

fn weight(points: &Points) -> usize {
    let samples = points.0.iter().filter_map(|point| point.trend.as_ref()).map(|trend| trend.samples());
    points.0.len().div_ceil(POINTS_A_STATE) + samples.sum::<usize>() / SAMPLES_A_STATE
}

impl From<Vec<Point>> for Devices {
    fn from(mut points: Vec<Point>) -> Devices {
        // Of two that have become one, the newer stays.
        tiny_sort::stable::sort_by(&mut points, |a, b| {
            (&a.record.device, a.key(), b.heard).cmp(&(&b.record.device, b.key(), a.heard))
        });
        points.dedup_by(|a, b| a.record.device == b.record.device && a.key() == b.key());
        let own = points.chunk_by(|a, b| a.record.device == b.record.device);
        let all: Vec<_> = own.map(|own| (own[0].record.device.clone(), Points(own.into()))).collect();
        Devices { weight: all.iter().map(|(_, points)| weight(points)).sum(), all }
    }
}

impl Devices {
    fn find(&self, device: &str) -> Result<usize, usize> {
        self.all.binary_search_by(|(own, _)| (**own).cmp(device))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn get(&self, device: &str) -> Option<&Points> {
        self.find(device).ok().map(|at| &self.all[at].1)
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.all.iter().map(|(device, _)| device)
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.all.iter().flat_map(|(_, points)| &points.0)
    }

    pub fn into_points(self) -> impl Iterator<Item = Point> {
        self.all.into_iter().flat_map(|(_, points)| points.0)
    }

    /// Lends a device's points, of which there may be none.
    pub fn change<T>(&mut self, device: &str, change: impl FnOnce(&mut Points) -> T) -> T {
        let (found, mut new) = (self.find(device), Points::default());
        let points = found.map_or(&mut new, |at| &mut self.all[at].1);
        let (before, outcome) = (weight(points), change(points));
        self.weight = self.weight + weight(points) - before;
        match (found, points.0.first().map(|first| &first.record.device)) {
            (Ok(at), None) => drop(self.all.remove(at)),
            (Err(at), Some(device)) => {
                let device = device.clone();
                self.all.reserve_exact(1 + self.all.len() / 8);
                self.all.insert(at, (device, new));
            }
            _ => {}
        }
        outcome
    }

    pub fn change_all(&mut self, mut change: impl FnMut(&str, &mut Points)) {
        self.all.retain_mut(|(device, points)| {
            change(device, points);
            !points.0.is_empty()
        });
        self.weight = self.all.iter().map(|(_, points)| weight(points)).sum();
    }
}

impl Serialize for Devices {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.points())
    }
}
