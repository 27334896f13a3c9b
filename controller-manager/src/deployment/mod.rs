//! Rolls each Deployment out through ReplicaSets, one for each version of its template.

mod plan;
mod revision;
mod sizes;
mod status;
#[cfg(test)]
mod tests;

use anyhow::ensure;
use std::borrow::Cow;

use keelson_api::apps::{Deployment, ReplicaSet};
use keelson_api::core::Pod;
use keelson_api::meta::LabelSelector;
use keelson_api::{Resource, Time};
use keelson_client::{Api, Cache, Key, Queue, Recorder, ResultExt, Subscription, delete_unchanged};

use self::plan::{Action, Observed};
use crate::controller::{Context, Controller, Outcome};
use crate::ownership::{Dependents, Owner, controller_key};

const ACCOUNT: &str = "deployment-controller";

impl Owner for Deployment {
    fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
        self.spec.selector.as_deref().map(Cow::Borrowed)
    }
}

pub struct Deployments {
    deployments: Cache<Deployment>,
    sets: Dependents<ReplicaSet>,
    pods: Dependents<Pod>,
    deployment_api: Api<Deployment>,
    set_api: Api<ReplicaSet>,
    recorder: Recorder,
}

impl Controller for Deployments {
    type Key = Key;

    const NAME: &'static str = "deployment";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        // A ReplicaSet's status leaves out the pods that are stopping, and Recreate waits for just those.
        let sets = self.sets.cache.clone();
        let of_stopping_pod = move |pod: &Pod| {
            let set = controller_key::<ReplicaSet>(&pod.metadata).filter(|_| pod.metadata.is_deleting())?;
            controller_key::<Deployment>(&sets.get(&set)?.metadata)
        };
        vec![
            self.deployments.feed(queue, |deployment| [Key::of(deployment)]),
            self.sets.feed(queue, &self.deployments),
            self.pods.cache.feed(queue, of_stopping_pod),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(deployment) = self.deployments.get(key) else { return Ok(None) };
        let sets = self.sets.claim(&*deployment, &self.deployment_api, &self.set_api, |_| true).await?;
        let plan = plan::plan(&Observed {
            deployment: &deployment,
            sets: &sets,
            has_pods: &|set| self.pods.of(&set.metadata).iter().any(|pod| !pod.is_finished()),
            now: Time::now(),
        });
        for action in &plan.actions {
            match action {
                Action::Create(set) => {
                    if !self.create(&deployment, set).await? {
                        return Ok(None);
                    }
                }
                Action::Update { set, from } => {
                    self.sets.cache.settle(self.set_api.update(set).await).await?;
                    self.announce(&deployment, set, *from);
                }
                Action::Delete(set) => self.delete(set).await?,
            }
        }
        self.report(&deployment, plan.deployment).await?;
        Ok(plan.deadline_in)
    }
}

impl Deployments {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            deployments: context.caches.of(),
            sets: Dependents::new(context.caches.of()),
            pods: Dependents::new(context.caches.of()),
            deployment_api: client.api(),
            set_api: client.api(),
            recorder: Recorder::new(&client, ACCOUNT, ""),
        }
    }

    /// False if the rest of the plan is void.
    async fn create(&self, deployment: &Deployment, set: &ReplicaSet) -> anyhow::Result<bool> {
        let Err(error) = self.sets.cache.settle(self.set_api.create(set).await).await else {
            self.announce(deployment, set, 0);
            return Ok(true);
        };
        let mut updated = deployment.clone();
        if error.is_already_exists() {
            let existing = self.set_api.get(&Key::of(set)).await?;
            ensure!(revision::is_collision(deployment, &existing), "the cache does not show {} yet", set.metadata.name);
            *updated.status.collision_count.get_or_insert(0) += 1;
            self.report(deployment, updated).await?;
        } else if !error.is_namespace_terminating() {
            let message = format!("cannot create the ReplicaSet {}: {error}", set.metadata.name);
            self.recorder.warning(deployment.object_reference(), status::CREATE_ERROR, &message);
            status::note_create_error(&mut updated, message, Time::now());
            self.report(deployment, updated).await?;
            return Err(error.into());
        }
        Ok(false)
    }

    async fn delete(&self, set: &ReplicaSet) -> keelson_client::Result<()> {
        let outcome = self.set_api.delete(&Key::of(set), &delete_unchanged(&set.metadata)).await.optional().map(drop);
        self.sets.cache.settle_deletion(set, outcome).await
    }

    fn announce(&self, deployment: &Deployment, set: &ReplicaSet, from: i32) {
        let to = sizes::size(set);
        if to != from {
            let direction = if to > from { "up" } else { "down" };
            let message = format!("Scaled {direction} replica set {} from {from} to {to}", set.metadata.name);
            self.recorder.normal(deployment.object_reference(), "ScalingReplicaSet", message);
        }
    }

    /// The status subresource takes the revision annotation too, and does not count it as a new generation.
    async fn report(&self, old: &Deployment, new: Deployment) -> keelson_client::Result<()> {
        if new != *old {
            self.deployments.settle(self.deployment_api.update_status(&new).await).await.optional()?;
        }
        Ok(())
    }
}
