//! How far a pod has come, and which pods are worth the least.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::core::Pod;

use crate::clock::{remaining, seconds_between};

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// A node that refuses a pod fails it at once, and would fail its successors as fast as they are made.
const SHORTEST_LIFE_SECONDS: i64 = 5;

pub fn is_active(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}

fn ready_since(pod: &Pod) -> Option<Time> {
    pod.status.condition("Ready").filter(|ready| ready.status == "True")?.last_transition_time
}

/// How soon a ready pod will have been so for long enough.
pub fn ripens_in(pod: &Pod, min_ready_seconds: i32, now: Time) -> Option<Duration> {
    remaining(ready_since(pod).filter(|_| min_ready_seconds > 0)?, min_ready_seconds.into(), now)
}

pub fn is_available(pod: &Pod, min_ready_seconds: i32, now: Time) -> bool {
    is_active(pod) && pod.is_ready() && ripens_in(pod, min_ready_seconds, now).is_none()
}

/// How long a pod that has ended is left in the place that its successor needs.
pub fn lingers_for(pod: &Pod, now: Time) -> Option<Duration> {
    remaining(pod.metadata.creation_timestamp.filter(|created| *created <= now)?, SHORTEST_LIFE_SECONDS, now)
}

pub fn sort_least_useful_first(pods: &mut [Arc<Pod>], min_ready_seconds: i32, now: Time) {
    // Ages that are within a factor of two count as equal, so the criteria after them get a say.
    let age = |since: Option<Time>| since.and_then(|since| seconds_between(since, now).checked_ilog2());
    let health = |pod: &Pod| {
        let phase = ["Unknown", "Running"].iter().position(|phase| *phase == pod.status.phase);
        let cost: i32 = pod.metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0);
        (!pod.spec.node_name.is_empty(), phase, pod.is_ready(), is_available(pod, min_ready_seconds, now), cost)
    };
    let record = |pod: &Pod| {
        let restarts = pod.status.container_statuses.iter().map(|container| container.restart_count).max();
        (age(ready_since(pod)), Reverse(restarts), age(pod.metadata.creation_timestamp))
    };
    pods.sort_by_cached_key(|pod| (health(pod), record(pod)));

    // A pod's crowding is the number of better pods on its node, so a large cut leaves the rest evenly spread.
    let (mut on_node, mut crowding) = (HashMap::<String, usize>::new(), HashMap::new());
    for pod in pods.iter().rev() {
        let better = on_node.entry(pod.spec.node_name.clone()).or_default();
        crowding.insert(pod.metadata.name.clone(), *better);
        *better += 1;
    }
    pods.sort_by_cached_key(|pod| (health(pod), Reverse(crowding[&pod.metadata.name])));
}
