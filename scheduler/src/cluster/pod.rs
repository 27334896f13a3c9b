use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use keelson_api::Message;
use keelson_api::core::{Pod, PodStatus};
use keelson_client::Key;

use super::{Amounts, PodTerm, fingerprint};

/// What a container that requests nothing is taken to use when nodes are scored, so that such pods spread too.
const PRESUMED_MILLI_CPU: i128 = 100;
const PRESUMED_MEMORY: i128 = 200 << 20;

/// A pod, and what it takes from its node.
#[derive(Debug)]
pub struct PodInfo {
    /// Once it is bound, this lacks what placement does not depend on, such as commands and container statuses.
    pub pod: Arc<Pod>,
    pub requests: Amounts,
    /// The CPU and memory that it counts for in scores.
    pub presumed: Amounts,
    pub host_ports: Vec<HostPort>,
    pub claims: Vec<Key>,
    pub standing: Standing,
    pub(crate) terms: Vec<Arc<PodTerm>>,
    shape: OnceLock<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    Staying,
    /// It is being deleted.
    Leaving,
    /// It is not on the node yet, but room there is kept for it.
    Nominated,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// `None` for all of the node's addresses.
    pub address: Option<IpAddr>,
    pub protocol: String,
    pub number: i32,
}

impl HostPort {
    pub fn collides_with(&self, other: &Self) -> bool {
        let shares_address = self.address.zip(other.address).is_none_or(|(ours, theirs)| ours == theirs);
        self.number == other.number && self.protocol == other.protocol && shares_address
    }
}

impl PodInfo {
    pub fn new(pod: Arc<Pod>) -> Self {
        let spec = &pod.spec;
        let requests = Amounts { pods: 1, ..Amounts::from(&pod.claimed()) };
        let silent = |name| {
            let stated_for_pod = spec.resources.as_ref().is_some_and(|whole| whole.requests.contains_key(name));
            let silent = spec.containers.iter().filter(|container| !container.resources.requests.contains_key(name));
            if stated_for_pod { 0 } else { silent.count() as i128 }
        };
        let presumed = Amounts {
            milli_cpu: requests.milli_cpu + silent("cpu") * PRESUMED_MILLI_CPU,
            memory: requests.memory + silent("memory") * PRESUMED_MEMORY,
            ..Amounts::default()
        };
        let lasting = spec.init_containers.iter().filter(|container| container.is_sidecar()).chain(&spec.containers);
        let ports = lasting.flat_map(|container| &container.ports).filter(|port| port.host_port > 0);
        let host_ports = ports.map(|port| HostPort {
            address: port.host_ip.parse().ok().filter(|address: &IpAddr| !address.is_unspecified()),
            protocol: port.protocol.clone(),
            number: port.host_port,
        });
        let standing = if pod.metadata.is_deleting() { Standing::Leaving } else { Standing::Staying };
        let (host_ports, terms) = (host_ports.collect(), PodTerm::all(&pod));
        let claims = pod.claim_names().map(|name| Key::new(&pod.metadata.namespace, &name)).collect();
        Self { requests, presumed, host_ports, claims, standing, terms, shape: OnceLock::new(), pod }
    }

    pub fn uid(&self) -> &str {
        &self.pod.metadata.uid
    }

    pub fn priority(&self) -> i32 {
        self.pod.spec.priority.unwrap_or(0)
    }

    /// The fingerprint of its namespace, requests, host ports, images, tolerations, node selector, affinity and spread.
    pub fn shape(&self) -> u64 {
        *self.shape.get_or_init(|| {
            let spec = &self.pod.spec;
            let images = Vec::from_iter(spec.init_containers.iter().chain(&spec.containers).map(|it| &it.image));
            let tolerations =
                Vec::from_iter(spec.tolerations.iter().map(|it| (&it.key, &it.operator, &it.value, &it.effect)));
            let affinity = spec.affinity.as_deref().map(Message::to_protobuf);
            let spread = Vec::from_iter(spec.topology_spread_constraints.iter().map(Message::to_protobuf));
            let needs = (&self.requests, &self.presumed, &self.host_ports, images);
            fingerprint((&self.pod.metadata.namespace, needs, tolerations, &spec.node_selector, affinity, spread))
        })
    }

    /// The fingerprint of its shape, labels, controller, priority and preemption policy. Replicas have the same.
    pub fn kind(&self) -> u64 {
        let Pod { metadata, spec, .. } = &*self.pod;
        let controller = metadata.controller().map(|owner| (&owner.kind, &owner.name));
        fingerprint((self.shape(), &metadata.labels, controller, self.priority(), &spec.preemption_policy))
    }
}

impl PartialEq for PodInfo {
    fn eq(&self, other: &Self) -> bool {
        self.pod == other.pod && self.standing == other.standing
    }
}

impl Eq for PodInfo {}

/// Most pods are bound, and the bulk of a bound pod is of no use to a scheduler.
pub fn trim(pod: &mut Pod) {
    if pod.spec.node_name.is_empty() {
        return;
    }
    // In the middle of a resize, the status tells what the pod takes.
    if pod.metadata.generation <= 1 || pod.claimed() == pod.spec.requests() {
        pod.status = PodStatus { start_time: pod.status.start_time, ..PodStatus::default() };
    }
    pod.metadata.annotations.clear();
    pod.spec.tolerations = Vec::new();
    pod.spec.keep_outline();
}
