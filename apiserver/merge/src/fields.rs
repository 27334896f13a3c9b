//! A set of paths into an object, as a tree.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::Shape;

/// A step is `f:NAME` for a field, `k:{KEYS}` for an item of a keyed list, or `v:VALUE` for an item of a set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet {
    /// Whether the path that ends here is in the set.
    pub(crate) member: bool,
    /// None of these is empty.
    pub(crate) children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub(crate) const LEAF: Self = Self { member: true, children: BTreeMap::new() };

    /// The set of one path, such as `["spec", "replicas"]`.
    pub fn path(names: &[&str]) -> Self {
        names.iter().rev().fold(Self::LEAF, |below, name| Self {
            member: false,
            children: BTreeMap::from([(format!("f:{name}"), below)]),
        })
    }

    /// The paths that an applied configuration has an opinion on.
    pub(crate) fn stated_by(value: &Value, shape: Shape) -> Self {
        let children: BTreeMap<_, _> = (shape.divide(value).into_iter())
            .map(|(step, inner, value)| {
                let mut below = Self::stated_by(value, inner);
                // To name an item or a map's key is to want it there. A struct's field is there anyway.
                below.member |= !shape.declares(&step);
                (step, below)
            })
            .filter(|(_, below)| !below.is_empty())
            .collect();
        let is_empty_list = value.is_array() && shape.parts(value) == crate::shape::Parts::Items;
        Self { member: children.is_empty() && !is_empty_list, children }
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(crate) fn attach(&mut self, step: &str, below: Self) {
        if !below.is_empty() {
            self.children.entry(step.to_owned()).or_default().add(&below);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, below) in &other.children {
            self.children.entry(step.clone()).or_default().add(below);
        }
    }

    pub fn remove(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, below| {
            if let Some(other) = other.children.get(step) {
                below.remove(other);
            }
            !below.is_empty()
        });
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let shared =
            |(step, below): (&String, &Self)| Some((step.clone(), below.shared_with(other.children.get(step)?)));
        let children = self.children.iter().filter_map(shared).filter(|(_, below)| !below.is_empty()).collect();
        Self { member: self.member && other.member, children }
    }

    /// Reads `fieldsV1`.
    pub(crate) fn from_value(value: &Value) -> Option<Self> {
        let steps = value.as_object()?;
        let mut set = Self { member: steps.is_empty() || steps.contains_key("."), children: BTreeMap::new() };
        for (step, below) in steps.iter().filter(|(step, _)| *step != ".") {
            set.children.insert(step.clone(), Self::from_value(below)?);
        }
        Some(set)
    }

    pub fn to_value(&self) -> Value {
        let itself = (self.member && !self.children.is_empty()).then(|| (".".to_owned(), Map::new().into()));
        let children = self.children.iter().map(|(step, below)| (step.clone(), below.to_value()));
        Value::Object(itself.into_iter().chain(children).collect())
    }

    /// Each path as clients show it: `.spec.containers[name="web"].image`.
    pub(crate) fn paths(&self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.member.then(String::new));
        for (step, below) in &self.children {
            let step = spell(step);
            paths.extend(below.paths().iter().map(|rest| format!("{step}{rest}")));
        }
        paths
    }
}

fn spell(step: &str) -> String {
    match step.split_once(':') {
        Some(("k", keys)) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            format!("[{}]", keys.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
        }
        Some(("v", value)) => format!("[={value}]"),
        Some((_, name)) => format!(".{name}"),
        None => step.to_owned(),
    }
}
