//! Takes the finalizer from the pods that no Job is going to count.

use std::time::Duration;

use keelson_api::batch::Job;
use keelson_api::core::Pod;
use keelson_client::{Change, Key, Queue, ResultExt, Subscription};

use super::attempt::is_tracked;
use super::{ACCOUNT, is_ours, is_running, tracked_if_unchanged};
use crate::controller::{Context, Controller, Outcome};
use crate::ownership::{Dependents, controller_key};
use crate::writer::Writer;

const RECHECK_UNCACHED: Duration = Duration::from_secs(5);

/// `job` is the one that has the name of the pod's controller.
fn is_left_over(pod: &Pod, job: Option<&Job>) -> bool {
    is_tracked(pod)
        && pod.metadata.controller().is_none_or(|owner| {
            let is_counted = |job: &Job| job.metadata.uid == owner.uid && (is_running(job) || !is_ours(job));
            (owner.kind.as_str(), owner.api_version.as_str()) == ("Job", "batch/v1") && !job.is_some_and(is_counted)
        })
}

pub struct JobLeftovers {
    jobs: Writer<Job>,
    pods: Dependents<Pod>,
}

impl JobLeftovers {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self { jobs: context.writer(&client), pods: Dependents::new(context.writer(&client)) }
    }
}

impl Controller for JobLeftovers {
    /// A pod's.
    type Key = Key;

    const NAME: &'static str = "job-leftovers";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (pods, woken) = (self.pods.clone(), queue.clone());
        let on_job_change = move |change: &Change<Job>| match change {
            Change::Added(job) | Change::Modified { new: job, .. } if is_running(job) => {}
            Change::Added(job) | Change::Modified { new: job, .. } | Change::Deleted(job) => {
                pods.of(&job.metadata).iter().filter(|pod| is_tracked(pod)).for_each(|pod| woken.add(Key::of(&**pod)));
            }
        };
        vec![
            self.jobs.cache.subscribe(on_job_change),
            self.pods.all.cache.feed(queue, |pod| is_tracked(pod).then(|| Key::of(pod))),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(pod) = self.pods.all.cache.get(key) else { return Ok(None) };
        let job = controller_key::<Job>(&pod.metadata);
        if !is_left_over(&pod, job.as_ref().and_then(|job| self.jobs.cache.get(job)).as_deref()) {
            return Ok(None);
        }
        // The cache may not show the Job yet, and if it skips the Job altogether, no change will tell of its end.
        if let Some(job) = job
            && !is_left_over(&pod, self.jobs.api.get(&job).await.optional()?.as_ref())
        {
            return Ok(Some(RECHECK_UNCACHED));
        }
        self.pods.all.patch(&pod, &tracked_if_unchanged(&pod, false)).await?;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::attempt::FINALIZER;
    use super::*;
    use crate::testing::{object, parse};

    #[test]
    fn a_pod_is_left_over_unless_someone_will_count_it() {
        let owner = |version| json!([{"apiVersion": version, "kind": "Job", "uid": "a", "controller": true}]);
        let done = json!({"conditions": [{"type": "Complete", "status": "True"}]});
        for (owners, job, expected) in [
            (json!(null), None, true),
            (owner("batch/v1"), None, true),
            (owner("example.com/v1"), None, false),
            (owner("batch/v1"), Some(json!({})), false),
            (owner("batch/v1"), Some(json!({"metadata": {"uid": "b"}})), true),
            (owner("batch/v1"), Some(json!({"status": done})), true),
            (owner("batch/v1"), Some(json!({"status": done, "spec": {"managedBy": "example.com/queue"}})), false),
        ] {
            let pod = parse(json!({"metadata": {"finalizers": [FINALIZER], "ownerReferences": owners}}));
            let job = job.map(|changes| object::<Job>(json!({"metadata": {"uid": "a"}}), changes));
            assert_eq!(is_left_over(&pod, job.as_deref()), expected, "{owners} {job:?}");
        }
    }
}
