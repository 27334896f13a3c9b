//! What server-side apply does to an object's values.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

use crate::shape::Parts;
use crate::{FieldSet, Shape};

/// Refuses a configuration whose list items cannot be told apart. The error is a path and a complaint.
pub(crate) fn check(config: &Value, shape: Shape) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for (step, inner, value) in shape.divide(config) {
        if step == "k:{}" {
            let keys: Vec<_> = shape.keys().into_iter().map(|(key, _)| key).collect();
            return Err(format!(": an item omits its key ({})", keys.join(", ")));
        }
        let place = || step.strip_prefix("f:").map_or_else(|| format!("[{}]", &step[2..]), |name| format!(".{name}"));
        check(value, inner).map_err(|rest| format!("{}{rest}", place()))?;
        if let Some(step) = seen.replace(step) {
            return Err(format!(": duplicate entries for key {}", &step[2..]));
        }
    }
    Ok(())
}

/// Lays `config` over `live`.
pub(crate) fn merge(live: &mut Value, config: &Value, shape: Shape) {
    match (shape.parts(config), live, config) {
        (Parts::Fields, Value::Object(live), Value::Object(config)) => {
            for (name, value) in config {
                merge(live.entry(name).or_insert(Value::Null), value, shape.child(name));
            }
        }
        (Parts::Items, Value::Array(live), Value::Array(config)) => {
            *live = merge_items(std::mem::take(live), config, shape)
        }
        // Null states no opinion on the parts, which others may own.
        (Parts::Fields | Parts::Items, _, Value::Null) => {}
        (_, live, config) => *live = config.clone(),
    }
}

/// The configuration's items come in its order. Others' items keep their places among them.
fn merge_items(live: Vec<Value>, config: &[Value], shape: Shape) -> Vec<Value> {
    let mut waiting: VecDeque<_> = config.iter().map(|item| (shape.step_to(item), item)).collect();
    let stated: BTreeSet<_> = waiting.iter().map(|(step, _)| step.clone()).collect();
    let mut shared = BTreeMap::new();
    let places: Vec<Option<Value>> = (live.into_iter())
        .map(|item| match shape.step_to(&item) {
            step if stated.contains(&step) => shared.insert(step, item).and(None),
            _ => Some(item),
        })
        .collect();

    let mut merged = Vec::new();
    for place in places {
        if let Some(foreign) = place {
            merged.push(foreign);
            continue;
        }
        // A shared item's place takes the next shared item, and the new ones before it.
        while let Some((step, item)) = waiting.pop_front() {
            let Some(mut existing) = shared.remove(&step) else {
                merged.push(item.clone());
                continue;
            };
            merge(&mut existing, item, shape.item());
            merged.push(existing);
            break;
        }
    }
    merged.extend(waiting.into_iter().map(|(_, item)| item.clone()));
    merged
}

/// Removes what was applied `before`, unless somebody still `wants` it.
pub(crate) fn prune(value: &mut Value, shape: Shape, before: &FieldSet, wants: &FieldSet) {
    let stays =
        |step: &str, value: &mut Value, inner: Shape| match (before.children.get(step), wants.children.get(step)) {
            (None, _) => true,
            (Some(before), None) if !before.member && !shape.declares(step) => {
                prune(value, inner, before, &FieldSet::default());
                true
            }
            (Some(_), None) => false,
            (Some(before), Some(wants)) if before.member && !wants.member && !shape.declares(step) => false,
            (Some(before), Some(wants)) => {
                prune(value, inner, before, wants);
                true
            }
        };
    match (shape.parts(value), value) {
        (Parts::Fields, Value::Object(fields)) => {
            fields.retain(|name, value| stays(&format!("f:{name}"), value, shape.child(name)));
        }
        (Parts::Items, Value::Array(items)) => items.retain_mut(|item| stays(&shape.step_to(item), item, shape.item())),
        _ => {}
    }
}
