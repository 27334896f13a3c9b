//! What a schema takes out of an object, and what it puts in.

use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, json};
use keelson_kinds::At;
use serde_json::{Map, Value};

use super::{HEAD, Node};

/// What pruning found.
#[derive(Default)]
pub struct Pruned {
    /// Such as `unknown field "spec.sise"`.
    pub unknown: Vec<String>,
    /// Why the head of an embedded resource cannot be read.
    pub error: Option<String>,
}

const MAX_UNKNOWN: usize = 100;

impl Pruned {
    fn note(&mut self, at: At<'_>) {
        if self.unknown.len() < MAX_UNKNOWN {
            self.unknown.push(format!("unknown field {:?}", at.path()));
        }
    }
}

impl Node {
    /// Drops unknown fields, and the nulls that neither may stay nor have a default.
    pub fn prune(&self, value: &mut Value, at: At<'_>, found: &mut Pruned) {
        self.prune_within(value, false, at, found);
    }

    /// The items of a list that keeps unknown fields keep theirs.
    fn prune_within(&self, value: &mut Value, is_kept: bool, at: At<'_>, found: &mut Pruned) {
        let is_kept = is_kept || self.keeps_unknown();
        match value {
            Value::Object(fields) => self.prune_fields(fields, is_kept, at, found),
            Value::Array(items) => {
                let blank = Self::default();
                let node = self.items.as_deref().unwrap_or(&blank);
                for (index, item) in items.iter_mut().enumerate() {
                    node.prune_within(item, is_kept, at.index(index), found);
                }
            }
            _ => {}
        }
    }

    pub fn prune_fields(&self, fields: &mut Map<String, Value>, is_kept: bool, at: At<'_>, found: &mut Pruned) {
        fields.retain(|name, value| {
            let at = at.field(name);
            match self.child(name) {
                _ if self.is_resource && HEAD.contains(&name.as_str()) => {
                    if let Err(why) = read_head(name, value, at, found) {
                        found.error.get_or_insert_with(|| format!("{}: {why}", at.path()));
                    }
                }
                Some(node) if value.is_null() => return node.own.nullable || node.default.is_some(),
                Some(node) => node.prune(value, at, found),
                None if is_kept || self.keeps_unknown() => {}
                None => {
                    found.note(at);
                    return false;
                }
            }
            true
        });
    }

    pub fn fill_defaults(&self, value: &mut Value) {
        if let Some(default) = self.default.as_ref().filter(|_| value.is_null() && !self.own.nullable) {
            value.clone_from(default);
        }
        match (value, &self.items) {
            (Value::Object(fields), _) => self.fill_fields(fields),
            (Value::Array(items), Some(node)) => items.iter_mut().for_each(|item| node.fill_defaults(item)),
            _ => {}
        }
    }

    pub fn fill_fields(&self, fields: &mut Map<String, Value>) {
        for (name, node) in &self.properties {
            if let Some(default) = node.default.as_ref().filter(|_| !fields.contains_key(name)) {
                fields.insert(name.clone(), default.clone());
            }
        }
        for (name, value) in fields {
            self.child(name).into_iter().for_each(|node| node.fill_defaults(value));
        }
    }
}

/// Leaves in `metadata` only what metadata can hold.
fn read_head(name: &str, value: &mut Value, at: At<'_>, found: &mut Pruned) -> Result<(), String> {
    if name != "metadata" {
        return if value.is_string() { Ok(()) } else { Err("must be a string".to_owned()) };
    }
    let mut metadata = ObjectMeta::default();
    let report = json::decode_value(value, &mut metadata).map_err(|error| error.to_string())?;
    let unknown = report.faults.iter().filter_map(|fault| fault.split('"').nth(1));
    unknown.for_each(|name| found.note(at.field(name)));
    *value = metadata.to_value();
    Ok(())
}
