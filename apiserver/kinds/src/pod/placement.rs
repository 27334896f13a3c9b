//! Validation of the rules that say where a pod may run.

use std::collections::{HashMap, HashSet};

use keelson_api::core::{Affinity, NodeSelector, NodeSelectorTerm, Pod, PodAffinityTerm, PodSpec, Toleration};
use keelson_api::meta::{LabelSelector, LabelSelectorRequirement};
use keelson_api::names;

use super::enumerations;
use crate::{At, metadata};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(spec: &PodSpec, at: At<'_>) {
    at.field("tolerations").each(&spec.tolerations, toleration);
    spec.affinity.iter().for_each(|affinity| validate_affinity(affinity, at.field("affinity")));
    let (mut later, rules, at) =
        (HashSet::new(), &spec.topology_spread_constraints, at.field("topologySpreadConstraints"));
    for (index, rule) in rules.iter().enumerate().rev() {
        let (pair, at) = ((&rule.topology_key, &rule.when_unsatisfiable), at.index(index));
        at.field("{topologyKey, whenUnsatisfiable}").unique(pair, &mut later);
    }
    at.each(rules, |rule, at| {
        validate_label_keys(&rule.match_label_keys, &[], rule.label_selector.as_deref(), at);
        if rule.max_skew <= 0 {
            at.field("maxSkew").invalid(rule.max_skew, "must be greater than zero");
        }
        at.field("topologyKey").present(&rule.topology_key);
        if rule.when_unsatisfiable.is_empty() {
            at.field("whenUnsatisfiable").one_of("", &["DoNotSchedule", "ScheduleAnyway"]);
        }
        enumerations(rule, at);
        if let Some(domains) =
            rule.min_domains.filter(|domains| *domains <= 0 || rule.when_unsatisfiable != "DoNotSchedule")
        {
            at.field("minDomains").invalid(domains, "must be greater than zero, and needs DoNotSchedule");
        }
        rule.label_selector.iter().for_each(|selector| metadata::selector(selector, at.field("labelSelector")));
    });
}

pub(crate) fn toleration(toleration: &Toleration, at: At<'_>) {
    at.field("key").follows_if_set(&toleration.key, names::qualified_name);
    enumerations(toleration, at);
    let operator = at.field("operator");
    if toleration.key.is_empty() && toleration.operator != "Exists" {
        operator.invalid(&toleration.operator, "operator must be Exists when `key` is empty");
    }
    match toleration.operator.as_str() {
        "Exists" if !toleration.value.is_empty() => {
            operator.invalid(&toleration.value, "value must be empty when `operator` is 'Exists'")
        }
        "" | "Equal" => operator.follows(&toleration.value, names::label_value),
        _ => {}
    }
    if toleration.toleration_seconds.is_some() && toleration.effect != "NoExecute" {
        at.field("effect").invalid(&toleration.effect, "effect must be 'NoExecute' when `tolerationSeconds` is set");
    }
}

fn validate_affinity(affinity: &Affinity, at: At<'_>) {
    if let (Some(nodes), at) = (&affinity.node_affinity, at.field("nodeAffinity")) {
        nodes
            .required_during_scheduling_ignored_during_execution
            .iter()
            .for_each(|all| node_selector(all, at.field(REQUIRED)));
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

pub(crate) fn node_selector(selector: &NodeSelector, at: At<'_>) {
    if selector.node_selector_terms.is_empty() {
        at.field("nodeSelectorTerms").required("must have at least one node selector term");
    }
    at.field("nodeSelectorTerms").each(&selector.node_selector_terms, |term, at| {
        validate_node_term(term, at);
        at.field("matchExpressions").each(&term.match_expressions, |rule, at| {
            at.field("values").each(&rule.values, |value, at| at.follows(value, names::label_value));
        });
    });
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
        } else {
            at.field("values").each(&rule.values, |name, at| at.follows(name, names::dns_subdomain));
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
    at.field("topologyKey").present(&term.topology_key);
    at.field("topologyKey").follows(&term.topology_key, names::qualified_name);
    validate_label_keys(&term.match_label_keys, &term.mismatch_label_keys, term.label_selector.as_deref(), at);
}

fn validate_label_keys(same: &[String], different: &[String], selector: Option<&LabelSelector>, at: At<'_>) {
    for (field, keys) in [("matchLabelKeys", same), ("mismatchLabelKeys", different)] {
        match selector {
            None => at.forbid_set(&[(field, !keys.is_empty())], "must not be specified when labelSelector is not set"),
            Some(_) => at.field(field).each(keys, |key, at| at.follows(key, names::qualified_name)),
        }
    }
    let last_places: HashMap<_, _> = same.iter().zip(0..).collect();
    for (key, index) in same.iter().zip(0..).filter(|(key, index)| last_places[key] == *index) {
        // One of the expressions is the one that `bind_label_keys` added.
        let uses = |all: &LabelSelector| {
            all.match_expressions
                .iter()
                .map(|rule| &rule.key)
                .chain(all.match_labels.keys())
                .filter(|used| *used == key)
                .count()
        };
        if selector.is_some_and(|selector| uses(selector) > 1) {
            at.index(index).invalid(key, "exists in both matchLabelKeys and labelSelector");
        }
    }
    at.field("matchLabelKeys").each(same, |key, at| {
        if different.contains(key) {
            at.invalid(key, "exists in both matchLabelKeys and mismatchLabelKeys");
        }
    });
}

/// Writes the new pod's own values for `matchLabelKeys` and `mismatchLabelKeys` into their selectors.
pub(super) fn bind_label_keys(Pod { metadata, spec, .. }: &mut Pod) {
    let bind = |selector: &mut Option<Box<LabelSelector>>, keys: &[String], operator: &str| {
        let rule = |key: &String| {
            let values = vec![metadata.labels.get(key)?.clone()];
            Some(LabelSelectorRequirement { key: key.clone(), operator: operator.to_owned(), values })
        };
        selector.iter_mut().for_each(|selector| selector.match_expressions.extend(keys.iter().filter_map(rule)));
    };
    for rule in &mut spec.topology_spread_constraints {
        bind(&mut rule.label_selector, &rule.match_label_keys, "In");
    }
    let Some(affinity) = &mut spec.affinity else { return };
    keelson_api::reflect::visit_structs(&mut **affinity, &mut |part| {
        if let Some(term) = (part as &mut dyn std::any::Any).downcast_mut::<PodAffinityTerm>() {
            bind(&mut term.label_selector, &term.match_label_keys, "In");
            bind(&mut term.label_selector, &term.mismatch_label_keys, "NotIn");
        }
    });
}
