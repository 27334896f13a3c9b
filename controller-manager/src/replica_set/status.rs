//! What a ReplicaSet reports about its pods.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use keelson_api::core::Pod;

use crate::pods::state::{is_active, is_available, ripens_in};

const FAILURE: &str = "ReplicaFailure";

/// The status, and how soon time alone will change it. `failure` is the reason and message of a failed write.
pub fn status(
    set: &ReplicaSet,
    pods: &[Arc<Pod>],
    failure: Option<(&str, String)>,
    now: Time,
) -> (ReplicaSetStatus, Option<Duration>) {
    let active: Vec<&Pod> = pods.iter().map(|pod| &**pod).filter(|pod| is_active(pod)).collect();
    let count = |test: &dyn Fn(&Pod) -> bool| active.iter().filter(|pod| test(pod)).count() as i32;
    let (labels, min_ready) = (&set.spec.template.metadata.labels, set.spec.min_ready_seconds);

    // The first message stands: each names another generated pod, and a write for each would wake us at once.
    let mut conditions = set.status.conditions.clone();
    conditions.retain(|old| old.r#type != FAILURE || failure.as_ref().is_some_and(|(reason, _)| old.reason == *reason));
    if let Some((reason, message)) = failure.filter(|_| conditions.iter().all(|old| old.r#type != FAILURE)) {
        let [r#type, status, reason] = [FAILURE, "True", reason].map(str::to_owned);
        conditions.push(ReplicaSetCondition { r#type, status, reason, message, last_transition_time: Some(now) });
    }
    let status = ReplicaSetStatus {
        replicas: active.len() as i32,
        fully_labeled_replicas: count(&|pod| {
            labels.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
        }),
        ready_replicas: count(&Pod::is_ready),
        available_replicas: count(&|pod| is_available(pod, min_ready, now)),
        terminating_replicas: None,
        observed_generation: set.metadata.generation,
        conditions,
    };
    (status, active.iter().filter_map(|pod| ripens_in(pod, min_ready, now)).min())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, parse};

    #[test]
    fn a_pod_is_available_once_it_has_been_ready_long_enough() {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(100).to_string()});
        let pods = [parse(json!({"status": {"conditions": [ready]}})), parse(json!({}))];
        let counts = |min_ready: i32, now| {
            let (status, again) = status(&parse(json!({"spec": {"minReadySeconds": min_ready}})), &pods, None, at(now));
            (status.replicas, status.ready_replicas, status.available_replicas, again)
        };
        assert_eq!(counts(15, 110), (2, 1, 0, Some(Duration::from_secs(5))));
        assert_eq!(counts(15, 115), (2, 1, 1, None));
        assert_eq!(counts(0, 99), (2, 1, 1, None), "a node's clock may be ahead of ours");
    }

    #[test]
    fn a_failure_is_stated_once_and_ends_with_a_success() {
        let failing =
            |set: &ReplicaSet, message: &str| status(set, &[], Some(("FailedCreate", message.into())), at(1)).0;
        let set = ReplicaSet { status: failing(&ReplicaSet::default(), "web-a: quota"), ..ReplicaSet::default() };
        assert_eq!(set.status.conditions[0].message, "web-a: quota");
        assert_eq!(failing(&set, "web-b: quota"), set.status);
        assert_eq!(status(&set, &[], None, at(2)).0.conditions, []);
    }
}
