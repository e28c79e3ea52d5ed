//! Lists a payload's leaves, each with the names and units that the payload's structure gives it.

use std::rc::Rc;

use foldhash::HashMap;

use super::lwm2m;
use super::outline::{Class, Outline};
use crate::decode::{NodeId, Role};
use crate::device::{Quality, QualityFields};
use crate::lexicon::{Grammar, Lexicon, ShortKey};
use crate::split::ANY_KEY;

/// A longer string beside a value is not its name.
const MAX_LABEL_BYTES: usize = 160;
const MAX_SHARED_UNITS: usize = 16;
const MAX_QUALITY_FIELDS: usize = 3;

pub struct Field<'a> {
    pub node: NodeId,
    pub path: String,
    /// The keys from the top down to this leaf's own, without array indexes.
    pub keys: Vec<&'a str>,
    /// Where the leaf is one of a list of channels or phases: which, counted from 1.
    pub index: Option<usize>,
    /// What the record that this is the value of may be called, the likeliest first.
    pub labels: Vec<&'a str>,
    /// A unit stated for this very field.
    pub unit: Option<&'a str>,
    /// Units stated for whichever nearby fields they fit, the nearest last.
    pub shared_units: Rc<Vec<SharedUnit<'a>>>,
    /// SenML's base value.
    pub offset: f64,
    /// It is in one of a list's items, which are not parts of their own.
    pub is_listed: bool,
    /// The fields that say whether its value is good.
    pub quality: QualityFields,
}

#[derive(Clone)]
pub struct SharedUnit<'a> {
    /// `temp` for `TempUnit`; empty for `units`.
    pub subject: String,
    pub text: &'a str,
}

/// With `is_literal`, the paths of a part are those of the whole message, and so differ from one part to the next.
pub fn fields<'a>(outline: &Outline<'a>, lexicon: &Lexicon, is_literal: bool) -> Vec<Field<'a>> {
    let mut walker = Walker { outline, lexicon, grammar: &lexicon.grammar, is_literal, fields: Vec::new() };
    let root = Field {
        node: 0,
        path: String::new(),
        keys: Vec::new(),
        index: None,
        labels: Vec::new(),
        unit: None,
        shared_units: Rc::default(),
        offset: 0.0,
        is_listed: false,
        quality: Vec::new(),
    };
    if !outline.is_empty() {
        walker.visit(root, None);
    }
    walker.fields
}

struct Walker<'w, 'a> {
    outline: &'w Outline<'a>,
    lexicon: &'w Lexicon,
    grammar: &'w Grammar,
    is_literal: bool,
    fields: Vec<Field<'a>>,
}

/// What SenML's base fields say of a record and of those after it.
#[derive(Default)]
struct Base<'a> {
    name: Option<&'a str>,
    unit: Option<&'a str>,
    value: f64,
}

impl<'a> Field<'a> {
    /// Whether only its topic names it.
    pub fn is_whole_payload(&self) -> bool {
        self.keys.iter().all(|key| *key == "value")
    }

    fn child(&self, node: NodeId, step: &str) -> Field<'a> {
        let path = if self.node == 0 { step.to_string() } else { format!("{}.{step}", self.path) };
        let (keys, shared_units) = (self.keys.clone(), self.shared_units.clone());
        Field {
            node,
            path,
            keys,
            index: None,
            labels: Vec::new(),
            unit: None,
            shared_units,
            offset: 0.0,
            is_listed: self.is_listed,
            quality: Vec::new(),
        }
    }
}

impl<'a> Walker<'_, 'a> {
    fn visit(&mut self, field: Field<'a>, in_list: Option<&mut Base<'a>>) {
        match self.outline.class(field.node) {
            Class::Object => self.visit_object(field, in_list),
            Class::Array => {
                let outline = self.outline;
                let mut base = Base { name: self.outer_base_name(field.node), ..Base::default() };
                let units = lwm2m::units(outline, field.node, base.name);
                let is_time =
                    |node: NodeId| outline.is_leaf(node) && outline.placing(node).role == Role::Time;
                let is_sample = outline.children(field.node).any(is_time);
                for (index, node) in
                    outline.children(field.node).enumerate().filter(|(_, node)| !is_time(*node))
                {
                    let is_part = outline.placing(node).has_step;
                    let step = if is_part && self.is_literal {
                        outline.step(node).into()
                    } else {
                        index.to_string()
                    };
                    let item = Field {
                        index: (!is_part && !is_sample).then_some(index + 1),
                        unit: units.get(&node).copied().or(field.unit),
                        labels: field.labels.clone(),
                        is_listed: field.is_listed || !is_part,
                        quality: field.quality.clone(),
                        ..field.child(node, &step)
                    };
                    self.visit(item, Some(&mut base));
                }
            }
            _ => self.fields.push(field),
        }
    }

    fn visit_object(&mut self, mut object: Field<'a>, in_list: Option<&mut Base<'a>>) {
        let (outline, keys) = (self.outline, &self.grammar.keys);
        let members: Vec<NodeId> = outline.children(object.node).collect();
        let is_value = |node: NodeId| keys.value.has(outline.key(node));
        let is_record = members.iter().any(|&node| is_value(node));
        let mut labels = Vec::new();
        if is_record || members.iter().any(|&node| self.is_series(node)) {
            labels = self.labels(&members, in_list.is_some());
        }
        let has = |key: &str| members.iter().any(|&node| outline.key(node) == key);
        let quality =
            |&node: &NodeId| Some((node, Quality::of(outline.key(node), is_record, has, self.lexicon)?));
        let quality: QualityFields = members.iter().filter_map(quality).take(MAX_QUALITY_FIELDS).collect();
        let own_quality = self.own_quality(&members);
        // The `params` of a JSON-RPC request are settings. Those of a device's notification are its readings.
        let is_notification = ["src", "dst", "method"].into_iter().all(has) && !has("id");
        let mut no_base = Base::default();
        let base = in_list.map_or(&mut no_base, |base| self.update_base(base, &members));
        let units = self.units(&members);
        for (subject, text) in &units {
            if object.shared_units.len() < MAX_SHARED_UNITS {
                Rc::make_mut(&mut object.shared_units).push(SharedUnit { subject: subject.clone(), text });
            }
        }
        let units: HashMap<String, &str> = units.into_iter().collect();
        let is_one_of_many = members.len() > 1;
        for &node in &members {
            let key = outline.key(node);
            let mut member = object.child(node, if self.is_literal { outline.step(node) } else { key });
            if is_value(node) || outline.is_leaf(node) || self.lexicon.devices.keys.wrappers.has(key) {
                member.quality.extend(quality.iter().chain(&object.quality).take(MAX_QUALITY_FIELDS));
            }
            member.quality.extend(ShortKey::new(key).and_then(|key| own_quality.get(key.as_str())));
            member.unit = ShortKey::new(key)
                .and_then(|key| units.get(key.as_str()).copied())
                .filter(|_| !key.is_empty());
            if is_value(node) || keys.like_value.has(key) && outline.is_leaf(node) {
                member.unit = member.unit.or(units.get("").copied()).or(base.unit).or(object.unit);
            }
            if self.is_series(node) {
                member.unit = member.unit.or(units.get("").copied());
                member.labels.extend(&labels);
                self.visit(member, None);
                continue;
            } else if key == ANY_KEY && outline.placing(node).has_step || is_notification && key == "params" {
                self.visit(member, None);
                continue;
            } else if is_value(node) && outline.is_leaf(node) {
                member.labels.extend(labels.iter().chain(&base.name).chain(&object.labels));
                member.offset = base.value;
            } else if is_value(node) {
                member.keys.extend(labels.first());
            }
            // A lone `v` is as likely volts; with a name or a unit beside it, it is a value.
            let is_sample = members.len() == 3 && !quality.is_empty() && has("ts");
            let is_described = member.unit.is_some() || !member.labels.is_empty() || is_sample;
            member.keys.push(match key {
                "V" if !is_described && !object.keys.is_empty() && is_one_of_many => "volts",
                _ if is_value(node) && (is_described || !object.keys.is_empty()) => "value",
                _ => key,
            });
            self.visit(member, None);
        }
    }

    /// LwM2M 1.0 has its records in a list `e`, and their base name beside that.
    fn outer_base_name(&self, list: NodeId) -> Option<&'a str> {
        let outline = self.outline;
        let object = outline.parent(list).filter(|_| outline.key(list) == "e")?;
        outline.text(outline.children(object).find(|node| outline.key(*node) == "bn")?)
    }

    /// Whether it is a list of samples of the value that its object names.
    fn is_series(&self, node: NodeId) -> bool {
        let outline = self.outline;
        let is_sample = |item: NodeId| {
            let (keys, members) =
                (&self.grammar.keys, || outline.children(item).map(|member| outline.key(member)));
            let is_named = members().any(|key| keys.name.has(key) || keys.name_in_lists.has(key));
            let has_value = members().any(|key| keys.value.has(key)) && !is_named;
            outline.placing(item).has_step && (has_value || !matches!(outline.class(item), Class::Object))
        };
        matches!(outline.class(node), Class::Array)
            && self.lexicon.devices.keys.series.has(outline.key(node))
            && outline.children(node).next().is_some_and(is_sample)
    }

    /// Flags such as `temperature_valid`, by the key that each is for.
    fn own_quality(&self, members: &[NodeId]) -> HashMap<String, (NodeId, Quality)> {
        let own = |&node: &NodeId| {
            let key = ShortKey::new(self.outline.key(node))?;
            let endings =
                [("isvalid", Quality::Valid), ("valid", Quality::Valid), ("quality", Quality::Words)];
            endings.iter().find_map(|(ending, quality)| {
                Some((key.as_str().strip_suffix(ending)?.into(), (node, *quality)))
            })
        };
        members.iter().filter_map(own).collect()
    }

    fn short_text(&self, node: NodeId) -> Option<&'a str> {
        let is_text = matches!(self.outline.class(node), Class::Text | Class::State)
            // LwM2M names a resource by a number.
            || self.outline.key(node) == "n" && matches!(self.outline.class(node), Class::Number) && self.has_base(node);
        is_text.then(|| self.outline.text(node)).flatten().filter(|text| text.len() <= MAX_LABEL_BYTES)
    }

    /// Whether it is in a list that has a SenML base name from its start.
    fn has_base(&self, node: NodeId) -> bool {
        let outline = self.outline;
        let Some(list) = outline.parent(node).and_then(|item| outline.parent(item)) else { return false };
        let has_own = |first| outline.children(first).any(|member| outline.key(member) == "bn");
        outline.children(list).next().is_some_and(has_own) || self.outer_base_name(list).is_some()
    }

    fn labels(&self, members: &[NodeId], in_list: bool) -> Vec<&'a str> {
        let keys = &self.grammar.keys;
        let rank = |key: &str| {
            keys.name.rank(key).or_else(|| {
                Some(keys.name.iter().count() + keys.name_in_lists.rank(key).filter(|_| in_list)?)
            })
        };
        let mut ranked: Vec<(usize, NodeId)> =
            members.iter().filter_map(|&node| Some((rank(self.outline.key(node))?, node))).collect();
        ranked.retain(|(_, node)| self.outline.placing(*node).role != Role::Device);
        tiny_sort::stable::sort(&mut ranked);
        ranked.into_iter().filter_map(|(_, node)| self.short_text(node)).take(3).collect()
    }

    fn update_base<'b>(&self, base: &'b mut Base<'a>, members: &[NodeId]) -> &'b mut Base<'a> {
        for &node in members {
            match self.outline.key(node) {
                "bn" => base.name = self.short_text(node),
                "bu" => base.unit = self.short_text(node),
                "bv" => base.value = self.outline.number(node).map_or(0.0, |number| number.as_f64()),
                _ => {}
            }
        }
        base
    }

    /// The units that an object states, each with the key that it is for: `unit`, `battery_unit`, `units: {temp: F}`.
    fn units(&self, members: &[NodeId]) -> Vec<(String, &'a str)> {
        let keys = &self.grammar.keys;
        let mut units = Vec::new();
        for &node in members {
            let Some(key) = ShortKey::new(self.outline.key(node)) else { continue };
            let key = key.as_str();
            if !keys.unit.has(key) {
                let subject = keys
                    .unit_suffix
                    .iter()
                    .find_map(|suffix| key.strip_suffix(suffix.as_str()))
                    .or_else(|| key.strip_prefix("unit"));
                units.extend(subject.and_then(|subject| Some((subject.to_string(), self.short_text(node)?))));
            } else if self.outline.is_leaf(node) {
                units.extend(self.short_text(node).map(|text| (String::new(), text)));
            } else {
                let entry = |node| {
                    Some((
                        ShortKey::new(self.outline.key(node))?.as_str().to_string(),
                        self.short_text(node)?,
                    ))
                };
                units.extend(self.outline.children(node).filter_map(entry));
            }
        }
        units
    }
}
