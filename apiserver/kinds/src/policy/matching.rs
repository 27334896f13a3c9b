//! The rules by which webhooks and admission policies pick their requests.

use std::collections::HashSet;

use keelson_api::admissionregistration::{MatchResources, NamedRuleWithOperations, RuleWithOperations};
use keelson_api::meta::LabelSelector;
use keelson_api::names;

use crate::{At, metadata};

pub(super) const FAILURE_POLICIES: &[&str] = &["Fail", "Ignore"];
pub(super) const MATCH_POLICIES: &[&str] = &["Equivalent", "Exact"];

pub(super) fn or_word(choice: &mut Option<String>, default: &str) {
    choice.get_or_insert_with(|| default.to_owned());
}

pub(super) fn validate_word(choice: &Option<String>, allowed: &[&str], at: At<'_>) {
    choice.iter().for_each(|word| at.one_of(word, allowed));
}

pub(super) fn validate_selector(selector: &Option<Box<LabelSelector>>, at: At<'_>) {
    selector.iter().for_each(|selector| metadata::selector(selector, at));
}

/// A list that needs an item, and in which `*` stands alone. Returns whether it has no `*`.
pub(super) fn validate_choices(choices: &[String], at: At<'_>) -> bool {
    let has_wildcard = choices.iter().any(|choice| choice == "*");
    if choices.is_empty() {
        at.required("");
    } else if has_wildcard && choices.len() > 1 {
        at.invalid(choices, "'*' must stand alone");
    }
    !has_wildcard
}

pub(super) fn fill_defaults(matching: &mut MatchResources) {
    or_word(&mut matching.match_policy, "Equivalent");
    matching.namespace_selector.get_or_insert_default();
    matching.object_selector.get_or_insert_default();
    let rules = matching.resource_rules.iter_mut().chain(&mut matching.exclude_resource_rules);
    rules.for_each(|rule| or_word(&mut rule.scope, "*"));
}

pub(super) fn validate(matching: &MatchResources, at: At<'_>) {
    validate_word(&matching.match_policy, MATCH_POLICIES, at.field("matchPolicy"));
    validate_selector(&matching.namespace_selector, at.field("namespaceSelector"));
    validate_selector(&matching.object_selector, at.field("objectSelector"));
    at.field("resourceRules").each(&matching.resource_rules, validate_named_rule);
    at.field("excludeResourceRules").each(&matching.exclude_resource_rules, validate_named_rule);
}

fn validate_named_rule(rule: &NamedRuleWithOperations, at: At<'_>) {
    let NamedRuleWithOperations { resource_names, operations, api_groups, api_versions, resources, scope } =
        rule.clone();
    let mut seen = HashSet::new();
    at.field("resourceNames").each(&resource_names, |name, at| {
        at.follows(name, names::path_segment);
        at.unique(name, &mut seen);
    });
    validate_rule(&RuleWithOperations { operations, api_groups, api_versions, resources, scope }, at);
}

pub(super) fn validate_rule(rule: &RuleWithOperations, at: At<'_>) {
    validate_choices(&rule.operations, at.field("operations"));
    at.field("operations")
        .each(&rule.operations, |name, at| at.one_of(name, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    validate_choices(&rule.api_groups, at.field("apiGroups"));
    validate_choices(&rule.api_versions, at.field("apiVersions"));
    at.field("apiVersions").each(&rule.api_versions, |version, at| _ = at.present(version));
    validate_resources(&rule.resources, at.field("resources"));
    validate_word(&rule.scope, &["*", "Cluster", "Namespaced"], at.field("scope"));
}

/// As upstream does, this finds only some overlaps: those of an item with a wildcard that comes before it.
fn validate_resources(resources: &[String], at: At<'_>) {
    if resources.is_empty() {
        at.required("");
    }
    let mut earlier = HashSet::new();
    at.each(resources, |name, at| {
        at.present(name);
        let Some((resource, subresource)) = name.split_once('/') else { return };
        if earlier.contains(&(resource, "*")) || earlier.contains(&("*", subresource)) {
            at.invalid(name, "an earlier wildcard already covers it");
        }
        earlier.insert((resource, subresource));
    });
    let has = |wildcard| resources.iter().any(|name| name == wildcard);
    let last_whole = resources.iter().rfind(|name| !name.is_empty() && !name.contains('/'));
    if (has("*/*") && resources.len() > 1) || (has("*") && last_whole.is_some_and(|name| name != "*")) {
        at.invalid(resources, "may not name what its wildcard covers");
    }
}
