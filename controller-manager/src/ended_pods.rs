//! Bounds the number of pods that have ended, and ends those that were deleted before they had a node.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::core::Pod;
use keelson_client::{Index, Key, Patch, Queue, ResultExt, Subscription, delete_exactly};
use serde_json::json;

use crate::controller::{Context, Controller, Outcome, for_all};
use crate::writer::Writer;

/// Pods that end close together are counted once.
const COUNT_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Trim,
    Fail(Key),
}

impl fmt::Display for Task {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Fail(pod) = self { pod.fmt(out) } else { out.write_str("all that have ended") }
    }
}

fn is_kept(pod: &Pod) -> bool {
    pod.is_finished() && !pod.metadata.is_deleting()
}

/// A finalizer holds it, and no agent will ever tell its owner that it has ended.
fn is_stillborn(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && pod.spec.node_name.is_empty() && !pod.is_finished()
}

/// Evicted pods go first, and then the oldest.
fn excess(mut ended: Vec<Arc<Pod>>, limit: usize) -> Vec<Arc<Pod>> {
    ended.sort_by_key(|pod| (pod.status.reason != "Evicted", pod.metadata.creation_timestamp));
    ended.truncate(ended.len().saturating_sub(limit));
    ended
}

pub struct EndedPods {
    pods: Writer<Pod>,
    kept: Index<Pod>,
    /// Zero for none.
    limit: usize,
}

impl EndedPods {
    pub fn new(context: &Context, limit: usize) -> Self {
        let pods = context.writer::<Pod>(&context.acting_as("pod-garbage-collector"));
        Self { kept: pods.cache.index("ended", |pod| Vec::from_iter(is_kept(pod).then(String::new))), pods, limit }
    }
}

impl Controller for EndedPods {
    type Key = Task;

    const NAME: &'static str = "ended-pods";

    fn subscribe(&self, queue: &Queue<Task>) -> Vec<Subscription> {
        let (queue, has_limit) = (queue.clone(), self.limit > 0);
        vec![self.pods.cache.subscribe(move |change| match change.versions().last() {
            Some(pod) if is_stillborn(pod) => queue.add(Task::Fail(Key::of(&**pod))),
            Some(pod) if has_limit && is_kept(pod) => queue.add_after(Task::Trim, COUNT_DELAY),
            _ => {}
        })]
    }

    async fn reconcile(&self, task: &Task) -> Outcome {
        match task {
            Task::Trim => {
                let excess = excess(self.kept.get(""), self.limit);
                for_all(&excess, |pod| async { self.pods.delete(pod, &delete_exactly(&pod.metadata)).await }).await?;
            }
            Task::Fail(key) => {
                let Some(pod) = self.pods.cache.get(key).filter(|pod| is_stillborn(pod)) else { return Ok(None) };
                let patch = json!({"metadata": {"uid": pod.metadata.uid}, "status": {"phase": "Failed"}});
                self.pods.api.patch_status(key, &Patch::Merge(patch)).await.optional()?;
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, parse};

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let pod = |(name, created, reason): (&str, u64, &str)| {
            parse(
                json!({"metadata": {"name": name, "creationTimestamp": at(created).to_string()}, "status": {"reason": reason}}),
            )
        };
        let pods = [("young", 3, ""), ("old", 1, ""), ("evicted", 9, "Evicted")].map(pod).to_vec();
        let names = |limit| Vec::from_iter(excess(pods.clone(), limit).iter().map(|pod| pod.metadata.name.clone()));
        assert_eq!([1, 3].map(names), [vec!["evicted", "old"], vec![]]);
    }
}
