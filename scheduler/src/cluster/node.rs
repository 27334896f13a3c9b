use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use keelson_api::core::{Node, Taint};

use super::{Amounts, HostPort, PodInfo};

#[derive(Debug, Default)]
pub struct NodeInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub allocatable: Amounts,
    /// The bytes of each image that it holds, by each of the image's names.
    pub images: BTreeMap<String, i64>,
    /// The sums over its pods, bound or about to be.
    pub requested: Amounts,
    pub presumed: Amounts,
    pub host_ports: Vec<HostPort>,
    /// By UID.
    pub pods: HashMap<String, Arc<PodInfo>>,
}

impl NodeInfo {
    /// The pods here that `pod` outranks.
    pub fn below(&self, pod: &PodInfo) -> impl Iterator<Item = &Arc<PodInfo>> {
        let priority = pod.priority();
        self.pods.values().filter(move |other| other.priority() < priority)
    }

    pub(super) fn add(&mut self, pod: Arc<PodInfo>) {
        self.requested.add(&pod.requests, 1);
        self.presumed.add(&pod.presumed, 1);
        self.host_ports.extend(pod.host_ports.iter().cloned());
        self.pods.insert(pod.uid().to_owned(), pod);
    }

    pub(super) fn remove(&mut self, uid: &str) -> Option<Arc<PodInfo>> {
        let pod = self.pods.remove(uid)?;
        self.requested.add(&pod.requests, -1);
        self.presumed.add(&pod.presumed, -1);
        if !pod.host_ports.is_empty() {
            self.host_ports = self.pods.values().flat_map(|pod| pod.host_ports.iter().cloned()).collect();
        }
        Some(pod)
    }
}

pub(super) fn images(node: &Node) -> BTreeMap<String, i64> {
    let images = node.status.images.iter();
    images.flat_map(|image| image.names.iter().map(|name| (name.clone(), image.size_bytes))).collect()
}

/// Keeps what a [`NodeInfo`] is made of.
pub fn trim(node: &mut Node) {
    let status = std::mem::take(&mut node.status);
    (node.status.allocatable, node.status.images) = (status.allocatable, status.images);
    node.metadata.annotations.clear();
}
