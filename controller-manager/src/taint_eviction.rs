//! Deletes the pods that do not tolerate a `NoExecute` taint of their node, or no longer do.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use keelson_api::core::{Node, Pod, PodCondition, Taint, Toleration};
use keelson_api::{Message, Resource, Time};
use keelson_client::{
    Api, Cache, Change, Index, Key, Patch, Queue, Recorder, Result, ResultExt, Subscription, delete_exactly,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::controller::{Context, Controller, Outcome};

/// Since when a pod has been under each taint, by the taint's key. It is timed on our own clock, because most taints
/// carry no time, and the others carry another machine's.
type Exposure = BTreeMap<String, Instant>;

fn evicting(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.taints.iter().filter(|taint| taint.effect == "NoExecute")
}

fn expose(earlier: &Exposure, node: &Node, now: Instant) -> Exposure {
    evicting(node).map(|taint| (taint.key.clone(), earlier.get(&taint.key).copied().unwrap_or(now))).collect()
}

/// The taint that drives the pod out first, and how long that still takes. `None` if the pod may stay for good.
fn plan<'a>(pod: &Pod, node: &'a Node, exposure: &Exposure, now: Instant) -> Option<(&'a Taint, Duration)> {
    let time_left = |taint: &'a Taint| {
        let seconds = match pod.spec.tolerations.iter().find(|toleration| toleration.tolerates(taint)) {
            Some(Toleration { toleration_seconds, .. }) => (*toleration_seconds)?,
            None => 0,
        };
        let allowed = Duration::from_secs(seconds.try_into().unwrap_or(0));
        Some((taint, allowed.saturating_sub(now - exposure[&taint.key])))
    };
    evicting(node).filter_map(time_left).min_by_key(|(_, left)| *left)
}

pub struct TaintEviction {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    pods_by_node: Index<Pod>,
    /// For the pods that are counting down, each with its UID.
    exposures: Mutex<HashMap<Key, (String, Exposure)>>,
    api: Api<Pod>,
    recorder: Recorder,
}

impl Controller for TaintEviction {
    type Key = Key;

    const NAME: &'static str = "taint-eviction";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        // A taint may have gone and come back while we stood by.
        self.exposures.lock().clear();
        let nodes = self.nodes.clone();
        let if_exposed = move |pod: &Pod| {
            let node = nodes.get(&Key::cluster(&pod.spec.node_name))?;
            evicting(&node).next().map(|_| Key::of(pod))
        };
        let (pods_by_node, for_nodes) = (self.pods_by_node.clone(), queue.clone());
        let on_node_change = move |change: &Change<Node>| {
            let node = match change {
                Change::Added(node) | Change::Deleted(node) if evicting(node).next().is_some() => node,
                Change::Modified { old, new } if evicting(old).ne(evicting(new)) => new,
                _ => return,
            };
            pods_by_node.get(&node.metadata.name).iter().for_each(|pod| for_nodes.add(Key::of(&**pod)));
        };
        vec![self.nodes.subscribe(on_node_change), self.pods.feed(queue, if_exposed)]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let earlier = self.exposures.lock().remove(key);
        let Some(pod) = self.pods.get(key).filter(|pod| !pod.metadata.is_deleting()) else { return Ok(None) };
        let Some(node) = self.nodes.get(&Key::cluster(&pod.spec.node_name)) else { return Ok(None) };
        let (_, earlier) = earlier.filter(|(uid, _)| *uid == pod.metadata.uid).unwrap_or_default();

        let now = Instant::now();
        let exposure = expose(&earlier, &node, now);
        let Some((taint, left)) = plan(&pod, &node, &exposure, now) else { return Ok(None) };
        self.exposures.lock().insert(key.clone(), (pod.metadata.uid.clone(), exposure));
        if !left.is_zero() {
            return Ok(Some(left));
        }
        self.evict(&pod, taint).await.optional()?;
        Ok(None)
    }
}

impl TaintEviction {
    pub fn new(context: &Context) -> Self {
        let (client, pods) = (context.acting_as("node-controller"), context.caches.of::<Pod>());
        Self {
            nodes: context.caches.of(),
            pods_by_node: context.pods_by_node(),
            pods,
            exposures: Mutex::default(),
            api: client.api(),
            recorder: Recorder::new(&client, "taint-eviction-controller", ""),
        }
    }

    /// The condition comes first: it tells the pod's owner that the pod did not fail by itself.
    async fn evict(&self, pod: &Pod, taint: &Taint) -> Result<()> {
        let message = format!("Evicted from {} by the NoExecute taint {}", pod.spec.node_name, taint.key);
        let condition = PodCondition {
            r#type: "DisruptionTarget".to_owned(),
            status: "True".to_owned(),
            reason: "DeletionByTaintManager".to_owned(),
            message: message.clone(),
            observed_generation: pod.metadata.generation,
            ..PodCondition::default()
        };
        let (key, mut status) = (Key::of(pod), pod.status.clone());
        if status.set_condition(condition, Time::now()) {
            let conditions = [status.condition("DisruptionTarget").map(Message::to_value)];
            let patch = json!({"metadata": {"uid": pod.metadata.uid}, "status": {"conditions": conditions}});
            self.api.patch_status(&key, &Patch::Strategic(patch)).await?;
        }
        self.pods.settle_deletion(pod, self.api.delete(&key, &delete_exactly(&pod.metadata)).await).await?;
        self.recorder.normal(pod.object_reference(), "TaintManagerEviction", message);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::Value;

    use super::*;
    use crate::testing::parse;

    fn node(keys: &[&str]) -> Arc<Node> {
        let taints = keys.iter().map(|key| json!({"key": key, "effect": "NoExecute"}));
        let taints: Value = taints.chain([json!({"key": "mild", "effect": "NoSchedule"})]).collect();
        parse(json!({"spec": {"taints": taints}}))
    }

    #[test]
    fn each_taint_is_timed_from_when_the_pod_met_it() {
        let start = Instant::now();
        let (node, earlier) = (node(&["old", "new"]), expose(&Exposure::new(), &node(&["old"]), start));
        let now = start + Duration::from_secs(100);
        let exposure = expose(&earlier, &node, now);
        let bear = |key, seconds: Option<i64>| json!({"key": key, "operator": "Exists", "tolerationSeconds": seconds});
        for (tolerations, expected) in [
            (json!([]), Some(("old", 0))),
            (json!([bear("", None)]), None),
            (json!([bear("old", None)]), Some(("new", 0))),
            (json!([bear("", Some(300))]), Some(("old", 200))),
            (json!([bear("old", Some(300)), bear("new", Some(20))]), Some(("new", 20))),
            (json!([bear("old", Some(-1)), bear("new", Some(i64::MAX))]), Some(("old", 0))),
        ] {
            let verdict = plan(&parse(json!({"spec": {"tolerations": tolerations}})), &node, &exposure, now);
            assert_eq!(verdict.map(|(taint, left)| (&*taint.key, left.as_secs())), expected, "{tolerations}");
        }
    }

    #[test]
    fn a_lifted_taint_is_forgotten() {
        let (now, clear) = (Instant::now(), node(&[]));
        let exposure = expose(&expose(&Exposure::new(), &node(&["old"]), now), &clear, now);
        assert_eq!(exposure, Exposure::new());
        assert_eq!(plan(&Pod::default(), &clear, &exposure, now), None);
    }
}
