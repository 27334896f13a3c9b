//! The four kinds of patch.

use keelson_api::yaml;
use keelson_merge::{OperationError, Operations, Shape, strategic_merge};
use serde_json::Value;

use super::options;
use crate::http::{Call, unsupported_media};
use crate::status::{Error, Result};

const JSON: &str = "application/json-patch+json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
pub const PATCH_TYPES: [&str; 4] = [JSON, MERGE, STRATEGIC, APPLY];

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
        let json = || {
            serde_json::from_slice::<Value>(&call.body)
                .map_err(|error| Error::bad_request(format!("error decoding patch: {error}")))
        };
        Ok(match media_type {
            JSON => Self::Edit(Edits::Json(json()?.try_into()?)),
            MERGE => Self::Edit(Edits::Merge(json()?)),
            STRATEGIC => Self::Edit(Edits::Strategic(json()?)),
            APPLY => Self::Apply { config: yaml::document(&call.body)?, force: force == Some(true) },
            _ => return Err(unsupported_media(&PATCH_TYPES)),
        })
    }
}

impl Edits {
    pub fn apply_to(&self, mut document: Value, shape: Shape) -> Result<Value> {
        match self {
            Self::Json(operations) => operations.apply_to(&mut document)?,
            Self::Merge(patch) => json_patch::merge(&mut document, patch),
            Self::Strategic(patch) => strategic_merge(&mut document, patch, shape).map_err(Error::bad_request)?,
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
