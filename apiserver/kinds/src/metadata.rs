//! The rules for `metadata`, and for labels and selectors wherever they stand.

use std::collections::{BTreeMap, HashSet};

use keelson_api::meta::{Condition, LabelSelector, LabelSelectorRequirement, ObjectMeta};
use keelson_api::{json, names};

use crate::At;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// Carries over what a client may leave out of an update, or cannot change.
pub fn inherit(new: &mut ObjectMeta, old: &ObjectMeta) {
    crate::strategy::or(&mut new.uid, &old.uid);
    new.generation = old.generation;
    new.creation_timestamp = old.creation_timestamp;
    new.deletion_timestamp = old.deletion_timestamp.or(new.deletion_timestamp);
    new.deletion_grace_period_seconds = new.deletion_grace_period_seconds.or(old.deletion_grace_period_seconds);
}

/// Puts back what a write to a subresource has no say in.
pub fn keep(new: &mut ObjectMeta, old: &ObjectMeta) {
    new.labels.clone_from(&old.labels);
    new.annotations.clone_from(&old.annotations);
    new.finalizers.clone_from(&old.finalizers);
    new.owner_references.clone_from(&old.owner_references);
}

pub fn validate(metadata: &ObjectMeta, name_rule: fn(&str) -> Result<(), String>, at: At<'_>) {
    // A prefix may end in a dash, since letters will follow it.
    if !metadata.generate_name.is_empty()
        && let Err(complaint) = name_rule(&format!("{}a", metadata.generate_name.trim_end_matches('-')))
    {
        at.field("generateName").invalid(&metadata.generate_name, &complaint);
    }
    match metadata.name.as_str() {
        "" => at.field("name").required("name or generateName is required"),
        name => at.field("name").follows(name, name_rule),
    }
    at.field("namespace").follows_if_set(&metadata.namespace, names::dns_label);
    at.field("generation").not_negative(metadata.generation);
    labels(&metadata.labels, at.field("labels"));
    annotations(&metadata.annotations, at.field("annotations"));

    let owners = at.field("ownerReferences");
    for owner in &metadata.owner_references {
        let named =
            [("apiVersion", &owner.api_version), ("kind", &owner.kind), ("name", &owner.name), ("uid", &owner.uid)];
        for (field, _) in named.iter().filter(|(_, value)| value.is_empty()) {
            owners.field(field).invalid("", "must not be empty");
        }
    }
    if metadata.owner_references.iter().filter(|owner| owner.controller == Some(true)).count() > 1 {
        owners.invalid(&metadata.owner_references, "only one reference can have controller set to true");
    }

    metadata.finalizers.iter().for_each(|name| at.field("finalizers").follows(name, names::qualified_name));
    if metadata.has_finalizer("orphan") && metadata.has_finalizer("foregroundDeletion") {
        at.field("finalizers").invalid(&metadata.finalizers, "orphan and foregroundDeletion cannot both be set");
    }
}

pub fn finalizer_name(name: &str) -> names::Verdict {
    if name.contains('/') || ["kubernetes", "orphan", "foregroundDeletion"].contains(&name) {
        return Ok(());
    }
    Err("name is neither a standard finalizer name nor is it fully qualified".to_owned())
}

pub fn validate_update(new: &ObjectMeta, old: &ObjectMeta, at: At<'_>) {
    let added: Vec<_> = new.finalizers.iter().filter(|name| !old.has_finalizer(name)).collect();
    if old.is_deleting() && !added.is_empty() {
        let detail =
            format!("no new finalizers can be added if the object is being deleted, found new finalizers {added:?}");
        at.field("finalizers").forbidden(&detail);
    }
    at.field("uid").immutable(&new.uid, &old.uid);
    at.field("deletionTimestamp").immutable(new.deletion_timestamp, old.deletion_timestamp);
    at.field("deletionGracePeriodSeconds")
        .immutable(new.deletion_grace_period_seconds, old.deletion_grace_period_seconds);
}

pub fn labels(labels: &BTreeMap<String, String>, at: At<'_>) {
    for (key, value) in labels {
        at.follows(key, names::qualified_name);
        at.follows(value, names::label_value);
    }
}

pub fn annotations(annotations: &BTreeMap<String, String>, at: At<'_>) {
    annotations.keys().for_each(|key| at.follows(key, |key| names::qualified_name(&key.to_lowercase())));
    at.at_most_bytes(annotations.iter().map(|(key, value)| key.len() + value.len()).sum(), MAX_ANNOTATION_BYTES);
}

/// The metadata of a claim's template.
pub(crate) fn only_labels_and_annotations(metadata: &ObjectMeta, at: At<'_>) {
    labels(&metadata.labels, at.field("labels"));
    annotations(&metadata.annotations, at.field("annotations"));
    let rest = ObjectMeta { labels: BTreeMap::new(), annotations: BTreeMap::new(), ..metadata.clone() };
    for (field, _) in json::to_value(&rest).as_object().into_iter().flatten() {
        at.field(field).forbidden("a template gives only labels and annotations");
    }
}

pub(crate) fn selector(selector: &LabelSelector, at: At<'_>) {
    labels(&selector.match_labels, at.field("matchLabels"));
    at.field("matchExpressions").each(&selector.match_expressions, requirement);
}

pub fn requirement(requirement: &LabelSelectorRequirement, at: At<'_>) {
    match (requirement.operator.as_str(), requirement.values.is_empty()) {
        ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
        ("In" | "NotIn", true) => at.field("values").required("In and NotIn need values"),
        ("Exists" | "DoesNotExist", false) => at.field("values").forbidden("Exists and DoesNotExist take no values"),
        (other, _) => at.field("operator").invalid(other, "not a valid selector operator"),
    }
    at.field("key").follows(&requirement.key, names::qualified_name);
    at.field("values").each(&requirement.values, |value, at| at.follows(value, names::label_value));
}

pub(crate) fn conditions(conditions: &[Condition], at: At<'_>) {
    let mut seen = HashSet::new();
    at.each(conditions, |condition, at| {
        at.field("type").unique(&condition.r#type, &mut seen);
        at.field("type").follows(&condition.r#type, names::qualified_name);
        at.field("status").one_of(&condition.status, &["False", "True", "Unknown"]);
        at.field("observedGeneration").not_negative(condition.observed_generation);
        if condition.last_transition_time.is_none() {
            at.field("lastTransitionTime").required("");
        }
        at.field("reason").present_and_follows(&condition.reason, |reason| {
            let is_word = reason.starts_with(|c: char| c.is_ascii_alphabetic())
                && !reason.ends_with([',', ':'])
                && reason.chars().all(|c| c.is_ascii_alphanumeric() || "_,:".contains(c));
            if is_word { Ok(()) } else { Err("must be a word such as MyReason".to_owned()) }
        });
        at.field("reason").at_most_bytes(condition.reason.len(), 1 << 10);
        at.field("message").at_most_bytes(condition.message.len(), 32 << 10);
    });
}
