//! A definition's schema, as the OpenAPI documents show it.

use keelson_api::Message;
use keelson_api::apiextensions::JSONSchemaProps;
use serde_json::{Map, Value, json};

/// The documents add `apiVersion`, `kind` and `metadata` to a root that has properties.
pub fn schema(root: &JSONSchemaProps, is_v2: bool) -> Value {
    // kubectl refuses any field that a published object does not name.
    if is_v2 && root.x_kubernetes_preserve_unknown_fields == Some(true) {
        return json!({"type": "object"});
    }
    let mut root = root.to_value();
    adapt(&mut root, is_v2);
    if !root["properties"].is_object() {
        root["properties"] = json!({});
    }
    root
}

fn adapt(schema: &mut Value, is_v2: bool) {
    let is = |flag: &str| schema[flag] == true;
    let (is_open, is_embedded) = (is("x-kubernetes-preserve-unknown-fields"), is("x-kubernetes-embedded-resource"));
    if is("x-kubernetes-int-or-string") && schema["anyOf"].is_null() && schema["allOf"].is_null() {
        schema["anyOf"] = json!([{"type": "integer"}, {"type": "string"}]);
    }
    if is_embedded {
        for (name, r#type) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            schema["properties"][name] = json!({"type": r#type});
        }
    }
    let Some(fields) = schema.as_object_mut() else { return };
    if is_v2 {
        loosen(fields, is_open);
    }
    for (keyword, below) in fields {
        match (keyword.as_str(), below) {
            ("properties", Value::Object(all)) => all.values_mut().for_each(|one| adapt(one, is_v2)),
            ("items" | "additionalProperties", one @ Value::Object(_)) => adapt(one, is_v2),
            _ => {}
        }
    }
}

/// Leaves out what OpenAPI 2 cannot say, so that a client never refuses what the server would take.
fn loosen(schema: &mut Map<String, Value>, is_open: bool) {
    let is_nullable = schema.remove("nullable").is_some();
    let properties = schema.get("properties").cloned().unwrap_or_default();
    let are_values_nullable = schema.get("additionalProperties").is_some_and(|values| values["nullable"] == true);
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required
            .retain(|name| !are_values_nullable && properties[name.as_str().unwrap_or_default()]["nullable"] != true);
    }
    schema.retain(|keyword, _| match keyword.as_str() {
        "allOf" | "anyOf" | "oneOf" | "not" | "default" => false,
        "type" | "items" | "properties" => !is_nullable && !is_open,
        _ => true,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_never_promises_less_than_the_server_takes() {
        let stated = json!({"type": "object", "required": ["a", "b"], "properties": {
            "a": {"type": "string", "nullable": true},
            "b": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"c": {"type": "string"}}},
            "d": {"type": "string", "default": "x", "not": {"enum": [""]}},
        }});
        let root = JSONSchemaProps::from_value(&stated).unwrap();
        assert_eq!(schema(&root, false), stated);
        let loose = json!({"a": {}, "b": {"x-kubernetes-preserve-unknown-fields": true}, "d": {"type": "string"}});
        assert_eq!(schema(&root, true), json!({"type": "object", "required": ["b"], "properties": loose}));
    }
}
