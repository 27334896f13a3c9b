//! Deletes a finished Job when its `ttlSecondsAfterFinished` have passed.

use std::time::Duration;

use keelson_api::Time;
use keelson_api::batch::Job;
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, Queue, Subscription, delete_unchanged};

use crate::clock::{Clock, remaining};
use crate::controller::{Context, Controller, Outcome};
use crate::writer::Writer;

fn time_left(job: &Job, now: Time) -> Option<Duration> {
    let seconds = job.spec.ttl_seconds_after_finished.filter(|_| !job.metadata.is_deleting())?;
    Some(remaining(job.ending()?.last_transition_time?, seconds.into(), now).unwrap_or_default())
}

pub struct JobExpiry {
    jobs: Writer<Job>,
    now: Clock,
}

impl JobExpiry {
    pub fn new(context: &Context) -> Self {
        Self { jobs: context.writer(&context.acting_as("ttl-after-finished-controller")), now: context.now }
    }
}

impl Controller for JobExpiry {
    type Key = Key;

    const NAME: &'static str = "ttl-after-finished";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.jobs.cache.feed(queue, |job| job.ending().map(|_| Key::of(job)))]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(job) = self.jobs.cache.get(key) else { return Ok(None) };
        let left = time_left(&job, (self.now)());
        if left != Some(Duration::ZERO) {
            return Ok(left);
        }
        let propagation_policy = Some("Foreground".to_owned());
        self.jobs.delete(&job, &DeleteOptions { propagation_policy, ..delete_unchanged(&job.metadata) }).await?;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, parse};

    #[test]
    fn the_time_counts_from_the_end() {
        let left = |condition: &str, now| {
            let conditions = json!([{"type": condition, "status": "True", "lastTransitionTime": at(100).to_string()}]);
            let job = parse(json!({"spec": {"ttlSecondsAfterFinished": 30}, "status": {"conditions": conditions}}));
            time_left(&job, at(now)).map(|left| left.as_secs())
        };
        assert_eq!([left("Failed", 110), left("Complete", 130), left("FailureTarget", 999)], [Some(20), Some(0), None]);
    }
}
