//! A route to each other node's pods: straight to a node of our own subnet, and through VXLAN to any other.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use ipnet::Ipv4Net;
use keelson_api::core::Node;
use keelson_client::Cache;
use serde_json::Value;
use tokio::time::timeout;

use super::link::Link;
use super::{Changed, PROTOCOL, REPAIR_PERIOD, complain, pod_range, tool};
use crate::agent::Agent;

pub const REASON: &str = "FailedToCreateRoute";
pub const TUNNEL: &str = "keelson-vxlan";
const TUNNEL_SETTINGS: &str = "id 107 dstport 8472 nolearning";
/// What VXLAN adds to a packet. A pod that sends a larger one is told so by its own node.
const TUNNEL_OVERHEAD: u64 = 50;

/// Each range with its next hop.
type Routes = BTreeMap<Ipv4Net, Ipv4Addr>;

pub async fn maintain(agent: &Agent, nodes: &Cache<Node>) {
    let changed = Changed::default();
    let _subscription = changed.on(nodes, route);
    loop {
        if let Err(error) = apply(agent, &nodes.all()).await {
            complain(agent, REASON, &format!("Cannot route to other nodes' pods: {error:#}"));
        }
        timeout(REPAIR_PERIOD, changed.wait()).await.ok();
    }
}

async fn apply(agent: &Agent, nodes: &[Arc<Node>]) -> Result<()> {
    let options = &agent.options;
    let (wanted, link) = (wanted(nodes, &options.node_name, options.cluster_cidr), Link::with(options.node_ip).await?);
    let listed: Vec<Value> =
        serde_json::from_slice(&tool("ip", &["-json", "route", "show", "proto", PROTOCOL], "").await?)?;
    let parse = |route: &Value| Some((route["dst"].as_str()?.parse().ok()?, route["gateway"].as_str()?.parse().ok()?));
    let mut script = commands(&listed.iter().filter_map(parse).collect(), &wanted, link.subnet);

    let far = Vec::from_iter(wanted.values().filter(|node| !link.subnet.contains(*node)));
    if let Some(own) = agent.node().as_deref().and_then(pod_range).filter(|_| !far.is_empty()) {
        if nix::net::if_::if_nametoindex(TUNNEL).is_err() {
            tool("ip", &["-batch", "-"], &format!("link add {TUNNEL} type vxlan {TUNNEL_SETTINGS}\n")).await?;
        }
        // With an address of the pods' range, answers to the node's own packets come back through the tunnel.
        let (hardware, mtu, address) = (hardware_address(options.node_ip), link.mtu - TUNNEL_OVERHEAD, own.network());
        let settings =
            format!("link set {TUNNEL} address {hardware} mtu {mtu} up\naddress replace {address}/32 dev {TUNNEL}\n");
        tool("ip", &["-batch", "-"], &settings).await?;
        let peers =
            far.iter().map(|node| format!("fdb replace {} dev {TUNNEL} dst {node}\n", hardware_address(**node)));
        tool("bridge", &["-batch", "-"], &String::from_iter(peers)).await?;
        script += &tunnelled(&wanted, link.subnet);
    }
    if !script.is_empty() {
        // Forced, so that one node out of reach does not cut off those after it.
        tool("ip", &["-force", "-batch", "-"], &script).await?;
    }
    Ok(())
}

/// Of a node's end of the tunnel. It follows from the node's address, so nodes need not tell each other.
fn hardware_address(node: Ipv4Addr) -> String {
    node.octets().iter().fold("02:6b".to_owned(), |text, byte| format!("{text}:{byte:02x}"))
}

fn route(node: &Node) -> Option<(Ipv4Net, Ipv4Addr)> {
    let mut internal = node.status.addresses.iter().filter(|address| address.r#type == "InternalIP");
    Some((pod_range(node)?, internal.find_map(|address| address.address.parse().ok())?))
}

/// No Node can draw traffic that is not for the cluster's pods.
fn wanted(nodes: &[Arc<Node>], own: &str, cluster: Ipv4Net) -> Routes {
    let others = nodes.iter().filter(|node| node.metadata.name != own);
    others.filter_map(|node| route(node)).filter(|(range, _)| cluster.contains(range)).collect()
}

fn commands(present: &Routes, wanted: &Routes, subnet: Ipv4Net) -> String {
    let stale = present.keys().filter(|range| !wanted.contains_key(range));
    let missing = wanted.iter().filter(|(range, via)| subnet.contains(*via) && present.get(range) != Some(via));
    let deletions = stale.map(|range| format!("route delete {range} proto {PROTOCOL}\n"));
    deletions.chain(missing.map(|(range, via)| format!("route replace {range} via {via} proto {PROTOCOL}\n"))).collect()
}

fn tunnelled(wanted: &Routes, subnet: Ipv4Net) -> String {
    let commands = wanted.iter().filter(|(_, node)| !subnet.contains(*node)).map(|(range, node)| {
        let (hop, hardware) = (range.network(), hardware_address(*node));
        format!(
            "neighbour replace {hop} lladdr {hardware} dev {TUNNEL} nud permanent\n\
             route replace {range} via {hop} dev {TUNNEL} onlink proto {PROTOCOL}\n"
        )
    });
    commands.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn routes_follow_the_other_nodes() {
        let nodes = [
            ("own", "10.244.0.0/24", "192.0.2.1"),
            ("same", "10.244.1.0/24", "192.0.2.2"),
            ("moved", "10.244.2.0/24", "192.0.2.9"),
            ("far", "10.244.3.0/24", "198.51.100.3"),
            ("waiting", "", "192.0.2.4"),
            ("outside", "0.0.0.0/0", "192.0.2.5"),
            ("odd", "10.244.5.0/24", "not an address"),
        ]
        .map(|(name, range, address)| {
            let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
            Arc::new(object(json!({"metadata": {"name": name}, "spec": {"podCIDR": range}, "status": status})))
        });
        let present = [(1, 2), (2, 3), (7, 7)]
            .map(|(range, host)| (format!("10.244.{range}.0/24").parse().unwrap(), [192, 0, 2, host].into()));
        let (wanted, subnet) =
            (wanted(&nodes, "own", "10.244.0.0/16".parse().unwrap()), "192.0.2.0/24".parse().unwrap());
        assert_eq!(
            commands(&present.into(), &wanted, subnet) + &tunnelled(&wanted, subnet),
            "route delete 10.244.7.0/24 proto 107\n\
             route replace 10.244.2.0/24 via 192.0.2.9 proto 107\n\
             neighbour replace 10.244.3.0 lladdr 02:6b:c6:33:64:03 dev keelson-vxlan nud permanent\n\
             route replace 10.244.3.0/24 via 10.244.3.0 dev keelson-vxlan onlink proto 107\n"
        );
    }
}
