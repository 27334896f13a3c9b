//! The scheduler's own view of the nodes, kept up to date one change at a time.

mod amounts;
mod census;
pub(crate) mod pod;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use keelson_api::Selector;
use keelson_api::core::{Node, Taint};

pub use self::amounts::Amounts;
use self::census::Census;
pub use self::pod::{HostPort, PodInfo};

#[derive(Debug, Default)]
pub struct NodeInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub allocatable: Amounts,
    /// The sums over its pods, bound or about to be.
    pub requested: Amounts,
    pub presumed: Amounts,
    pub host_ports: Vec<HostPort>,
    /// By UID.
    pub pods: HashMap<String, Arc<PodInfo>>,
}

/// A change that may let a waiting pod fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterEvent {
    NodeAdded,
    NodeRemoved,
    NodeLabels,
    /// Its taints, or whether it is cordoned.
    NodeTaints,
    NodeAllocatable,
    /// A pod has left its node, or asks for other amounts there.
    RoomFreed,
    PodBound,
    /// A pod on a node has other labels, or is now being deleted.
    PodRelabelled,
}

#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<NodeInfo>,
    positions: HashMap<String, usize>,
    /// The pods of nodes that are unknown. Nodes and pods come from separate watches, in any order.
    absent: HashMap<String, NodeInfo>,
    /// Each pod's node, by the pod's UID.
    placements: HashMap<String, String>,
    census: Census,
}

impl Cluster {
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }

    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.positions.get(name).map(|position| &self.nodes[*position])
    }

    /// Where the matching pods are that are not being deleted, and how many. A node may come more than once.
    pub fn count_pods(&self, namespace: &str, selector: &Selector) -> impl Iterator<Item = (&NodeInfo, usize)> {
        self.census.count(namespace, selector).filter_map(|(node, count)| Some((self.node(node)?, count)))
    }

    pub(crate) fn apply_node(&mut self, node: &Node) -> Vec<ClusterEvent> {
        let name = &node.metadata.name;
        let is_new = !self.positions.contains_key(name);
        if is_new {
            self.positions.insert(name.clone(), self.nodes.len());
            self.nodes.push(NodeInfo { name: name.clone(), ..self.absent.remove(name).unwrap_or_default() });
        }
        let info = &mut self.nodes[self.positions[name]];
        let changes = [
            (is_new, ClusterEvent::NodeAdded),
            (assign(&mut info.labels, &node.metadata.labels), ClusterEvent::NodeLabels),
            (assign(&mut info.taints, &node.spec.taints), ClusterEvent::NodeTaints),
            (assign(&mut info.unschedulable, &node.spec.unschedulable), ClusterEvent::NodeTaints),
            (assign(&mut info.allocatable, &Amounts::from(&node.status.allocatable)), ClusterEvent::NodeAllocatable),
        ];
        events(changes)
    }

    pub(crate) fn remove_node(&mut self, name: &str) {
        let Some(position) = self.positions.remove(name) else { return };
        let node = self.nodes.swap_remove(position);
        if let Some(moved) = self.nodes.get(position) {
            self.positions.insert(moved.name.clone(), position);
        }
        if !node.pods.is_empty() {
            self.absent.insert(node.name.clone(), node);
        }
    }

    /// Counts the pod against `node`, and nowhere else. Says how that differs from how it was counted before.
    pub(crate) fn place(&mut self, pod: Arc<PodInfo>, node: &str) -> Vec<ClusterEvent> {
        let new = &pod.pod.metadata;
        let changes = self.remove_pod(pod.uid()).map(|(was, before)| {
            let old = &before.pod.metadata;
            [
                (was != node || before.requests != pod.requests, ClusterEvent::RoomFreed),
                (old.labels != new.labels || old.is_deleting() != new.is_deleting(), ClusterEvent::PodRelabelled),
            ]
        });
        self.census.add(new, node);
        self.placements.insert(pod.uid().to_owned(), node.to_owned());
        let node = self.node_mut(node);
        node.requested.add(&pod.requests, 1);
        node.presumed.add(&pod.presumed, 1);
        node.host_ports.extend(pod.host_ports.iter().cloned());
        node.pods.insert(pod.uid().to_owned(), pod);
        events(changes.into_iter().flatten())
    }

    /// Returns where the pod was, and as what.
    pub(crate) fn remove_pod(&mut self, uid: &str) -> Option<(String, Arc<PodInfo>)> {
        let name = self.placements.remove(uid)?;
        let node = self.node_mut(&name);
        let pod = node.pods.remove(uid)?;
        node.requested.add(&pod.requests, -1);
        node.presumed.add(&pod.presumed, -1);
        if !pod.host_ports.is_empty() {
            node.host_ports = node.pods.values().flat_map(|pod| pod.host_ports.iter().cloned()).collect();
        }
        if node.pods.is_empty() {
            self.absent.remove(&name);
        }
        self.census.remove(&pod.pod.metadata, &name);
        Some((name, pod))
    }

    fn node_mut(&mut self, name: &str) -> &mut NodeInfo {
        match self.positions.get(name) {
            Some(position) => &mut self.nodes[*position],
            None => self.absent.entry(name.to_owned()).or_default(),
        }
    }
}

fn events(changes: impl IntoIterator<Item = (bool, ClusterEvent)>) -> Vec<ClusterEvent> {
    changes.into_iter().filter_map(|(changed, event)| changed.then_some(event)).collect()
}

/// Says whether that changed anything.
fn assign<T: Clone + PartialEq>(place: &mut T, value: &T) -> bool {
    let differs = place != value;
    if differs {
        place.clone_from(value);
    }
    differs
}

/// Keeps what [`Cluster::apply_node`] reads.
pub(crate) fn trim_node(node: &mut Node) {
    node.status.allocatable = std::mem::take(&mut node.status).allocatable;
    node.metadata.annotations.clear();
}
