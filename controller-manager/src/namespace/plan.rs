//! The order in which a namespace is emptied, and how it tells what holds it up.

use std::collections::BTreeMap;

use keelson_api::Time;
use keelson_api::core::{Namespace, NamespaceCondition, NamespaceStatus};
use keelson_client::{ApiResource, Result, Served};

use crate::inventory::Metadata;

pub const FINALIZER: &str = "kubernetes";

pub fn is_doomed(namespace: &Namespace) -> bool {
    namespace.metadata.is_deleting() && namespace.spec.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

/// Pods go before all else, so that none runs on without the policies and Secrets that it was started with.
pub fn stages(resources: Vec<Served>) -> [Vec<Served>; 2] {
    let content =
        resources.into_iter().filter(|served| served.resource.namespaced && served.allows(&["list", "delete"]));
    content.partition(|served| served.resource.group.is_empty() && served.resource.plural == "pods").into()
}

/// What one pass over a namespace left behind.
#[derive(Default)]
pub struct Sweep {
    pub undiscovered: Vec<String>,
    pub failures: Vec<String>,
    /// Objects, counted by their resource and by their finalizers.
    pub remaining: BTreeMap<String, usize>,
    pub finalizers: BTreeMap<String, usize>,
}

impl Sweep {
    pub fn note(&mut self, resource: &ApiResource, left: Result<Vec<Metadata>>) {
        let left = match left {
            Ok(left) => left,
            Err(error) => return self.failures.push(format!("{resource}: {error}")),
        };
        for object in left {
            *self.remaining.entry(resource.to_string()).or_default() += 1;
            object.metadata.finalizers.into_iter().for_each(|name| *self.finalizers.entry(name).or_default() += 1);
        }
    }

    pub fn is_clean(&self) -> bool {
        self.undiscovered.is_empty() && self.failures.is_empty() && self.remaining.is_empty()
    }
}

/// One kind of thing that can hold a namespace up, and the condition that tells of it.
struct Obstacle {
    condition: &'static str,
    reason_if_clear: &'static str,
    reason_if_found: &'static str,
    heading: &'static str,
    find: fn(&Sweep) -> Vec<String>,
}

const OBSTACLES: [Obstacle; 4] = [
    Obstacle {
        condition: "NamespaceDeletionDiscoveryFailure",
        reason_if_clear: "ResourcesDiscovered",
        reason_if_found: "DiscoveryFailed",
        heading: "APIs that do not answer",
        find: |sweep| sweep.undiscovered.clone(),
    },
    Obstacle {
        condition: "NamespaceDeletionContentFailure",
        reason_if_clear: "ContentDeleted",
        reason_if_found: "ContentDeletionFailed",
        heading: "Deletions that failed",
        find: |sweep| sweep.failures.clone(),
    },
    Obstacle {
        condition: "NamespaceContentRemaining",
        reason_if_clear: "ContentRemoved",
        reason_if_found: "SomeResourcesRemain",
        heading: "Objects that remain",
        find: |sweep| counted(&sweep.remaining),
    },
    Obstacle {
        condition: "NamespaceFinalizersRemaining",
        reason_if_clear: "ContentHasNoFinalizers",
        reason_if_found: "SomeFinalizersRemain",
        heading: "Finalizers that hold objects",
        find: |sweep| counted(&sweep.finalizers),
    },
];

fn counted(counts: &BTreeMap<String, usize>) -> Vec<String> {
    counts.iter().map(|(name, count)| format!("{name} ({count})")).collect()
}

impl Obstacle {
    fn report(&self, sweep: &Sweep, now: Time) -> NamespaceCondition {
        let (holds, reason, list) = match &(self.find)(sweep)[..] {
            [] => ("False", self.reason_if_clear, "none".to_owned()),
            found => ("True", self.reason_if_found, found.join(", ")),
        };
        NamespaceCondition {
            r#type: self.condition.to_owned(),
            status: holds.to_owned(),
            reason: reason.to_owned(),
            message: format!("{}: {list}", self.heading),
            last_transition_time: Some(now),
        }
    }
}

pub fn status(old: &NamespaceStatus, sweep: &Sweep, now: Time) -> NamespaceStatus {
    let mut status = NamespaceStatus { phase: "Terminating".to_owned(), conditions: old.conditions.clone() };
    for new in OBSTACLES.iter().map(|obstacle| obstacle.report(sweep, now)) {
        match status.conditions.iter_mut().find(|old| old.r#type == new.r#type) {
            Some(old) if old.status == new.status => (old.reason, old.message) = (new.reason, new.message),
            Some(old) => *old = new,
            None => status.conditions.push(new),
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use keelson_api::core::{ConfigMap, Node, Pod};
    use keelson_api::{Message, Resource};
    use keelson_client::Error;
    use serde_json::json;

    use super::*;
    use crate::testing::at;

    #[test]
    fn pods_go_first_and_nodes_not_at_all() {
        let served = [ConfigMap::TYPE, Node::TYPE, Pod::TYPE]
            .map(|known| Served { resource: known.into(), verbs: vec!["list".into(), "delete".into()] });
        let names = |stage: Vec<Served>| stage.iter().map(|served| served.resource.to_string()).collect::<Vec<_>>();
        assert_eq!(stages(served.into()).map(names), [["pods"], ["configmaps"]]);
    }

    #[test]
    fn the_conditions_name_what_remains_and_then_stay_put() {
        let mut sweep = Sweep::default();
        let held = Metadata::from_value(&json!({"metadata": {"finalizers": ["example.com/hold"]}})).unwrap();
        sweep.note(&ConfigMap::TYPE.into(), Ok(vec![held]));
        let first = status(&NamespaceStatus::default(), &sweep, at(1));
        let raised = first.conditions.iter().filter(|condition| condition.status == "True");
        let messages: Vec<&str> = raised.map(|condition| &*condition.message).collect();
        assert_eq!(
            messages,
            ["Objects that remain: configmaps (1)", "Finalizers that hold objects: example.com/hold (1)"]
        );
        assert_eq!(status(&first, &sweep, at(2)), first);
    }

    #[test]
    fn what_could_not_be_seen_is_not_taken_for_gone() {
        let mut sweep = Sweep::default();
        sweep.note(&Pod::TYPE.into(), Err(Error::NotSent("no server".into())));
        assert!(!sweep.is_clean());
        assert!(!Sweep { undiscovered: vec!["shop.test/v1".into()], ..Sweep::default() }.is_clean());
    }
}
