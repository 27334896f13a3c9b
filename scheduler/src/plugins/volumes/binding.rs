use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;
use futures::future::try_join_all;
use keelson_api::core::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::volume::SELECTED_NODE;
use keelson_client::{Backoff, Client, Key};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::choice::{Choice, Needs};
use crate::{Cluster, ClusterEvent, Filter, NodeInfo, Plugin, PodInfo, Refusal, Reuse, Step, filter, settings};

const ASK_AGAIN: Backoff = Backoff { first: Duration::from_millis(25), longest: Duration::from_secs(1) };

/// Places a pod where its volumes are, and binds the claims that have waited for it.
pub struct VolumeBinding {
    client: Client,
    patience: Duration,
    /// What the filter chose on each node in the cycle that is under way, for Reserve to pick from.
    offers: Mutex<HashMap<String, Vec<Choice>>>,
    /// By the pod's UID, until it is bound.
    reserved: Mutex<HashMap<String, Vec<Choice>>>,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    bind_timeout_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { bind_timeout_seconds: 600 }
    }
}

impl VolumeBinding {
    pub fn new(client: &Client) -> Self {
        Self::with(client, Settings::default())
    }

    fn with(client: &Client, settings: Settings) -> Self {
        let patience = Duration::from_secs(settings.bind_timeout_seconds.into());
        Self { client: client.clone(), patience, offers: Mutex::default(), reserved: Mutex::default() }
    }

    /// Makes the choice known, and waits until the controller manager has bound the claim.
    async fn carry_out(&self, pod: &Pod, choice: &Choice) -> Result<()> {
        let (claims, volumes) = (self.client.api::<PersistentVolumeClaim>(), self.client.api::<PersistentVolume>());
        let (key, mut is_told) = (Key::of(&*choice.claim), false);
        for round in 1.. {
            let claim = claims.get(&key).await?;
            ensure!(claim.metadata.uid == choice.claim.metadata.uid, "the claim {} was replaced", key.name);
            if claim.is_bound() {
                let volume = volumes.get(&Key::cluster(&claim.spec.volume_name)).await?;
                let node = self.client.api::<Node>().get(&Key::cluster(&choice.node)).await?;
                ensure!(
                    volume.is_reachable_from(&choice.node, &node.metadata.labels),
                    "{} got a volume elsewhere",
                    key.name
                );
                break;
            }
            is_told = match self.tell(claim, choice, is_told).await {
                Err(error) if error.downcast_ref().is_some_and(keelson_client::Error::is_conflict) => false,
                outcome => outcome.map(|()| true)?,
            };
            sleep(ASK_AGAIN.after(round)).await;
            let current = self.client.api::<Pod>().get(&Key::of(pod)).await?;
            ensure!(current.metadata.uid == pod.metadata.uid && !current.metadata.is_deleting(), "the pod was deleted");
        }
        Ok(())
    }

    async fn tell(&self, mut claim: PersistentVolumeClaim, choice: &Choice, is_told: bool) -> Result<()> {
        let name = claim.metadata.name.clone();
        if let Some(chosen) = &choice.volume {
            let mut volume = self.client.api::<PersistentVolume>().get(&Key::cluster(chosen)).await?;
            if !volume.is_held_for(&claim) {
                ensure!(volume.is_free(), "the volume {chosen} went to another claim than {name}");
                volume.hold_for(&claim);
                self.client.api().update(&volume).await?;
            }
        } else if let Some(selected) = claim.metadata.annotation(SELECTED_NODE) {
            ensure!(selected == choice.node, "the volume of {name} is being made for {selected}");
        } else {
            // That is how a provisioner asks for another node.
            ensure!(!is_told, "no volume could be made there for {name}");
            claim.metadata.annotations.insert(SELECTED_NODE.to_owned(), choice.node.clone());
            self.client.api().update(&claim).await?;
        }
        Ok(())
    }
}

impl Plugin for VolumeBinding {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        Ok(Box::new(Self::with(&self.client, settings(args)?)))
    }

    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        if pod.claims.is_empty() {
            return Ok(None);
        }
        self.offers.lock().clear();
        let promised = Vec::from_iter(self.reserved.lock().values().flatten().cloned());
        let needs = Needs::of(&pod.pod, cluster.storage(), &promised)?;
        Ok(filter(move |node| needs.on(node).map(|choices| _ = self.offers.lock().insert(node.name.clone(), choices))))
    }

    fn preemption_could_help(&self, _: &PodInfo, _: &NodeInfo) -> bool {
        false
    }

    /// A pod that is not bound after all frees room, and the volumes that were chosen for it.
    fn could_help(&self, event: ClusterEvent) -> bool {
        matches!(event, ClusterEvent::Storage | ClusterEvent::NodeLabels | ClusterEvent::RoomFreed)
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        super::reuse(pod)
    }

    fn reserve(&self, pod: &PodInfo, node: &str) -> Result<(), Refusal> {
        if !pod.claims.is_empty() {
            let choices = self.offers.lock().remove(node).unwrap_or_default();
            self.reserved.lock().insert(pod.uid().to_owned(), choices);
        }
        Ok(())
    }

    fn unreserve(&self, pod: &PodInfo, _: &str) {
        self.reserved.lock().remove(pod.uid());
    }

    fn pre_bind<'a>(&'a self, pod: &'a PodInfo, _: &'a str) -> Option<Step<'a>> {
        let choices = self.reserved.lock().get(pod.uid())?.clone();
        let step = async move {
            let all = try_join_all(choices.iter().map(|choice| self.carry_out(&pod.pod, choice)));
            timeout(self.patience, all).await.ok().context("its claims were not bound in time")?.map(drop)
        };
        Some(step.boxed())
    }

    fn post_bind(&self, pod: &PodInfo, node: &str) {
        self.unreserve(pod, node);
    }
}
