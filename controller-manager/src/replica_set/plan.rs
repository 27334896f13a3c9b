//! How many pods to create, or which to delete.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::ReplicaSet;
use keelson_api::core::Pod;
use keelson_client::Backoff;

use crate::clock::{remaining, seconds_between};
use crate::pods::MAX_PER_ROUND;
use crate::pods::state::{is_active, sort_least_useful_first};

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
            pod("dear", json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "5"}}})),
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
