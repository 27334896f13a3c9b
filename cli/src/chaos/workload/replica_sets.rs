//! ReplicaSets that come and go, and whose pods compete for too little room.
//!
//! The room is an extended resource of the run's own, so the lab's other pods keep theirs.

use keelson_api::apps::ReplicaSet;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, Patch, Result};
use serde_json::json;

use super::Workload;
use super::pods::set_of;

const NODE_SLOTS: usize = 3;
/// So many fill the nodes. Half of the time there is one more.
const SETS: usize = NODE_SLOTS;
const MAX_SET_SIZE: usize = 8;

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

    pub(super) async fn turn_sets(&self, step: u32) -> Result<()> {
        if self.trim_sets().await?.is_some() {
            let name = format!("set-{step:04}");
            let mut template = super::pods::template(&name);
            template["spec"]["containers"][0]["resources"] = json!({"limits": {self.resource(): "1"}});
            let selector = json!({"matchLabels": {"set": name}});
            let spec = json!({"replicas": self.set_size(), "selector": selector, "template": template});
            self.create::<ReplicaSet>(&name, &spec).await?;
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

    /// `pods` are those of ReplicaSets.
    pub(super) async fn unsettled_sets(&self, pods: &[&Pod]) -> Result<Vec<String>> {
        let Some(sets) = self.trim_sets().await? else { return Ok(vec!["a ReplicaSet has just been deleted".into()]) };
        let strays = pods.iter().filter(|pod| sets.iter().all(|set| set.metadata.name != set_of(pod)));
        let strays = strays.map(|pod| format!("the pod {} should be gone", pod.metadata.name));
        Ok(strays
            .chain(sets.iter().filter_map(|set| self.shortfall(&set.metadata.name, self.set_size(), pods)))
            .collect())
    }
}
