//! Strategic merge patch: a JSON merge patch that also merges lists, and takes directives that start with `$`.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::Shape;

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    #[error("a strategic merge patch must be an object")]
    NotAnObject,
    #[error("unknown patch type: {0}")]
    UnknownDirective(Value),
    #[error("{0} must be a list")]
    NotAList(String),
    #[error("{0} does not contain declared merge key: {1}")]
    NoMergeKey(Value, &'static str),
    #[error("the patch sets {0:?}, which {RETAIN_KEYS} does not list")]
    NotRetained(String),
    #[error("the patch's items of {0:?} do not follow its {SET_ORDER}{0}")]
    OutOfOrder(String),
}

type Result<T = ()> = std::result::Result<T, PatchError>;

pub fn strategic_merge(target: &mut Value, patch: &Value, shape: Shape) -> Result {
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    merge_fields(&mut fields, patch.as_object().ok_or(PatchError::NotAnObject)?, shape)?;
    *target = Value::Object(fields);
    Ok(())
}

fn merge_fields(target: &mut Map<String, Value>, patch: &Map<String, Value>, shape: Shape) -> Result {
    match patch.get(PATCH) {
        None => {}
        Some(directive) if directive == "replace" => target.clear(),
        Some(directive) if directive == "delete" => {
            target.clear();
            return Ok(());
        }
        Some(other) => return Err(PatchError::UnknownDirective(other.clone())),
    }
    let is_directive =
        |name: &str| [PATCH, RETAIN_KEYS, SET_ORDER, DELETE_VALUES].iter().any(|start| name.starts_with(start));
    let changes = || patch.iter().filter(|(name, _)| !is_directive(name));

    if let Some(retained) = directive_list(patch, RETAIN_KEYS)? {
        let retained: HashSet<_> = retained.iter().filter_map(Value::as_str).collect();
        let is_retained = |name: &str| retained.contains(name);
        if let Some((name, _)) = changes().find(|(name, value)| !value.is_null() && !is_retained(name)) {
            return Err(PatchError::NotRetained(name.clone()));
        }
        target.retain(|name, _| is_retained(name));
    }
    for name in patch.keys() {
        if let Some(Value::Array(items)) = name.strip_prefix(DELETE_VALUES).and_then(|list| target.get_mut(list)) {
            let unwanted: HashSet<_> = directive_list(patch, name)?.into_iter().flatten().collect();
            items.retain(|item| !unwanted.contains(item));
        } else if let Some(list) = name.strip_prefix(SET_ORDER).filter(|list| !patch.contains_key(*list))
            && let Some(Value::Array(items)) = target.get_mut(list)
        {
            merge_items(list, items, &[], directive_list(patch, name)?, shape.child(list))?;
        }
    }
    for (name, change) in changes() {
        let inner = shape.child(name);
        if change.is_null() || (change[PATCH] == "delete" && !target.contains_key(name)) {
            target.remove(name);
            continue;
        }
        let slot = target.entry(name).or_insert(Value::Null);
        match change {
            Value::Object(_) => {
                if inner.has_strategy("replace") {
                    slot.take();
                }
                strategic_merge(slot, change, inner)?;
            }
            Value::Array(changes) if inner.has_strategy("merge") => {
                let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
                merge_items(name, &mut items, changes, directive_list(patch, &format!("{SET_ORDER}{name}"))?, inner)?;
                *slot = Value::Array(items);
            }
            _ => *slot = change.clone(),
        }
    }
    Ok(())
}

fn directive_list<'a>(patch: &'a Map<String, Value>, name: &str) -> Result<Option<&'a [Value]>> {
    let list =
        |value: &'a Value| value.as_array().map(Vec::as_slice).ok_or_else(|| PatchError::NotAList(name.to_owned()));
    patch.get(name).map(list).transpose()
}

/// What tells an item from the others: its merge key, or in a list of scalars, itself.
fn identity<'v>(item: &'v Value, shape: Shape) -> Result<&'v Value> {
    shape.merge_key().map_or(Ok(item), |key| item.get(key).ok_or_else(|| PatchError::NoMergeKey(item.clone(), key)))
}

/// Where each identity first stands.
fn ranks<'a>(items: impl IntoIterator<Item = &'a Value>, shape: Shape) -> Result<HashMap<Value, usize>> {
    let mut ranks = HashMap::new();
    for (rank, item) in items.into_iter().enumerate() {
        ranks.entry(identity(item, shape)?.clone()).or_insert(rank);
    }
    Ok(ranks)
}

fn merge_items(name: &str, items: &mut Vec<Value>, patch: &[Value], order: Option<&[Value]>, shape: Shape) -> Result {
    let (directives, changes): (Vec<_>, Vec<_>) = patch.iter().partition(|item| item.get(PATCH).is_some());
    if let Some(odd) = directives.iter().map(|item| &item[PATCH]).find(|&word| word != "delete" && word != "replace") {
        return Err(PatchError::UnknownDirective(odd.clone()));
    }
    if directives.iter().any(|item| item[PATCH] == "replace") {
        items.clear();
    }
    let deleted = ranks(directives.into_iter().filter(|item| item[PATCH] == "delete"), shape)?;
    items.retain(|item| !identity(item, shape).is_ok_and(|identity| deleted.contains_key(identity)));

    let stored = ranks(&*items, shape)?;
    let wanted = match order {
        Some(order) => ranks(order, shape)?,
        None => ranks(changes.iter().copied(), shape)?,
    };
    let (mut places, mut last) = (stored.clone(), 0);
    for change in changes {
        let identity = identity(change, shape)?;
        if order.is_some() {
            let rank = wanted.get(identity).filter(|&&rank| rank >= last);
            last = *rank.ok_or_else(|| PatchError::OutOfOrder(name.to_owned()))?;
        }
        let place = *places.entry(identity.clone()).or_insert_with(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        match change {
            Value::Object(_) => strategic_merge(&mut items[place], change, shape.item())?,
            _ => items[place] = change.clone(),
        }
    }

    // A key that the patch gave as null is gone by now.
    let rank =
        |ranks: &HashMap<Value, usize>, item: &Value| ranks.get(identity(item, shape).unwrap_or(&Value::Null)).copied();
    let (mut named, unnamed): (Vec<_>, Vec<_>) = items.drain(..).partition(|item| rank(&wanted, item).is_some());
    named.sort_by_key(|item| rank(&wanted, item));
    // An item that the patch does not name stays ahead of the named ones that it was ahead of.
    let mut unnamed = unnamed.into_iter().peekable();
    for item in named {
        items.extend(std::iter::from_fn(|| unnamed.next_if(|other| rank(&stored, other) < rank(&stored, &item))));
        items.push(item);
    }
    items.extend(unnamed);
    Ok(())
}

#[cfg(test)]
mod tests;
