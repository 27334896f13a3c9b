//! The CEL expression that chooses devices.

use std::sync::LazyLock;

use keelson_api::Message;
use keelson_api::apiextensions::JSONSchemaProps;
use keelson_cel::{Declared, Output, Scope};
use serde_json::json;

use crate::At;

const MAX_COST: u64 = 1_000_000;

static SCOPE: LazyLock<Scope> = LazyLock::new(|| {
    let map = |values| json!({"type": "object", "maxProperties": 32, "additionalProperties": values});
    let by_domain = map(map(json!({"x-kubernetes-int-or-string": true, "maxLength": 16})));
    let fields = json!({"driver": {"type": "string", "maxLength": 16}, "attributes": by_domain, "capacity": by_domain});
    let device = JSONSchemaProps::from_value(&json!({"type": "object", "properties": fields})).ok();
    Scope::default().with("device", device.and_then(|schema| Declared::of(&schema, false)).expect("it has a type"))
});

pub(super) fn validate(expression: &str, at: At<'_>) {
    match SCOPE.compile(expression) {
        Err(error) => at.invalid(expression, &format!("compilation failed: {error}")),
        Ok(program) if ![Output::Bool, Output::Dynamic].contains(&program.output()) => {
            at.invalid(expression, "must evaluate to bool")
        }
        Ok(program) if program.max_cost() > MAX_COST => at.forbidden("too complex, exceeds cost limit"),
        Ok(_) => {}
    }
}
