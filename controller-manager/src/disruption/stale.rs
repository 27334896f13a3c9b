//! Takes `DisruptionTarget` back from a pod that was marked for an eviction which then did not happen.

use std::time::Duration;

use keelson_api::Time;
use keelson_api::core::{Pod, PodCondition};
use keelson_client::{Key, Queue, ResultExt, Subscription};

use super::ACCOUNT;
use super::plan::EVICTION_SECONDS;
use crate::clock::{Clock, remaining};
use crate::controller::{Context, Controller, Outcome};
use crate::pods::setting;
use crate::pods::state::is_active;
use crate::writer::Writer;

const TARGET: &str = "DisruptionTarget";

/// A node that stops a pod does so without deleting it, and in its own time.
fn marked_since(pod: &Pod) -> Option<Time> {
    let mark =
        pod.status.condition(TARGET).filter(|mark| mark.status == "True" && mark.reason != "TerminationByKubelet");
    mark.filter(|_| is_active(pod))?.last_transition_time
}

pub struct StaleDisruptions {
    pods: Writer<Pod>,
    now: Clock,
}

impl StaleDisruptions {
    pub fn new(context: &Context) -> Self {
        Self { pods: context.writer(&context.acting_as(ACCOUNT)), now: context.now }
    }
}

impl Controller for StaleDisruptions {
    type Key = Key;

    const NAME: &'static str = "stale-disruptions";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.pods.cache.feed(queue, |pod| marked_since(pod).map(|_| Key::of(pod)))]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(pod) = self.pods.cache.get(key) else { return Ok(None) };
        let (Some(since), now) = (marked_since(&pod), (self.now)()) else { return Ok(None) };
        let left: Option<Duration> = remaining(since, EVICTION_SECONDS, now);
        if left.is_none() {
            let (r#type, status, observed_generation) =
                (TARGET.to_owned(), "False".to_owned(), pod.metadata.generation);
            let spared = setting(&pod, PodCondition { r#type, status, observed_generation, ..Default::default() }, now);
            self.pods.cache.settle(self.pods.api.patch_status(key, &spared).await).await.optional()?;
        }
        Ok(left)
    }
}
