use crate::{Cluster, ClusterEvent, Filter, Plugin, PodInfo, Refusal, filter};

/// Keeps apart the pods that want the same host port.
pub struct NodePorts;

impl Plugin for NodePorts {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        if pod.host_ports.is_empty() {
            return Ok(None);
        }
        Ok(filter(|node| {
            let taken =
                pod.host_ports.iter().any(|wanted| node.host_ports.iter().any(|used| used.collides_with(wanted)));
            Refusal::unless(!taken, "node(s) didn't have free ports for the requested pod ports")
        }))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::RoomFreed
    }
}
