//! How to get from what a device sent to a value: its scale, its polarity and what it can be.

use super::fields::Field;
use super::interpret::Advice;
use super::unit::{ChosenUnit, UnitFrom};
use crate::device::{Quality, QualityFields};
use crate::lexicon::{FieldRule, Lexicon, Quantity, Range};
use crate::number::Number;

#[derive(Default, PartialEq)]
pub struct Decoding {
    pub scale_and_offset: Option<(f64, f64)>,
    /// Those that another gateway has applied already.
    pub prescaled: Option<Box<(f64, f64)>>,
    /// The device's true is the quantity's false.
    pub inverted: bool,
    /// The user said so, and so it holds for words such as `open` too.
    pub always_inverted: bool,
    /// Few readings have any.
    pub stated: Option<Box<StatedValues>>,
    /// In the device's unit.
    pub valid: Option<Range>,
    /// Numbers that are delivered as they are sent, with no check left to make.
    pub ordinary: Option<Range>,
    /// What the sensor reads after a reset, in the device's unit, and the key of its last good value within its shape.
    pub reset: Option<(f64, u64)>,
    pub has_wrong_unit: bool,
    pub unit_in_value: bool,
    pub quality: QualityFields,
}

/// What an announcement or a rule says that particular values mean.
#[derive(Default, PartialEq)]
pub struct StatedValues {
    /// What is sent for false and for true. `*` is anything else.
    pub truths: [Vec<String>; 2],
    /// A rule has listed both, so that no other word is one.
    pub is_closed: bool,
    pub errors: Vec<f64>,
}

impl StatedValues {
    fn new(advice: &Advice<'_>, quantity: Option<&Quantity>) -> Option<Box<StatedValues>> {
        let Advice { config, discovery, convention, .. } = advice;
        let lists = |rule: &&FieldRule| rule.r#true.len() + rule.r#false.len() > 0;
        let announced = discovery.truths_for(quantity).filter(|_| config.invert.is_none());
        let rule =
            Some(config).filter(lists).or(Some(convention).filter(lists).filter(|_| announced.is_none()));
        let ruled = rule.map(|rule| [rule.r#false.clone(), rule.r#true.clone()]);
        let stated = StatedValues {
            is_closed: ruled.as_ref().is_some_and(|both| both.iter().all(|list| !list.is_empty())),
            truths: ruled.or(announced.map(|both| both.map(|one| vec![one]))).unwrap_or_default(),
            errors: [&config.errors[..], &convention.errors].concat(),
        };
        (stated != StatedValues::default()).then(|| stated.into())
    }
}

impl Decoding {
    /// Takes the unit away where it becomes a scale, as a power factor's `%` does.
    pub fn new(
        field: &Field<'_>,
        advice: &Advice<'_>,
        quantity: Option<&Quantity>,
        is_named_inversely: bool,
        unit: &mut ChosenUnit,
        lexicon: &Lexicon,
    ) -> Decoding {
        let Advice { config, discovery, convention, .. } = advice;
        // A scale belongs with the unit that it leads to.
        let (scale, offset) = match unit.known.as_ref().map(|(_, from)| from) {
            _ if config.scale.is_some() || config.offset.is_some() => (config.scale, config.offset),
            Some(UnitFrom::Config | UnitFrom::Payload | UnitFrom::Site) => (None, None),
            Some(UnitFrom::Convention | UnitFrom::Profile) => (convention.scale, convention.offset),
            Some(UnitFrom::Discovery) => discovery.scale_and_offset.unzip(),
            _ if discovery.scale_and_offset.is_some() => discovery.scale_and_offset.unzip(),
            _ => (convention.scale.or(unit.scale), convention.offset),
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
        let is_inverted_by_name = convention.invert.unwrap_or(is_named_inversely && advice.profile.is_none());
        // Beside a pollutant, `"quality": "bad"` is about the air.
        let is_of_air = quantity.is_some_and(|quantity| quantity.tags.iter().any(|tag| tag == "air quality"));
        let is_value = quantity.is_some() || field.keys.last() == Some(&"value");
        let is_about_it = |(node, quality): &(_, Quality)| {
            is_value && *node != field.node && !(is_of_air && *quality == Quality::Words)
        };
        let decoding = Decoding {
            ordinary: None,
            prescaled: None,
            scale_and_offset: (scale != 1.0 || offset != 0.0).then_some((scale, offset)),
            inverted: config.invert.is_none() && !is_announced && is_inverted_by_name,
            always_inverted: config.invert == Some(true),
            stated: StatedValues::new(advice, quantity),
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
        };
        Decoding { ordinary: decoding.ordinary(quantity, lexicon), ..decoding }
    }

    /// The scale and the offset between a register and its value, whoever applies them.
    pub fn of_register(&self) -> Option<(f64, f64)> {
        self.scale_and_offset.or(self.prescaled.as_deref().copied())
    }

    /// The valid numbers around 0, up to the nearest that a sensor sends when it fails or is reset.
    fn ordinary(&self, quantity: Option<&Quantity>, lexicon: &Lexicon) -> Option<Range> {
        let is_plain = self.scale_and_offset.is_none() && self.quality.is_empty();
        if !is_plain || self.has_wrong_unit || quantity.is_some_and(|quantity| quantity.is_flag) {
            return None;
        }
        let errors = quantity
            .iter()
            .flat_map(|quantity| quantity.errors.iter().chain(&lexicon.grammar.errors.numbers));
        let errors = errors.chain(self.stated.iter().flat_map(|stated| &stated.errors));
        let errors = errors.chain(self.reset.iter().map(|(value, _)| value));
        Some(errors.fold(self.valid.unwrap_or(Range(f64::MIN, f64::MAX)), |Range(low, high), error| {
            if *error < 0.0 {
                Range(low.max(error.next_up()), high)
            } else {
                Range(low, high.min(error.next_down()))
            }
        }))
    }
}
