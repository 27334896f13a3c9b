//! Which pod must go, and what it is told.

use std::cmp::Reverse;

use keelson_api::Quantity;
use keelson_api::core::Pod;
use keelson_api::pod::Resources;

use super::Shortage;
use super::threshold::Signal;
use crate::static_pods::is_static;
use crate::usage::PodUsage;

const STORAGE: &str = "ephemeral-storage";
/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Such a pod is never evicted for the node's sake, nor turned away.
pub fn is_critical(pod: &Pod) -> bool {
    is_static(pod) || pod.spec.priority >= Some(CRITICAL_PRIORITY)
}

fn amount(resources: &Resources, name: &str) -> Option<u64> {
    resources.get(name).map(|amount| amount.value().unsigned_abs())
}

fn shown(amount: u64, signal: Signal) -> Quantity {
    let is_counted = matches!(signal.resource(), "inodes" | "pids");
    let amount = amount.try_into().unwrap_or(i64::MAX);
    if is_counted { Quantity::from_value(amount) } else { Quantity::from_bytes(amount >> 10 << 10) }
}

/// First go the pods that use more than they asked for, of those the lowest priority, and of those the furthest over.
pub fn choose<'a>(shortage: &Shortage, pods: &'a [PodUsage]) -> Option<(&'a PodUsage, String)> {
    let Shortage { signal, free, least } = *shortage;
    let account = |measured: &PodUsage| {
        let used = match signal {
            Signal::Memory => measured.usage.working_set,
            Signal::NodeSpace | Signal::ImageSpace => measured.ephemeral_storage().bytes,
            Signal::NodeInodes | Signal::ImageInodes => measured.ephemeral_storage().inodes,
            Signal::Pids => measured.usage.processes,
        };
        (used, amount(&measured.resident.pod.spec.requests(), signal.resource()).unwrap_or(0))
    };
    let candidates = pods.iter().filter(|it| !is_critical(&it.resident.pod) && !it.resident.is_evicted());
    let victim = candidates.min_by_key(|measured| {
        let ((used, asked), priority) = (account(measured), measured.resident.pod.spec.priority.unwrap_or(0));
        (used <= asked, priority, Reverse(i128::from(used) - i128::from(asked)))
    })?;
    let (used, asked) = account(victim);
    let [least, free, used, asked] = [least, free, used, asked].map(|amount| shown(amount, signal));
    let message = format!(
        "The node was low on resource: {}. It had {free} free and needs {least}. The pod used {used} and had requested {asked}.",
        signal.resource()
    );
    Some((victim, message))
}

pub fn has_storage_limit(pod: &Pod) -> bool {
    pod.spec.all_containers().any(|container| container.resources.limits.contains_key(STORAGE))
}

/// How a pod has overstepped its limits on `ephemeral-storage`, if it has.
pub fn overstepped(measured: &PodUsage) -> Option<String> {
    let spec = &measured.resident.pod.spec;
    let of_containers = measured.containers.iter().filter_map(|used| {
        let limits = &spec.all_containers().find(|container| container.name == used.name)?.resources.limits;
        Some((format!("The container {}", used.name), used.layer.bytes + used.logs.bytes, amount(limits, STORAGE)))
    });
    let of_pod = ("The pod".to_owned(), measured.ephemeral_storage().bytes, amount(&spec.limits(), STORAGE));
    of_containers.chain([of_pod]).find_map(|(who, used, limit)| {
        let [used, limit] =
            [used, limit.filter(|limit| (1..used).contains(limit))?].map(|it| shown(it, Signal::NodeSpace));
        Some(format!("{who} used {used} of ephemeral storage, over its limit of {limit}"))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;
    use crate::usage::{ContainerUsage, Space};

    /// It uses `used` of everything, half of its disk in a volume.
    fn measured(name: &str, priority: i32, resources: Value, used: u64) -> PodUsage {
        let spec = json!({"priority": priority, "containers": [{"name": "app", "resources": resources}]});
        let (mut measured, half) = (PodUsage::default(), Space { bytes: used / 2, inodes: used / 2 });
        measured.resident.pod = Arc::new(object(json!({"metadata": {"name": name}, "spec": spec})));
        (measured.usage.working_set, measured.usage.processes) = (used, used);
        measured.containers = vec![ContainerUsage { name: "app".into(), layer: half, ..ContainerUsage::default() }];
        measured.volumes = vec![("data".into(), half)];
        measured
    }

    #[test]
    fn pods_go_by_excess_then_priority_then_size() {
        let order = |signal| {
            let asking = |amount: &str| json!({"requests": {"memory": amount, STORAGE: amount}});
            let pods = [
                measured("critical", CRITICAL_PRIORITY, json!({}), 9000),
                measured("modest", -5, asking("900"), 800),
                measured("important", 100, json!({}), 700),
                measured("over", 0, asking("500"), 600),
                measured("unasked", 0, json!({}), 200),
            ];
            let next = || {
                let (victim, message) = choose(&Shortage { signal, free: 1, least: 2 }, &pods)?;
                victim.resident.evict(crate::roster::Eviction { message, is_disruption: true });
                Some(victim.resident.pod.metadata.name.clone())
            };
            Vec::from_iter(std::iter::from_fn(next)).join(" ")
        };
        assert_eq!([Signal::Memory, Signal::NodeSpace].map(order), ["unasked over important modest"; 2]);
        assert_eq!([Signal::Pids, Signal::NodeInodes].map(order), ["modest over unasked important"; 2]);
    }

    #[test]
    fn a_container_answers_for_its_own_files_and_the_pod_for_its_volumes_too() {
        let verdict = |limit: &str| overstepped(&measured("a", 0, json!({"limits": {STORAGE: limit}}), 4 << 20));
        assert_eq!(verdict("1Mi").unwrap(), "The container app used 2Mi of ephemeral storage, over its limit of 1Mi");
        assert_eq!(verdict("3Mi").unwrap(), "The pod used 4Mi of ephemeral storage, over its limit of 3Mi");
        assert_eq!([verdict("4Mi"), verdict("0")], [None, None]);
    }
}
