//! A definition's versions, each with its schema, subresources, columns and selectable fields.

use std::collections::HashSet;

use keelson_api::apiextensions::*;
use keelson_api::{Message, names};
use keelson_kinds::At;
use keelson_merge::depth_of;

use super::{expressions, keywords, schema_of, structure};
use crate::{MAX_DEPTH, path};

type Version = CustomResourceDefinitionVersion;

const MAX_SELECTABLE: usize = 8;

pub fn validate(spec: &CustomResourceDefinitionSpec, old: Option<&CustomResourceDefinitionSpec>, at: At<'_>) {
    let (versions, list) = (&spec.versions[..], at.field("versions"));
    let all_names: Vec<_> = versions.iter().map(|version| &version.name).collect();
    if all_names.iter().collect::<HashSet<_>>().len() < versions.len() {
        list.invalid(&all_names, "must contain unique version names");
    }
    if versions.iter().filter(|version| version.storage).count() != 1 {
        list.invalid(&all_names, "must have exactly one version marked as storage version");
    }
    all_names.iter().take(1).for_each(|name| at.field("version").follows_if_set(name, names::letter_label));
    list.each(versions, |version, at| {
        at.field("name").follows(&version.name, names::letter_label);
        if schema_of(version).is_none() {
            at.field("schema.openAPIV3Schema").required("schemas are required");
        }
        let Some(warning) = &version.deprecation_warning else { return };
        if !version.deprecated || !(1..=256).contains(&warning.len()) || warning.contains(char::is_control) {
            at.field("deprecationWarning")
                .invalid(warning, "needs a deprecated version, and 1 to 256 printable characters");
        }
    });

    // What is the same in all versions is judged once, under its name in `v1beta1`.
    let each = |[shared, own]: [&str; 2], same: fn(&Version, &Version) -> bool, check: &dyn Fn(&[Version], At<'_>)| {
        if !versions.is_empty() && versions.iter().all(|version| same(version, &versions[0])) {
            return check(versions, at.field(shared));
        }
        list.each(versions, |version, at| check(std::slice::from_ref(version), at.field(own)));
    };
    each(["validation", "schema"], |one, other| one.schema == other.schema, &|versions, at| {
        let has_status =
            versions.iter().any(|version| version.subresources.as_ref().is_some_and(|all| all.status.is_some()));
        // A stored schema stays writable, even if another server accepted it by other rules.
        let was_accepted =
            |schema| old.is_some_and(|old| old.versions.iter().any(|one| schema_of(one) == Some(schema)));
        if let Some(schema) = schema_of(&versions[0]) {
            validate_schema(schema, has_status, was_accepted(schema), at.field("openAPIV3Schema"));
        }
    });
    each(["subresources"; 2], |one, other| one.subresources == other.subresources, &|versions, at| {
        let scale = versions[0].subresources.as_ref().and_then(|all| all.scale.as_deref());
        scale.into_iter().for_each(|scale| validate_scale(scale, at));
    });
    let same_columns =
        |one: &Version, other: &Version| one.additional_printer_columns == other.additional_printer_columns;
    each(["additionalPrinterColumns"; 2], same_columns, &|versions, at| {
        at.each(&versions[0].additional_printer_columns, validate_column);
    });
    each(["selectableFields"; 2], |one, other| one.selectable_fields == other.selectable_fields, &|versions, at| {
        let fields = &versions[0].selectable_fields;
        match schema_of(&versions[0]).filter(|_| versions.iter().all(|one| one.schema == versions[0].schema)) {
            _ if fields.is_empty() => {}
            Some(schema) => validate_selectable(fields, schema, at),
            None => at.invalid("", "may only be set together with a schema, and for all versions only with one schema"),
        }
    });
}

fn validate_schema(root: &JSONSchemaProps, has_status: bool, was_accepted: bool, at: At<'_>) {
    if depth_of(&root.to_value()) > MAX_DEPTH {
        return at.forbidden(&format!("a schema may nest only {MAX_DEPTH} levels deep"));
    }
    let before = at.fault_count();
    keywords::validate_root(root, has_status, at);
    if was_accepted {
        return;
    }
    let is_expressible = keywords::validate(root, at);
    if is_expressible && structure::validate(root, at) {
        structure::validate_defaults(root, at);
    }
    if at.fault_count() == before {
        expressions::validate(root, at);
    }
}

fn validate_scale(scale: &CustomResourceSubresourceScale, at: At<'_>) {
    let under = |field, path: &str, roots: &[&str]| {
        if at.field(field).present(path) && !roots.iter().any(|root| path.starts_with(root)) {
            at.field(field).invalid(path, &format!("must be a JSON path that starts with {}", roots.join(" or ")));
        }
        // Scaling builds a tree as deep as the path, and walks it by recursion.
        if path.matches('.').count() > MAX_DEPTH {
            at.field(field).forbidden(&format!("a custom object may nest only {MAX_DEPTH} levels deep"));
        }
    };
    under("scale.specReplicasPath", &scale.spec_replicas_path, &[".spec."]);
    under("scale.statusReplicasPath", &scale.status_replicas_path, &[".status."]);
    if let Some(path) = scale.label_selector_path.as_deref().filter(|path| !path.is_empty()) {
        under("scale.labelSelectorPath", path, &[".spec.", ".status."]);
    }
}

fn validate_column(column: &CustomResourceColumnDefinition, at: At<'_>) {
    let among = |field, word: &str, allowed: &[&str]| {
        if !word.is_empty() && !allowed.contains(&word) {
            at.field(field).invalid(word, &format!("must be one of {}", allowed.join(",")));
        }
    };
    at.field("name").present(&column.name);
    at.field("type").present(&column.r#type);
    among("type", &column.r#type, &["boolean", "date", "integer", "number", "string"]);
    among("format", &column.format, &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"]);
    if at.field("JSONPath").present(&column.json_path) && !column.json_path.starts_with('.') {
        at.field("JSONPath").invalid(&column.json_path, "must be a simple json path starting with .");
    }
}

fn validate_selectable(fields: &[SelectableField], root: &JSONSchemaProps, at: At<'_>) {
    let mut seen = HashSet::new();
    at.each(fields, |SelectableField { json_path }, at| {
        let at = at.field("jsonPath");
        if !at.present(json_path) {
            return;
        }
        let Some(schema) = expressions::schema_at(root, json_path).filter(|_| !json_path.contains('[')) else {
            return at.invalid(json_path, "must be a plain path to a field of the schema");
        };
        if path::names(json_path).is_some_and(|names| names[0] == "metadata") {
            at.invalid(json_path, "must not point to fields in metadata");
        }
        if !["string", "boolean", "integer"].contains(&schema.r#type.as_str()) {
            at.invalid(json_path, "must point to a field of type string, boolean or integer");
        }
        at.unique(json_path, &mut seen);
    });
    at.at_most_items(seen.len(), MAX_SELECTABLE);
}
