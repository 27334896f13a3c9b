//! Which running pods are brought to the recommended size, and how.

use std::sync::Arc;

use keelson_api::core::{Container, Pod};
use keelson_api::sizing::{Autoscaler, amount};
use keelson_api::vertical::EvictionRequirement;
use keelson_api::{Message, Time};
use keelson_client::Patch;
use serde_json::json;

use super::advice::killed_at;
use crate::clock::seconds_between;

/// A pod of this age is also updated from within the bounds, if it is a tenth off the target.
const SETTLED_SECONDS: i64 = 12 * 3600;
/// How long a node may put a resize off.
const DEFERRAL_SECONDS: i64 = 300;

#[derive(Debug, PartialEq)]
pub enum Update {
    /// With its new size. If the API refuses that, the pod is evicted, provided that it may be.
    Resize {
        pod: Box<Pod>,
        may_evict: bool,
    },
    Evict(Arc<Pod>),
}

/// The executor stops after one eviction, so the next waits until the successor is ready.
pub fn plan(autoscaler: &Autoscaler, pods: &[Arc<Pod>], now: Time) -> Vec<Update> {
    let policy = &autoscaler.spec.update_policy;
    if ["Off", "Initial"].contains(&policy.update_mode.as_str()) {
        return Vec::new();
    }
    let are_enough = pods.len() as i32 >= policy.min_replicas.unwrap_or(2);
    let one = |pod: &Arc<Pod>| {
        let mut sized = Pod::clone(pod);
        sized.spec.containers.iter_mut().for_each(|container| container.resources = autoscaler.sized(container));
        let is_spare =
            pod.status.phase == "Running" && !pod.is_ready() || are_enough && pods.iter().all(|it| it.is_ready());
        let is_allowed = policy.eviction_requirements.iter().all(|rule| meets(rule, &pod.as_sized(), &sized));
        let may_evict = pod.metadata.controller().is_some() && is_allowed && is_spare;
        let mut pairs = pod.spec.containers.iter().zip(&sized.spec.containers);
        let is_due = pairs.clone().any(|(old, new)| is_off(autoscaler, pod, old, new, now));
        if is_due && policy.update_mode == "InPlaceOrRecreate" && !pairs.any(|(old, new)| would_restart(old, new)) {
            return Some(Update::Resize { pod: Box::new(sized), may_evict });
        }
        (may_evict && (is_due || is_stuck(pod, now))).then(|| Update::Evict(pod.clone()))
    };
    pods.iter().filter(|pod| pod.spec.resources.is_none()).filter_map(one).collect()
}

/// Gives the containers the sizes that they have in `pod`, unless it has changed since.
pub fn resizing(pod: &Pod) -> Patch {
    let version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": pod.metadata.resource_version});
    let sizes = pod.spec.containers.iter().enumerate().map(|(index, container)| {
        json!({"op": "add", "path": format!("/spec/containers/{index}/resources"), "value": container.resources.to_value()})
    });
    Patch::Json([version].into_iter().chain(sizes).collect())
}

fn is_off(autoscaler: &Autoscaler, pod: &Pod, old: &Container, new: &Container, now: Time) -> bool {
    let Some(advice) = autoscaler.advice(&old.name) else { return false };
    let is_settled = pod.status.start_time.is_some_and(|start| seconds_between(start, now) > SETTLED_SECONDS);
    let was_killed = pod.status.container_statuses.iter().any(|it| it.name == old.name && killed_at(it).is_some());
    new.resources.requests.iter().any(|(resource, wanted)| {
        let Some(has) = old.resources.requests.get(resource) else { return true };
        let is_outside = advice.lower_bound.get(resource).is_some_and(|lower| has < lower)
            || advice.upper_bound.get(resource).is_some_and(|upper| has > upper);
        let [has, wanted] = [has, wanted].map(|it| amount(resource, *it));
        let is_far = has.abs_diff(wanted) >= has.unsigned_abs() / 10;
        has != wanted && (is_outside || is_far && (is_settled || was_killed && resource == "memory" && has < wanted))
    })
}

/// That disrupts as an eviction does, and only an eviction asks the budgets.
fn would_restart(old: &Container, new: &Container) -> bool {
    let mut restarting = old.resize_policy.iter().filter(|it| it.restart_policy == "RestartContainer");
    restarting.any(|it| old.resources.requests.get(&it.resource_name) != new.resources.requests.get(&it.resource_name))
}

fn is_stuck(pod: &Pod, now: Time) -> bool {
    pod.status.condition("PodResizePending").is_some_and(|pending| {
        let waited = pending.last_transition_time.map_or(0, |since| seconds_between(since, now));
        pending.reason == "Infeasible" || waited > DEFERRAL_SECONDS
    })
}

fn meets(rule: &EvictionRequirement, old: &Pod, new: &Pod) -> bool {
    old.spec.containers.iter().zip(&new.spec.containers).any(|(old, new)| {
        rule.resources.iter().any(|resource| {
            let (has, wanted) = (old.resources.requests.get(resource), new.resources.requests.get(resource));
            if rule.change_requirement == "TargetLowerThanRequests" { wanted < has } else { wanted > has }
        })
    })
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use keelson_api::vertical::{Spec, Status};
    use serde_json::json;

    use super::*;
    use crate::testing::{at, object, parse, pod_in};

    #[test]
    fn a_pod_outside_the_bounds_is_updated_as_the_mode_allows() {
        let advice =
            json!({"containerName": "app", "lowerBound": {"cpu": 2}, "target": {"cpu": 4}, "upperBound": {"cpu": 8}});
        let status = Status::from_value(&json!({"recommendation": {"containerRecommendations": [advice]}})).unwrap();
        let pod = |state, cpu: i32, restart_policy: &str| {
            let policy = json!([{"resourceName": "cpu", "restartPolicy": restart_policy}]);
            let container = json!({"name": "app", "resources": {"requests": {"cpu": cpu}}, "resizePolicy": policy});
            let metadata = json!({"ownerReferences": [{"controller": true}]});
            pod_in(state, Pod::clone(&parse(json!({"metadata": metadata, "spec": {"containers": [container]}}))))
        };
        let (small, fine, unready) = (pod("", 1, ""), pod("", 3, ""), pod("?", 3, ""));
        let old = object(fine.to_value(), json!({"status": {"startTime": at(0).to_string()}}));
        let refused = json!({"status": {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}});
        let (stuck, restarting) = (object(fine.to_value(), refused), pod("", 9, "RestartContainer"));
        let [recreate, in_place] = ["Recreate", "InPlaceOrRecreate"].map(|mode| json!({"updateMode": mode}));
        let only_down = json!([{"resources": ["cpu"], "changeRequirement": "TargetLowerThanRequests"}]);
        for (policy, pods, expected) in [
            (&json!({"updateMode": "Initial"}), vec![&small, &fine], ""),
            (&recreate, vec![&small, &fine], "evict"),
            (&recreate, vec![&old, &fine], "evict"),
            (&recreate, vec![&fine, &fine], ""),
            (&recreate, vec![&small], ""),
            (&json!({"minReplicas": 1}), vec![&small], "evict"),
            (&recreate, vec![&small, &unready], ""),
            (&json!({"evictionRequirements": only_down}), vec![&small, &fine], ""),
            (&in_place, vec![&small], "4"),
            (&in_place, vec![&restarting, &fine], "evict"),
            (&in_place, vec![&stuck, &fine], "evict"),
        ] {
            let spec = Spec::from_value(&json!({"updatePolicy": policy})).unwrap();
            let autoscaler = Autoscaler { spec, status: status.clone(), ..Autoscaler::default() };
            let updates = plan(&autoscaler, &Vec::from_iter(pods.iter().copied().cloned()), at(50_000));
            let words = updates.iter().map(|update| match update {
                Update::Resize { pod, .. } => pod.spec.containers[0].resources.requests["cpu"].to_string(),
                Update::Evict(_) => "evict".to_owned(),
            });
            assert_eq!(words.collect::<String>(), expected, "{policy} {pods:?}");
        }
    }
}
