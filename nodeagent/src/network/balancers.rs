//! Draws the traffic for load balancers' addresses to this node, by answering ARP for those that are its turn.
//!
//! Every agent works out the same holder from the Nodes, so none has to ask another. The kernel does the answering,
//! which goes on while the agent is away.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use keelson_api::core::{Node, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_client::{Cache, Key, Patch};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::link::Link;
use super::proxy::{Endpoints, service_of};
use super::{Changed, PROTOCOL, REPAIR_PERIOD, complain, tool};
use crate::agent::{Agent, persist};
use crate::node::is_ready;

/// On each Node whose agent takes part.
const VOLUNTEER: &str = "keelson.dev/announces-addresses";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Neighbours are told this often, a second apart, in case one packet is lost.
const ANNOUNCEMENTS: u32 = 3;

/// Tells the other agents whether to count on this one.
pub async fn volunteer(agent: &Agent, takes_part: bool) {
    if agent.node().is_some_and(|node| node.metadata.annotation(VOLUNTEER).is_some() != takes_part) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {VOLUNTEER: takes_part.then_some("true")}}}));
        let (api, key) = (agent.client.api::<Node>(), agent.node_key());
        persist("mark the node", || async { Ok(api.patch(&key, &patch).await?) }).await;
    }
    if !takes_part && let Err(error) = hold(agent, &BTreeSet::new()).await {
        tracing::debug!("cannot give up load balancers' addresses: {error:#}");
    }
}

pub async fn maintain(agent: &Agent, nodes: &Cache<Node>, endpoints: &Endpoints) {
    let (changed, services) = (Changed::default(), endpoints.services.clone());
    let balanced =
        services.index("balanced", |service| service.own_balancer().map(|_| String::new()).into_iter().collect());
    let of_balancer = move |slice: &EndpointSlice| {
        services.get(&service_of(slice)?)?.own_balancer().map(|_| slice.metadata.resource_version.clone())
    };
    let _subscriptions = [
        changed.on(nodes, |node| takes_part(node).then(|| is_ready(&node.status))),
        changed.on(&endpoints.services, |it| Some((it.own_balancer()?, it.spec.external_traffic_policy.clone()))),
        changed.on(&endpoints.slices, of_balancer),
    ];
    let (mut repeats, mut held) = (0, None);
    loop {
        let (nodes, own) = (nodes.all(), Some(&*agent.options.node_name));
        let is_ours =
            |service: &&Arc<Service>| holder(service, &nodes, &endpoints.slices_of(&Key::of(&***service))) == own;
        let wanted = BTreeSet::from_iter(balanced.get("").iter().filter(is_ours).filter_map(|it| it.own_balancer()));
        // With nothing to hold and nothing held, an idle node runs no tool.
        if !(wanted.is_empty() && held.as_ref() == Some(&wanted)) {
            let outcome = hold(agent, &wanted).await.inspect_err(|error| {
                complain(agent, "FailedToAnnounce", &format!("Cannot answer for load balancers' addresses: {error:#}"));
            });
            held = outcome.ok().map(|()| wanted);
        }
        repeats += 1;
        if timeout(if repeats < ANNOUNCEMENTS { Duration::from_secs(1) } else { REPAIR_PERIOD }, changed.wait())
            .await
            .is_ok()
        {
            repeats = 0;
        }
    }
}

fn takes_part(node: &Node) -> bool {
    node.metadata.annotation(VOLUNTEER).is_some() && node.metadata.label(EXCLUDED).is_none()
}

/// A ready node, and one that can serve if traffic must stay where it arrives. Among those a hash decides, so that an
/// address moves only when its own node goes.
fn holder<'a>(service: &Service, nodes: &'a [Arc<Node>], slices: &[Arc<EndpointSlice>]) -> Option<&'a str> {
    let (address, stays_local) = (service.own_balancer()?, service.spec.external_traffic_policy == "Local");
    let serves = |node: &str| {
        let mut all = slices.iter().flat_map(|slice| &slice.endpoints);
        all.any(|it| it.node_name.as_deref() == Some(node) && it.conditions.ready != Some(false))
    };
    let best = nodes.iter().filter(|node| takes_part(node)).max_by_key(|node| {
        let name = &node.metadata.name;
        (
            is_ready(&node.status),
            stays_local && serves(name),
            digest(&SHA256, format!("{address} {name}").as_bytes()).as_ref().to_vec(),
        )
    });
    best.map(|node| node.metadata.name.as_str())
}

async fn hold(agent: &Agent, wanted: &BTreeSet<Ipv4Addr>) -> Result<()> {
    let listing = tool("ip", &["-json", "route", "show", "table", "local", "proto", PROTOCOL], "").await?;
    let listed: Vec<Value> = serde_json::from_slice(&listing)?;
    let present = BTreeSet::from_iter(listed.iter().filter_map(|route| route["dst"].as_str()?.parse().ok()));
    let route = |verb, address| format!("route {verb} local {address} dev lo table local proto {PROTOCOL}\n");
    let gone = present.difference(wanted).map(|address| route("delete", address));
    let script = String::from_iter(gone.chain(wanted.difference(&present).map(|address| route("replace", address))));
    if !script.is_empty() {
        tool("ip", &["-force", "-batch", "-"], &script).await?;
    }
    if wanted.is_empty() { Ok(()) } else { announce(&Link::with(agent.options.node_ip).await?, wanted) }
}

/// Gratuitous ARP, which corrects the neighbours who remember another node.
fn announce(link: &Link, addresses: &BTreeSet<Ipv4Addr>) -> Result<()> {
    let mut interfaces = nix::ifaddrs::getifaddrs()?.filter(|it| it.interface_name == link.name);
    let own = interfaces.find_map(|it| it.address?.as_link_addr().copied());
    let (own, hardware) = own.and_then(|own| Some((own, own.addr()?))).context("the node's link is no Ethernet")?;
    let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    for address in addresses.iter().map(Ipv4Addr::octets) {
        // The frame's type, and then: Ethernet, IPv4, the lengths of their addresses, a request.
        let kinds = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
        let frame = [&[0xff; 6][..], &hardware, &kinds, &hardware, &address, &[0; 6], &address].concat();
        sendto(socket.as_raw_fd(), &frame, &own, MsgFlags::MSG_DONTWAIT)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn an_address_stays_put_until_its_node_is_unfit() {
        let holder_among = |policy: &str, nodes: &[(&str, &str)], serving: &str| {
            let status = json!({
                "loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]},
                "conditions": [{"type": Service::ADDRESS_ASSIGNED, "status": "True"}],
            });
            let service =
                object(json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": policy}, "status": status}));
            let nodes = Vec::from_iter(nodes.iter().map(|(name, ready)| {
                let metadata = json!({"name": name, "annotations": {VOLUNTEER: "true"}});
                Arc::new(object(
                    json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}}),
                ))
            }));
            holder(&service, &nodes, &[Arc::new(object(json!({"endpoints": [{"nodeName": serving}]})))])
                .unwrap()
                .to_owned()
        };
        let first = holder_among("Cluster", &[("a", "True"), ("b", "True"), ("c", "True")], "");
        for other in ["a", "b", "c"].into_iter().filter(|name| *name != first) {
            assert_eq!(holder_among("Cluster", &[(other, "True"), (&first, "True")], other), first);
            assert_eq!(holder_among("Cluster", &[(other, "Unknown"), (&first, "Unknown")], ""), first);
            assert_eq!(holder_among("Cluster", &[(other, "True"), (&first, "Unknown")], ""), other);
            assert_eq!(holder_among("Local", &[(other, "True"), (&first, "True")], other), other);
        }
    }
}
