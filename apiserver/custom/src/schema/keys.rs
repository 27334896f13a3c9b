//! What tells the items of a list apart, and what an embedded resource must be.

use std::collections::{HashMap, HashSet};

use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, names};
use keelson_kinds::{At, metadata};
use serde_json::Value;

use super::Node;

impl Node {
    fn key_of<'v>(&self, item: &'v Value) -> Vec<Option<&'v Value>> {
        match self.list_type() {
            "map" => self.own.x_kubernetes_list_map_keys.iter().map(|key| item.get(key)).collect(),
            _ => vec![Some(item)],
        }
    }

    /// Each item, with what it was before. Only the items of a list with keys have a past.
    pub(super) fn paired<'v>(
        &self,
        items: &'v [Value],
        old: Option<&'v Value>,
    ) -> impl Iterator<Item = (&'v Value, Option<&'v Value>)> {
        let before = old.and_then(Value::as_array).filter(|_| self.list_type() == "map").into_iter().flatten();
        let before: HashMap<_, _> = before.rev().map(|item| (self.key_of(item), item)).collect();
        items
            .iter()
            .map(move |item| (item, (!before.is_empty()).then(|| before.get(&self.key_of(item)).copied()).flatten()))
    }

    /// Calls `visit` for the value and for all in it that the schema describes.
    fn walk(&self, value: &Value, at: At<'_>, visit: &impl Fn(&Self, &Value, At<'_>)) {
        visit(self, value, at);
        match (value, &self.items) {
            (Value::Object(fields), _) => {
                for (name, value) in fields {
                    self.child(name).into_iter().for_each(|node| node.walk(value, self.step(&at, name), visit));
                }
            }
            (Value::Array(items), Some(node)) => at.each(items, |item, at| node.walk(item, at, visit)),
            _ => {}
        }
    }

    /// A map's key is written in brackets.
    pub(super) fn step<'a>(&self, at: &'a At<'_>, name: &'a str) -> At<'a> {
        if self.properties.contains_key(name) { at.field(name) } else { at.key(name) }
    }

    pub fn validate_lists(&self, value: &Value, at: At<'_>) {
        self.walk(value, at, &|node, value, at| {
            let Some(items) = value.as_array().filter(|_| node.list_type() != "atomic") else { return };
            let is_keyless = |item: &Value| node.list_type() == "map" && !item.is_object() && !item.is_null();
            if let Some(index) = items.iter().position(is_keyless) {
                return at.index(index).invalid(&items[index], "must be an object for an array of list-type map");
            }
            let (mut seen, mut reported) = (HashSet::new(), HashSet::new());
            at.each(items, |item, at| {
                if let Some(key) = seen.replace(node.key_of(item)).filter(|key| reported.insert(key.clone())) {
                    at.duplicate(Shown(&key.into_iter().flatten().cloned().collect()));
                }
            });
        });
    }

    pub fn validate_embedded(&self, value: &Value, at: At<'_>) {
        self.walk(value, at, &|node, value, at| {
            if !node.own.x_kubernetes_embedded_resource || !value.is_object() {
                return;
            }
            let check = |name, rule: fn(&str) -> names::Verdict| match value[name].as_str() {
                None => at.field(name).required("must not be empty"),
                Some(text) => at.field(name).follows(text, rule),
            };
            check("apiVersion", |text| match text.matches('/').count() {
                0 | 1 if !text.is_empty() => Ok(()),
                _ => Err("must be VERSION or GROUP/VERSION".to_owned()),
            });
            check("kind", |text| names::letter_label(&text.to_lowercase()));
            if let Some(mut inner) = value.get("metadata").and_then(|inner| ObjectMeta::from_value(inner).ok()) {
                keelson_kinds::or(&mut inner.name, "unnamed");
                metadata::validate(&inner, names::path_segment, at.field("metadata"));
            }
        });
    }
}

/// A value in a fault's message: as JSON, and short.
pub struct Shown<'a>(pub &'a Value);

impl std::fmt::Debug for Shown<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const LONGEST: usize = 256;
        let text = self.0.to_string();
        write!(out, "{}{}", &text[..text.floor_char_boundary(LONGEST)], if text.len() > LONGEST { "..." } else { "" })
    }
}
