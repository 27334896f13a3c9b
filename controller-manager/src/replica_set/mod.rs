//! Keeps the number of pods of each ReplicaSet and ReplicationController.

mod kinds;
mod plan;
mod status;

use std::sync::Arc;

use keelson_api::Object;
use keelson_client::{Key, Queue, Subscription};

use self::kinds::Replicated;
use self::plan::Plan;
use crate::clock::{Clock, sooner};
use crate::controller::{Context, Controller, Outcome};
use crate::pods::state::is_active;
use crate::pods::{self, Pods};
use crate::writer::Writer;

pub struct ReplicaSets<S> {
    sets: Writer<S>,
    pods: Pods,
    now: Clock,
}

impl<S: Replicated> ReplicaSets<S> {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(S::ACCOUNT);
        Self { sets: context.writer(&client), pods: Pods::new(context, &client, S::ACCOUNT), now: context.now }
    }
}

impl<S: Replicated> Controller for ReplicaSets<S> {
    type Key = Key;

    const NAME: &'static str = S::CONTROLLER;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.sets.cache.feed(queue, |set| [Key::of(set)]), self.pods.owned.feed(queue, &self.sets.cache)]
    }

    fn cause(&self, key: &Key) -> Option<Arc<dyn Object>> {
        Some(self.sets.cache.get(key)?)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(owner) = self.sets.cache.get(key) else { return Ok(None) };
        let (owner, set) = (&*owner, owner.as_set());
        let pods = self.pods.owned.claim(owner, &self.sets.api, is_active).await?;
        let (mut pause, mut failure) = (None, None);
        match plan::plan(&set, &pods, (self.now)()) {
            Plan::Rest => {}
            Plan::Wait(length) => pause = Some(length),
            Plan::Create(count) => {
                let pods = vec![pods::from_template(owner, &set.spec.template); count];
                failure = Some("FailedCreate").zip(self.pods.create(owner, &pods).await.err());
            }
            Plan::Delete(pods) => failure = Some("FailedDelete").zip(self.pods.delete(owner, &pods).await.err()),
        }

        // Counted after the writes, so a status that has observed a generation also shows what was done about it.
        let lasting = failure.as_ref().filter(|(_, error)| !error.is_conflict());
        let stated = lasting.map(|(reason, error)| (*reason, error.to_string()));
        let (status, ripens_in) = status::status(&set, &self.pods.owned.of(&set.metadata), stated, (self.now)());
        if status != set.status {
            self.sets.report(owner, &owner.with_status(status)).await?;
        }
        match failure {
            Some((_, error)) => Err(error.into()),
            None => Ok(sooner(pause, ripens_in)),
        }
    }
}
