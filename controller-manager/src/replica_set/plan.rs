//! How many pods to create, or which to delete.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::ReplicaSet;
use keelson_api::core::Pod;
use keelson_api::meta::{ObjectMeta, OwnerReference};
use keelson_client::Backoff;

use super::status::{is_available, ready_since};
use crate::clock::{remaining, seconds_between};

/// A larger change takes several rounds, so that status and other ReplicaSets get their turn.
const MAX_PER_ROUND: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// A node that refuses pods fails them as fast as they are made. Only those made in this many seconds count.
const FAILURE_WINDOW: i64 = 600;
const AFTER_FAILURES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

#[derive(Debug, PartialEq)]
pub enum Plan {
    Rest,
    /// Pods are missing, but their predecessors keep failing.
    Wait(Duration),
    Create(usize),
    Delete(Vec<Arc<Pod>>),
}

pub fn is_active(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}

pub fn plan(set: &ReplicaSet, pods: &[Arc<Pod>], now: Time) -> Plan {
    let wanted = set.spec.replicas.unwrap_or(1).max(0) as usize;
    let mut active: Vec<Arc<Pod>> = pods.iter().filter(|pod| is_active(pod)).cloned().collect();
    let difference = active.len().abs_diff(wanted).min(MAX_PER_ROUND);
    if set.metadata.is_deleting() || difference == 0 {
        Plan::Rest
    } else if active.len() < wanted {
        pause_after_failures(pods, wanted, now).map_or(Plan::Create(difference), Plan::Wait)
    } else {
        sort_least_useful_first(&mut active, set.spec.min_ready_seconds, now);
        active.truncate(difference);
        Plan::Delete(active)
    }
}

/// Every replica may fail once for free. Each further round of failures doubles the pause.
fn pause_after_failures(pods: &[Arc<Pod>], replicas: usize, now: Time) -> Option<Duration> {
    let failed = pods.iter().filter(|pod| pod.is_finished()).filter_map(|pod| pod.metadata.creation_timestamp);
    let recent: Vec<Time> =
        failed.filter(|created| (0..FAILURE_WINDOW).contains(&seconds_between(*created, now))).collect();
    let rounds = Some(recent.len().saturating_sub(1) / replicas).filter(|rounds| *rounds > 0)?;
    remaining(*recent.iter().max()?, AFTER_FAILURES.after(rounds as u32).as_secs() as i64, now)
}

fn sort_least_useful_first(pods: &mut [Arc<Pod>], min_ready_seconds: i32, now: Time) {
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

pub fn new_pod(set: &ReplicaSet, owner: OwnerReference) -> Pod {
    let template = set.spec.template.clone();
    let metadata = ObjectMeta {
        namespace: set.metadata.namespace.clone(),
        generate_name: format!("{:.252}-", set.metadata.name).replace(".-", "-"),
        labels: template.metadata.labels,
        annotations: template.metadata.annotations,
        finalizers: template.metadata.finalizers,
        owner_references: vec![owner],
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: template.spec, ..Pod::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, object, parse};

    fn set(replicas: i32) -> Arc<ReplicaSet> {
        parse(json!({"spec": {"replicas": replicas}}))
    }

    fn pod(name: &str, changes: Value) -> Arc<Pod> {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(1).to_string()});
        let metadata = json!({"name": name, "creationTimestamp": at(1).to_string()});
        let status = json!({"phase": "Running", "conditions": [ready]});
        object(json!({"metadata": metadata, "spec": {"nodeName": name}, "status": status}), changes)
    }

    fn deleted(replicas: i32, pods: &[Arc<Pod>]) -> Vec<String> {
        let Plan::Delete(pods) = plan(&set(replicas), pods, at(1000)) else { panic!("there are too many pods") };
        pods.iter().map(|pod| pod.metadata.name.clone()).collect()
    }

    #[test]
    fn pods_that_end_are_replaced_unless_the_set_does_too() {
        let leaving = json!({"metadata": {"deletionTimestamp": at(9).to_string()}});
        let pods = [pod("a", json!({})), pod("b", leaving.clone()), pod("c", json!({"status": {"phase": "Failed"}}))];
        assert_eq!(
            [1, 3, 9000].map(|count| plan(&set(count), &pods, at(1))),
            [Plan::Rest, Plan::Create(2), Plan::Create(500)]
        );
        assert_eq!(plan(&parse(leaving), &[], at(1)), Plan::Rest);
    }

    #[test]
    fn pods_that_keep_failing_are_replaced_ever_later() {
        let failed = vec![pod("a", json!({"status": {"phase": "Failed"}})); 4];
        assert_eq!(plan(&set(1), &failed, at(2)), Plan::Wait(Duration::from_secs(3)));
        assert_eq!(plan(&set(1), &failed, at(5)), Plan::Create(1));
    }

    #[test]
    fn the_least_useful_pod_goes_first() {
        let pods = [
            pod("dear", json!({"metadata": {"annotations": {DELETION_COST: "5"}}})),
            pod("old", json!({})),
            pod("young", json!({"metadata": {"creationTimestamp": at(990).to_string()}})),
            pod("unready", json!({"status": {"conditions": null}})),
            pod("pending", json!({"status": {"phase": "Pending"}})),
            pod("unplaced", json!({"spec": {"nodeName": null}})),
        ];
        assert_eq!(deleted(0, &pods), ["unplaced", "pending", "unready", "young", "old", "dear"]);
    }

    #[test]
    fn a_large_cut_leaves_a_pod_on_each_node() {
        let pods = ["a1", "a2", "a3", "b1", "b2"].map(|name| pod(name, json!({"spec": {"nodeName": name[..1]}})));
        assert_eq!(deleted(2, &pods), ["a1", "a2", "b1"]);
    }
}
