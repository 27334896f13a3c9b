//! How many more of a budget's pods may be evicted.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::core::Pod;
use keelson_api::meta::Condition;
use keelson_api::policy::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use keelson_api::{IntOrString, Time};

use crate::clock::{remaining, sooner};

/// An eviction that has been granted and shows no effect in this time is taken to have failed.
pub const EVICTION_SECONDS: i64 = 120;
const CONDITION: &str = "DisruptionAllowed";

/// Whether the budget is relative to the number of pods that their controllers want.
pub fn needs_scale(budget: &PodDisruptionBudget) -> bool {
    budget.spec.max_unavailable.is_some() || matches!(budget.spec.min_available, Some(IntOrString::String(_)))
}

/// The status, and how soon time alone will change it. `expected` is the size of the whole, or why it is not known.
pub fn status(
    budget: &PodDisruptionBudget,
    pods: &[Arc<Pod>],
    expected: Result<i32, String>,
    now: Time,
) -> (PodDisruptionBudgetStatus, Option<Duration>) {
    let (spec, mut status, mut again) = (&budget.spec, budget.status.clone(), None);
    let (reason, message) = match expected {
        Err(why) => {
            status.disruptions_allowed = 0;
            ("SyncFailed", why)
        }
        Ok(expected) => {
            let granted = std::mem::take(&mut status.disrupted_pods);
            status.current_healthy = 0;
            for pod in pods.iter().filter(|pod| !pod.metadata.is_deleting()) {
                // A later pod of the same name is not the one that was evicted.
                let evicted =
                    granted.get(&pod.metadata.name).filter(|at| pod.metadata.creation_timestamp <= Some(**at));
                match evicted.and_then(|at| Some((*at, remaining(*at, EVICTION_SECONDS, now)?))) {
                    Some((at, left)) => {
                        status.disrupted_pods.insert(pod.metadata.name.clone(), at);
                        again = sooner(again, Some(left));
                    }
                    None => status.current_healthy += i32::from(pod.is_ready()),
                }
            }
            (status.expected_pods, status.desired_healthy) = match (&spec.max_unavailable, &spec.min_available) {
                (Some(most), _) => (expected, (expected - most.at_least_of(expected)).max(0)),
                (_, Some(least)) => (expected, least.at_least_of(expected)),
                (None, None) => (0, 0),
            };
            let spare = (status.current_healthy - status.desired_healthy).max(0);
            status.disruptions_allowed = if status.expected_pods > 0 { spare } else { 0 };
            status.observed_generation = budget.metadata.generation;
            (if status.disruptions_allowed > 0 { "SufficientPods" } else { "InsufficientPods" }, String::new())
        }
    };

    let holds = if status.disruptions_allowed > 0 { "True" } else { "False" };
    let earlier = status.conditions.extract_if(.., |old| old.r#type == CONDITION).last();
    status.conditions.push(Condition {
        r#type: CONDITION.to_owned(),
        status: holds.to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: status.observed_generation,
        last_transition_time: earlier
            .filter(|old| old.status == holds)
            .map_or(Some(now), |old| old.last_transition_time),
    });
    (status, again)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, parse};

    fn judge(budget: Value, expected: Result<i32, String>, now: u64) -> (String, Option<Duration>) {
        let pod = |(name, ready): (&str, &str)| {
            let metadata = json!({"name": name, "creationTimestamp": at(10).to_string()});
            parse(json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}}))
        };
        let pods = [("a", "True"), ("b", "True"), ("c", "True"), ("d", "False")].map(pod);
        let (found, again) = status(&parse(budget), &pods, expected, at(now));
        let (healthy, desired, allowed) = (found.current_healthy, found.desired_healthy, found.disruptions_allowed);
        (format!("{healthy}-{desired}={allowed} {}", found.conditions[0].reason), again)
    }

    #[test]
    fn percentages_round_up_and_an_unknown_size_allows_nothing() {
        for (spec, expected, verdict) in [
            (json!({"minAvailable": 2}), Ok(4), "3-2=1 SufficientPods"),
            (json!({"minAvailable": "50%"}), Ok(5), "3-3=0 InsufficientPods"),
            (json!({"maxUnavailable": "50%"}), Ok(5), "3-2=1 SufficientPods"),
            (json!({"maxUnavailable": 9}), Ok(4), "3-0=3 SufficientPods"),
            (json!({"maxUnavailable": 1}), Ok(0), "3-0=0 InsufficientPods"),
            (json!({"maxUnavailable": 1}), Err("no scale".to_owned()), "0-0=0 SyncFailed"),
        ] {
            let budget = json!({"spec": spec, "status": {"disruptionsAllowed": 7}});
            assert_eq!(judge(budget, expected, 20).0, verdict, "{spec}");
        }
    }

    #[test]
    fn a_granted_eviction_counts_until_it_is_seen_or_given_up() {
        let granted = |at_second| json!({"spec": {"minAvailable": 2}, "status": {"disruptedPods": {"a": at(at_second).to_string()}}});
        assert_eq!(judge(granted(20), Ok(4), 40), ("2-2=0 InsufficientPods".into(), Some(Duration::from_secs(100))));
        assert_eq!(judge(granted(20), Ok(4), 140), ("3-2=1 SufficientPods".into(), None));
        assert_eq!(judge(granted(5), Ok(4), 40), ("3-2=1 SufficientPods".into(), None));
    }
}
