//! Which UDP flows the kernel must forget. They never close, so a busy client would stay with a backend that has gone.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::conntrack::Flow;
use super::ports::{Backends, Port, Protocol};

/// The backends of each UDP address and port. A node port has no address.
pub type Destinations = BTreeMap<(Option<Ipv4Addr>, u16), Backends>;

pub fn destinations(ports: &[Port]) -> Destinations {
    let mut all = Destinations::new();
    for port in ports.iter().filter(|port| port.protocol == Protocol::Udp) {
        let ips = [port.cluster.ip()].into_iter().chain(&port.external_ips).chain(&port.balancer_ips);
        for key in ips.map(|&ip| (Some(ip), port.cluster.port())).chain(port.node_port.map(|number| (None, number))) {
            all.entry(key).or_default().extend(port.anywhere.union(&port.local));
        }
    }
    all
}

/// The destinations that differ, as they are now. One that is gone has no backends.
pub fn changes(old: &Destinations, new: &Destinations) -> Destinations {
    let differing = old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key));
    differing.map(|key| (*key, new.get(key).cloned().unwrap_or_default())).collect()
}

/// A flow that began before its Service had rules is stale too.
pub fn is_stale(Flow { asked, answering }: Flow, changes: &Destinations, node: Ipv4Addr) -> bool {
    // Or else it is only passing through, to another host's port of that number.
    let may_be_node_port = asked != answering || *asked.ip() == node;
    let node_port = || changes.get(&(None, asked.port())).filter(|_| may_be_node_port);
    changes.get(&(Some(*asked.ip()), asked.port())).or_else(node_port).is_some_and(|it| !it.contains(&answering))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::ports::example;
    use super::*;

    #[test]
    fn a_flow_is_stale_unless_it_leads_to_a_backend() {
        let with = |hosts: [u8; 2]| {
            let spec = json!({"ports": [{"port": 53, "nodePort": 30053, "protocol": "UDP"}]});
            destinations(&example(spec, &hosts.map(|host| (host, json!({})))))
        };
        assert!(changes(&with([1, 2]), &with([2, 1])).is_empty());
        let (moved, deleted) = (changes(&with([1, 2]), &with([2, 3])), changes(&with([1, 2]), &Destinations::new()));
        for (changes, asked, answering, expected) in [
            (&moved, "10.96.0.9:53", "10.244.0.1:8080", true),
            (&moved, "10.96.0.9:53", "10.244.0.2:8080", false),
            (&deleted, "10.96.0.9:53", "10.244.0.2:8080", true),
            (&moved, "10.96.0.9:53", "10.96.0.9:53", true),
            (&moved, "10.96.0.8:53", "10.244.0.1:8080", false),
            (&moved, "10.244.0.254:30053", "10.244.0.1:8080", true),
            (&moved, "192.0.2.1:30053", "192.0.2.1:30053", true),
            (&moved, "192.0.2.2:30053", "192.0.2.2:30053", false),
        ] {
            let flow = Flow { asked: asked.parse().unwrap(), answering: answering.parse().unwrap() };
            assert_eq!(is_stale(flow, changes, [192, 0, 2, 1].into()), expected, "{flow:?}");
        }
    }
}
