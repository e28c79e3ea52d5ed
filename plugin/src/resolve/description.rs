//! What `format=readings` says of a device and its points. Other releases read it, so a key may be added, with a
//! default, and no more.

use serde::{Deserialize, Serialize};

use super::Resolved;
use super::confidence::{Confidence, Doubt};
use super::decoding::Decoding;
use super::names::Names;
use super::qualifiers::{QualifierDescription, Qualifiers, is_default};
use super::reading::{Reading, View, Why};
use super::unit::UnitFrom;
use crate::decode::NodeId;
use crate::device::{Channel, PointKey};
use crate::lexicon::{Lexicon, Quantity, Range};
use crate::site::{FactDescription, Name, Supply};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceDescription {
    pub id: String,
    /// Where it is not the topic.
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub site: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Vec<FactDescription>,
    #[serde(skip_serializing_if = "is_default")]
    pub meters: Option<Supply>,
    /// The other devices that its availability speaks for.
    #[serde(skip_serializing_if = "is_default")]
    pub speaks_for: Vec<String>,
    /// It is the gateway itself, whose availability speaks for all.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: bool,
    /// Its samples come in lists, as stored ones do.
    #[serde(skip_serializing_if = "is_default")]
    pub listed: bool,
    /// Tells apart the places of one device on one topic.
    #[serde(skip_serializing_if = "is_default")]
    pub key: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PointDescription {
    pub point: String,
    #[serde(skip_serializing_if = "is_default")]
    pub quantity: Option<String>,
    pub value: serde_json::Value,
    #[serde(skip_serializing_if = "is_default")]
    pub unit: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    unit_from: Option<UnitFrom>,
    /// The scale and the offset that the value has had applied, by which a correction is told from a meter's step.
    #[serde(skip_serializing_if = "is_default")]
    scaled: Option<(f64, f64)>,
    #[serde(skip_serializing_if = "is_default")]
    confidence: Option<f64>,
    /// For other readers. A gateway reads `qualifiers` and `words`.
    #[serde(skip_serializing_if = "is_default")]
    pub role: String,
    #[serde(skip_serializing_if = "is_default")]
    qualifiers: Vec<QualifierDescription>,
    #[serde(skip_serializing_if = "is_default")]
    words: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    channel: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    plant: bool,
    /// These two are left out where the point's name gives them.
    #[serde(skip_serializing_if = "is_default")]
    path: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    parent: String,
    #[serde(skip_serializing_if = "is_default")]
    also: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    view: View,
    #[serde(skip_serializing_if = "is_default")]
    setting: bool,
    #[serde(skip_serializing_if = "is_default")]
    echo: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub shared: bool,
    #[serde(skip_serializing_if = "is_default")]
    inverted: bool,
    /// It is known to be no measurement.
    #[serde(skip_serializing_if = "is_default")]
    dismissed: bool,
    /// The hashes of the point, its channel and its flow, where its name does not give them.
    #[serde(skip_serializing_if = "is_default")]
    key: Option<(u64, u32, u32, u64)>,
    /// It is a field such as `room`, which goes with any of the points.
    #[serde(skip)]
    pub is_place: bool,
    /// Each of its values is news, even a repeat.
    #[serde(skip)]
    pub is_event: bool,
}

impl DeviceDescription {
    pub fn longest_text(&self) -> usize {
        let texts = [&self.id].into_iter().chain(&self.source).chain(&self.name).chain(&self.site);
        texts
            .map(String::len)
            .chain(self.context.iter().map(FactDescription::longest_text))
            .max()
            .unwrap_or(0)
    }
}

impl PointDescription {
    /// Of a field that has no quantity.
    pub fn field(name: &str) -> PointDescription {
        PointDescription { point: name.into(), dismissed: true, ..PointDescription::default() }
    }

    pub fn new(reading: &Reading, point: String, message: Resolved<'_>) -> PointDescription {
        let (lexicon, scope, own) = (message.lexicon, &message.shape.identity.scope, &reading.point);
        let (Reading { names, qualifiers, .. }, channel) = (reading, scope.channel.and(own.channel));
        let mut description = PointDescription {
            quantity: reading.quantity.as_ref().map(|quantity| quantity.name.clone()),
            value: serde_json::Value::Null,
            unit: reading.sent_in().map(|unit| unit.symbol.clone()),
            unit_from: reading.unit.as_ref().map(|(_, from)| *from),
            confidence: Some(reading.confidence.chance()).filter(|chance| *chance < 1.0),
            scaled: reading.decoding.of_register(),
            role: qualifiers.words(true, lexicon).join(" "),
            qualifiers: qualifiers.describe(lexicon),
            words: qualifiers.others.clone(),
            channel: qualifiers.channel,
            plant: qualifiers.is_on_plant,
            path: Some(reading.path.to_string()).filter(|path| *path != point.replace('/', ".")),
            name: Some(names.own.to_string()).filter(|name| name != last_step(&point)),
            parent: names.parent.to_string(),
            also: names.besides(&reading.path),
            view: reading.view,
            setting: reading.is_setting,
            echo: reading.is_echo,
            shared: reading.is_shared,
            inverted: reading.decoding.inverted && reading.quantity.as_ref().is_some_and(|one| one.is_flag),
            dismissed: reading.quantity.is_none() && reading.why != Why::UnknownName,
            key: None,
            is_event: reading.quantity.is_none() && lexicon.devices.points.events.has(&names.own),
            is_place: reading.quantity.is_none() && Name::new(&names.own).place.is_some(),
            point,
        };
        let key = (message.point(reading), channel.family, channel.number, scope.flow.wrapping_add(own.flow));
        description.key = Some(key).filter(|key| *key != description.key(qualifiers, lexicon));
        description
    }

    fn key(&self, qualifiers: &Qualifiers, lexicon: &Lexicon) -> (u64, u32, u32, u64) {
        self.key.unwrap_or_else(|| {
            let PointKey { id, channel, flow, .. } =
                PointKey::of(self.point.split('/').map(|step| (step, false)), lexicon);
            (id, channel.family, channel.number, flow.wrapping_add(qualifiers.digest()))
        })
    }

    /// A quantity that only the other gateway's config has is a field of that name here.
    pub fn read(mut self, node: NodeId, lexicon: &Lexicon) -> Reading {
        let unit = self.unit.as_deref().and_then(|symbol| lexicon.units.parse(symbol));
        let fits =
            |quantity: &&Quantity| unit.is_none_or(|unit| quantity.unit.is_none() || quantity.fits(unit));
        let quantity = self.quantity.as_deref().and_then(|name| lexicon.quantity(name)).filter(fits);
        let is_flag = quantity.is_some_and(|quantity| quantity.is_flag);
        let mut qualifiers = Qualifiers::default();
        (qualifiers.channel, qualifiers.is_on_plant) = (self.channel, self.plant);
        qualifiers.others = std::mem::take(&mut self.words);
        self.qualifiers.iter().for_each(|one| qualifiers.add_described(one, lexicon));
        let (id, family, number, flow) = self.key(&qualifiers, lexicon);
        let path = self.path.unwrap_or_else(|| self.point.replace('/', "."));
        let is_foreign = self.quantity.is_some() && quantity.is_none();
        self.also.extend(self.quantity.filter(|_| is_foreign));
        let name = self.name.as_deref().unwrap_or(last_step(&self.point));
        // A number whose unit is unknown here must not pass for one in the usual unit.
        let has_wrong_unit = self.unit.is_some() && unit.is_none();
        Reading {
            node,
            names: Names::described(name, &self.parent, &path, &self.also),
            path: path.into(),
            quantity: quantity.cloned(),
            unit: unit.map(|unit| (unit.clone(), self.unit_from.unwrap_or(UnitFrom::Payload))),
            qualifiers,
            confidence: self
                .confidence
                .map_or(Confidence::CERTAIN, |one| Confidence::new(one as f32, Doubt::Relayed)),
            view: self.view,
            is_corrected: false,
            is_setting: self.setting,
            is_echo: self.echo,
            is_shared: self.shared,
            point: PointKey {
                name: self.point.into(),
                id,
                channel: Channel { family, number },
                flow,
                is_regular: quantity.is_some_and(|quantity| lexicon.is_regular(quantity)),
            },
            // The other gateway has checked the value, and turned a truth round. The two inversions undo each other.
            decoding: Decoding {
                ordinary: (!is_flag && !has_wrong_unit).then_some(Range(f64::MIN, f64::MAX)),
                inverted: is_flag && self.inverted,
                always_inverted: is_flag && self.inverted,
                has_wrong_unit,
                prescaled: self.scaled.filter(|(scale, _)| scale.is_normal()).map(Box::new),
                ..Decoding::default()
            },
            why: if quantity.is_some() || self.dismissed { Why::Relayed } else { Why::UnknownName },
            command: None,
            context: None,
        }
    }
}

fn last_step(point: &str) -> &str {
    point.rsplit('/').next().unwrap_or_default()
}
