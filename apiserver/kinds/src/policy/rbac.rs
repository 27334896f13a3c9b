//! Roles and their bindings.

use jiff::Timestamp;
use keelson_api::meta::ObjectMeta;
use keelson_api::names;
use keelson_api::rbac::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use serde_json::Value;

use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy, metadata};

const GROUP: &str = "rbac.authorization.k8s.io";
const INFO: Info = Info { creates_on_update: true, ..Info::PLAIN };

pub(crate) struct Roles;

impl Strategy for Roles {
    type Object = Role;
    const INFO: Info = INFO;
    const NAME_RULE: fn(&str) -> Result<(), String> = names::path_segment;

    fn validate(role: &Role, at: At<'_>) {
        at.field("rules").each(&role.rules, |rule, at| validate_rule(rule, true, at));
    }
}

pub(crate) struct ClusterRoles;

impl Strategy for ClusterRoles {
    type Object = ClusterRole;
    const INFO: Info = INFO;
    const NAME_RULE: fn(&str) -> Result<(), String> = names::path_segment;

    fn validate(role: &ClusterRole, at: At<'_>) {
        at.field("rules").each(&role.rules, |rule, at| validate_rule(rule, false, at));
        if let Some(aggregation) = &role.aggregation_rule {
            let at = at.field("aggregationRule.clusterRoleSelectors");
            if aggregation.cluster_role_selectors.is_empty() {
                at.required("an aggregation rule needs a selector");
            }
            at.each(&aggregation.cluster_role_selectors, |selector, at| {
                let before = at.fault_count();
                metadata::selector(selector, at);
                if at.fault_count() > before {
                    at.invalid(selector, "invalid label selector");
                }
            });
        }
    }
}

macro_rules! bindings {
    ($strategy:ident, $object:ty) => {
        pub(crate) struct $strategy;

        impl Strategy for $strategy {
            type Object = $object;
            const INFO: Info = INFO;
            const NAME_RULE: fn(&str) -> Result<(), String> = names::path_segment;
            const COLUMNS: &'static [Column] = BINDING_COLUMNS;

            fn fill_defaults(binding: &mut $object) {
                or(&mut binding.role_ref.api_group, GROUP);
                let people = binding.subjects.iter_mut().filter(|subject| ["User", "Group"].contains(&&*subject.kind));
                people.for_each(|subject| or(&mut subject.api_group, GROUP));
            }

            fn validate(binding: &$object, at: At<'_>) {
                validate_binding(&binding.role_ref, &binding.subjects, !binding.metadata.namespace.is_empty(), at);
            }

            fn validate_update(binding: &$object, old: &$object, at: At<'_>) {
                if binding.role_ref != old.role_ref {
                    at.field("roleRef").invalid(&binding.role_ref, "cannot change roleRef");
                }
            }

            fn row(binding: &$object, now: Timestamp) -> Vec<Value> {
                binding_row(&binding.metadata, &binding.role_ref, &binding.subjects, now)
            }
        }
    };
}

bindings!(RoleBindings, RoleBinding);
bindings!(ClusterRoleBindings, ClusterRoleBinding);

const BINDING_COLUMNS: &[Column] = &[
    NAME,
    Column::text("Role", "The role that it grants."),
    AGE,
    Column::text("Users", "The users who get the role.").wide(),
    Column::text("Groups", "The groups that get the role.").wide(),
    Column::text("ServiceAccounts", "The service accounts that get the role.").wide(),
];

fn validate_rule(rule: &PolicyRule, namespaced: bool, at: At<'_>) {
    let require = |field, values: &[String]| {
        if values.is_empty() {
            at.field(field).required("must hold at least one value");
        }
    };
    require("verbs", &rule.verbs);
    if rule.non_resource_urls.is_empty() {
        require("apiGroups", &rule.api_groups);
        return require("resources", &rule.resources);
    }
    if namespaced {
        at.field("nonResourceURLs").invalid(&rule.non_resource_urls, "only a ClusterRole can cover these");
    }
    if [&rule.api_groups, &rule.resources, &rule.resource_names].iter().any(|values| !values.is_empty()) {
        at.field("nonResourceURLs").invalid(&rule.non_resource_urls, "one rule cannot cover both resources and URLs");
    }
}

fn validate_binding(role: &RoleRef, subjects: &[Subject], namespaced: bool, at: At<'_>) {
    at.field("roleRef.apiGroup").one_of(&role.api_group, &[GROUP]);
    at.field("roleRef.kind").one_of(&role.kind, if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    at.field("roleRef.name").present_and_follows(&role.name, names::path_segment);
    at.field("subjects").each(subjects, |subject, at| {
        at.field("name").present(&subject.name);
        match subject.kind.as_str() {
            "ServiceAccount" => {
                at.field("name").follows_if_set(&subject.name, names::dns_subdomain);
                at.field("apiGroup").one_of(&subject.api_group, &[""]);
                if !namespaced {
                    at.field("namespace").present(&subject.namespace);
                }
            }
            "User" | "Group" => at.field("apiGroup").one_of(&subject.api_group, &[GROUP]),
            other => at.field("kind").one_of(other, &["ServiceAccount", "User", "Group"]),
        }
    });
}

fn binding_row(metadata: &ObjectMeta, role: &RoleRef, subjects: &[Subject], now: Timestamp) -> Vec<Value> {
    let named = |kind| {
        let name = |subject: &Subject| match kind {
            "ServiceAccount" => format!("{}/{}", subject.namespace, subject.name),
            _ => subject.name.clone(),
        };
        subjects.iter().filter(|subject| subject.kind == kind).map(name).collect::<Vec<_>>().join(", ")
    };
    let role = format!("{}/{}", role.kind, role.name);
    cells![
        metadata.name,
        role,
        age(metadata.creation_timestamp, now),
        named("User"),
        named("Group"),
        named("ServiceAccount")
    ]
}
