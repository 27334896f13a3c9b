//! ReplicaSets that come and go, and whose pods compete for too little room.
//!
//! The room is an extended resource of the run's own, so the lab's other pods keep theirs.

use std::time::Duration;

use keelson_api::Message;
use keelson_api::apps::ReplicaSet;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, Patch, Result, WatchEvent};
use rand::seq::IndexedRandom;
use serde_json::json;
use tokio::time::sleep;

use super::{News, Workload, version};
use crate::chaos::history::{PodNews, PodState};
use crate::lab::pause;

const NODE_SLOTS: usize = 3;
/// So many fill the nodes. Half of the time there is one more.
const SETS: usize = NODE_SLOTS;
const MAX_SET_SIZE: usize = 8;
const STEP_PAUSE: Duration = Duration::from_secs(2);

impl Workload<'_> {
    fn resource(&self) -> String {
        format!("keelson.dev/{}", self.namespace)
    }

    fn set_size(&self) -> usize {
        self.nodes.len().clamp(1, MAX_SET_SIZE)
    }

    pub(super) async fn offer_slots(&self, offered: bool) -> Result<()> {
        let slots = json!({self.resource(): offered.then(|| NODE_SLOTS.to_string())});
        let patch = Patch::Merge(json!({"status": {"capacity": slots, "allocatable": slots}}));
        for node in &self.nodes {
            self.any.api::<Node>().patch_status(&Key::cluster(node), &patch).await?;
        }
        let mut history = self.journal.open();
        (history.set_size, history.node_slots) = (self.set_size(), NODE_SLOTS);
        Ok(())
    }

    pub(super) async fn churn_pods(&self) {
        for number in 1.. {
            // The callers keep the count of errors. Here the next step makes up for one.
            let _failed = self.step(number).await;
            sleep(STEP_PAUSE).await;
        }
    }

    async fn step(&self, number: u32) -> Result<()> {
        let pods = self.api::<Pod>().list(&self.own()).await?.items;
        if let Some(victim) = pods.choose(&mut rand::rng()).filter(|_| rand::random()).map(Key::of) {
            self.api::<Pod>().delete(&victim, &DeleteOptions::default()).await?;
        }
        if self.trim_sets().await?.is_some() {
            self.api().create(&self.replica_set(&format!("set-{number:04}"))).await?;
        }
        Ok(())
    }

    /// Deletes the oldest if there are too many. Otherwise it returns them.
    async fn trim_sets(&self) -> Result<Option<Vec<ReplicaSet>>> {
        let sets = self.api::<ReplicaSet>().list(&self.own()).await?.items;
        if sets.len() <= SETS {
            return Ok(Some(sets));
        }
        self.api::<ReplicaSet>().delete(&Key::of(&sets[0]), &DeleteOptions::default()).await.map(|()| None)
    }

    fn replica_set(&self, name: &str) -> ReplicaSet {
        let leaves = |taint| json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
        let pod = json!({
            "containers": [{"name": "pause", "image": pause::NAME, "resources": {"limits": {self.resource(): "1"}}}],
            "tolerations": (["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"].map(leaves)),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
        });
        let labels = json!({"set": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"replicas": self.set_size(), "selector": {"matchLabels": labels}, "template": template});
        ReplicaSet::from_value(&json!({"metadata": {"namespace": self.namespace, "name": name}, "spec": spec}))
            .expect("it is a ReplicaSet")
    }

    pub(super) async fn watch_pods(&self) {
        let seen = |pod: &Pod| {
            PodNews::Seen(PodState {
                name: pod.metadata.name.clone(),
                at: self.journal.now(),
                version: version(&pod.metadata.resource_version),
                set: set_of(pod).into(),
                node: pod.spec.node_name.clone(),
                deleting: pod.metadata.is_deleting(),
                finished: pod.is_finished(),
            })
        };
        let note = |news: News<Pod>| {
            let pods = &mut self.journal.open().pods;
            match news {
                News::Listed(_, all) => pods.extend([PodNews::Reset].into_iter().chain(all.iter().map(seen))),
                News::Event(WatchEvent::Applied(pod)) => pods.push(seen(&pod)),
                News::Event(WatchEvent::Deleted(pod)) => pods.push(PodNews::Gone(pod.metadata.name)),
                News::Event(WatchEvent::Bookmark(_)) => {}
            }
        };
        self.follow(&self.any, note).await;
    }

    pub(super) async fn unsettled_pods(&self) -> Result<Vec<String>> {
        let Some(sets) = self.trim_sets().await? else { return Ok(vec!["a ReplicaSet has just been deleted".into()]) };
        let pods = self.api::<Pod>().list(&self.own()).await?.items;
        let strays = pods
            .iter()
            .filter(|pod| pod.metadata.is_deleting() || sets.iter().all(|set| set.metadata.name != set_of(pod)));
        let mut obstacles: Vec<_> = strays.map(|pod| format!("the pod {} should be gone", pod.metadata.name)).collect();
        for name in sets.iter().map(|set| &set.metadata.name) {
            // Without nodes, to exist is all that a pod can do.
            let working =
                pods.iter().filter(|pod| set_of(pod) == name && (pod.is_ready() || self.nodes.is_empty())).count();
            if working != self.set_size() {
                obstacles.push(format!("{name} has {working} ready pods, and wants {}", self.set_size()));
            }
        }
        Ok(obstacles)
    }
}

fn set_of(pod: &Pod) -> &str {
    pod.metadata.controller().map_or("", |owner| &owner.name)
}
