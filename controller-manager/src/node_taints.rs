//! Mirrors a node's conditions and cordon in `NoSchedule` taints, which is how the scheduler learns of them.

use keelson_api::core::{Node, Taint};
use keelson_api::{Message, Time};
use keelson_client::{Api, Cache, Key, Patch, Queue, Result, ResultExt, Subscription};
use serde_json::{Value, json};

use crate::controller::{Context, Controller, Outcome};

const EFFECT: &str = "NoSchedule";

/// The taints that the node should have. Those of other keys or effects are not ours, and stay.
fn plan(node: &Node, now: Time) -> Vec<Taint> {
    let status = |name| node.status.conditions.iter().find(|found| found.r#type == name).map(|found| &*found.status);
    let rules = [
        ("node.kubernetes.io/not-ready", matches!(status("Ready"), None | Some("False"))),
        ("node.kubernetes.io/unreachable", status("Ready") == Some("Unknown")),
        ("node.kubernetes.io/memory-pressure", status("MemoryPressure") == Some("True")),
        ("node.kubernetes.io/disk-pressure", status("DiskPressure") == Some("True")),
        ("node.kubernetes.io/pid-pressure", status("PIDPressure") == Some("True")),
        ("node.kubernetes.io/network-unavailable", status("NetworkUnavailable") == Some("True")),
        ("node.kubernetes.io/unschedulable", node.spec.unschedulable),
    ];
    let mut taints = node.spec.taints.clone();
    for (key, applies) in rules {
        let is_it = |taint: &Taint| taint.key == key && taint.effect == EFFECT;
        if !applies {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            taints.push(Taint {
                key: key.to_owned(),
                effect: EFFECT.to_owned(),
                time_added: Some(now),
                value: String::new(),
            });
        }
    }
    taints
}

/// Fails if the node has changed since.
pub async fn write_taints(nodes: &Cache<Node>, api: &Api<Node>, node: &Node, taints: &[Taint]) -> Result<()> {
    let taints: Value = taints.iter().map(Message::to_value).collect();
    let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
    nodes.settle(api.patch(&Key::of(node), &Patch::Merge(patch)).await).await.map(drop)
}

pub struct NodeTaints {
    nodes: Cache<Node>,
    api: Api<Node>,
}

impl NodeTaints {
    pub fn new(context: &Context) -> Self {
        Self { nodes: context.caches.of(), api: context.acting_as("node-controller").api() }
    }
}

impl Controller for NodeTaints {
    type Key = Key;

    const NAME: &'static str = "node-taints";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.nodes.feed(queue, |node| [Key::of(node)])]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(node) = self.nodes.get(key) else { return Ok(None) };
        let taints = plan(&node, Time::now());
        if taints != node.spec.taints {
            write_taints(&self.nodes, &self.api, &node, &taints).await.optional()?;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object};

    #[test]
    fn taints_follow_the_node_and_leave_others_alone() {
        let taints =
            json!([{"key": "team", "effect": EFFECT}, {"key": "node.kubernetes.io/not-ready", "effect": EFFECT}]);
        let ready = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
        for (changes, expected) in [
            (json!({}), "team not-ready"),
            (json!({"status": ready("False")}), "team not-ready"),
            (json!({"status": ready("True")}), "team"),
            (json!({"status": ready("Unknown")}), "team unreachable"),
            (json!({"status": ready("True"), "spec": {"unschedulable": true}}), "team unschedulable"),
        ] {
            let mut node = Node::clone(&object(json!({"spec": {"taints": taints}}), changes));
            node.spec.taints = plan(&node, at(1));
            let keys: Vec<_> =
                node.spec.taints.iter().map(|taint| taint.key.trim_start_matches("node.kubernetes.io/")).collect();
            assert_eq!(keys.join(" "), expected);
            assert_eq!(plan(&node, at(2)), node.spec.taints);
        }
    }
}
