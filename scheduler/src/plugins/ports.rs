use keelson_client::Key;

use crate::{
    Cluster, ClusterChange, ClusterEvent, Filter, HostPort, NodeInfo, Obstacle, Plugin, PodInfo, Refusal, Reuse, filter,
};

/// Keeps apart the pods that want the same host port.
pub struct NodePorts;

impl Plugin for NodePorts {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        if pod.host_ports.is_empty() {
            return Ok(None);
        }
        Ok(filter(|node| {
            let is_free = taken(pod, &node.host_ports).next().is_none();
            Refusal::unless(is_free, "node(s) didn't have free ports for the requested pod ports")
        }))
    }

    fn explain(&self, pod: &PodInfo, node: &NodeInfo, _: &Cluster) -> Vec<Obstacle> {
        let clashes = node.pods.values().flat_map(|other| taken(pod, &other.host_ports).map(move |port| (other, port)));
        let obstacles = clashes.map(|(other, HostPort { number, protocol, .. })| {
            let detail = format!("the host port {number}/{protocol} is held by {}", Key::of(&*other.pod));
            Obstacle::new(detail, format!("use another host port than {number}"))
        });
        obstacles.collect()
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::RoomFreed
    }

    fn could_help_pod(&self, pod: &PodInfo, change: &ClusterChange<'_>) -> bool {
        change.pods.iter().any(|gone| taken(pod, &gone.host_ports).next().is_some())
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}

fn taken<'a>(pod: &'a PodInfo, used: &[HostPort]) -> impl Iterator<Item = &'a HostPort> {
    pod.host_ports.iter().filter(|wanted| used.iter().any(|used| used.collides_with(wanted)))
}
