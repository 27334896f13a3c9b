//! Which paths differ between two versions of an object.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::shape::Parts;
use crate::{FieldSet, Shape};

#[derive(Default)]
pub(crate) struct Difference {
    /// Added, or given another value.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

pub(crate) fn compare(old: Option<&Value>, new: Option<&Value>, shape: Shape) -> Difference {
    let mut difference = Difference::default();
    if old == new {
        return difference;
    }
    difference.removed.member = new.is_none();
    difference.changed.member = old.is_none() || new.is_some_and(|new| shape.parts(new) == Parts::Whole);

    let mut parts: BTreeMap<String, (Shape, [Option<&Value>; 2])> = BTreeMap::new();
    for (side, version) in [old, new].into_iter().enumerate() {
        for (step, inner, value) in version.map(|version| shape.divide(version)).unwrap_or_default() {
            parts.entry(step).or_insert((inner, [None; 2])).1[side] = Some(value);
        }
    }
    for (step, (inner, [old, new])) in parts {
        let below = compare(old, new, inner);
        if !below.changed.is_empty() {
            difference.changed.children.insert(step.clone(), below.changed);
        }
        difference.removed.attach(&step, below.removed);
    }
    difference
}
