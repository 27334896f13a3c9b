//! Keeps the number of pods of each ReplicaSet and ReplicationController.

mod kinds;
mod plan;
mod status;

use std::sync::Arc;

use futures::future::join_all;
use keelson_api::Time;
use keelson_api::core::Pod;
use keelson_client::{Api, Cache, Key, Queue, Recorder, Result, ResultExt, Subscription, delete_exactly};

use self::kinds::Replicated;
use self::plan::Plan;
use crate::controller::{Context, Controller, Outcome, unless_namespace_ends};
use crate::ownership::Dependents;

/// The most pods of one ReplicaSet that are being created or deleted at once.
const MAX_BATCH: usize = 32;

pub struct ReplicaSets<S> {
    sets: Cache<S>,
    pods: Dependents<Pod>,
    set_api: Api<S>,
    pod_api: Api<Pod>,
    recorder: Recorder,
}

impl<S: Replicated> Controller for ReplicaSets<S> {
    type Key = Key;

    const NAME: &'static str = S::CONTROLLER;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.sets.feed(queue, |set| [Key::of(set)]), self.pods.feed(queue, &self.sets)]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(owner) = self.sets.get(key) else { return Ok(None) };
        let (owner, set) = (&*owner, owner.as_set());
        let pods = self.pods.claim(owner, &self.set_api, &self.pod_api, plan::is_active).await?;
        let (mut pause, mut failure) = (None, None);
        match plan::plan(&set, &pods, Time::now()) {
            Plan::Rest => {}
            Plan::Wait(length) => pause = Some(length),
            Plan::Create(count) => failure = Some("FailedCreate").zip(self.create_pods(owner, count).await.err()),
            Plan::Delete(pods) => failure = Some("FailedDelete").zip(self.delete_pods(owner, &pods).await.err()),
        }

        // Counted after the writes, so a status that has observed a generation also shows what was done about it.
        let stated = failure.as_ref().map(|(reason, error)| (*reason, error.to_string()));
        let (status, ripens_in) = status::status(&set, &self.pods.of(&set.metadata), stated, Time::now());
        if status != set.status {
            self.sets.settle(self.set_api.update_status(&owner.with_status(status)).await).await.optional()?;
        }
        match failure {
            Some((_, error)) => Err(error.into()),
            None => Ok(pause.into_iter().chain(ripens_in).min()),
        }
    }
}

impl<S: Replicated> ReplicaSets<S> {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(S::ACCOUNT);
        Self {
            sets: context.caches.of(),
            pods: Dependents::new(context.caches.of()),
            set_api: client.api(),
            pod_api: client.api(),
            recorder: Recorder::new(&client, S::ACCOUNT, ""),
        }
    }

    /// Batches start at one pod and double, so a template that is refused costs one request and not hundreds.
    async fn create_pods(&self, set: &S, mut count: usize) -> Result<()> {
        let (pod, mut batch) = (plan::new_pod(&set.as_set(), set.controller_reference()), 1);
        while count > 0 {
            let outcomes = join_all((0..batch).map(|_| self.create_pod(set, &pod))).await;
            if outcomes.into_iter().collect::<Result<Vec<_>>>()?.contains(&false) {
                break;
            }
            count -= batch;
            batch = (batch * 2).min(MAX_BATCH).min(count);
        }
        Ok(())
    }

    /// False if the namespace takes no more.
    async fn create_pod(&self, set: &S, pod: &Pod) -> Result<bool> {
        let outcome = unless_namespace_ends(self.pods.cache.settle(self.pod_api.create(pod).await).await);
        let about = set.object_reference();
        match &outcome {
            Ok(Some(pod)) => {
                self.recorder.normal(about, "SuccessfulCreate", format!("Created pod: {}", pod.metadata.name))
            }
            Ok(None) => {}
            Err(error) => self.recorder.warning(about, "FailedCreate", format!("Error creating: {error}")),
        }
        outcome.map(|created| created.is_some())
    }

    async fn delete_pods(&self, set: &S, pods: &[Arc<Pod>]) -> Result<()> {
        for batch in pods.chunks(MAX_BATCH) {
            join_all(batch.iter().map(|pod| self.delete_pod(set, pod))).await.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn delete_pod(&self, set: &S, pod: &Pod) -> Result<()> {
        let outcome = self.pod_api.delete(&Key::of(pod), &delete_exactly(&pod.metadata)).await.optional().map(drop);
        let outcome = self.pods.cache.settle_deletion(pod, outcome).await;
        let about = set.object_reference();
        match &outcome {
            Ok(()) => self.recorder.normal(about, "SuccessfulDelete", format!("Deleted pod: {}", pod.metadata.name)),
            Err(error) => self.recorder.warning(about, "FailedDelete", format!("Error deleting: {error}")),
        }
        outcome
    }
}
