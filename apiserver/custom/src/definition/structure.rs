//! A schema must be *structural*: it gives every field one type, outside of any `allOf`, `anyOf`, `oneOf` and `not`.
//! Pruning, defaults, rules and server-side apply all count on that.

use keelson_api::Message;
use keelson_api::apiextensions::JSONSchemaProps;
use keelson_cel::Pattern;
use keelson_kinds::At;
use serde_json::json;

use super::keywords::must_be;
use crate::schema::{BUDGET, Node, Pruned, items_of, values_of};

/// Returns whether it is.
pub fn validate(root: &JSONSchemaProps, at: At<'_>) -> bool {
    let before = at.fault_count();
    if !["", "object"].contains(&root.r#type.as_str()) {
        at.field("type").invalid(&root.r#type, "must be object at the root");
    }
    if root.additional_properties.is_some() {
        at.field("additionalProperties").forbidden("must not be used at the root");
    }
    if let Some(metadata) = root.properties.get("metadata") {
        let is_bare = JSONSchemaProps {
            r#type: String::new(),
            default: None,
            properties: Default::default(),
            ..metadata.clone()
        } == JSONSchemaProps::default();
        if !is_bare || metadata.properties.keys().any(|name| name != "name" && name != "generateName") {
            at.field("properties")
                .key("metadata")
                .forbidden("must not specify anything other than name and generateName");
        }
    }
    each_node(root, true, at, &validate_node);
    each_alternative(root, at, &mut |alternative, _| validate_named_outside(alternative, root, at));
    at.fault_count() == before
}

/// Visits the schema and those of its fields, values and items, and says whether each is the root.
fn each_node(schema: &JSONSchemaProps, is_root: bool, at: At<'_>, visit: &impl Fn(&JSONSchemaProps, bool, At<'_>)) {
    visit(schema, is_root, at);
    each_below(schema, at, &mut |inner, at| each_node(inner, false, at, visit));
}

type Visit<'a> = &'a mut dyn FnMut(&JSONSchemaProps, At<'_>);

fn each_below(schema: &JSONSchemaProps, at: At<'_>, visit: Visit<'_>) {
    schema.properties.iter().for_each(|(name, property)| visit(property, at.field("properties").key(name)));
    values_of(schema).into_iter().for_each(|values| visit(values, at.field("additionalProperties")));
    items_of(schema).into_iter().for_each(|item| visit(item, at.field("items")));
}

fn each_alternative(schema: &JSONSchemaProps, at: At<'_>, visit: Visit<'_>) {
    for (field, list) in [("allOf", &schema.all_of), ("anyOf", &schema.any_of), ("oneOf", &schema.one_of)] {
        at.field(field).each(list, &mut *visit);
    }
    schema.not.iter().for_each(|inner| visit(inner, at.field("not")));
}

fn validate_node(schema: &JSONSchemaProps, is_root: bool, at: At<'_>) {
    let (is_open, is_embedded) =
        (schema.x_kubernetes_preserve_unknown_fields == Some(true), schema.x_kubernetes_embedded_resource);
    if schema.r#type == "array" && items_of(schema).is_none() {
        at.field("items").required("must be specified");
    }
    for (flag, is_set) in
        [("x-kubernetes-preserve-unknown-fields", is_open), ("x-kubernetes-embedded-resource", is_embedded)]
    {
        if is_set && schema.x_kubernetes_int_or_string {
            at.field(flag).invalid(true, "must be false if x-kubernetes-int-or-string is true");
        }
    }
    if is_embedded {
        must_be(&schema.r#type, "object", "x-kubernetes-embedded-resource", at.field("type"));
        if schema.additional_properties.is_some() {
            at.field("additionalProperties").forbidden("must not be used if x-kubernetes-embedded-resource is set");
        }
        if !is_open && schema.properties.is_empty() {
            at.field("properties").required("an embedded resource needs them, or x-kubernetes-preserve-unknown-fields");
        }
    } else if schema.r#type.is_empty() && !is_open && !schema.x_kubernetes_int_or_string {
        at.field("type").required("must not be empty");
    }
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        if let Some(head) = schema.properties.get(name).filter(|head| (is_root || is_embedded) && head.r#type != wanted)
        {
            at.field("properties").key(name).field("type").invalid(&head.r#type, &format!("must be {wanted}"));
        }
    }
    validate_pattern(schema, at);

    // The two ways to spell out an integer or a string are the only ones that may name types.
    let spells_out = |schema: &JSONSchemaProps| {
        schema.any_of.iter().map(Message::to_value).eq([json!({"type": "integer"}), json!({"type": "string"})])
    };
    let exempt = [schema].into_iter().chain(schema.all_of.first()).filter(|schema| spells_out(schema));
    let exempt: Vec<_> = exempt.flat_map(|schema| &schema.any_of).collect();
    each_alternative(schema, at, &mut |inner, at| validate_alternative(inner, &exempt, at));
}

fn validate_pattern(schema: &JSONSchemaProps, at: At<'_>) {
    if let Some(Err(error)) = (!schema.pattern.is_empty()).then(|| Pattern::new(&schema.pattern)) {
        at.field("pattern")
            .invalid(&schema.pattern, &format!("must be a valid regular expression, but isn't: {error}"));
    }
}

/// An alternative may only constrain values.
fn validate_alternative(schema: &JSONSchemaProps, exempt: &[&JSONSchemaProps], at: At<'_>) {
    if exempt.iter().any(|one| std::ptr::eq(*one, schema)) {
        return;
    }
    let used = [
        ("type", !schema.r#type.is_empty()),
        ("additionalProperties", schema.additional_properties.is_some()),
        ("default", schema.default.is_some()),
        ("title", !schema.title.is_empty()),
        ("description", !schema.description.is_empty()),
        ("nullable", schema.nullable),
        ("x-kubernetes-preserve-unknown-fields", schema.x_kubernetes_preserve_unknown_fields.is_some()),
        ("x-kubernetes-embedded-resource", schema.x_kubernetes_embedded_resource),
        ("x-kubernetes-int-or-string", schema.x_kubernetes_int_or_string),
        ("x-kubernetes-list-map-keys", !schema.x_kubernetes_list_map_keys.is_empty()),
        ("x-kubernetes-list-type", schema.x_kubernetes_list_type.is_some()),
        ("x-kubernetes-map-type", schema.x_kubernetes_map_type.is_some()),
        ("x-kubernetes-validations", !schema.x_kubernetes_validations.is_empty()),
        ("properties[metadata]", schema.properties.contains_key("metadata")),
    ];
    for (keyword, _) in used.into_iter().filter(|(_, is_used)| *is_used) {
        at.field(keyword).forbidden("must be undefined to be structural");
    }
    validate_pattern(schema, at);
    each_below(schema, at, &mut |inner, at| validate_alternative(inner, exempt, at));
    each_alternative(schema, at, &mut |inner, at| validate_alternative(inner, exempt, at));
}

/// `at` is the place of `outside`.
fn validate_named_outside(alternative: &JSONSchemaProps, outside: &JSONSchemaProps, at: At<'_>) {
    let check = |inner, outer: Option<_>, at: At<'_>| match outer {
        Some(outer) => validate_named_outside(inner, outer, at),
        None => at.required("because allOf, anyOf, oneOf or not speaks of it"),
    };
    for (name, inner) in &alternative.properties {
        check(inner, outside.properties.get(name).or(values_of(outside)), at.field("properties").key(name));
    }
    items_of(alternative).into_iter().for_each(|inner| check(inner, items_of(outside), at.field("items")));
    each_alternative(alternative, at, &mut |inner, _| validate_named_outside(inner, outside, at));
}

/// A default must be a value that a client could have sent.
pub fn validate_defaults(root: &JSONSchemaProps, at: At<'_>) {
    each_node(root, true, at, &|schema, is_root, at| {
        let Some(default) = schema.default.as_ref().map(|raw| raw.to_value()).filter(|value| !value.is_null()) else {
            return;
        };
        let (node, at, mut found) = (Node::new(schema.clone(), is_root), at.field("default"), Pruned::default());
        let before = at.fault_count();
        node.prune(&mut default.clone(), at, &mut found);
        if !found.unknown.is_empty() || found.error.is_some() {
            at.invalid(default.to_string(), "must not have unknown or malformed fields");
        }
        node.validate_embedded(&default, at);
        node.validate(&default, None, at);
        if at.fault_count() == before {
            node.run_rules(&default, None, at, &mut { BUDGET });
        }
    });
}
