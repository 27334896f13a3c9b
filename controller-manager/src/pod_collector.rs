//! Removes the pods that no agent will ever finish: those of a Node that is gone, or has been declared out of service.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelson_api::core::{Node, Pod, PodCondition};
use keelson_api::meta::DeleteOptions;
use keelson_api::{Message, Time};
use keelson_client::{Api, Cache, Change, Index, Key, Patch, Queue, Result, ResultExt, Subscription, delete_exactly};
use parking_lot::Mutex;
use serde_json::json;

use crate::controller::{Context, Controller, Outcome, for_all};

/// A Node that is deleted and registered again within this time keeps its pods.
const QUARANTINE: Duration = Duration::from_secs(40);
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Whether somebody vouches that the machine is off, and nothing says otherwise.
fn is_out_of_service(node: &Node) -> bool {
    node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
        && !node.status.conditions.iter().any(|found| found.r#type == "Ready" && found.status == "True")
}

/// `node` is the one that the pod names.
fn is_abandoned(pod: &Pod, node: Option<&Node>) -> bool {
    let waits_only_for_finalizers = pod.is_finished() && pod.metadata.deletion_grace_period_seconds == Some(0);
    !pod.spec.node_name.is_empty()
        && !waits_only_for_finalizers
        && node.is_none_or(|node| pod.metadata.is_deleting() && is_out_of_service(node))
}

pub struct PodCollector {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    pods_by_node: Index<Pod>,
    /// For each missing Node that has pods.
    missing_since: Mutex<HashMap<Key, Instant>>,
    node_api: Api<Node>,
    pod_api: Api<Pod>,
}

impl Controller for PodCollector {
    /// A Node's.
    type Key = Key;

    const NAME: &'static str = "pod-garbage-collector";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        self.missing_since.lock().clear();
        let (nodes, for_nodes) = (self.nodes.clone(), queue.clone());
        let if_abandoned = move |pod: &Pod| {
            let key = Key::cluster(&pod.spec.node_name);
            is_abandoned(pod, nodes.get(&key).as_deref()).then_some(key)
        };
        let on_node_change = move |change: &Change<Node>| match change {
            Change::Modified { new, .. } if !is_out_of_service(new) => {}
            Change::Added(node) | Change::Deleted(node) | Change::Modified { new: node, .. } => {
                for_nodes.add(Key::of(&**node));
            }
        };
        vec![self.nodes.subscribe(on_node_change), self.pods.feed(queue, if_abandoned)]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let (node, mut pods) = (self.nodes.get(key), self.pods_by_node.get(&key.name));
        pods.retain(|pod| is_abandoned(pod, node.as_deref()));
        if node.is_some() || pods.is_empty() {
            self.missing_since.lock().remove(key);
        } else {
            let missing = self.missing_since.lock().entry(key.clone()).or_insert_with(Instant::now).elapsed();
            if missing < QUARANTINE {
                return Ok(Some(QUARANTINE - missing));
            } else if self.node_api.get(key).await.optional()?.is_some() {
                return Ok(Some(QUARANTINE));
            }
        }
        let why = if node.is_some() { "is out of service" } else { "no longer exists" };
        for_all(&pods, |pod| async { self.collect(pod, why).await.optional().map(drop) }).await?;
        Ok(None)
    }
}

impl PodCollector {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(Self::NAME);
        Self {
            nodes: context.caches.of(),
            pods: context.caches.of(),
            pods_by_node: context.pods_by_node(),
            missing_since: Mutex::default(),
            node_api: client.api(),
            pod_api: client.api(),
        }
    }

    /// The pod fails first, so that an owner whose finalizer holds it sees that it has ended, and why.
    async fn collect(&self, pod: &Pod, why: &str) -> Result<()> {
        let key = Key::of(pod);
        if !pod.is_finished() {
            let condition = PodCondition {
                r#type: "DisruptionTarget".to_owned(),
                status: "True".to_owned(),
                reason: "DeletionByPodGC".to_owned(),
                message: format!("The node {} {why}", pod.spec.node_name),
                observed_generation: pod.metadata.generation,
                last_transition_time: Some(Time::now()),
                ..PodCondition::default()
            };
            let status = json!({"phase": "Failed", "conditions": [condition.to_value()]});
            let patch = Patch::Strategic(json!({"metadata": {"uid": pod.metadata.uid}, "status": status}));
            self.pod_api.patch_status(&key, &patch).await?;
        }
        let options = DeleteOptions { grace_period_seconds: Some(0), ..delete_exactly(&pod.metadata) };
        self.pods.settle_deletion(pod, self.pod_api.delete(&key, &options).await).await?;
        tracing::info!(pod = %key, "removed a pod whose node {why}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object};

    #[test]
    fn a_pod_is_abandoned_when_its_node_is_gone_or_off() {
        let ending = |grace: i64| json!({"deletionTimestamp": at(1).to_string(), "deletionGracePeriodSeconds": grace});
        let off = json!({"spec": {"taints": [{"key": OUT_OF_SERVICE, "effect": "NoExecute"}]}});
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        for (pod, node, expected) in [
            (json!({}), None, true),
            (json!({"spec": {"nodeName": null}}), None, false),
            (json!({"metadata": ending(0), "status": {"phase": "Failed"}}), None, false),
            (json!({}), Some(json!({})), false),
            (json!({"metadata": ending(30)}), Some(json!({})), true),
            (json!({"metadata": ending(30)}), Some(ready), false),
            (json!({"metadata": ending(30)}), Some(json!({"spec": null})), false),
        ] {
            let node = node.map(|changes| object::<Node>(off.clone(), changes));
            let found = is_abandoned(&object(json!({"spec": {"nodeName": "a"}}), pod.clone()), node.as_deref());
            assert_eq!(found, expected, "{pod} {node:?}");
        }
    }
}
