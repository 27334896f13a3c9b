//! A route to each other node's pod range, by way of that node's address.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ipnet::Ipv4Net;
use keelson_api::Resource;
use keelson_api::core::{Node, NodeStatus};
use keelson_client::{Cache, Change, Query};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{REPAIR_PERIOD, pod_range, tool};
use crate::agent::Agent;

/// Marks our routes in the kernel. No routing daemon is known to use it.
const PROTOCOL: &str = "107";
const FIRST_LIST_LIMIT: Duration = Duration::from_secs(30);

type Routes = BTreeMap<Ipv4Net, Ipv4Addr>;

pub async fn maintain(agent: &Agent) {
    let nodes = Cache::start_trimmed(agent.network_client.api(), Query::all(), |node: &mut Node| {
        node.status = NodeStatus { addresses: std::mem::take(&mut node.status.addresses), ..NodeStatus::default() };
    });
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let _subscription = nodes.subscribe(move |change| match change {
        Change::Modified { old, new } if route(old) == route(new) => {}
        _ => notify.notify_one(),
    });
    while timeout(FIRST_LIST_LIMIT, nodes.synced()).await.is_err() {
        complain(agent, "the agent cannot list Nodes; its log says why");
    }
    loop {
        let wanted = wanted(&nodes.all(), &agent.options.node_name, agent.options.cluster_cidr);
        if let Err(error) = apply(&wanted).await {
            complain(agent, &format!("all nodes must share a link: {error:#}"));
        }
        timeout(REPAIR_PERIOD, changed.notified()).await.ok();
    }
}

fn complain(agent: &Agent, why: &str) {
    let message = format!("Cannot route to other nodes' pods: {why}");
    tracing::warn!("{message}");
    if let Some(node) = agent.node() {
        agent.events.warning(node.object_reference(), "FailedToCreateRoute", message);
    }
}

async fn apply(wanted: &Routes) -> Result<()> {
    let listed: Vec<Value> =
        serde_json::from_slice(&tool("ip", &["-json", "route", "show", "proto", PROTOCOL], "").await?)?;
    let parse = |route: &Value| Some((route["dst"].as_str()?.parse().ok()?, route["gateway"].as_str()?.parse().ok()?));
    let script = commands(&listed.iter().filter_map(parse).collect(), wanted);
    if !script.is_empty() {
        // Forced, so that one node out of reach does not cut off those after it.
        tool("ip", &["-force", "-batch", "-"], &script).await?;
    }
    Ok(())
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

fn commands(present: &Routes, wanted: &Routes) -> String {
    let stale = present.keys().filter(|range| !wanted.contains_key(range));
    let missing = wanted.iter().filter(|(range, via)| present.get(range) != Some(via));
    let deletions = stale.map(|range| format!("route delete {range} proto {PROTOCOL}\n"));
    deletions.chain(missing.map(|(range, via)| format!("route replace {range} via {via} proto {PROTOCOL}\n"))).collect()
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
        assert_eq!(
            commands(&present.into(), &wanted(&nodes, "own", "10.244.0.0/16".parse().unwrap())),
            "route delete 10.244.7.0/24 proto 107\nroute replace 10.244.2.0/24 via 192.0.2.9 proto 107\n"
        );
    }
}
