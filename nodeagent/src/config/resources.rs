//! Requests and limits, in the kernel's units.

use keelson_api::core::{Container, Pod};
use keelson_api::pod::{Qos, Resources};
use keelson_proto_cri::LinuxContainerResources;

pub const CPU_PERIOD_MICROS: i64 = 100_000;
const MIN_QUOTA_MICROS: i64 = 1000;
pub const MIN_SHARES: i64 = 2;
pub const MAX_SHARES: i64 = 262_144;
const OOM_SCORE_GUARANTEED: i64 = -997;
const OOM_SCORE_BEST_EFFORT: i64 = 1000;

/// What one cgroup is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub cpu_shares: i64,
    /// Microseconds in each period.
    pub cpu_quota: Option<i64>,
    pub memory_bytes: Option<i64>,
}

impl Limits {
    pub fn weight_only(millicores: i64) -> Self {
        let cpu_shares = (millicores.saturating_mul(1024) / 1000).clamp(MIN_SHARES, MAX_SHARES);
        Self { cpu_shares, cpu_quota: None, memory_bytes: None }
    }

    fn new(requests: &Resources, limit: impl Fn(&str) -> Option<keelson_api::Quantity>) -> Self {
        let quota = |millicores: i64| (millicores.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(MIN_QUOTA_MICROS);
        Self {
            cpu_quota: limit("cpu").map(|cpu| quota(cpu.milli_value())),
            memory_bytes: limit("memory").map(|memory| memory.value()),
            ..Self::weight_only(millicores(requests))
        }
    }

    /// The pod as a whole has a limit where it states one, or where each of its containers does.
    pub fn of_pod(pod: &Pod) -> Self {
        let total = pod.spec.limits();
        Self::new(&pod.spec.requests(), |name| {
            let bounded = whole_limit(pod, name).is_some()
                || pod.spec.all_containers().all(|container| stated(&container.resources.limits, name).is_some());
            stated(&total, name).filter(|_| bounded)
        })
    }

    pub fn of_container(pod: &Pod, container: &Container) -> Self {
        let resources = &container.resources;
        Self::new(&resources.requests, |name| stated(&resources.limits, name).or_else(|| whole_limit(pod, name)))
    }

    /// Room for both.
    pub fn beside(self, other: Self) -> Self {
        let sum = |one: Option<i64>, other: Option<i64>| Some(one?.saturating_add(other?));
        Self {
            cpu_quota: sum(self.cpu_quota, other.cpu_quota),
            memory_bytes: sum(self.memory_bytes, other.memory_bytes),
            ..self
        }
    }

    pub fn differs_in(self, resource: &str, other: Self) -> bool {
        match resource {
            "cpu" => (self.cpu_shares, self.cpu_quota) != (other.cpu_shares, other.cpu_quota),
            _ => self.memory_bytes != other.memory_bytes,
        }
    }

    pub fn to_cri(self, accounts_swap: bool) -> LinuxContainerResources {
        LinuxContainerResources {
            cpu_period: CPU_PERIOD_MICROS,
            cpu_quota: self.cpu_quota.unwrap_or(0),
            cpu_shares: self.cpu_shares,
            memory_limit_in_bytes: self.memory_bytes.unwrap_or(0),
            // This counts memory and swap together, so a container cannot swap its way past its limit.
            memory_swap_limit_in_bytes: self.memory_bytes.filter(|_| accounts_swap).unwrap_or(0),
            ..LinuxContainerResources::default()
        }
    }
}

impl From<&LinuxContainerResources> for Limits {
    fn from(linux: &LinuxContainerResources) -> Self {
        let [cpu_quota, memory_bytes] =
            [linux.cpu_quota, linux.memory_limit_in_bytes].map(|it| Some(it).filter(|it| *it > 0));
        Self { cpu_shares: linux.cpu_shares, cpu_quota, memory_bytes }
    }
}

pub fn millicores(resources: &Resources) -> i64 {
    resources.get("cpu").map_or(0, |cpu| cpu.milli_value())
}

fn stated(resources: &Resources, name: &str) -> Option<keelson_api::Quantity> {
    resources.get(name).copied().filter(|amount| !amount.is_zero())
}

fn whole_limit(pod: &Pod, name: &str) -> Option<keelson_api::Quantity> {
    stated(&pod.spec.resources.as_ref()?.limits, name)
}

/// The higher the score, the sooner the kernel kills the container when the node runs out of memory.
pub fn oom_score(pod: &Pod, container: &Container, node_memory_bytes: i64) -> i64 {
    let request = |container: &Container| container.resources.requests.get("memory").map_or(0, |it| it.value());
    match pod.spec.qos() {
        _ if pod.spec.priority_class_name == "system-node-critical" => OOM_SCORE_GUARANTEED,
        Qos::Guaranteed => OOM_SCORE_GUARANTEED,
        Qos::BestEffort => OOM_SCORE_BEST_EFFORT,
        Qos::Burstable => {
            // A sidecar is never killed before all that it serves.
            let served = pod.spec.containers.iter().map(request).min().filter(|_| container.is_sidecar());
            let thousandths =
                request(container).max(served.unwrap_or(0)).saturating_mul(1000) / node_memory_bytes.max(1);
            (1000 - thousandths).clamp(1000 + OOM_SCORE_GUARANTEED, OOM_SCORE_BEST_EFFORT - 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn pod(resources: &[Value]) -> Pod {
        let containers: Vec<_> = resources.iter().map(|resources| json!({"resources": resources})).collect();
        object(json!({"spec": {"containers": containers}}))
    }

    #[test]
    fn a_pod_is_limited_only_where_every_container_is() {
        let both = json!({"requests": {"cpu": "250m"}, "limits": {"cpu": "500m", "memory": "1Mi"}});
        let pod = pod(&[both, json!({"limits": {"cpu": "1m"}})]);
        assert_eq!(Limits::of_pod(&pod), Limits { cpu_shares: 256, cpu_quota: Some(50_100), memory_bytes: None });
        let tiny = Limits::of_container(&pod, &pod.spec.containers[1]);
        assert_eq!(tiny, Limits { cpu_shares: 2, cpu_quota: Some(1000), memory_bytes: None });
    }

    #[test]
    fn scores_follow_the_class_and_then_the_request() {
        let score = |resources| {
            let pod = pod(&[resources]);
            oom_score(&pod, &pod.spec.containers[0], 1 << 30)
        };
        let fixed = json!({"cpu": "1", "memory": "1Mi"});
        assert_eq!(score(json!({"requests": fixed, "limits": fixed})), -997);
        assert_eq!(["1Ei", "256Mi", "1"].map(|memory| score(json!({"requests": {"memory": memory}}))), [3, 750, 999]);
        assert_eq!(score(json!({})), 1000);
    }
}
