//! Fills a ClusterRole that has an `aggregationRule` with the rules of the roles that it selects.

use std::sync::Arc;

use keelson_api::rbac::{ClusterRole, PolicyRule};
use keelson_api::{Selector, SelectorError};
use keelson_client::{Api, Cache, Key, Queue, ResultExt, Subscription};

use crate::controller::{Context, Controller, Outcome};

/// The rules to write, unless the role has just these already.
fn plan(role: &ClusterRole, all: &[Arc<ClusterRole>]) -> Result<Option<Vec<PolicyRule>>, SelectorError> {
    let Some(aggregation) = &role.aggregation_rule else { return Ok(None) };
    let mut rules = Vec::new();
    for selector in &aggregation.cluster_role_selectors {
        let selector = Selector::try_from(selector)?;
        let sources = all.iter().filter(|other| other.metadata.name != role.metadata.name);
        for rule in sources.filter(|other| selector.matches(&other.metadata.labels)).flat_map(|other| &other.rules) {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
    }
    // Order does not count, or roles that select each other could reorder their rules for ever.
    let same = rules.len() == role.rules.len() && rules.iter().all(|rule| role.rules.contains(rule));
    Ok((!same).then_some(rules))
}

pub struct Aggregation {
    roles: Cache<ClusterRole>,
    api: Api<ClusterRole>,
}

impl Aggregation {
    pub fn new(context: &Context) -> Self {
        Self { roles: context.caches.of(), api: context.acting_as("clusterrole-aggregation-controller").api() }
    }
}

impl Controller for Aggregation {
    type Key = Key;

    const NAME: &'static str = "clusterrole-aggregation";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let aggregating = self.roles.index("aggregates", |role| vec![role.aggregation_rule.is_some().to_string()]);
        vec![self.roles.feed(queue, move |_| aggregating.get("true").into_iter().map(|role| Key::of(&*role)))]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(role) = self.roles.get(key) else { return Ok(None) };
        if let Some(rules) = plan(&role, &self.roles.all())? {
            let updated = ClusterRole { rules, ..ClusterRole::clone(&role) };
            self.roles.settle(self.api.update(&updated).await).await.optional()?;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::parse;

    #[test]
    fn a_role_gets_each_selected_rule_once_and_loses_the_rest() {
        let role = |name, team, verbs: &[&str]| -> Arc<ClusterRole> {
            let rules: Vec<_> = verbs.iter().map(|verb| json!({"verbs": [verb]})).collect();
            let aggregation = json!({"clusterRoleSelectors": [{"matchLabels": {"team": "web"}}]});
            parse(
                json!({"metadata": {"name": name, "labels": {"team": team}}, "rules": rules, "aggregationRule": aggregation}),
            )
        };
        let all = [
            role("all", "web", &["delete"]),
            role("a", "web", &["get"]),
            role("b", "web", &["get", "list"]),
            role("c", "db", &["patch"]),
        ];
        assert_eq!(plan(&all[0], &all), Ok(Some(all[2].rules.clone())));
        assert_eq!(plan(&role("all", "web", &["list", "get"]), &all), Ok(None));
    }
}
