//! Rolls each Deployment out through ReplicaSets, one for each version of its template.

mod plan;
mod revision;
mod sizes;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use keelson_api::apps::{Deployment, ReplicaSet};
use keelson_api::core::Pod;
use keelson_api::{Object, Resource};
use keelson_client::{Key, Queue, Recorder, Subscription, delete_unchanged};

use self::plan::{Action, Observed};
use crate::clock::Clock;
use crate::controller::{Context, Controller, Outcome};
use crate::ownership::{Dependents, controller_key};
use crate::writer::Writer;

const ACCOUNT: &str = "deployment-controller";

pub struct Deployments {
    deployments: Writer<Deployment>,
    sets: Dependents<ReplicaSet>,
    pods: Dependents<Pod>,
    recorder: Recorder,
    now: Clock,
}

impl Controller for Deployments {
    type Key = Key;

    const NAME: &'static str = "deployment";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        // A ReplicaSet's status leaves out the pods that are stopping, and Recreate waits for just those.
        let sets = self.sets.all.cache.clone();
        let of_stopping_pod = move |pod: &Pod| {
            let set = controller_key::<ReplicaSet>(&pod.metadata).filter(|_| pod.metadata.is_deleting())?;
            controller_key::<Deployment>(&sets.get(&set)?.metadata)
        };
        vec![
            self.deployments.cache.feed(queue, |deployment| [Key::of(deployment)]),
            self.sets.feed(queue, &self.deployments.cache),
            self.pods.all.cache.feed(queue, of_stopping_pod),
        ]
    }

    fn cause(&self, key: &Key) -> Option<Arc<dyn Object>> {
        Some(self.deployments.cache.get(key)?)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(deployment) = self.deployments.cache.get(key) else { return Ok(None) };
        let sets = self.sets.claim(&*deployment, &self.deployments.api, |_| true).await?;
        let plan = plan::plan(&Observed {
            deployment: &deployment,
            sets: &sets,
            has_pods: &|set| self.pods.of(&set.metadata).iter().any(|pod| !pod.is_finished()),
            now: (self.now)(),
        });
        for action in &plan.actions {
            match action {
                Action::Create(set) => {
                    if !self.create(&deployment, set).await? {
                        return Ok(None);
                    }
                }
                Action::Update { set, from } => {
                    self.sets.all.update(set).await?.context("a ReplicaSet is gone")?;
                    self.announce(&deployment, set, *from);
                }
                Action::Delete(set) => self.sets.all.delete(set, &delete_unchanged(&set.metadata)).await?,
            }
        }
        // The status subresource takes the revision annotation too, and does not count it as a new generation.
        self.deployments.report(&deployment, &plan.deployment).await?;
        Ok(plan.deadline_in)
    }
}

impl Deployments {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            deployments: context.writer(&client),
            sets: Dependents::new(context.writer(&client)),
            pods: Dependents::new(context.writer(&client)),
            recorder: Recorder::new(&client, ACCOUNT, ""),
            now: context.now,
        }
    }

    /// False if the rest of the plan is void.
    async fn create(&self, deployment: &Deployment, set: &ReplicaSet) -> anyhow::Result<bool> {
        let Err(error) = self.sets.all.create(set).await else {
            self.announce(deployment, set, 0);
            return Ok(true);
        };
        let mut updated = deployment.clone();
        if error.is_already_exists() {
            let existing = self.sets.all.api.get(&Key::of(set)).await?;
            ensure!(revision::is_collision(deployment, &existing), "the cache does not show {} yet", set.metadata.name);
            *updated.status.collision_count.get_or_insert(0) += 1;
            self.deployments.report(deployment, &updated).await?;
        } else if !error.is_namespace_terminating() {
            let message = format!("cannot create the ReplicaSet {}: {error}", set.metadata.name);
            self.recorder.warning(deployment.object_reference(), status::CREATE_ERROR, &message);
            status::note_create_error(&mut updated, message, (self.now)());
            self.deployments.report(deployment, &updated).await?;
            return Err(error.into());
        }
        Ok(false)
    }

    fn announce(&self, deployment: &Deployment, set: &ReplicaSet, from: i32) {
        let to = sizes::size(set);
        if to != from {
            let direction = if to > from { "up" } else { "down" };
            let message = format!("Scaled {direction} replica set {} from {from} to {to}", set.metadata.name);
            self.recorder.normal(deployment.object_reference(), "ScalingReplicaSet", message);
        }
    }
}
