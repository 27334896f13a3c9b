//! Numbers of pods: the bounds in a spec, and the counts in a status.

use keelson_api::IntOrString;

use crate::At;

/// Checks a count or a percentage, and returns its number.
pub(super) fn validate_bound(bound: Option<&IntOrString>, at: At<'_>) -> i64 {
    match bound {
        None => 0,
        Some(IntOrString::Int(count)) => {
            at.not_negative(*count);
            i64::from(*count)
        }
        Some(bound @ IntOrString::String(text)) => bound.percent().map(i64::from).unwrap_or_else(|| {
            at.invalid(text, "must be a number or a percentage, such as 25%");
            text.parse().unwrap_or(0)
        }),
    }
}

/// The same, for a bound that cannot exceed the whole.
pub(super) fn validate_share(bound: Option<&IntOrString>, at: At<'_>) -> i64 {
    if let Some(percent @ 101..) = bound.and_then(IntOrString::percent) {
        at.invalid(format!("{percent}%"), "must not be greater than 100%");
    }
    validate_bound(bound, at)
}

/// `others` count some of the replicas too.
pub(super) fn validate_counts(replicas: i32, ready: i32, available: i32, others: &[(&str, i32)], at: At<'_>) {
    at.field("replicas").not_negative(replicas);
    for &(field, count) in others.iter().chain(&[("readyReplicas", ready), ("availableReplicas", available)]) {
        at.field(field).not_negative(count);
        if count > replicas {
            at.field(field).invalid(count, "cannot be greater than status.replicas");
        }
    }
    if available > ready {
        at.field("availableReplicas").invalid(available, "cannot be greater than readyReplicas");
    }
}

pub(super) fn validate_collisions(count: Option<i32>, old: Option<i32>, status: At<'_>) {
    status.field("collisionCount").not_negative(count.unwrap_or(0));
    if count < old {
        status.field("collisionCount").invalid(count.unwrap_or(0), "cannot be decremented");
    }
}
