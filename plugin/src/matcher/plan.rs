//! Which terms bind to a shape.
//!
//! Most terms bind alike for all devices of a model, and are bound once for them all. Only a term that the site may
//! answer, or that has a word to look for in the topic, is bound for each device. A new term is added to a plan when
//! that is next used.

use std::sync::Arc;

use super::binding::Binding;
use super::scores::Themes;
use super::{Matcher, TermKey};
use crate::cache::{Cache, exact_capacity};
use crate::lexicon::Lexicon;
use crate::resolve::Shape;

#[derive(Clone)]
pub struct Plan {
    model: Arc<ModelPlan>,
    /// `None` if no term depends on the device.
    device: Option<Arc<DevicePlan>>,
}

struct ModelPlan {
    bindings: Vec<(TermKey, Binding)>,
    /// The oldest first.
    by_device: Vec<DeviceTerm>,
    themes: Arc<Themes>,
    /// The newest term that was considered.
    serial: u64,
}

#[derive(Clone)]
struct DeviceTerm {
    key: TermKey,
    serial: u64,
    /// What it binds among the message's fields, unless that depends on the topic.
    of_fields: Option<Binding>,
}

struct DevicePlan {
    bindings: Vec<(TermKey, Binding)>,
    /// The newest term that was considered.
    serial: u64,
}

/// Both kinds are in one cache, since a site may need mostly the one or mostly the other.
pub struct Plans {
    cache: Cache<Key, Cached>,
    pub misses: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Model(u64),
    Shape(u64),
}

enum Cached {
    Model(Arc<ModelPlan>),
    Device(Arc<DevicePlan>),
}

impl Plans {
    pub fn new(bytes: usize) -> Plans {
        Plans { cache: Cache::new(bytes), misses: 0 }
    }

    pub fn clear(&mut self) {
        self.cache.clear();
    }

    fn of_model(&self, shape: &Shape) -> Option<&Arc<ModelPlan>> {
        let Cached::Model(plan) = self.cache.get(&Key::Model(shape.model.id))? else { return None };
        Some(plan)
    }

    fn of_device(&self, shape: &Shape) -> Option<&Arc<DevicePlan>> {
        let Cached::Device(plan) = self.cache.get(&Key::Shape(shape.id))? else { return None };
        Some(plan)
    }

    fn insert(&mut self, key: Key, plan: Cached, bytes: usize) {
        self.misses += 1;
        self.cache.insert(key, plan, bytes);
    }
}

impl Plan {
    pub(super) fn bindings(&self) -> impl Iterator<Item = &(TermKey, Binding)> {
        self.model.bindings.iter().chain(self.of_device())
    }

    /// By its position in [`Self::bindings`].
    pub(super) fn binding(&self, position: usize) -> &Binding {
        let shared = &self.model.bindings;
        &shared.get(position).unwrap_or_else(|| &self.of_device()[position - shared.len()]).1
    }

    fn of_device(&self) -> &[(TermKey, Binding)] {
        self.device.as_ref().map_or(&[], |device| &device.bindings)
    }

    pub fn themes(&self) -> &Themes {
        &self.model.themes
    }
}

fn bytes(bindings: &[(TermKey, Binding)]) -> usize {
    size_of_val(bindings) + bindings.iter().map(|(_, binding)| binding.heap_bytes()).sum::<usize>()
}

impl Matcher {
    /// Whether every term has been bound to this shape.
    pub fn has_plan(&self, shape: &Shape) -> bool {
        self.current_model_plan(shape).is_some_and(|model| {
            model.by_device.last().is_none_or(|newest| self.current_device_plan(shape, newest).is_some())
        })
    }

    fn current_model_plan(&self, shape: &Shape) -> Option<&Arc<ModelPlan>> {
        self.plans.of_model(shape).filter(|plan| plan.serial == self.serial)
    }

    fn current_device_plan(&self, shape: &Shape, newest: &DeviceTerm) -> Option<&Arc<DevicePlan>> {
        self.plans.of_device(shape).filter(|plan| plan.serial >= newest.serial)
    }

    /// Starts on a new message of this shape.
    pub fn begin(&mut self, shape: &Shape, lexicon: &Lexicon) -> Plan {
        let model =
            self.current_model_plan(shape).cloned().unwrap_or_else(|| self.plan_model(shape, lexicon));
        let device = model.by_device.last().map(|newest| {
            let current = self.current_device_plan(shape, newest).cloned();
            current.unwrap_or_else(|| self.plan_device(shape, &model, lexicon))
        });
        let plan = Plan { model, device };
        self.resume(&plan);
        plan
    }

    /// Turns to another message whose plan has been made, such as another part of the same one.
    pub fn resume(&self, plan: &Plan) {
        let number = self.message_number.get() + 1;
        self.message_number.set(number);
        for (position, (key, _)) in plan.bindings().enumerate() {
            if let Some(term) = self.terms.get(*key) {
                term.bound.set((number, position));
            }
        }
    }

    fn still_standing(&self, bindings: &[(TermKey, Binding)]) -> Vec<(TermKey, Binding)> {
        bindings.iter().filter(|(key, _)| self.terms.get(*key).is_some()).cloned().collect()
    }

    #[cold]
    fn plan_model(&mut self, shape: &Shape, lexicon: &Lexicon) -> Arc<ModelPlan> {
        let (mut bindings, mut by_device, themes, serial) = match self.plans.of_model(shape) {
            Some(older) => {
                let standing = older.by_device.iter().filter(|term| self.terms.get(term.key).is_some());
                (
                    self.still_standing(&older.bindings),
                    standing.cloned().collect(),
                    older.themes.clone(),
                    older.serial,
                )
            }
            None => (Vec::new(), Vec::new(), self.scores.themes(shape.tags()), 0),
        };
        let target = self.target(shape, &themes, lexicon);
        for (&serial, &key) in self.terms_by_serial.range(serial + 1..) {
            let term = &self.terms[key].term;
            if term.depends_on_topic(shape.readings()) {
                by_device.push(DeviceTerm { key, serial, of_fields: None });
                continue;
            }
            let binding = Binding::of_fields(term, target);
            if binding.is_weak() && self.enricher.may_answer(term, target) {
                by_device.push(DeviceTerm { key, serial, of_fields: Some(binding) });
            } else if !binding.is_empty() {
                bindings.push((key, binding));
            }
        }
        let of_fields = by_device.iter().filter_map(|term| term.of_fields.as_ref()).map(Binding::heap_bytes);
        let size =
            size_of::<ModelPlan>() + bytes(&bindings) + size_of_val(&*by_device) + of_fields.sum::<usize>();
        let (bindings, by_device) = (exact_capacity(bindings), exact_capacity(by_device));
        let plan = Arc::new(ModelPlan { bindings, by_device, themes, serial: self.serial });
        self.plans.insert(Key::Model(shape.model.id), Cached::Model(plan.clone()), size);
        plan
    }

    #[cold]
    fn plan_device(&mut self, shape: &Shape, model: &ModelPlan, lexicon: &Lexicon) -> Arc<DevicePlan> {
        let (mut bindings, serial) = match self.plans.of_device(shape) {
            Some(older) => (self.still_standing(&older.bindings), older.serial),
            None => (Vec::new(), 0),
        };
        let target = self.target(shape, &model.themes, lexicon);
        for DeviceTerm { key, of_fields, .. } in model.by_device.iter().filter(|term| term.serial > serial) {
            let Some(term) = self.terms.get(*key).map(|shared| &shared.term) else { continue };
            let of_fields = of_fields.clone().unwrap_or_else(|| Binding::of_fields(term, target));
            let binding = of_fields.or_site(term, target);
            if !binding.is_empty() {
                bindings.push((*key, binding));
            }
        }
        let size = size_of::<DevicePlan>() + bytes(&bindings);
        let plan = Arc::new(DevicePlan { bindings: exact_capacity(bindings), serial: model.serial });
        self.plans.insert(Key::Shape(shape.id), Cached::Device(plan.clone()), size);
        plan
    }
}
