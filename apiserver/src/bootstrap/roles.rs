//! Reads the tables of default roles. `roles/README.md` explains their form.

use std::collections::BTreeMap;

use keelson_api::Object;
use keelson_api::meta::{LabelSelector, ObjectMeta};
use keelson_api::rbac::*;

pub const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

const TABLES: [&str; 3] = [
    include_str!("../../roles/people.txt"),
    include_str!("../../roles/components.txt"),
    include_str!("../../roles/controllers.txt"),
];

fn blocks() -> impl Iterator<Item = &'static str> {
    TABLES.iter().flat_map(|table| table.split("\n\n"))
}

/// Every default role and binding.
pub fn objects() -> Vec<Box<dyn Object>> {
    blocks().flat_map(role_and_bindings).collect()
}

pub fn rules_of(role: &str) -> Vec<PolicyRule> {
    blocks().filter(|block| block.split_whitespace().next() == Some(role)).flat_map(rules).collect()
}

fn rules(block: &str) -> Vec<PolicyRule> {
    block.lines().skip(1).filter(|line| !line.trim().starts_with("bound")).map(rule).collect()
}

pub fn rule(line: &str) -> PolicyRule {
    let spell_out = |word| match word {
        "read" => vec!["get", "list", "watch"],
        "core" => vec![""],
        other => vec![other],
    };
    let mut lists =
        line.split_whitespace().map(|list| list.split(',').flat_map(spell_out).map(str::to_owned).collect());
    let [verbs, api_groups, resources, resource_names]: [Vec<String>; 4] =
        std::array::from_fn(|_| lists.next().unwrap_or_default());
    if api_groups == ["urls"] {
        return PolicyRule { verbs, non_resource_urls: resources, ..PolicyRule::default() };
    }
    PolicyRule { verbs, api_groups, resources, resource_names, non_resource_urls: Vec::new() }
}

fn marks<'a>(line: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    line.split_whitespace().filter_map(move |word| word.strip_prefix(key)?.strip_prefix('='))
}

fn role_and_bindings(block: &str) -> Vec<Box<dyn Object>> {
    let head = block.lines().next().unwrap_or_default();
    let (name, namespace) = (head.split(' ').next().unwrap_or_default(), marks(head, "in").next().unwrap_or_default());
    let named = |name| ObjectMeta {
        labels: BTreeMap::from([("kubernetes.io/bootstrapping".to_owned(), "rbac-defaults".to_owned())]),
        annotations: BTreeMap::from([(AUTOUPDATE.to_owned(), "true".to_owned())]),
        ..ObjectMeta::named(namespace, name)
    };
    let joins = |role| (format!("rbac.authorization.k8s.io/aggregate-to-{role}"), "true".to_owned());

    let (mut metadata, rules) = (named(name), rules(block));
    metadata.labels.extend(marks(head, "joins").map(joins));
    let gathers = head.ends_with(" gathers").then(|| {
        let selector = LabelSelector { match_labels: BTreeMap::from([joins(name)]), ..LabelSelector::default() };
        Box::new(AggregationRule { cluster_role_selectors: vec![selector] })
    });
    let role: Box<dyn Object> = match namespace {
        "" => Box::new(ClusterRole { metadata, rules, aggregation_rule: gathers }),
        _ => Box::new(Role { metadata, rules }),
    };
    let role_ref = RoleRef { kind: role.describe().name.to_owned(), name: name.to_owned(), api_group: String::new() };
    let binding = |line| -> Box<dyn Object> {
        let (metadata, subjects, role_ref) =
            (named(marks(line, "binding").next().unwrap_or(name)), subjects(line), role_ref.clone());
        match namespace {
            "" => Box::new(ClusterRoleBinding { metadata, subjects, role_ref }),
            _ => Box::new(RoleBinding { metadata, subjects, role_ref }),
        }
    };
    [role].into_iter().chain(block.lines().filter(|line| line.trim().starts_with("bound")).map(binding)).collect()
}

fn subjects(line: &str) -> Vec<Subject> {
    let of_kind = |(mark, kind): (&'static str, &'static str)| {
        marks(line, mark).map(move |name| {
            let (namespace, name) = name.split_once('/').unwrap_or(("", name));
            Subject {
                kind: kind.to_owned(),
                api_group: String::new(),
                name: name.to_owned(),
                namespace: namespace.to_owned(),
            }
        })
    };
    [("user", "User"), ("group", "Group"), ("account", "ServiceAccount")].into_iter().flat_map(of_kind).collect()
}

#[cfg(test)]
mod tests {
    use keelson_kinds::Part;

    #[test]
    fn every_default_is_valid() {
        let kinds = keelson_kinds::stored();
        let objects = super::objects();
        assert!(objects.len() > 100);
        for mut object in objects {
            let kind = kinds.iter().find(|kind| std::ptr::eq(kind.schema(), object.describe())).unwrap();
            kind.fill_defaults(&mut *object);
            assert_eq!(kind.validate(&*object, None, Part::Main), [], "{}", object.metadata().name);
        }
    }
}
