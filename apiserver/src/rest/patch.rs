//! The four kinds of patch.

use keelson_api::json::Document;
use keelson_api::yaml::{self, Lines};
use keelson_kinds::Kind;
use keelson_merge::{OperationError, Operations, PatchError, Shape, strategic_merge};
use serde_json::Value;

use super::options;
use crate::http::{Call, unsupported_media};
use crate::status::{Error, Result};

const JSON: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

pub fn patch_types(kind: &dyn Kind) -> &'static [&'static str] {
    if kind.info().is_custom { &[JSON, MERGE, APPLY] } else { &[JSON, MERGE, STRATEGIC, APPLY] }
}

pub enum Patch {
    Edit(Edits),
    /// Server-side apply.
    Apply {
        config: Value,
        force: bool,
    },
}

pub enum Edits {
    Json(Operations),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    /// Also returns the keys that the patch repeats.
    pub fn read(call: &Call, kind: &dyn Kind) -> Result<(Self, Vec<String>)> {
        let (media_type, force) = (call.media_type(), call.query.choice("force"));
        if !patch_types(kind).contains(&media_type) {
            return Err(unsupported_media(patch_types(kind)));
        }
        options::check("PatchOptions", |at| match media_type {
            APPLY if call.query.text("fieldManager").is_empty() => {
                at.field("fieldManager").required("is required for apply patch")
            }
            JSON | MERGE | STRATEGIC if force.is_some() => {
                at.field("force").forbidden("may not be specified for non-apply patch")
            }
            _ => {}
        })?;
        let Document { value, faults } = match media_type {
            APPLY => yaml::body(&call.body)?,
            _ => serde_json::from_slice(&call.body)
                .map_err(|error| Error::bad_request(format!("error decoding patch: {error}")))?,
        };
        let is_strict_apply = media_type == APPLY && call.query.text("fieldValidation") == "Strict";
        if let Some(repeat) = faults.first().filter(|_| is_strict_apply) {
            let (line, key) = (Lines::nth(&call.body, 0).line_for(repeat), repeat.rsplit(['.', '"']).nth(1));
            let place = format!("line {}: key {:?} already set in map", line.unwrap_or(1), key.unwrap_or_default());
            return Err(Error::bad_request(format!("strict decoding error: {}; {place}", faults.join(", "))));
        }
        call.trail.note_request(|| value.to_string().into());
        let patch = match media_type {
            JSON => Self::Edit(Edits::Json(value.try_into()?)),
            MERGE => Self::Edit(Edits::Merge(without_listed_nulls(value, false))),
            STRATEGIC => Self::Edit(Edits::Strategic(value)),
            _ => Self::Apply { config: value, force: force == Some(true) },
        };
        Ok((patch, faults))
    }
}

/// A list is taken whole, so a null within it has nothing to remove.
fn without_listed_nulls(value: Value, is_listed: bool) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| without_listed_nulls(item, true)).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !(is_listed && value.is_null()));
            kept.map(|(name, value)| (name, without_listed_nulls(value, is_listed))).collect()
        }
        scalar => scalar,
    }
}

impl Edits {
    pub fn apply_to(&self, mut document: Value, shape: Shape) -> Result<Value> {
        match self {
            Self::Json(operations) => operations.apply_to(&mut document)?,
            Self::Merge(patch) => json_patch::merge(&mut document, patch),
            Self::Strategic(patch) => strategic_merge(&mut document, patch, shape)?,
        }
        Ok(document)
    }
}

impl From<OperationError> for Error {
    fn from(error: OperationError) -> Self {
        match error {
            OperationError::Malformed => Self::bad_request(error),
            OperationError::TooMany(_) | OperationError::TooLarge => Self::too_large(error),
            OperationError::Failed(..) => Self::new(422, "Invalid", error),
        }
    }
}

impl From<PatchError> for Error {
    fn from(error: PatchError) -> Self {
        match error {
            PatchError::NotAnObject | PatchError::NotAList(_) | PatchError::NotRetained(_) => Self::bad_request(error),
            PatchError::UnknownDirective(_) | PatchError::NoMergeKey(..) | PatchError::OutOfOrder(_) => {
                Self::unexplained(error)
            }
        }
    }
}
