//! Runs the pods of each Job until enough have succeeded, or too many have failed.

mod attempt;
mod expiry;
mod leftovers;
mod plan;
mod staffing;
mod tally;
#[cfg(test)]
mod tests;
mod verdict;

use std::sync::Arc;

use keelson_api::Object;
use keelson_api::batch::Job;
use keelson_api::core::Pod;
use keelson_client::{Key, Patch, Queue, Result, Subscription};
use serde_json::json;

use self::attempt::FINALIZER;
pub use self::expiry::JobExpiry;
pub use self::leftovers::JobLeftovers;
use crate::clock::Clock;
use crate::controller::{Context, Controller, Outcome, for_all};
use crate::notice::announce;
use crate::pods::Pods;
use crate::pods::state::is_active;
use crate::writer::Writer;

const ACCOUNT: &str = "job-controller";

fn is_ours(job: &Job) -> bool {
    job.spec.managed_by.as_ref().is_none_or(|manager| manager == "kubernetes.io/job-controller")
}

/// Whether it still counts its pods.
fn is_running(job: &Job) -> bool {
    job.ending().is_none() && !job.metadata.is_deleting()
}

/// Removes the finalizer from a pod that has ended, whatever else has happened to it since.
fn released(pod: &Pod) -> Patch {
    Patch::Strategic(json!({"metadata": {"uid": pod.metadata.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]}}))
}

/// Adds or removes the finalizer, unless the pod has changed: it may have ended, and must then be counted.
fn tracked_if_unchanged(pod: &Pod, is_tracked: bool) -> Patch {
    let field = if is_tracked { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    Patch::Strategic(json!({"metadata": {"resourceVersion": pod.metadata.resource_version, field: [FINALIZER]}}))
}

pub struct Jobs {
    jobs: Writer<Job>,
    pods: Pods,
    now: Clock,
}

impl Controller for Jobs {
    type Key = Key;

    const NAME: &'static str = "job";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.jobs.cache.feed(queue, |job| [Key::of(job)]), self.pods.owned.feed(queue, &self.jobs.cache)]
    }

    fn cause(&self, key: &Key) -> Option<Arc<dyn Object>> {
        Some(self.jobs.cache.get(key)?)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(job) = self.jobs.cache.get(key).filter(|job| is_ours(job) && is_running(job)) else { return Ok(None) };
        let job = &*job;
        let pods = self.pods.owned.claim(job, &self.jobs.api, is_active).await?;
        let plan = plan::plan(job, &pods, (self.now)());

        self.jobs.report(job, &Job { status: plan.status, ..job.clone() }).await?;
        announce(&self.pods.recorder, job, plan.notices);
        let (released, tracked, dismissed, aborted, created) = tokio::join!(
            for_all(&plan.release, |pod| self.patch(pod, released(pod))),
            for_all(&plan.track, |pod| self.patch(pod, tracked_if_unchanged(pod, true))),
            for_all(&plan.dismiss, |pod| self.dismiss(job, pod)),
            self.pods.delete(job, &plan.abort),
            self.pods.create(job, &plan.create),
        );
        Ok(released.and(tracked).and(dismissed).and(aborted).and(created).map(|()| plan.again)?)
    }
}

impl Jobs {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self { jobs: context.writer(&client), pods: Pods::new(context, &client, ACCOUNT), now: context.now }
    }

    async fn patch(&self, pod: &Pod, patch: Patch) -> Result<()> {
        self.pods.owned.all.patch(pod, &patch).await.map(drop)
    }

    async fn dismiss(&self, job: &Job, pod: &Pod) -> Result<()> {
        match self.pods.owned.all.patch(pod, &tracked_if_unchanged(pod, false)).await? {
            Some(untracked) => self.pods.delete_one(job, &untracked).await,
            None => Ok(()),
        }
    }
}
