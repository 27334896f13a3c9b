//! The scheduler's own view of the nodes, kept up to date one change at a time.

mod amounts;
mod background;
mod census;
mod journal;
pub(crate) mod node;
pub(crate) mod pod;
mod storage;
mod tally;
mod terms;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use keelson_api::Selector;
use keelson_api::core::Node;
use keelson_client::Key;

pub use self::amounts::Amounts;
pub(crate) use self::background::for_each_surrounding;
pub use self::background::{Background, Budget, Surrounding};
use self::census::Census;
use self::journal::Journal;
pub use self::node::NodeInfo;
pub use self::pod::{HostPort, PodInfo, Standing};
pub use self::storage::Storage;
use self::tally::Tallies;
pub(crate) use self::tally::{Counted, Tally};
use self::terms::Terms;
pub(crate) use self::terms::{PodQuery, PodTerm, Wish};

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
    /// A pod on a node has other labels or is now being deleted, or a namespace's labels or a selector have changed.
    PodRelabelled,
    /// A claim, a volume, a class or what is known of a driver has changed.
    Storage,
}

/// An event, and what it was about.
pub struct ClusterChange<'a> {
    pub event: ClusterEvent,
    /// As it is after the change.
    pub cluster: &'a Cluster,
    pub node: Option<&'a NodeInfo>,
    /// The pod as it was, as it is, or both. Empty if the event is not about one pod.
    pub pods: &'a [&'a PodInfo],
}

#[derive(Debug, Default)]
pub struct Cluster {
    nodes: Vec<NodeInfo>,
    positions: HashMap<String, usize>,
    /// The pods of nodes that are unknown. Nodes and pods come from separate watches, in any order.
    absent: HashMap<String, NodeInfo>,
    /// Each pod's node, by the pod's UID.
    placements: HashMap<String, String>,
    /// One for each [`Standing`].
    censuses: [Census; 3],
    terms: Terms,
    /// How many nodes hold each image.
    images: HashMap<String, usize>,
    /// How many pods use each claim.
    claims: HashMap<String, usize>,
    tallies: Tallies,
    pub(crate) journal: Journal,
    pub(crate) background: Background,
}

impl Cluster {
    pub fn nodes(&self) -> &[NodeInfo] {
        &self.nodes
    }

    pub fn node(&self, name: &str) -> Option<&NodeInfo> {
        self.position(name).map(|position| &self.nodes[position])
    }

    pub fn background(&self) -> &Background {
        &self.background
    }

    pub fn storage(&self) -> &Storage {
        &self.background.storage
    }

    pub fn is_claim_used(&self, claim: &Key) -> bool {
        self.claims.contains_key(&claim.to_string())
    }

    /// Where the matching pods are that are not being deleted, and how many. A node may come more than once.
    pub fn count_pods(&self, namespace: &str, selector: &Selector) -> impl Iterator<Item = (&NodeInfo, usize)> {
        let counts = self.censuses[Standing::Staying as usize].count(namespace, selector);
        counts.filter_map(|(node, count)| Some((self.node(node)?, count)))
    }

    pub fn nodes_with_image(&self, name: &str) -> usize {
        self.images.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub(crate) fn apply_node(&mut self, node: &Node) -> Vec<ClusterEvent> {
        let name = &node.metadata.name;
        let is_new = !self.positions.contains_key(name);
        if is_new {
            self.positions.insert(name.clone(), self.nodes.len());
            self.nodes.push(NodeInfo { name: name.clone(), ..self.absent.remove(name).unwrap_or_default() });
        }
        let position = self.positions[name];
        let has_other_images = self.set_images(position, node::images(node));
        let info = &mut self.nodes[position];
        let changes = [
            (is_new, ClusterEvent::NodeAdded),
            (assign(&mut info.labels, &node.metadata.labels), ClusterEvent::NodeLabels),
            (assign(&mut info.taints, &node.spec.taints), ClusterEvent::NodeTaints),
            (assign(&mut info.unschedulable, &node.spec.unschedulable), ClusterEvent::NodeTaints),
            (assign(&mut info.allocatable, &Amounts::from(&node.status.allocatable)), ClusterEvent::NodeAllocatable),
        ];
        let events = Vec::from_iter(changes.into_iter().filter_map(|(changed, event)| changed.then_some(event)));
        if has_other_images || !events.is_empty() {
            self.journal.note(position, self.nodes.len());
        }
        events
    }

    pub(crate) fn remove_node(&mut self, name: &str) {
        let Some(position) = self.positions.remove(name) else { return };
        self.set_images(position, BTreeMap::new());
        let node = self.nodes.swap_remove(position);
        if let Some(moved) = self.nodes.get(position) {
            self.positions.insert(moved.name.clone(), position);
        }
        [position, self.nodes.len()].into_iter().for_each(|changed| self.journal.note(changed, self.nodes.len()));
        if !node.pods.is_empty() {
            self.absent.insert(node.name.clone(), node);
        }
    }

    /// Counts the pod against `node`, and nowhere else. Returns where it was before, and as what.
    pub(crate) fn place(&mut self, pod: Arc<PodInfo>, node: &str) -> Option<(String, Arc<PodInfo>)> {
        let before = self.remove_pod(pod.uid());
        self.censuses[pod.standing as usize].add(&pod.pod.metadata, node);
        pod.terms.iter().for_each(|term| self.terms.add(term, node));
        pod.claims.iter().for_each(|claim| count_up(&mut self.claims, &claim.to_string()));
        self.placements.insert(pod.uid().to_owned(), node.to_owned());
        self.node_mut(node).add(pod);
        before
    }

    /// Returns where the pod was, and as what.
    pub(crate) fn remove_pod(&mut self, uid: &str) -> Option<(String, Arc<PodInfo>)> {
        let name = self.placements.remove(uid)?;
        let node = self.node_mut(&name);
        let pod = node.remove(uid)?;
        if node.pods.is_empty() {
            self.absent.remove(&name);
        }
        self.censuses[pod.standing as usize].remove(&pod.pod.metadata, &name);
        pod.terms.iter().for_each(|term| self.terms.remove(term, &name));
        pod.claims.iter().for_each(|claim| count_down(&mut self.claims, &claim.to_string()));
        Some((name, pod))
    }

    fn node_mut(&mut self, name: &str) -> &mut NodeInfo {
        let Some(position) = self.position(name) else { return self.absent.entry(name.to_owned()).or_default() };
        self.journal.note(position, self.nodes.len());
        &mut self.nodes[position]
    }

    /// Says whether that changed anything.
    fn set_images(&mut self, position: usize, images: BTreeMap<String, i64>) -> bool {
        let held = &mut self.nodes[position].images;
        if *held == images {
            return false;
        }
        images.keys().for_each(|name| count_up(&mut self.images, name));
        std::mem::replace(held, images).keys().for_each(|name| count_down(&mut self.images, name));
        true
    }
}

/// Stands for a value where work is reused. Two values that differ share one about once in 2^64 times.
pub fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Says whether that changed anything.
fn assign<T: Clone + PartialEq>(place: &mut T, value: &T) -> bool {
    let differs = place != value;
    if differs {
        place.clone_from(value);
    }
    differs
}

fn count_up(counts: &mut HashMap<String, usize>, name: &str) {
    *counts.entry(name.to_owned()).or_default() += 1;
}

/// Leaves no count at zero.
fn count_down(counts: &mut HashMap<String, usize>, name: &str) {
    match counts.get_mut(name) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = counts.remove(name),
    }
}
