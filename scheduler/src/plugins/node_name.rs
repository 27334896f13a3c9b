use crate::{Cluster, ClusterEvent, Filter, Plugin, PodInfo, Refusal, filter};

/// Allows only the node in `spec.nodeName`. A queued pod names none; this serves whoever judges any pod by a profile.
pub struct NodeName;

impl Plugin for NodeName {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let wanted = &pod.pod.spec.node_name;
        if wanted.is_empty() {
            return Ok(None);
        }
        Ok(filter(|node| Refusal::unless(node.name == *wanted, "node(s) didn't match the requested node name")))
    }

    fn could_help(&self, _: ClusterEvent) -> bool {
        false
    }
}
