//! The CustomResourceDefinition kind.

mod conversion;
mod expressions;
mod keywords;
mod naming;
mod older;
mod structure;
mod versions;

use std::sync::Arc;

use keelson_api::apiextensions::*;
use keelson_api::{Time, names};
use keelson_kinds::{At, Info, Kind, Part, Strategy, erase, metadata, or};
use serde_json::Value;

pub use naming::settle_names;

/// The finalizer that keeps a definition until its objects are gone.
pub const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";
const APPROVAL: &str = "api-approved.kubernetes.io";

pub fn definitions() -> Arc<dyn Kind> {
    erase::<Definitions>()
}

pub fn has_condition(definition: &CustomResourceDefinition, wanted: &str) -> bool {
    definition.status.conditions.iter().any(|condition| condition.r#type == wanted && condition.status == "True")
}

/// The words are its type, its reason and its message.
pub fn set_condition(definition: &mut CustomResourceDefinition, holds: bool, words: [&str; 3], now: Time) {
    let ([r#type, reason, message], status) =
        (words.map(str::to_owned), if holds { "True" } else { "False" }.to_owned());
    let new = CustomResourceDefinitionCondition { r#type, status, last_transition_time: Some(now), reason, message };
    let conditions = &mut definition.status.conditions;
    match conditions.iter_mut().find(|old| old.r#type == new.r#type) {
        Some(old) if old.status == new.status => (old.reason, old.message) = (new.reason, new.message),
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

pub(crate) fn schema_of(version: &CustomResourceDefinitionVersion) -> Option<&JSONSchemaProps> {
    version.schema.as_ref()?.open_apiv3_schema.as_deref()
}

fn is_protected(group: &str) -> bool {
    ["k8s.io", "kubernetes.io"].iter().any(|own| format!(".{group}").ends_with(&format!(".{own}")))
}

struct Definitions;

impl Strategy for Definitions {
    type Object = CustomResourceDefinition;
    const INFO: Info = Info {
        short_names: &["crd", "crds"],
        categories: &["api-extensions"],
        folder: Some("apiextensions.k8s.io/customresourcedefinitions"),
        parts: &[Part::Status],
        has_generation: true,
        update_needs_version: true,
        returns_deleted: true,
        stored_as_json: true,
        ..Info::PLAIN
    };
    const KNOWS_FINALIZERS: bool = false;

    fn upgrade(stored: &mut Value) {
        older::upgrade(stored);
    }

    fn fill_defaults(definition: &mut CustomResourceDefinition) {
        let names = &mut definition.spec.names;
        or(&mut names.singular, &names.kind.to_lowercase());
        if !names.kind.is_empty() {
            or(&mut names.list_kind, &format!("{}List", names.kind));
        }
        conversion::fill_defaults(&mut definition.spec);
        if definition.status.stored_versions.is_empty() {
            note_storage(definition);
        }
    }

    fn prepare_create(definition: &mut CustomResourceDefinition) {
        definition.status = CustomResourceDefinitionStatus::default();
        note_storage(definition);
    }

    fn prepare_update(definition: &mut CustomResourceDefinition, old: &CustomResourceDefinition, part: Part) {
        if part == Part::Status {
            definition.spec = old.spec.clone();
            return metadata::keep(&mut definition.metadata, &old.metadata);
        }
        definition.status = old.status.clone();
        note_storage(definition);
    }

    fn is_new_generation(definition: &CustomResourceDefinition, old: &CustomResourceDefinition) -> bool {
        definition.spec != old.spec
    }

    fn validate(definition: &CustomResourceDefinition, at: At<'_>) {
        validate(definition, None, at);
    }

    fn validate_change(new: &CustomResourceDefinition, old: &CustomResourceDefinition, part: Part, at: At<'_>) {
        if part == Part::Status {
            return validate_names(&new.status.accepted_names, at.field("status.acceptedNames"));
        }
        validate(new, Some(old), at);
        let (at, spec, before) = (at.field("spec"), &new.spec, &old.spec);
        at.field("group").immutable(&spec.group, &before.group);
        at.field("names.plural").immutable(&spec.names.plural, &before.names.plural);
        if has_condition(old, "Established") {
            at.field("scope").immutable(&spec.scope, &before.scope);
            at.field("names.kind").immutable(&spec.names.kind, &before.names.kind);
        }
    }

    fn begin_deletion(definition: &mut CustomResourceDefinition) {
        if definition.status.conditions.iter().all(|condition| condition.r#type != "Terminating") {
            let words = ["Terminating", "InstanceDeletionPending", "its objects will be deleted soon"];
            set_condition(definition, true, words, definition.metadata.deletion_timestamp.unwrap_or_default());
            if !definition.metadata.has_finalizer(CLEANUP) {
                definition.metadata.finalizers.push(CLEANUP.to_owned());
            }
        }
    }
}

fn note_storage(CustomResourceDefinition { spec, status, .. }: &mut CustomResourceDefinition) {
    let storage = spec.versions.iter().find(|version| version.storage).map(|version| &version.name);
    status.stored_versions.extend(storage.filter(|name| !status.stored_versions.contains(name)).cloned());
}

fn validate(definition: &CustomResourceDefinition, old: Option<&CustomResourceDefinition>, at: At<'_>) {
    let CustomResourceDefinition { metadata, spec, .. } = definition;
    let given = [("metadata.name", &metadata.name), ("metadata.generateName", &metadata.generate_name)];
    for (field, name) in given.into_iter().filter(|(_, name)| old.is_none() && !name.is_empty()) {
        if *name != format!("{}.{}", spec.names.plural, spec.group) {
            at.field(field).invalid(name, r#"must be spec.names.plural+"."+spec.group"#);
        }
    }
    validate_approval(definition, old, at.field("metadata.annotations").key(APPROVAL));
    validate_stored(definition, at.field("status.storedVersions"));

    let at = at.field("spec");
    at.field("group").present_and_follows(&spec.group, |group| {
        names::dns_subdomain(group)?;
        if group.contains('.') { Ok(()) } else { Err("should be a domain with at least one dot".to_owned()) }
    });
    if at.field("scope").present(&spec.scope) {
        at.field("scope").one_of(&spec.scope, &["Cluster", "Namespaced"]);
    }
    let CustomResourceDefinitionNames { plural, singular, kind, list_kind, .. } = &spec.names;
    for (field, name) in [("plural", plural), ("singular", singular), ("kind", kind), ("listKind", list_kind)] {
        at.field("names").field(field).present(name);
    }
    validate_names(&spec.names, at.field("names"));
    if spec.preserve_unknown_fields && old.is_none_or(|old| !old.spec.preserve_unknown_fields) {
        at.field("preserveUnknownFields")
            .invalid(true, "set x-kubernetes-preserve-unknown-fields in the schema instead");
    }
    versions::validate(spec, old.map(|old| &old.spec), at);
    conversion::validate(spec, at.field("conversion"));
}

fn validate_names(all: &CustomResourceDefinitionNames, at: At<'_>) {
    at.field("plural").follows_if_set(&all.plural, names::letter_label);
    at.field("singular").follows_if_set(&all.singular, names::letter_label);
    for (field, kind) in [("kind", &all.kind), ("listKind", &all.list_kind)] {
        at.field(field).follows_if_set(kind, |kind| names::letter_label(&kind.to_lowercase()));
    }
    for (field, list) in [("shortNames", &all.short_names), ("categories", &all.categories)] {
        at.field(field).each(list, |name, at| at.follows(name, names::letter_label));
    }
    if !all.kind.is_empty() && all.kind == all.list_kind {
        at.field("listKind").invalid(&all.list_kind, "kind and listKind may not be the same");
    }
}

/// A version stays in the definition as long as objects may be stored in it.
fn validate_stored(CustomResourceDefinition { spec, status, .. }: &CustomResourceDefinition, at: At<'_>) {
    let stored = &status.stored_versions;
    if stored.is_empty() {
        return at.invalid(stored, "must have at least one stored version");
    }
    for version in spec.versions.iter().filter(|version| version.storage && !stored.contains(&version.name)) {
        at.invalid(stored, &format!("must have the storage version {}", version.name));
    }
    at.each(stored, |name, at| {
        if spec.versions.iter().all(|version| version.name != *name) {
            at.invalid(name, "must appear in spec.versions until its objects are migrated and it is removed here");
        }
    });
}

fn validate_approval(definition: &CustomResourceDefinition, old: Option<&CustomResourceDefinition>, at: At<'_>) {
    let approval = |definition: &CustomResourceDefinition| definition.metadata.annotations.get(APPROVAL).cloned();
    if !is_protected(&definition.spec.group) || old.is_some_and(|old| approval(old) == approval(definition)) {
        return;
    }
    match approval(definition).filter(|text| !text.is_empty()) {
        None => at.required("a group of the Kubernetes project needs this annotation"),
        Some(text) if text.starts_with("unapproved") || text.contains("://") => {}
        Some(text) => at.invalid(text, r#"must be a URL, or a reason that starts with "unapproved""#),
    }
}

#[cfg(test)]
pub(crate) mod tests;
