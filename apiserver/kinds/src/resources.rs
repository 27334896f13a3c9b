//! The names of resources, and the amounts that make sense for each.

use std::collections::BTreeMap;

use keelson_api::Quantity;
use keelson_api::names::{self, Verdict};

use crate::At;

pub(crate) type Amounts = BTreeMap<String, Quantity>;

const OF_CONTAINERS: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const COUNTED: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

pub(crate) fn round_up(amounts: &mut Amounts) {
    amounts.values_mut().for_each(|amount| *amount = amount.round_up_to_milli());
}

pub(crate) fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

pub(crate) fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether a request may be less than its limit, so that a node promises more than it can serve at once.
pub(crate) fn can_overcommit(name: &str) -> bool {
    is_native(name) && !is_huge_pages(name)
}

/// A quota must be able to name it, with `requests.` in front.
fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.") && names::qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether a quota can limit it under a name without a domain.
pub(crate) fn is_standard_in_quota(name: &str) -> bool {
    match name.split_once('.') {
        Some(("requests", name)) => OF_CONTAINERS.contains(&name) || name == "storage" || is_huge_pages(name),
        Some(("limits", name)) => OF_CONTAINERS.contains(&name),
        _ => OF_CONTAINERS.contains(&name) || COUNTED.contains(&name) || is_huge_pages(name),
    }
}

fn qualified_unless(is_standard: bool, name: &str, of: &str) -> Verdict {
    names::qualified_name(name)?;
    if is_standard || name.contains('/') {
        Ok(())
    } else {
        Err(format!("must be a standard resource{of}, or have a domain"))
    }
}

pub(crate) fn any_name(name: &str) -> Verdict {
    qualified_unless(name == "storage" || is_standard_in_quota(name), name, "")
}

pub(crate) fn quota_name(name: &str) -> Verdict {
    qualified_unless(is_standard_in_quota(name), name, " for a quota")
}

pub(crate) fn container_name(name: &str) -> Verdict {
    qualified_unless(OF_CONTAINERS.contains(&name) || is_huge_pages(name), name, " for containers")?;
    if is_native(name) || is_extended(name) { Ok(()) } else { Err("cannot be an extended resource's name".to_owned()) }
}

pub(crate) fn validate_amount(name: &str, amount: Quantity, at: At<'_>) {
    if amount.is_negative() {
        at.invalid(amount.to_string(), "must be greater than or equal to 0");
    }
    if (COUNTED.contains(&name) || is_extended(name)) && !amount.is_whole() {
        at.invalid(amount.to_string(), "must be an integer");
    }
}

pub(crate) fn validate(amounts: &Amounts, name_rule: fn(&str) -> Verdict, at: At<'_>) {
    for (name, amount) in amounts {
        at.key(name).follows(name, name_rule);
        validate_amount(name, *amount, at.key(name));
    }
}
