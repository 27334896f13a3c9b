//! Trying out what would let a pod fit, for the PostFilter point.

use std::collections::HashMap;
use std::sync::Arc;

use super::{PluginSet, Profile};
use crate::cycle::Filters;
use crate::{Cluster, PodInfo, Refusal};

/// A node that is kept for a pod while the victims, which are to be deleted, leave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nomination {
    pub node: String,
    pub victims: Vec<Arc<PodInfo>>,
}

/// The cluster, with pods taken out for the moment. All are put back at the end.
///
/// The real filters judge it, so a plugin's rule holds in preemption with no code of its own.
pub struct Trial<'a> {
    profile: &'a Profile,
    pod: &'a PodInfo,
    cluster: &'a mut Cluster,
    /// Each pod that is out and its node, by UID.
    removed: HashMap<String, (String, Arc<PodInfo>)>,
    pub(crate) refused_by: PluginSet,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(profile: &'a Profile, pod: &'a PodInfo, cluster: &'a mut Cluster) -> Self {
        Self { profile, pod, cluster, removed: HashMap::new(), refused_by: 0 }
    }

    pub fn cluster(&self) -> &Cluster {
        self.cluster
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        self.removed.extend(self.cluster.remove_pod(pod.uid()).map(|was| (pod.uid().to_owned(), was)));
    }

    pub fn restore(&mut self, pod: &PodInfo) {
        if let Some((node, pod)) = self.removed.remove(pod.uid()) {
            self.cluster.place(pod, &node);
        }
    }

    pub fn restore_all(&mut self) {
        self.removed.drain().for_each(|(_, (node, pod))| _ = self.cluster.place(pod, &node));
    }

    /// Whether the pod would now fit the node at this position in [`Cluster::nodes`].
    pub fn fits(&mut self, position: usize) -> Result<(), Refusal> {
        let filters = Filters::new(self.profile, self.pod, self.cluster);
        filters.and_then(|filters| filters.judge(&self.cluster.nodes()[position])).map_err(|(plugin, refusal)| {
            self.refused_by |= plugin.bit;
            refusal
        })
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.restore_all();
    }
}
