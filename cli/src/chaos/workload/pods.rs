//! The pods of ReplicaSets, a StatefulSet and Jobs: they are deleted at random, and all their changes are noted.

use std::time::Duration;

use keelson_api::Resource;
use keelson_api::apps::StatefulSet;
use keelson_api::core::Pod;
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, Result, WatchEvent};
use rand::seq::IteratorRandom;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{News, Workload, version};
use crate::chaos::history::{Owner, PodNews, PodState};
use crate::lab::pause;

const STEP_PAUSE: Duration = Duration::from_secs(2);
const STATEFUL_SET: &str = "member";
const MEMBERS: usize = 2;

impl Workload<'_> {
    pub(super) async fn create<K: Resource>(&self, name: &str, spec: &Value) -> Result<()> {
        let object = K::from_value(&json!({"metadata": {"namespace": self.namespace, "name": name}, "spec": spec}));
        self.api().create(&object.expect("the spec fits the kind")).await.map(drop)
    }

    pub(super) async fn create_stateful_set(&self) -> Result<()> {
        let spec = json!({
            "replicas": MEMBERS,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"set": STATEFUL_SET}},
            "template": template(STATEFUL_SET),
        });
        self.create::<StatefulSet>(STATEFUL_SET, &spec).await
    }

    pub(super) async fn churn_pods(&self) {
        for step in 1.. {
            // The callers keep the count of errors. Here the next step makes up for one.
            let _failed = tokio::join!(self.delete_pods(), self.turn_sets(step), self.turn_jobs(step));
            sleep(STEP_PAUSE).await;
        }
    }

    /// Those that have ended go too, which must not change what a Job has counted.
    async fn delete_pods(&self) -> Result<()> {
        let pods = self.api::<Pod>().list(&self.own()).await?.items;
        let pick = |(owner, chance)| {
            pods.iter()
                .filter(|pod| owner_of(pod) == owner)
                .choose(&mut rand::rng())
                .filter(|_| rand::random_bool(chance))
        };
        let picked = [(Owner::ReplicaSet, 0.5), (Owner::StatefulSet, 0.25), (Owner::Job, 0.25)].map(pick);
        for victim in picked.into_iter().flatten().chain(pods.iter().filter(|pod| pod.is_finished())) {
            self.api::<Pod>().delete(&Key::of(victim), &DeleteOptions::default()).await?;
        }
        Ok(())
    }

    pub(super) async fn watch_pods(&self) {
        let seen = |pod: &Pod| {
            PodNews::Seen(PodState {
                name: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
                at: self.journal.now(),
                version: version(&pod.metadata.resource_version),
                owner: owner_of(pod),
                set: set_of(pod).into(),
                hostname: pod.spec.hostname.clone(),
                node: pod.spec.node_name.clone(),
                deleting: pod.metadata.is_deleting(),
                finished: pod.is_finished(),
                succeeded: pod.status.phase == "Succeeded",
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
        let mut obstacles = self.unfinished_jobs().await?;
        let pods = self.api::<Pod>().list(&self.own()).await?.items;
        let of = |owner| Vec::from_iter(pods.iter().filter(|pod| owner_of(pod) == owner));
        obstacles.extend(self.unsettled_sets(&of(Owner::ReplicaSet)).await?);
        obstacles.extend(self.shortfall(STATEFUL_SET, MEMBERS, &of(Owner::StatefulSet)));
        let leaving = pods.iter().filter(|pod| pod.metadata.is_deleting() || owner_of(pod) == Owner::Job);
        obstacles.extend(leaving.map(|pod| format!("the pod {} should be gone", pod.metadata.name)));
        let listed = pods.iter().map(|pod| (pod.metadata.name.as_str(), version(&pod.metadata.resource_version)));
        if self.journal.open().last_pod_versions() != listed.collect() {
            obstacles.push("the watch of pods has not caught up".into());
        }
        Ok(obstacles)
    }

    pub(super) fn shortfall(&self, set: &str, wanted: usize, pods: &[&Pod]) -> Option<String> {
        // Without nodes, to exist is all that a pod can do.
        let working = pods.iter().filter(|pod| set_of(pod) == set && (pod.is_ready() || self.nodes.is_empty())).count();
        (working != wanted).then(|| format!("{set} has {working} ready pods, and wants {wanted}"))
    }
}

/// Of a pod that does nothing, and soon leaves a node that is lost.
pub fn template(set: &str) -> Value {
    let leaves = |taint| json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    let spec = json!({
        "containers": [{"name": "pause", "image": pause::NAME}],
        "tolerations": (["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"].map(leaves)),
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
    });
    json!({"metadata": {"labels": {"set": set}}, "spec": spec})
}

pub fn set_of(pod: &Pod) -> &str {
    pod.metadata.controller().map_or("", |owner| &owner.name)
}

fn owner_of(pod: &Pod) -> Owner {
    match pod.metadata.controller().map(|owner| owner.kind.as_str()) {
        Some("StatefulSet") => Owner::StatefulSet,
        Some("Job") => Owner::Job,
        _ => Owner::ReplicaSet,
    }
}
