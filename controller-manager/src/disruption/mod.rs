//! Keeps the status of each PodDisruptionBudget, from which the API server grants evictions.

mod plan;
mod stale;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use keelson_api::apps::{Deployment, ReplicaSet, StatefulSet};
use keelson_api::autoscaling::Scale;
use keelson_api::core::{Pod, ReplicationController};
use keelson_api::meta::{ObjectMeta, OwnerReference};
use keelson_api::policy::PodDisruptionBudget;
use keelson_api::{Resource, Selector};
use keelson_client::{Cache, Change, Client, Key, Queue, Recorder, Subscription};

pub use self::stale::StaleDisruptions;
use crate::clock::{Clock, sooner};
use crate::controller::{Context, Controller, Outcome};
use crate::inventory::{GroupKind, Inventory};
use crate::selection::{PodsByLabel, might_select, selector_place};
use crate::writer::Writer;

const ACCOUNT: &str = "disruption-controller";
/// No cache tells of a custom kind that is discovered, or that gains a scale subresource.
const RETRY_UNKNOWN_SIZE: Duration = Duration::from_secs(15);

pub struct Budgets {
    budgets: Writer<PodDisruptionBudget>,
    pods: Cache<Pod>,
    pods_by_label: PodsByLabel,
    deployments: Cache<Deployment>,
    replica_sets: Cache<ReplicaSet>,
    stateful_sets: Cache<StatefulSet>,
    replication_controllers: Cache<ReplicationController>,
    inventory: Inventory,
    client: Client,
    recorder: Recorder,
    now: Clock,
}

/// Without a selector, a budget has no pods.
fn selector(budget: &PodDisruptionBudget) -> Option<Selector> {
    Selector::try_from(budget.spec.selector.as_deref()?).ok()
}

fn find<K: Resource>(cache: &Cache<K>, namespace: &str, owner: &OwnerReference) -> Option<Arc<K>> {
    cache.get(&Key::new(namespace, &owner.name)).filter(|found| found.metadata().uid == owner.uid)
}

impl Controller for Budgets {
    type Key = Key;

    const NAME: &'static str = "disruption";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let by_selector = self.budgets.cache.index("selector", |PodDisruptionBudget { metadata, spec, .. }| {
            spec.selector.iter().map(|selector| selector_place(&metadata.namespace, &selector.match_labels)).collect()
        });
        let of_pod = move |Pod { metadata, .. }: &Pod| {
            let likely = might_select(&by_selector, metadata).into_iter();
            let selecting = likely.filter(|budget| selector(budget).is_some_and(|it| it.matches(&metadata.labels)));
            Vec::from_iter(selecting.map(|budget| Key::of(&*budget)))
        };
        vec![
            self.budgets.cache.feed(queue, |budget| [Key::of(budget)]),
            self.pods.feed(queue, of_pod),
            self.on_resize(queue, &self.deployments),
            self.on_resize(queue, &self.replica_sets),
            self.on_resize(queue, &self.stateful_sets),
            self.on_resize(queue, &self.replication_controllers),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(budget) = self.budgets.cache.get(key) else { return Ok(None) };
        let budget = &*budget;
        let pods = selector(budget).map(|it| self.pods_by_label.selected(&key.namespace, &it)).unwrap_or_default();
        let expected =
            if plan::needs_scale(budget) { self.expected(budget, &pods).await } else { Ok(pods.len() as i32) };
        // A failure of the API server says nothing about the budget.
        let expected = match expected.map_err(anyhow::Error::downcast::<keelson_client::Error>) {
            Err(Ok(error)) => return Err(error.into()),
            Err(Err(why)) => Err(why.to_string()),
            Ok(expected) => Ok(expected),
        };
        let (status, again) = plan::status(budget, &pods, expected.clone(), (self.now)());
        let is_unknown = expected.is_err();
        if status != budget.status {
            self.budgets.report(budget, &PodDisruptionBudget { status, ..budget.clone() }).await?;
            match expected {
                Err(why) => self.recorder.warning(budget.object_reference(), "CalculateExpectedPodCountFailed", why),
                Ok(_) if pods.is_empty() => self.recorder.normal(budget.object_reference(), "NoPods", "No pod matches"),
                Ok(_) if plan::needs_scale(budget) && pods.iter().any(|pod| pod.metadata.controller().is_none()) => {
                    let message = "Pods without a controller are not expected; they need a number as minAvailable";
                    self.recorder.warning(budget.object_reference(), "UnmanagedPods", message);
                }
                Ok(_) => {}
            }
        }
        Ok(sooner(again, is_unknown.then_some(RETRY_UNKNOWN_SIZE)))
    }
}

impl Budgets {
    pub fn new(context: &Context) -> Self {
        let (client, caches) = (context.acting_as(ACCOUNT), &context.caches);
        Self {
            budgets: context.writer(&client),
            pods: caches.of(),
            pods_by_label: context.pods_by_label.clone(),
            deployments: caches.of(),
            replica_sets: caches.of(),
            stateful_sets: caches.of(),
            replication_controllers: caches.of(),
            inventory: context.inventory.clone(),
            recorder: Recorder::new(&client, ACCOUNT, ""),
            client,
            now: context.now,
        }
    }

    fn on_resize<K: Resource>(&self, queue: &Queue<Key>, workloads: &Cache<K>) -> Subscription {
        let (budgets, queue) = (self.budgets.cache.clone(), queue.clone());
        let shape = |it: &ObjectMeta| (it.generation, it.controller().map(|owner| owner.uid.clone()));
        workloads.subscribe(move |change| match change {
            Change::Modified { old, new } if shape(old.metadata()) == shape(new.metadata()) => {}
            Change::Added(workload) | Change::Deleted(workload) | Change::Modified { new: workload, .. } => {
                let nearby = budgets.in_namespace(&workload.metadata().namespace);
                nearby.iter().for_each(|budget| queue.add(Key::of(&**budget)));
            }
        })
    }

    /// The sum of the replicas that the pods' controllers want.
    async fn expected(&self, budget: &PodDisruptionBudget, pods: &[Arc<Pod>]) -> anyhow::Result<i32> {
        let namespace = &budget.metadata.namespace;
        let top = |owner: &OwnerReference| {
            let above = find(&self.replica_sets, namespace, owner).and_then(|set| set.metadata.controller().cloned());
            let top = above.filter(|above| above.kind == Deployment::TYPE.kind).unwrap_or_else(|| owner.clone());
            (top.uid.clone(), top)
        };
        let owners: BTreeMap<_, _> = pods.iter().filter_map(|pod| pod.metadata.controller()).map(top).collect();
        let mut total = 0_i32;
        for owner in owners.values() {
            total = total.saturating_add(self.replicas(namespace, owner).await?);
        }
        Ok(total)
    }

    async fn replicas(&self, namespace: &str, owner: &OwnerReference) -> anyhow::Result<i32> {
        let (kind, missing) = (GroupKind::from(owner), || format!("the {} {} is not there", owner.kind, owner.name));
        let cached = match (kind.group.as_str(), kind.kind.as_str()) {
            ("apps", "Deployment") => find(&self.deployments, namespace, owner).map(|it| it.spec.replicas),
            ("apps", "ReplicaSet") => find(&self.replica_sets, namespace, owner).map(|it| it.spec.replicas),
            ("apps", "StatefulSet") => find(&self.stateful_sets, namespace, owner).map(|it| it.spec.replicas),
            ("", "ReplicationController") => {
                find(&self.replication_controllers, namespace, owner).map(|it| it.spec.replicas)
            }
            _ => {
                let resource = self.inventory.kinds().get(&kind).with_context(missing)?.resource.clone();
                let key = Key::new(namespace, &owner.name);
                match self.client.metadata(resource).get_subresource::<Scale>(&key, "scale").await {
                    Err(error) if error.is_not_found() => {
                        bail!("the {} {} has no scale subresource", owner.kind, owner.name)
                    }
                    scale => {
                        Some(scale?).filter(|scale| scale.metadata.uid == owner.uid).map(|it| Some(it.spec.replicas))
                    }
                }
            }
        };
        Ok(cached.with_context(missing)?.unwrap_or(1))
    }
}
