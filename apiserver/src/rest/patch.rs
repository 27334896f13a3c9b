//! The four kinds of patch.

use keelson_api::yaml;
use keelson_merge::{Shape, strategic_merge};
use serde_json::Value;

use super::options;
use crate::http::{Call, unsupported_media};
use crate::status::{Error, Result};

const JSON: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
pub const PATCH_TYPES: [&str; 4] = [JSON, MERGE, STRATEGIC, APPLY];

const MAX_OPERATIONS: usize = 10_000;

pub enum Patch {
    Edit(Edits),
    /// Server-side apply.
    Apply {
        config: Value,
        force: bool,
    },
}

pub enum Edits {
    Json(json_patch::Patch),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub fn read(call: &Call) -> Result<Self> {
        let (media_type, force) = (call.media_type(), call.query.choice("force"));
        options::check("PatchOptions", |at| match media_type {
            APPLY if call.query.text("fieldManager").is_empty() => {
                at.field("fieldManager").required("is required for apply patch")
            }
            JSON | MERGE | STRATEGIC if force.is_some() => {
                at.field("force").forbidden("may not be specified for non-apply patch")
            }
            _ => {}
        })?;
        let edits = match media_type {
            JSON => serde_json::from_slice(&call.body).map(Edits::Json),
            MERGE => serde_json::from_slice(&call.body).map(Edits::Merge),
            STRATEGIC => serde_json::from_slice(&call.body).map(Edits::Strategic),
            APPLY => return Ok(Self::Apply { config: yaml::document(&call.body)?, force: force == Some(true) }),
            _ => return Err(unsupported_media(&PATCH_TYPES)),
        };
        match edits.map_err(|error| Error::bad_request(format!("error decoding patch: {error}")))? {
            Edits::Json(operations) if operations.len() > MAX_OPERATIONS => Err(Error::too_large(format!(
                "a JSON patch may have {MAX_OPERATIONS} operations, not {}",
                operations.len()
            ))),
            edits => Ok(Self::Edit(edits)),
        }
    }
}

impl Edits {
    pub fn apply_to(&self, mut document: Value, shape: Shape) -> Result<Value> {
        match self {
            Self::Json(operations) => operate(&mut document, operations)?,
            Self::Merge(patch) => json_patch::merge(&mut document, patch),
            Self::Strategic(patch) => strategic_merge(&mut document, patch, shape).map_err(Error::bad_request)?,
        }
        Ok(document)
    }
}

/// A few operations can double a document again and again, or nest it without end, so each is weighed.
fn operate(document: &mut Value, operations: &[json_patch::PatchOperation]) -> Result<()> {
    use json_patch::PatchOperation::{Add, Copy, Move, Replace};
    const MAX_DEPTH: usize = 128;
    let mut budget = crate::http::MAX_BODY_BYTES * 4;
    for (index, operation) in operations.iter().enumerate() {
        let placed = match operation {
            Add(add) => Some(&add.value),
            Replace(replace) => Some(&replace.value),
            Copy(copy) => document.pointer(copy.from.as_str()),
            Move(moved) => document.pointer(moved.from.as_str()),
            _ => None,
        };
        let (size, depth) = placed.map(measure).unwrap_or_default();
        let within_depth = operation.path().count() + depth <= MAX_DEPTH;
        let rest = budget.checked_sub(size).filter(|_| within_depth);
        budget = rest.ok_or_else(|| Error::too_large("the patch copies too much, or nests too deeply"))?;
        json_patch::patch_unsafe(document, std::slice::from_ref(operation)).map_err(|error| {
            let message = format!("operation {index} of the patch failed at {:?}: {}", error.path.as_str(), error.kind);
            Error::new(422, "Invalid", message)
        })?;
    }
    Ok(())
}

/// Roughly the bytes that a value takes in memory, and how deeply it nests.
fn measure(value: &Value) -> (usize, usize) {
    let own = size_of::<Value>();
    let add = |(size, depth): (usize, usize), (key, item): (usize, &Value)| {
        let (item_size, item_depth) = measure(item);
        (size + key + item_size, depth.max(item_depth + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(|item| (0, item)).fold((own, 0), add),
        Value::Object(fields) => fields.iter().map(|(key, item)| (key.len(), item)).fold((own, 0), add),
        other => (own + other.as_str().map_or(0, str::len), 0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(operations: Vec<Value>) -> Result<Value, i32> {
        let operations: json_patch::Patch = serde_json::from_value(operations.into()).unwrap();
        let mut document = json!({"a": ["x".repeat(100)], "b": {}});
        operate(&mut document, &operations).map(|()| document).map_err(|error| error.code())
    }

    #[test]
    fn a_json_patch_cannot_grow_without_bound() {
        let double = json!({"op": "copy", "from": "/a", "path": "/a/-"});
        assert_eq!(run(vec![double.clone(); 2]).unwrap()["a"].as_array().unwrap().len(), 3);
        assert_eq!(run(vec![double; 60]), Err(413));
        assert_eq!(run(vec![json!({"op": "copy", "from": "/b", "path": "/b/b"}); 200]), Err(413));
        assert_eq!(run(vec![json!({"op": "test", "path": "/b", "value": 1})]), Err(422));
    }
}
