//! How to get from what a device sent to a value: its scale, its polarity and what it can be.

use super::fields::Field;
use super::interpret::Advice;
use super::unit::{ChosenUnit, UnitFrom};
use crate::device::{Quality, QualityFields};
use crate::lexicon::{Quantity, Range};
use crate::number::Number;

#[derive(Default, PartialEq)]
pub struct Decoding {
    pub scale_and_offset: Option<(f64, f64)>,
    /// The device's true is the quantity's false.
    pub inverted: bool,
    /// The user said so, and so it holds for words such as `open` too.
    pub always_inverted: bool,
    /// What the device announced that it sends for false and for true.
    pub announced_truths: Option<Box<[String; 2]>>,
    /// In the device's unit.
    pub valid: Option<Range>,
    /// What the sensor reads after a reset, in the device's unit, and the key of its last good value within its shape.
    pub reset: Option<(f64, u64)>,
    pub has_wrong_unit: bool,
    pub unit_in_value: bool,
    pub quality: QualityFields,
}

impl Decoding {
    /// Takes the unit away where it becomes a scale, as a power factor's `%` does.
    pub fn new(
        field: &Field<'_>,
        advice: &Advice<'_>,
        quantity: Option<&Quantity>,
        is_named_inversely: bool,
        unit: &mut ChosenUnit,
    ) -> Decoding {
        let Advice { config, discovery, convention, .. } = advice;
        // A scale belongs with the unit that it leads to.
        let (scale, offset) = match unit.known.as_ref().map(|(_, from)| from) {
            _ if config.scale.is_some() || config.offset.is_some() => (config.scale, config.offset),
            Some(UnitFrom::Config | UnitFrom::Payload | UnitFrom::Site) => (None, None),
            Some(UnitFrom::Convention) => (convention.scale, convention.offset),
            _ => discovery.scale_and_offset.unzip(),
        };
        let percent = unit
            .known
            .take_if(|_| quantity.is_some_and(|quantity| quantity.is_fraction))
            .map_or(1.0, |(ratio, _)| ratio.size() / 100.0);
        let scale = scale.unwrap_or(1.0) * percent;
        let offset = offset.unwrap_or(0.0) * percent + field.offset * scale;
        let as_sent = |value: f64| match (quantity?.unit.as_ref(), &unit.known) {
            (Some(usual), Some((sent, _))) => Some(usual.convert(Number::Float(value), sent)?.as_f64()),
            _ => Some(value),
        };
        let is_announced = discovery.quantity.is_some() && config.invert.is_none();
        let is_inverted_by_name = convention.invert.unwrap_or(is_named_inversely);
        // Beside a pollutant, `"quality": "bad"` is about the air.
        let is_of_air = quantity.is_some_and(|quantity| quantity.tags.iter().any(|tag| tag == "air quality"));
        let is_value = quantity.is_some() || field.keys.last() == Some(&"value");
        let is_about_it = |(node, quality): &(_, Quality)| {
            is_value && *node != field.node && !(is_of_air && *quality == Quality::Words)
        };
        Decoding {
            scale_and_offset: (scale != 1.0 || offset != 0.0).then_some((scale, offset)),
            inverted: config.invert.is_none() && !is_announced && is_inverted_by_name,
            always_inverted: config.invert == Some(true),
            announced_truths: discovery
                .truths_for(quantity)
                .filter(|_| config.invert.is_none())
                .map(Box::new),
            valid: quantity
                .and_then(|quantity| quantity.valid)
                .and_then(|valid| Some(Range(as_sent(valid.0)?, as_sent(valid.1)?))),
            reset: quantity
                .and_then(|quantity| quantity.reset_value)
                .and_then(as_sent)
                .map(|value| (value, 0)),
            has_wrong_unit: unit.is_wrong,
            unit_in_value: unit.is_in_value,
            quality: field.quality.iter().copied().filter(is_about_it).collect(),
        }
    }
}
