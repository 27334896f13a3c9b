//! Validation of the rules that say where a pod may run.

use std::collections::HashSet;

use keelson_api::core::{Affinity, NodeSelectorTerm, PodAffinityTerm, PodSpec, Toleration};
use keelson_api::names;

use super::enumerations;
use crate::{At, metadata};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(spec: &PodSpec, at: At<'_>) {
    at.field("tolerations").each(&spec.tolerations, validate_toleration);
    spec.affinity.iter().for_each(|affinity| validate_affinity(affinity, at.field("affinity")));
    let mut seen = HashSet::new();
    at.field("topologySpreadConstraints").each(&spec.topology_spread_constraints, |rule, at| {
        if rule.max_skew <= 0 {
            at.field("maxSkew").invalid(rule.max_skew, "must be greater than zero");
        }
        at.field("topologyKey").present(&rule.topology_key);
        if rule.when_unsatisfiable.is_empty() {
            at.field("whenUnsatisfiable").one_of("", &["DoNotSchedule", "ScheduleAnyway"]);
        }
        enumerations(rule, at);
        at.field("{topologyKey, whenUnsatisfiable}").unique((&rule.topology_key, &rule.when_unsatisfiable), &mut seen);
        if let Some(domains) =
            rule.min_domains.filter(|domains| *domains <= 0 || rule.when_unsatisfiable != "DoNotSchedule")
        {
            at.field("minDomains").invalid(domains, "must be greater than zero, and needs DoNotSchedule");
        }
        rule.label_selector.iter().for_each(|selector| metadata::selector(selector, at.field("labelSelector")));
    });
}

fn validate_toleration(toleration: &Toleration, at: At<'_>) {
    at.field("key").follows_if_set(&toleration.key, names::qualified_name);
    enumerations(toleration, at);
    let operator = at.field("operator");
    match toleration.operator.as_str() {
        "Exists" if toleration.value.is_empty() => {}
        "Exists" => operator.invalid(&toleration.value, "value must be empty when `operator` is 'Exists'"),
        other if toleration.key.is_empty() => operator.invalid(other, "operator must be Exists when `key` is empty"),
        _ => operator.follows(&toleration.value, names::label_value),
    }
    if toleration.toleration_seconds.is_some() && toleration.effect != "NoExecute" {
        at.field("effect").invalid(&toleration.effect, "effect must be 'NoExecute' when `tolerationSeconds` is set");
    }
}

fn validate_affinity(affinity: &Affinity, at: At<'_>) {
    if let (Some(nodes), at) = (&affinity.node_affinity, at.field("nodeAffinity")) {
        if let (Some(required), at) = (&nodes.required_during_scheduling_ignored_during_execution, at.field(REQUIRED)) {
            if required.node_selector_terms.is_empty() {
                at.field("nodeSelectorTerms").required("must have at least one node selector term");
            }
            at.field("nodeSelectorTerms").each(&required.node_selector_terms, validate_node_term);
        }
        at.field(PREFERRED).each(&nodes.preferred_during_scheduling_ignored_during_execution, |term, at| {
            at.field("weight").within(term.weight, 1, 100);
            validate_node_term(&term.preference, at.field("preference"));
        });
    }
    macro_rules! validate_pod_rules {
        ($rules:expr, $field:literal) => {
            if let (Some(rules), at) = ($rules, at.field($field)) {
                at.field(REQUIRED).each(&rules.required_during_scheduling_ignored_during_execution, validate_pod_term);
                at.field(PREFERRED).each(&rules.preferred_during_scheduling_ignored_during_execution, |term, at| {
                    at.field("weight").within(term.weight, 1, 100);
                    validate_pod_term(&term.pod_affinity_term, at.field("podAffinityTerm"));
                });
            }
        };
    }
    validate_pod_rules!(&affinity.pod_affinity, "podAffinity");
    validate_pod_rules!(&affinity.pod_anti_affinity, "podAntiAffinity");
}

fn validate_node_term(term: &NodeSelectorTerm, at: At<'_>) {
    at.field("matchExpressions").each(&term.match_expressions, |rule, at| {
        at.field("key").follows(&rule.key, names::qualified_name);
        match (rule.operator.as_str(), rule.values.len()) {
            ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1) => {}
            ("In" | "NotIn", _) => at.field("values").required("In and NotIn need values"),
            ("Gt" | "Lt", _) => at.field("values").required("Gt and Lt need a single value"),
            ("Exists" | "DoesNotExist", _) => at.field("values").forbidden("Exists and DoesNotExist take no values"),
            (other, _) => at.field("operator").invalid(other, "not a valid selector operator"),
        }
    });
    at.field("matchFields").each(&term.match_fields, |rule, at| {
        if rule.key != "metadata.name" {
            at.field("key").invalid(&rule.key, "not a valid field selector key");
        }
        match (rule.operator.as_str(), rule.values.len()) {
            ("In" | "NotIn", 1) => {}
            ("In" | "NotIn", _) => at.field("values").required("must be a single value"),
            (other, _) => at.field("operator").invalid(other, "not a valid selector operator"),
        }
    });
}

fn validate_pod_term(term: &PodAffinityTerm, at: At<'_>) {
    term.label_selector.iter().for_each(|selector| metadata::selector(selector, at.field("labelSelector")));
    term.namespace_selector.iter().for_each(|selector| metadata::selector(selector, at.field("namespaceSelector")));
    term.namespaces.iter().for_each(|name| at.field("namespace").follows(name, names::dns_label));
    at.field("topologyKey").present_and_follows(&term.topology_key, names::qualified_name);
}
