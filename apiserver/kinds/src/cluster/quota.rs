//! ResourceQuotas: the bounds of what a whole namespace asks for.

use std::collections::BTreeSet;

use jiff::Timestamp;
use keelson_api::Quantity;
use keelson_api::core::{ResourceQuota, ResourceQuotaStatus, ScopedResourceSelectorRequirement};
use serde_json::Value;

use crate::resources::{self, Amounts};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

const OF_PODS: &[&str] = &["pods", "cpu", "memory", "limits.cpu", "limits.memory", "requests.cpu", "requests.memory"];

pub(crate) struct ResourceQuotas;

impl Strategy for ResourceQuotas {
    type Object = ResourceQuota;
    const INFO: Info = Info { short_names: &["quota"], parts: &[Part::Status], returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Request", "What is used of each bound on requests and counts."),
        Column::text("Limit", "What is used of each bound on limits."),
        AGE,
    ];

    fn fill_defaults(ResourceQuota { spec, status, .. }: &mut ResourceQuota) {
        [&mut spec.hard, &mut status.hard, &mut status.used].into_iter().for_each(resources::round_up);
    }

    fn prepare_create(quota: &mut ResourceQuota) {
        quota.status = ResourceQuotaStatus::default();
    }

    fn prepare_update(quota: &mut ResourceQuota, old: &ResourceQuota, part: Part) {
        match part {
            Part::Status => quota.spec = old.spec.clone(),
            _ => quota.status = old.status.clone(),
        }
    }

    fn validate(ResourceQuota { spec, .. }: &ResourceQuota, at: At<'_>) {
        resources::validate(&spec.hard, resources::quota_name, at.field("spec.hard"));
        let scopes: Vec<_> = spec.scopes.iter().map(String::as_str).collect();
        validate_scopes(&scopes, &spec.hard, at.field("spec.scopes"), at.field("spec.scopes"));

        let Some(selector) = &spec.scope_selector else { return };
        let at = at.field("spec.scopeSelector.matchExpressions");
        let scopes: Vec<_> = selector.match_expressions.iter().map(|term| &*term.scope_name).collect();
        validate_scopes(&scopes, &spec.hard, at, at.field("scopeName"));
        selector.match_expressions.iter().for_each(|term| validate_term(term, at));
    }

    fn validate_update(quota: &ResourceQuota, old: &ResourceQuota, at: At<'_>) {
        at.field("spec.scopes")
            .immutable(BTreeSet::from_iter(&quota.spec.scopes), BTreeSet::from_iter(&old.spec.scopes));
    }

    fn validate_status(quota: &ResourceQuota, _old: &ResourceQuota, at: At<'_>) {
        resources::validate(&quota.status.hard, resources::quota_name, at.field("status.hard"));
        resources::validate(&quota.status.used, resources::quota_name, at.field("status.used"));
    }

    fn warnings(quota: &ResourceQuota, old: Option<&ResourceQuota>) -> Vec<String> {
        let hard = &quota.spec.hard;
        let exceeded = |name: &str| {
            let bare = hard.get_key_value(name).filter(|_| name != "ephemeral-storage");
            let (requests, request) = hard.get_key_value(&format!("requests.{name}")).or(bare)?;
            let limit = hard.get(&format!("limits.{name}")).filter(|limit| request > *limit)?;
            Some(format!("spec.hard: {requests} ({request}) is more than limits.{name} ({limit})"))
        };
        ["cpu", "memory", "ephemeral-storage"].into_iter().filter(|_| old.is_none()).filter_map(exceeded).collect()
    }

    fn row(ResourceQuota { metadata, status, .. }: &ResourceQuota, now: Timestamp) -> Vec<Value> {
        let usage = |(name, hard): (&String, &Quantity)| {
            format!("{name}: {}/{hard}", status.used.get(name).copied().unwrap_or_default())
        };
        let (limits, requests): (Vec<_>, Vec<_>) =
            status.hard.iter().map(usage).partition(|text| text.starts_with("limits."));
        cells![metadata.name, requests.join(", "), limits.join(", "), age(metadata.creation_timestamp, now)]
    }
}

/// The standard resources that a quota with this scope can count.
fn counted_by(scope: &str) -> Option<&'static [&'static str]> {
    match scope {
        "BestEffort" => Some(&["pods"]),
        "NotBestEffort" | "Terminating" | "NotTerminating" | "PriorityClass" | "CrossNamespacePodAffinity" => {
            Some(OF_PODS)
        }
        "VolumeAttributesClass" => Some(&["persistentvolumeclaims", "requests.storage"]),
        _ => None,
    }
}

fn validate_scopes(scopes: &[&str], hard: &Amounts, at: At<'_>, name_at: At<'_>) {
    for scope in scopes {
        let Some(counted) = counted_by(scope) else {
            name_at.invalid(scope, "is not a scope");
            continue;
        };
        for name in
            hard.keys().filter(|name| resources::is_standard_in_quota(name) && !counted.contains(&name.as_str()))
        {
            at.invalid(scope, &format!("a quota with this scope cannot count {name}"));
        }
    }
    for pair in [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]] {
        if pair.iter().all(|scope| scopes.contains(scope)) {
            at.invalid(pair, "these scopes exclude each other");
        }
    }
}

fn validate_term(term: &ScopedResourceSelectorRequirement, at: At<'_>) {
    let has_no_values = counted_by(&term.scope_name).is_some() && !term.scope_name.ends_with("Class");
    if has_no_values && term.operator != "Exists" {
        at.field("operator").invalid(&term.operator, &format!("must be Exists for {}", term.scope_name));
    }
    match (term.operator.as_str(), term.values.is_empty()) {
        ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
        ("In" | "NotIn", true) => at.field("values").required("In and NotIn need values"),
        ("Exists" | "DoesNotExist", false) => at.field("values").invalid(&term.values, "this operator takes no values"),
        (other, _) => at.field("operator").invalid(other, "not a valid selector operator"),
    }
}
