//! The keywords that a definition's schema may use, and how they go together.

use std::collections::HashSet;

use keelson_api::apiextensions::JSONSchemaProps;
use keelson_kinds::At;

use super::expressions;
use crate::schema::{items_of, values_of};

/// Where in an object a schema applies.
#[derive(Clone, Copy, Default)]
struct Place {
    is_root: bool,
    /// Within a resource's `apiVersion`, `kind` or `metadata`.
    in_head: bool,
    bars_defaults: bool,
}

pub fn validate_root(root: &JSONSchemaProps, has_status: bool, at: At<'_>) {
    if root.nullable {
        at.field("nullable").forbidden("nullable cannot be true at the root");
    }
    // The status is validated by itself, so nothing at the root may speak of it.
    let speaks_of_whole = [&root.all_of, &root.any_of, &root.one_of].iter().any(|list| !list.is_empty())
        || !root.r#enum.is_empty()
        || root.not.is_some()
        || root.default.is_some()
        || root.additional_properties.is_some()
        || root.min_properties.or(root.max_properties).is_some()
        || root.x_kubernetes_list_type.as_ref().or(root.x_kubernetes_map_type.as_ref()).is_some()
        || !root.x_kubernetes_list_map_keys.is_empty()
        || root.nullable
        || root.x_kubernetes_embedded_resource
        || root.x_kubernetes_int_or_string;
    if has_status && !["", "object"].contains(&root.r#type.as_str()) {
        at.field("type").invalid(&root.r#type, "must be object if the status subresource is enabled");
    } else if has_status && speaks_of_whole {
        at.invalid("", "may constrain only single properties at the root if the status subresource is enabled");
    }
}

/// Returns whether the schema keeps to the part of OpenAPI that can be judged further.
pub fn validate(root: &JSONSchemaProps, at: At<'_>) -> bool {
    walk(root, Place { is_root: true, ..Place::default() }, at)
}

fn walk(schema: &JSONSchemaProps, place: Place, at: At<'_>) -> bool {
    let mut is_supported = validate_support(schema, at);
    validate_own(schema, place, at);
    validate_list(schema, at);
    expressions::validate_wording(schema, at);

    let below = Place { is_root: false, ..place };
    for (name, property) in &schema.properties {
        let is_resource = place.is_root || schema.x_kubernetes_embedded_resource;
        let is_head = is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str());
        let bars_defaults = place.bars_defaults || (is_head && place.is_root);
        let place = Place { in_head: place.in_head || is_head, bars_defaults, ..below };
        is_supported &= walk(property, place, at.field("properties").key(name));
    }
    let in_map = Place { bars_defaults: place.bars_defaults || place.in_head, ..below };
    for (field, inner, place) in [
        ("additionalProperties", values_of(schema), in_map),
        ("items", items_of(schema), below),
        ("not", schema.not.as_deref(), below),
    ] {
        is_supported &= inner.is_none_or(|inner| walk(inner, place, at.field(field)));
    }
    for (field, list) in [("allOf", &schema.all_of), ("anyOf", &schema.any_of), ("oneOf", &schema.one_of)] {
        at.field(field).each(list, |inner, at| is_supported &= walk(inner, below, at));
    }
    is_supported
}

fn validate_support(schema: &JSONSchemaProps, at: At<'_>) -> bool {
    let used = [
        ("id", !schema.id.is_empty()),
        ("$schema", !schema.schema.is_empty()),
        ("$ref", schema.r#ref.is_some()),
        ("additionalItems", schema.additional_items.is_some()),
        ("patternProperties", !schema.pattern_properties.is_empty()),
        ("definitions", !schema.definitions.is_empty()),
        ("dependencies", !schema.dependencies.is_empty()),
        ("items", schema.items.as_ref().is_some_and(|items| !items.schemas.is_empty())),
    ];
    let before = at.fault_count();
    for (keyword, _) in used.into_iter().filter(|(_, is_used)| *is_used) {
        at.field(keyword).forbidden(if keyword == "items" {
            "must be one schema, not a list"
        } else {
            "is not supported"
        });
    }
    if schema.x_kubernetes_preserve_unknown_fields == Some(false) {
        at.field("x-kubernetes-preserve-unknown-fields").invalid(false, "must be true or undefined");
    }
    at.fault_count() == before
}

fn validate_own(schema: &JSONSchemaProps, place: Place, at: At<'_>) {
    if !schema.r#type.is_empty() {
        at.field("type").one_of(&schema.r#type, &["array", "boolean", "integer", "number", "object", "string"]);
    }
    let restricts_others = schema.additional_properties.as_ref().is_some_and(|all| !all.allows || all.schema.is_some());
    for (keyword, is_misused, detail) in [
        ("type", schema.r#type == "null", "use nullable instead"),
        ("uniqueItems", schema.unique_items, "takes quadratic time; use x-kubernetes-list-type: set"),
        ("additionalProperties", restricts_others && !schema.properties.is_empty(), "cannot go with properties"),
        ("default", schema.default.is_some() && place.bars_defaults, "must not be set in this part of the metadata"),
        ("x-kubernetes-embedded-resource", schema.x_kubernetes_embedded_resource && place.in_head, "not in metadata"),
    ] {
        if is_misused {
            at.field(keyword).forbidden(detail);
        }
    }
    for (keyword, stated, wanted, allowed) in [
        ("x-kubernetes-map-type", &schema.x_kubernetes_map_type, "object", &["atomic", "granular"][..]),
        ("x-kubernetes-list-type", &schema.x_kubernetes_list_type, "array", &["atomic", "set", "map"]),
    ] {
        if let Some(stated) = stated {
            must_be(&schema.r#type, wanted, keyword, at.field("type"));
            at.field(keyword).one_of(stated, allowed);
        }
    }
}

pub fn must_be(found: &str, wanted: &str, because: &str, at: At<'_>) {
    let detail = format!("must be {wanted} if {because} is specified");
    match found {
        "" => at.required(&detail),
        _ if found != wanted => at.invalid(found, &detail),
        _ => {}
    }
}

fn validate_list(schema: &JSONSchemaProps, at: At<'_>) {
    let (list_type, keys) = (schema.x_kubernetes_list_type.as_deref(), &schema.x_kubernetes_list_map_keys);
    if !keys.is_empty() {
        let (found, at) = (list_type.unwrap_or_default(), at.field("x-kubernetes-list-type"));
        must_be(found, "map", "x-kubernetes-list-map-keys", at);
    }
    if list_type == Some("map") && keys.is_empty() {
        at.field("x-kubernetes-list-map-keys").required("must not be empty if x-kubernetes-list-type is map");
    }
    let items = at.field("items");
    let item = match (list_type, items_of(schema)) {
        (Some("map"), None) => return items.required("must have a schema if x-kubernetes-list-type is map"),
        (Some("map" | "set"), Some(item)) => item,
        _ => return,
    };
    if item.nullable {
        items.field("nullable").forbidden("cannot be nullable in a set or a map");
    }
    let detail = "must be atomic as item of a list with x-kubernetes-list-type=set";
    match (list_type, item.r#type.as_str()) {
        (Some("map"), _) => validate_keys(keys, item, at),
        (_, "array") if item.x_kubernetes_list_type.as_ref().is_some_and(|stated| stated != "atomic") => {
            items.field("x-kubernetes-list-type").invalid(&item.x_kubernetes_list_type, detail);
        }
        (_, "object") if item.x_kubernetes_map_type.as_deref() != Some("atomic") => {
            items.field("x-kubernetes-map-type").invalid(&item.x_kubernetes_map_type, detail);
        }
        _ => {}
    }
}

fn validate_keys(keys: &[String], item: &JSONSchemaProps, at: At<'_>) {
    let are_fields = keys.iter().all(|key| item.properties.contains_key(key));
    if item.r#type != "object" {
        at.field("items.type").invalid(&item.r#type, "must be object if the list's x-kubernetes-list-type is map");
    } else if !are_fields || keys.iter().collect::<HashSet<_>>().len() < keys.len() {
        at.field("x-kubernetes-list-map-keys").invalid(keys, "must name properties of the items, each once");
    }
    let properties = at.field("items.properties");
    for (key, field) in keys.iter().filter_map(|key| Some((key, item.properties.get(key)?))) {
        let at = properties.key(key);
        if item.r#type == "object" && ["array", "object"].contains(&field.r#type.as_str()) {
            at.field("type").invalid(&field.r#type, "must be a scalar type in a key of the list");
        }
        if field.default.is_none() && !item.required.contains(key) {
            at.field("default").required("a key of the list must have a default or be a required property");
        }
        if field.nullable {
            at.field("nullable").forbidden("a key of the list cannot be nullable");
        }
    }
}
