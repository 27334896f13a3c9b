//! Rules about pods on which the API server, the scheduler, the controllers and the node agent must agree.

use std::collections::BTreeMap;

use crate::core::{Container, Pod, PodCondition, PodSpec, PodStatus, ResourceRequirements, Taint, Toleration};
use crate::{Quantity, Time};

/// The annotation of a pod that only shows one which its node runs from a file. It holds that one's UID.
pub const MIRROR: &str = "kubernetes.io/config.mirror";

pub type Resources = BTreeMap<String, Quantity>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Qos {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BestEffort => "BestEffort",
            Self::Burstable => "Burstable",
            Self::Guaranteed => "Guaranteed",
        }
    }
}

impl Pod {
    /// Whether it has ended for good, and so holds nothing on its node.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_mirror(&self) -> bool {
        self.metadata.annotations.contains_key(MIRROR)
    }

    pub fn is_ready(&self) -> bool {
        self.status.holds("Ready")
    }

    /// The pod with the resources that its status says its containers have, which during a resize the spec does not.
    pub fn as_sized(&self) -> Self {
        let (mut sized, status) = (self.clone(), &self.status);
        for container in sized.spec.init_containers.iter_mut().chain(&mut sized.spec.containers) {
            let mut statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
            if let Some(actual) = statuses.find(|it| it.name == container.name).and_then(|it| it.resources.as_deref()) {
                container.resources = actual.clone();
            }
        }
        sized
    }

    /// What it takes from its node. During a resize that is the larger size, unless the new one can never be had.
    pub fn claimed(&self) -> Resources {
        // Only a change of the spec starts a second generation.
        if self.metadata.generation <= 1 {
            return self.spec.requests();
        }
        let mut claimed = self.as_sized().spec.requests();
        if self.status.condition("PodResizePending").is_none_or(|pending| pending.reason != "Infeasible") {
            raise(&mut claimed, self.spec.requests());
        }
        claimed
    }
}

impl PodStatus {
    pub fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    pub fn holds(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition.status == "True")
    }

    /// Adds or replaces a condition, and says whether that changed anything. Its transition time moves to `now` only
    /// when its status does.
    pub fn set_condition(&mut self, mut condition: PodCondition, now: Time) -> bool {
        condition.last_transition_time = Some(now);
        let Some(old) = self.conditions.iter_mut().find(|old| old.r#type == condition.r#type) else {
            self.conditions.push(condition);
            return true;
        };
        if old.status == condition.status {
            condition.last_transition_time = old.last_transition_time;
        }
        std::mem::replace(old, condition) != *old
    }
}

impl Container {
    /// Whether, as an init container, it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl PodSpec {
    /// Drops what concerns only the pod's own node, which is most of it: how its containers run, and the volumes that
    /// are no claims. For caches of many pods.
    pub fn keep_outline(&mut self) {
        self.volumes.retain(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
        self.volumes.shrink_to_fit();
        (self.security_context, self.image_pull_secrets, self.ephemeral_containers) = Default::default();
        for container in self.init_containers.iter_mut().chain(&mut self.containers) {
            let Container { name, image, ports, resources, resize_policy, restart_policy, .. } =
                std::mem::take(container);
            *container =
                Container { name, image, ports, resources, resize_policy, restart_policy, ..Container::default() };
        }
    }

    /// The init containers, then the others.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn qos(&self) -> Qos {
        let stated: Vec<&ResourceRequirements> = match self.resources.as_deref() {
            Some(whole) if !whole.requests.is_empty() || !whole.limits.is_empty() => vec![whole],
            _ => self.all_containers().map(|container| &container.resources).collect(),
        };
        let amount = |list: &Resources, name| list.get(name).copied().filter(|amount| *amount > Quantity::default());
        let mut pairs = stated.iter().flat_map(|stated| {
            ["cpu", "memory"].map(|name| (amount(&stated.requests, name), amount(&stated.limits, name)))
        });
        if pairs.clone().all(|pair| pair == (None, None)) {
            Qos::BestEffort
        } else if pairs.all(|(request, limit)| limit.is_some() && request == limit) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }

    /// What the pod takes from its node's allocatable: the most that it asks for at any moment, and its overhead.
    pub fn requests(&self) -> Resources {
        let mut total = self.peak(|stated| &stated.requests);
        add(&mut total, &self.overhead);
        total
    }

    /// The most that the pod's stated limits add up to at any moment. A container without a limit adds nothing.
    pub fn limits(&self) -> Resources {
        let mut total = self.peak(|stated| &stated.limits);
        for (name, amount) in &mut total {
            *amount += self.overhead.get(name).copied().unwrap_or_default();
        }
        total
    }

    fn peak(&self, pick: fn(&ResourceRequirements) -> &Resources) -> Resources {
        let mut peak = self.containers_peak(pick);
        peak.extend(self.resources.iter().flat_map(|whole| pick(whole).clone()));
        peak
    }

    /// The most that the containers' requests, or their limits, add up to at any moment.
    pub fn containers_peak(&self, pick: fn(&ResourceRequirements) -> &Resources) -> Resources {
        let (mut running, mut peak) = (Resources::new(), Resources::new());
        for container in &self.init_containers {
            if container.is_sidecar() {
                add(&mut running, pick(&container.resources));
            } else {
                let mut step = running.clone();
                add(&mut step, pick(&container.resources));
                raise(&mut peak, step);
            }
        }
        self.containers.iter().for_each(|container| add(&mut running, pick(&container.resources)));
        raise(&mut peak, running);
        peak
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

pub fn add(total: &mut Resources, more: &Resources) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += *amount;
    }
}

fn raise(peak: &mut Resources, other: Resources) {
    for (name, amount) in other {
        peak.entry(name).and_modify(|highest| *highest = amount.max(*highest)).or_insert(amount);
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Message;

    fn spec(value: Value) -> PodSpec {
        PodSpec::from_value(&value).unwrap()
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let cpu = |amount| json!({"requests": {"cpu": amount}});
        let pod = spec(json!({
            "initContainers": [
                {"resources": cpu("100m"), "restartPolicy": "Always"},
                {"resources": cpu("1")},
                {"resources": cpu("200m"), "restartPolicy": "Always"},
            ],
            "containers": [{"resources": cpu("300m")}],
            "overhead": {"cpu": "5m"},
        }));
        assert_eq!(pod.requests()["cpu"].to_string(), "1105m");
    }

    #[test]
    fn qos_needs_every_container_to_agree() {
        let both = json!({"cpu": "1", "memory": "1Gi"});
        let fixed = json!({"resources": {"requests": both, "limits": both}});
        let zero = json!({"resources": {"requests": {"cpu": "0"}}});
        assert_eq!(spec(json!({"containers": [fixed]})).qos(), Qos::Guaranteed);
        assert_eq!(spec(json!({"containers": [fixed], "initContainers": [{}]})).qos(), Qos::Burstable);
        assert_eq!(spec(json!({"containers": [zero]})).qos(), Qos::BestEffort);
    }

    #[test]
    fn a_condition_keeps_its_time_until_its_status_changes() {
        let ready = |status: &str| PodCondition { r#type: "Ready".into(), status: status.into(), ..Default::default() };
        let (early, late) = (Time::default(), "2030-01-01T00:00:00Z".parse().unwrap());
        let mut status = PodStatus::default();
        assert!(status.set_condition(ready("True"), early));
        assert!(!status.set_condition(ready("True"), late));
        assert!(status.set_condition(ready("False"), late));
        assert_eq!(status.conditions[0].last_transition_time, Some(late));
    }
}
