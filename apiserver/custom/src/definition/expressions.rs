//! A definition's rules must compile, and be cheap enough on the largest object that the schema allows.

use keelson_api::apiextensions::JSONSchemaProps;
use keelson_cel::Declared;
use keelson_kinds::At;

use crate::path;
use crate::schema::{compile, compile_message, items_of, scope, values_of};

const MAX_RULE_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
const MAX_OBJECT_BYTES: u64 = 3 << 20;
const ADVICE: &str = "try simplifying the rule, or adding maxItems, maxProperties, and maxLength";
const REASONS: &[&str] = &["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

pub fn schema_at<'s>(root: &'s JSONSchemaProps, path: &str) -> Option<&'s JSONSchemaProps> {
    path::names(path)?.iter().try_fold(root, |schema, name| schema.properties.get(name).or(values_of(schema)))
}

/// All that can be said of the rules of one schema without compiling them.
pub fn validate_wording(schema: &JSONSchemaProps, at: At<'_>) {
    let has_lines = |text: &str| text.trim().contains(['\n', '\r']);
    let is_blank = |text: &str| !text.is_empty() && text.trim().is_empty();
    at.field("x-kubernetes-validations").each(&schema.x_kubernetes_validations, |rule, at| {
        if rule.rule.trim().is_empty() {
            at.field("rule").required("rule is not specified");
        } else if is_blank(&rule.message) || has_lines(&rule.message) {
            at.field("message").invalid(&rule.message, "must be one line that is not blank");
        } else if has_lines(&rule.rule) && rule.message.is_empty() {
            at.field("message").required("message must be specified if rule contains line breaks");
        }
        if is_blank(&rule.message_expression) {
            at.field("messageExpression").required("must be non-empty if specified");
        }
        rule.reason.iter().for_each(|reason| at.field("reason").one_of(reason, REASONS));
        if !rule.field_path.is_empty() && schema_at(schema, &rule.field_path).is_none() {
            at.field("fieldPath").invalid(&rule.field_path, "must be a path to a field of the schema");
        }
    });
}

#[derive(Clone, Copy)]
struct Reach {
    is_root: bool,
    /// How many values of one object a schema can apply to, if the schemas above it set a bound.
    times: Option<u64>,
    /// Whether an update's value can be matched with the one before.
    has_past: bool,
}

pub fn validate(root: &JSONSchemaProps, at: At<'_>) {
    let mut costs = Vec::new();
    walk(root, Reach { is_root: true, times: Some(1), has_past: true }, at, &mut costs);
    let total = costs.iter().fold(0_u64, |sum, (cost, _)| sum.saturating_add(*cost));
    if total > MAX_SCHEMA_COST {
        costs.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
        for (_, path) in costs.iter().take(4).filter(|(cost, _)| *cost >= MAX_SCHEMA_COST / 100) {
            at.field(&path[at.path().len() + 1..]).forbidden("contributed to the schema's estimated rule cost");
        }
        at.forbidden(&too_costly("estimated rule cost total for entire OpenAPIv3 schema", total, MAX_SCHEMA_COST));
    }
}

fn too_costly(what: &str, cost: u64, limit: u64) -> String {
    format!("{what} exceeds budget by factor of {:.1}x ({ADVICE})", cost as f64 / limit as f64)
}

fn walk(schema: &JSONSchemaProps, reach: Reach, at: At<'_>, costs: &mut Vec<(u64, String)>) {
    if !schema.x_kubernetes_validations.is_empty() {
        validate_rules(schema, reach, at.field("x-kubernetes-validations"), costs);
    }
    let below = |most: Option<i64>, has_past: bool| Reach {
        is_root: false,
        times: reach.times.zip(most).map(|(times, most)| times.saturating_mul(most.max(0).unsigned_abs())),
        has_past: reach.has_past && has_past,
    };
    for (name, property) in &schema.properties {
        walk(property, below(Some(1), true), at.field("properties").key(name), costs);
    }
    if let Some(values) = values_of(schema) {
        walk(values, below(schema.max_properties, true), at.field("additionalProperties"), costs);
    }
    if let Some(item) = items_of(schema) {
        let has_keys = schema.x_kubernetes_list_type.as_deref() == Some("map");
        walk(item, below(schema.max_items, has_keys), at.field("items"), costs);
    }
}

fn validate_rules(schema: &JSONSchemaProps, reach: Reach, at: At<'_>, costs: &mut Vec<(u64, String)>) {
    let Some(declared) = Declared::of(schema, reach.is_root || schema.x_kubernetes_embedded_resource) else {
        return at.report(keelson_kinds::Problem::Internal, None, "rules need a schema that gives a type");
    };
    let times = reach.times.unwrap_or(MAX_OBJECT_BYTES / (declared.least_json_bytes() + 1));
    let mut charge = |cost: u64, at: At<'_>| {
        if cost > MAX_RULE_COST {
            at.forbidden(&too_costly("estimated rule cost", cost, MAX_RULE_COST));
        }
        costs.push((cost, at.path()));
    };
    at.each(&schema.x_kubernetes_validations, |rule, at| {
        let scope = scope(&declared, rule);
        let program = match compile(&scope, &rule.rule) {
            Ok(program) => program,
            Err(why) => return at.field("rule").invalid(&rule.rule, &why),
        };
        charge(program.max_cost().saturating_mul(times), at.field("rule"));
        if program.uses("oldSelf") && !reach.has_past {
            at.field("rule").invalid(&rule.rule, "oldSelf cannot be used on the uncorrelatable portion of the schema");
        } else if let Some(flag) = rule.optional_old_self.filter(|_| !program.uses("oldSelf")) {
            at.field("optionalOldSelf").invalid(flag, "may not be set if oldSelf is not used in rule");
        }
        match compile_message(&scope, &rule.message_expression) {
            _ if rule.message_expression.is_empty() => {}
            Ok(message) => charge(message.max_cost(), at.field("messageExpression")),
            Err(why) => at.field("messageExpression").invalid(&rule.message_expression, &why),
        }
    });
}
