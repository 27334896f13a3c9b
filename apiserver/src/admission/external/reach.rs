//! Which requests a webhook, a policy or a binding is about.

use keelson_api::Selector;
use keelson_api::admissionregistration::{MatchResources, NamedRuleWithOperations as Rule};
use keelson_api::meta::LabelSelector;
use serde_json::Value;

use super::question::{Equivalent, Operation, Question};
use crate::auth::Access;
use crate::status::Result;

pub struct Reach {
    rules: Vec<Rule>,
    exceptions: Vec<Rule>,
    is_exact: bool,
    namespaces: Selector,
    objects: Selector,
}

/// A request is within reach as it was made, or in another version.
pub type Form = Option<Equivalent>;

impl Reach {
    pub fn new(stated: MatchResources) -> Self {
        // Validation has passed them. One that selects all errs on the side of judging.
        let selector = |stated: Option<Box<LabelSelector>>| {
            stated.and_then(|it| Selector::try_from(&*it).ok()).unwrap_or_default()
        };
        Self {
            rules: stated.resource_rules,
            exceptions: stated.exclude_resource_rules,
            is_exact: stated.match_policy.as_deref() == Some("Exact"),
            namespaces: selector(stated.namespace_selector),
            objects: selector(stated.object_selector),
        }
    }

    /// A binding without rules narrows nothing.
    pub fn or_everything(mut self) -> Self {
        let any = || vec!["*".to_owned()];
        let all = Rule {
            operations: any(),
            api_groups: any(),
            api_versions: any(),
            resources: vec!["*/*".into()],
            ..Rule::default()
        };
        self.rules.extend(self.rules.is_empty().then_some(all));
        self
    }

    /// Looks at no object, and at no group or version.
    pub fn may_include(&self, access: &Access, operation: Operation) -> bool {
        self.rules.iter().any(|rule| names_request(rule, access, operation))
    }

    pub async fn includes(&self, question: &Question<'_>) -> Result<Option<Form>> {
        let form = self.form(&self.rules, question).filter(|_| self.form(&self.exceptions, question).is_none());
        let (both, access) = ([&question.object, &question.old], question.attempt.access);
        if form.is_none() || !(self.objects.is_empty() || both.iter().any(|object| selects(&self.objects, object))) {
            return Ok(None);
        }
        let is_selected = self.namespaces.is_empty()
            || match question.namespace().await? {
                Some(namespace) => self.namespaces.requirements.iter().all(|it| it.admits(namespace.label(&it.key))),
                None if access.is_of_namespaces() => selects(&self.namespaces, both[usize::from(both[0].is_null())]),
                None => true,
            };
        Ok(form.filter(|_| is_selected))
    }

    fn form(&self, rules: &[Rule], question: &Question<'_>) -> Option<Form> {
        let Question { attempt, operation, .. } = question;
        let names_object =
            |rule: &Rule| rule.resource_names.is_empty() || rule.resource_names.iter().any(|it| it == attempt.name);
        let mut rules =
            rules.iter().filter(|rule| names_request(rule, attempt.access, *operation) && names_object(rule));
        let names =
            |rule: &Rule, group, version| covers(&rule.api_groups, group) && covers(&rule.api_versions, version);
        if rules.clone().any(|rule| names(rule, &attempt.access.group, &attempt.access.version)) {
            return Some(None);
        }
        let others = if self.is_exact || rules.clone().next().is_none() { Vec::new() } else { question.equivalents() };
        let named = |rule| others.iter().find(|other| names(rule, other.resource.group, other.resource.version));
        rules.find_map(named).cloned().map(Some)
    }
}

fn covers(all: &[String], wanted: &str) -> bool {
    all.iter().any(|one| one == "*" || one == wanted)
}

fn names_request(rule: &Rule, access: &Access, operation: Operation) -> bool {
    let is_resource = |pattern: &String| {
        let (resource, part) = pattern.split_once('/').unwrap_or((pattern, ""));
        (resource == "*" || resource == access.resource) && (part == "*" || part == access.subresource)
    };
    let is_in_scope = match rule.scope.as_deref() {
        Some("Cluster") => access.is_of_cluster(),
        Some("Namespaced") => !access.is_of_cluster(),
        _ => true,
    };
    is_in_scope && covers(&rule.operations, operation.name()) && rule.resources.iter().any(is_resource)
}

fn selects(selector: &Selector, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    object["metadata"].is_object() && selector.requirements.iter().all(|it| it.admits(labels[&it.key].as_str()))
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;
    use crate::http::Query;

    #[test]
    fn a_star_stands_for_resources_or_for_their_parts() {
        let (pod, log, namespace) = ("namespaces/a/pods/b", "namespaces/a/pods/b/log", "namespaces/a");
        for (resource, scope, path, expected) in [
            ("*", "*", pod, true),
            ("*", "*", log, false),
            ("pods/*", "*", pod, true),
            ("*/log", "*", log, true),
            ("*/log", "*", pod, false),
            ("*/*", "Cluster", pod, false),
            ("*/*", "Cluster", namespace, true),
            ("*/*", "Namespaced", namespace, false),
        ] {
            let rule =
                Rule::from_value(&json!({"operations": ["UPDATE"], "resources": [resource], "scope": scope})).unwrap();
            let access = Access::read(&http::Method::PUT, &format!("/api/v1/{path}"), &Query::default());
            assert_eq!(names_request(&rule, &access, Operation::Update), expected, "{resource} {scope} {path}");
            assert!(!names_request(&rule, &access, Operation::Delete));
        }
    }
}
