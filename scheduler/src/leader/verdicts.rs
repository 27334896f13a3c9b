//! Writes to a pod's status why it waits, and for which node. Only its latest verdict is written.

use std::collections::HashMap;
use std::time::Duration;

use keelson_api::core::{Pod, PodCondition};
use keelson_api::{Message, Time};
use keelson_client::{Api, Cache, Error, Key, Patch, Queue, ResultExt};
use parking_lot::Mutex;
use serde_json::json;

const WORKERS: usize = 4;

#[derive(Clone, PartialEq)]
struct Verdict {
    pod_uid: String,
    condition: PodCondition,
    nominated_node: String,
}

pub struct Verdicts {
    api: Api<Pod>,
    pods: Cache<Pod>,
    latest: Mutex<HashMap<Key, Verdict>>,
    unwritten: Queue<Key>,
}

impl Verdicts {
    pub fn new(api: Api<Pod>, pods: Cache<Pod>) -> Self {
        Self { api, pods, latest: Mutex::default(), unwritten: Queue::new() }
    }

    pub fn set(&self, pod: &Pod, reason: &str, message: String, nominated_node: String) {
        let condition = PodCondition {
            r#type: "PodScheduled".to_owned(),
            status: "False".to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: pod.metadata.generation,
            ..PodCondition::default()
        };
        self.latest
            .lock()
            .insert(Key::of(pod), Verdict { pod_uid: pod.metadata.uid.clone(), condition, nominated_node });
        self.unwritten.add(Key::of(pod));
    }

    pub fn forget(&self, pod: &Pod) {
        self.latest.lock().remove(&Key::of(pod));
    }

    pub async fn write_all(&self) {
        self.unwritten.work(WORKERS, |key| self.write(key)).await;
    }

    async fn write(&self, key: Key) -> Result<Option<Duration>, Error> {
        let Some(verdict) = self.latest.lock().get(&key).cloned() else { return Ok(None) };
        if let Some(pod) = self.pods.get(&key)
            && pod.metadata.uid == verdict.pod_uid
            && pod.spec.node_name.is_empty()
        {
            let mut status = pod.status.clone();
            let is_news = status.set_condition(verdict.condition.clone(), Time::now());
            if is_news || status.nominated_node_name != verdict.nominated_node {
                // With the version as a condition, this cannot land on a pod that has been bound since.
                let patch = Patch::Strategic(json!({
                    "metadata": {"resourceVersion": pod.metadata.resource_version},
                    "status": {
                        "conditions": [status.condition("PodScheduled").map(Message::to_value)],
                        "nominatedNodeName": Some(&verdict.nominated_node).filter(|node| !node.is_empty()),
                    },
                }));
                // The next verdict is compared with the cache, which must hold this one.
                self.pods.settle(self.api.patch_status(&key, &patch).await).await.optional()?;
            }
        }
        let mut latest = self.latest.lock();
        if latest.get(&key) == Some(&verdict) {
            latest.remove(&key);
        }
        Ok(None)
    }
}
