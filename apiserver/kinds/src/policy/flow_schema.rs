//! FlowSchemas: which priority level a request belongs to.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::Message;
use keelson_api::flowcontrol::{FlowSchema, FlowSchemaSpec, PolicyRulesWithSubjects, Subject};
use keelson_api::names::{self, Verdict};
use serde_json::{Value, json};

use super::matching::validate_choices;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata};

const VERBS: &[&str] =
    &["*", "create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

pub(crate) struct FlowSchemas;

impl Strategy for FlowSchemas {
    type Object = FlowSchema;
    const INFO: Info = Info { parts: &[Part::Status], has_generation: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("PriorityLevel", "The level that its requests get."),
        Column::text("MatchingPrecedence", "Of the schemas that match, the lowest wins."),
        Column::text("DistinguisherMethod", "What tells its flows apart."),
        AGE,
        Column::text("MissingPL", "Whether its level is missing."),
    ];

    fn fill_defaults(schema: &mut FlowSchema) {
        if schema.spec.matching_precedence == 0 {
            schema.spec.matching_precedence = 1000;
        }
    }

    fn prepare_create(schema: &mut FlowSchema) {
        schema.status.conditions.clear();
    }

    fn prepare_update(schema: &mut FlowSchema, old: &FlowSchema, part: Part) {
        if part == Part::Status {
            schema.spec = old.spec.clone();
            metadata::keep(&mut schema.metadata, &old.metadata);
        } else {
            schema.status = old.status.clone();
        }
    }

    fn is_new_generation(schema: &FlowSchema, old: &FlowSchema) -> bool {
        schema.spec != old.spec
    }

    fn validate(FlowSchema { metadata, spec, .. }: &FlowSchema, at: At<'_>) {
        let at = at.field("spec");
        if fixed_spec(&metadata.name).is_some_and(|fixed| fixed != *spec) {
            at.invalid(&metadata.name, "the schema of this name has a fixed spec");
        }
        // Nothing may come before the exempt schema.
        at.field("matchingPrecedence").within(
            spec.matching_precedence,
            if metadata.name == "exempt" { 1 } else { 2 },
            10_000,
        );
        if let Some(method) = &spec.distinguisher_method {
            at.field("distinguisherMethod.type").one_of(&method.r#type, &["ByNamespace", "ByUser"]);
        }
        let level = &spec.priority_level_configuration.name;
        at.field("priorityLevelConfiguration.name").present_and_follows(level, names::dns_subdomain);
        at.field("rules").each(&spec.rules, validate_rule);
    }

    fn validate_status(schema: &FlowSchema, _old: &FlowSchema, at: At<'_>) {
        validate_condition_types(schema.status.conditions.iter().map(|condition| &*condition.r#type), at);
    }

    fn row(FlowSchema { metadata, spec, status }: &FlowSchema, now: Timestamp) -> Vec<Value> {
        let dangling = status.conditions.iter().find(|condition| condition.r#type == "Dangling");
        cells![
            metadata.name,
            spec.priority_level_configuration.name,
            spec.matching_precedence,
            spec.distinguisher_method.as_ref().map_or("<none>", |method| &method.r#type),
            age(metadata.creation_timestamp, now),
            dangling.map_or("?", |condition| &condition.status),
        ]
    }
}

/// Two schemas see to it that administrators always get through, and that every request has a level.
fn fixed_spec(name: &str) -> Option<FlowSchemaSpec> {
    let (precedence, method, groups): (_, _, &[&str]) = match name {
        "exempt" => (1, Value::Null, &["system:masters"]),
        "catch-all" => (10_000, json!({"type": "ByUser"}), &["system:unauthenticated", "system:authenticated"]),
        _ => return None,
    };
    let spec = json!({
        "priorityLevelConfiguration": {"name": name},
        "matchingPrecedence": precedence,
        "distinguisherMethod": method,
        "rules": [{
            "subjects": Vec::from_iter(groups.iter().map(|name| json!({"kind": "Group", "group": {"name": name}}))),
            "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
            "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
        }],
    });
    Some(FlowSchemaSpec::from_value(&spec).expect("the literal is a spec"))
}

pub(super) fn validate_condition_types<'a>(types: impl Iterator<Item = &'a str>, at: At<'_>) {
    let mut seen = HashSet::new();
    at.field("status.conditions").each(&Vec::from_iter(types), |name, at| {
        at.field("type").unique(*name, &mut seen);
        at.field("type").present(name);
    });
}

fn validate_rule(rule: &PolicyRulesWithSubjects, at: At<'_>) {
    if rule.subjects.is_empty() {
        at.field("subjects").required("");
    }
    at.field("subjects").each(&rule.subjects, validate_subject);
    if rule.resource_rules.is_empty() && rule.non_resource_rules.is_empty() {
        at.required("needs resourceRules or nonResourceRules");
    }
    at.field("resourceRules").each(&rule.resource_rules, |rule, at| {
        validate_verbs(&rule.verbs, at.field("verbs"));
        validate_choices(&rule.api_groups, at.field("apiGroups"));
        validate_choices(&rule.resources, at.field("resources"));
        if !rule.namespaces.is_empty() || !rule.cluster_scope {
            validate_each_choice(&rule.namespaces, names::dns_label, at.field("namespaces"));
        }
    });
    at.field("nonResourceRules").each(&rule.non_resource_rules, |rule, at| {
        validate_verbs(&rule.verbs, at.field("verbs"));
        validate_each_choice(&rule.non_resource_urls, path_pattern, at.field("nonResourceURLs"));
    });
}

fn validate_verbs(verbs: &[String], at: At<'_>) {
    if validate_choices(verbs, at) {
        verbs.iter().for_each(|verb| at.one_of(verb, VERBS));
    }
}

fn validate_each_choice(choices: &[String], rule: fn(&str) -> Verdict, at: At<'_>) {
    if validate_choices(choices, at) {
        at.each(choices, |choice, at| at.follows(choice, rule));
    }
}

fn path_pattern(path: &str) -> Verdict {
    let stem = path.strip_suffix("/*").unwrap_or(path);
    if path.starts_with('/') && !path.contains("//") && !stem.contains([' ', '*']) {
        return Ok(());
    }
    Err("must be an absolute path without spaces or '//', and only its last step may be '*'".to_owned())
}

fn validate_subject(subject: &Subject, at: At<'_>) {
    let members = [
        ("Group", "group", subject.group.is_some()),
        ("ServiceAccount", "serviceAccount", subject.service_account.is_some()),
        ("User", "user", subject.user.is_some()),
    ];
    let kinds = members.map(|(kind, ..)| kind);
    if !kinds.contains(&&*subject.kind) {
        return at.field("kind").one_of(&subject.kind, &kinds);
    }
    for (kind, field, is_set) in members {
        match (kind == subject.kind, is_set) {
            (true, false) => at.field(field).required(&format!("the kind is {kind}")),
            (false, true) => at.field(field).forbidden(&format!("the kind is {}", subject.kind)),
            _ => {}
        }
    }
    match (subject.kind.as_str(), subject) {
        ("Group", Subject { group: Some(group), .. }) => _ = at.field("group.name").present(&group.name),
        ("User", Subject { user: Some(user), .. }) => _ = at.field("user.name").present(&user.name),
        ("ServiceAccount", Subject { service_account: Some(account), .. }) => {
            if account.name != "*" {
                at.field("serviceAccount.name").present_and_follows(&account.name, names::dns_subdomain);
            }
            at.field("serviceAccount.namespace").present_and_follows(&account.namespace, names::dns_label);
        }
        _ => {}
    }
}
