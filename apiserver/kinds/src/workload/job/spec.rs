//! Validation of a Job's spec, which is also a CronJob's template.

use std::collections::HashSet;

use keelson_api::Indexes;
use keelson_api::batch::{
    Job, JobSpec, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule, SuccessPolicyRule,
};
use keelson_api::names;

use crate::{At, address, pod};

const MAX_RULES: usize = 20;
const MAX_EXIT_CODES: usize = 255;
const MAX_INDEXES_BYTES: usize = 64 << 10;
/// The status lists the finished indexes, so it grows with the gaps between them. These bound the gaps.
const MANY_INDEXES: i32 = 100_000;
const MAX_GAPS_AMONG_MANY: i32 = 10_000;

pub(in crate::workload) fn validate(spec: &JobSpec, at: At<'_>) {
    let counts = [
        ("parallelism", spec.parallelism),
        ("completions", spec.completions),
        ("backoffLimit", spec.backoff_limit),
        ("backoffLimitPerIndex", spec.backoff_limit_per_index),
        ("maxFailedIndexes", spec.max_failed_indexes),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished),
    ];
    counts.iter().for_each(|(field, count)| at.field(field).not_negative(count.unwrap_or(0)));
    at.field("activeDeadlineSeconds").not_negative(spec.active_deadline_seconds.unwrap_or(0));
    pod::enumerations(spec, at);
    if let Some(manager) = &spec.managed_by {
        at.field("managedBy").present_and_follows(manager, address::domain_and_path);
        at.field("managedBy").at_most_bytes(manager.len(), 63);
    }
    validate_indexing(spec, at);

    if let (Some(policy), rules) = (&spec.pod_failure_policy, at.field("podFailurePolicy.rules")) {
        rules.at_most_items(policy.rules.len(), MAX_RULES);
        rules.each(&policy.rules, |rule, at| validate_failure_rule(rule, spec, at));
        if spec.pod_replacement_policy.as_deref() == Some("TerminatingOrFailed") {
            at.field("podReplacementPolicy").one_of("TerminatingOrFailed", &["Failed"]);
        }
    }
    match (&spec.success_policy, at.field("successPolicy.rules")) {
        (None, _) => {}
        (Some(policy), _) if !spec.is_indexed() => at.field("successPolicy").invalid(policy, "needs an Indexed Job"),
        (Some(policy), rules) if policy.rules.is_empty() => rules.required(""),
        (Some(policy), rules) => {
            rules.at_most_items(policy.rules.len(), MAX_RULES);
            rules.each(&policy.rules, |rule, at| validate_success_rule(rule, spec.completions.unwrap_or(0), at));
        }
    }

    pod::validate_template(&spec.template, at.field("template"));
    let at = at.field("template.spec.restartPolicy");
    match spec.template.spec.restart_policy.as_str() {
        "Always" => at.required("valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if spec.pod_failure_policy.is_some() => at.invalid("OnFailure", "podFailurePolicy needs Never"),
        other => at.one_of(other, &["OnFailure", "Never"]),
    }
}

fn validate_indexing(spec: &JobSpec, at: At<'_>) {
    let at_most = |field, count: Option<i32>, most: i32| {
        if let Some(count) = count.filter(|count| *count > most) {
            at.field(field).invalid(count, &format!("must be at most {most} in this Job"));
        }
    };
    if spec.max_failed_indexes.is_some() && spec.backoff_limit_per_index.is_none() {
        at.field("backoffLimitPerIndex").required("maxFailedIndexes needs it");
    }
    if spec.completion_mode.as_deref().is_none_or(|mode| mode == "NonIndexed") {
        let limits =
            [("backoffLimitPerIndex", spec.backoff_limit_per_index), ("maxFailedIndexes", spec.max_failed_indexes)];
        for (field, limit) in limits {
            limit.iter().for_each(|limit| at.field(field).invalid(limit, "needs an Indexed Job"));
        }
    }
    if !spec.is_indexed() {
        return;
    }
    at_most("parallelism", spec.parallelism, MANY_INDEXES);
    let Some(completions) = spec.completions else {
        return at.field("completions").required("an Indexed Job needs it");
    };
    at_most("maxFailedIndexes", spec.max_failed_indexes, completions);
    if completions > MANY_INDEXES && spec.backoff_limit_per_index.is_some() {
        if spec.max_failed_indexes.is_none() {
            at.field("maxFailedIndexes").required(&format!("is needed for more than {MANY_INDEXES} completions"));
        }
        at_most("parallelism", spec.parallelism, MAX_GAPS_AMONG_MANY);
        at_most("maxFailedIndexes", spec.max_failed_indexes, MAX_GAPS_AMONG_MANY);
    }
}

fn validate_failure_rule(rule: &PodFailurePolicyRule, spec: &JobSpec, at: At<'_>) {
    at.field("action").present(&rule.action);
    pod::enumerations(rule, at);
    if rule.action == "FailIndex" && spec.backoff_limit_per_index.is_none() {
        at.field("action").invalid(&rule.action, "needs backoffLimitPerIndex");
    }
    rule.on_exit_codes.iter().for_each(|codes| validate_exit_codes(codes, spec, at.field("onExitCodes")));
    at.field("onPodConditions").at_most_items(rule.on_pod_conditions.len(), MAX_RULES);
    at.field("onPodConditions").each(&rule.on_pod_conditions, |pattern, at| {
        at.field("type").follows(&pattern.r#type, names::qualified_name);
        at.field("status").one_of(&pattern.status, &["False", "True", "Unknown"]);
    });
    if rule.on_exit_codes.is_some() != rule.on_pod_conditions.is_empty() {
        at.invalid("", "must have exactly one of onExitCodes and onPodConditions");
    }
}

fn validate_exit_codes(codes: &PodFailurePolicyOnExitCodesRequirement, spec: &JobSpec, at: At<'_>) {
    at.field("operator").present(&codes.operator);
    pod::enumerations(codes, at);
    if let Some(name) = &codes.container_name
        && !spec.template.spec.all_containers().any(|container| container.name == *name)
    {
        at.field("containerName").invalid(name, "must name a container of the template");
    }
    let (at, mut seen) = (at.field("values"), HashSet::new());
    if codes.values.is_empty() || !codes.values.is_sorted() {
        at.invalid(&codes.values, "must be one or more codes in rising order");
    }
    at.at_most_items(codes.values.len(), MAX_EXIT_CODES);
    at.each(&codes.values, |code, at| {
        if *code == 0 && codes.operator == "In" {
            at.invalid(code, "0 is not a failure");
        }
        at.unique(code, &mut seen);
    });
}

fn validate_success_rule(rule: &SuccessPolicyRule, completions: i32, at: At<'_>) {
    let mut most = completions;
    if let (Some(text), at) = (&rule.succeeded_indexes, at.field("succeededIndexes")) {
        at.at_most_bytes(text.len(), MAX_INDEXES_BYTES);
        let indexes = Indexes::read(text, completions).inspect_err(|complaint| at.invalid(text, complaint));
        most = indexes.map_or(0, |indexes| indexes.count());
    }
    match rule.succeeded_count {
        Some(count) => at.field("succeededCount").within(count, 0, most.into()),
        None if rule.succeeded_indexes.is_none() => at.required("succeededCount or succeededIndexes is needed"),
        None => {}
    }
}

pub(super) fn validate_update(spec: &JobSpec, Job { spec: old, status, .. }: &Job, at: At<'_>) {
    if !spec.is_indexed() {
        at.field("completions").immutable(spec.completions, old.completions);
    } else if let Some(count) = spec.completions
        && ![old.completions, spec.parallelism].contains(&Some(count))
    {
        at.field("completions").invalid(count, "may change only together with parallelism, to the same number");
    }
    at.field("selector").immutable(&spec.selector, &old.selector);
    at.field("completionMode").immutable(&spec.completion_mode, &old.completion_mode);
    at.field("podFailurePolicy").immutable(&spec.pod_failure_policy, &old.pod_failure_policy);
    at.field("backoffLimitPerIndex").immutable(spec.backoff_limit_per_index, old.backoff_limit_per_index);
    at.field("managedBy").immutable(&spec.managed_by, &old.managed_by);
    at.field("successPolicy").immutable(&spec.success_policy, &old.success_policy);

    let (new, mut allowed) = (&spec.template, old.template.clone());
    // A queue may still decide where a Job runs that has never started.
    if old.suspend == Some(true) && status.start_time.is_none() {
        allowed.metadata.labels.clone_from(&new.metadata.labels);
        allowed.metadata.annotations.clone_from(&new.metadata.annotations);
        allowed.spec.tolerations.clone_from(&new.spec.tolerations);
        allowed.spec.scheduling_gates.clone_from(&new.spec.scheduling_gates);
        pod::copy_node_choice(&new.spec, &mut allowed.spec);
    }
    if allowed != *new {
        at.field("template").invalid("", "field is immutable");
    }
}

/// `path` leads to the spec's parent.
pub(in crate::workload) fn warnings(spec: &JobSpec, path: &str) -> Vec<String> {
    let mut warnings = pod::warnings(&spec.template.metadata, &spec.template.spec, &format!("{path}spec.template."));
    if spec.is_indexed() && spec.completions > Some(MANY_INDEXES) && spec.parallelism > Some(MAX_GAPS_AMONG_MANY) {
        warnings.push(format!("{path}spec: with this many indexes at once, the status may grow too large to store"));
    }
    warnings
}
