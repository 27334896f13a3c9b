//! A network namespace for each host, all plugged into a bridge in the hub's.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::lab::layout::{HUB, Host, POD_RANGE, SERVICE_RANGE};
use crate::lab::{Lab, uplink};
use crate::system::{namespaces, tools};

pub const BRIDGE_FILTERING: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

pub fn exists(lab: &Lab) -> bool {
    lab.layout.shape.hosts().all(|host| namespaces::network_path(&lab.system_name(host)).exists())
}

pub fn create(lab: &Lab) -> Result<()> {
    let layout = &lab.layout;
    layout.shape.hosts().try_for_each(|host| plug_in(lab, host))?;
    lab.in_network(HUB, || {
        // The bridge stands for a plain switch, which neither filters nor translates.
        let filtering = Path::new(BRIDGE_FILTERING);
        if filtering.exists() { Ok(std::fs::write(filtering, "0")?) } else { Ok(()) }
    })?;
    route_services(lab, layout.shape.node_hosts().next())?;
    if layout.shape.has_uplink() { uplink::create(lab) } else { Ok(()) }
}

pub fn plug_in(lab: &Lab, host: Host) -> Result<()> {
    let (layout, name, hardware) = (&lab.layout, lab.system_name(host), host.hardware_address());
    tools::run("ip", &["netns", "add", &name]).context("cannot make a network namespace")?;
    if host == HUB {
        ip(lab, HUB, &format!("link add eth0 address {hardware} type bridge"))?;
    } else {
        let pair = format!("link add {host} type veth peer name eth0 address {hardware} netns {name}");
        ip(lab, HUB, &format!("{pair}\nlink set {host} master eth0 up"))?;
    }
    ip(lab, host, &format!("link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up", layout.address(host)))?;
    if host != HUB && layout.shape.has_uplink() {
        ip(lab, host, &format!("route add default via {}", layout.address(HUB)))?;
    }
    if let Host::Node(_) = host {
        // A packet of the node's own needs some route before a rule can give it another destination.
        ip(lab, host, &format!("route add {SERVICE_RANGE} dev eth0"))?;
    }
    if layout.shape.has_kubelet(host) && layout.shape.has_uplink() {
        let rule = format!("--wait -t nat -A POSTROUTING -s {POD_RANGE} ! -d {POD_RANGE} -o eth0 -j MASQUERADE");
        lab.in_network(host, || tools::run("iptables", &Vec::from_iter(rule.split(' '))))?;
    }
    Ok(())
}

/// Lets the control planes, and so `exec`, the door and the kubelets' nodes reach all pods. Our agent sees to its own.
pub fn route_pods(lab: &Lab, ranges: &BTreeMap<Host, IpNet>) -> Result<()> {
    let shape = &lab.layout.shape;
    let kubelets = shape.node_hosts().filter(|host| shape.has_kubelet(*host));
    for host in shape.control_hosts().chain([Host::Door]).chain(kubelets) {
        let others = ranges.iter().filter(|(node, _)| **node != host);
        let routes = others.map(|(&node, range)| format!("route replace {range} via {}", lab.layout.address(node)));
        ip(lab, host, &Vec::from_iter(routes).join("\n"))?;
    }
    Ok(())
}

/// Lets the control planes and the door reach cluster IPs, which only a node can translate.
pub fn route_services(lab: &Lab, via: Option<Host>) -> Result<()> {
    let route = match via {
        Some(node) => format!("route replace {SERVICE_RANGE} via {}", lab.layout.address(node)),
        None => format!("route replace unreachable {SERVICE_RANGE}"),
    };
    lab.layout.shape.control_hosts().chain([Host::Door]).try_for_each(|host| ip(lab, host, &route))
}

/// It is safe to repeat.
pub fn unplug(lab: &Lab, host: Host) -> Result<()> {
    // It would go with the namespace, but too late for a new host of the same name.
    if lab.in_network(HUB, || Ok(nix::net::if_::if_nametoindex(host.to_string().as_str()).is_ok()))? {
        ip(lab, HUB, &format!("link delete {host}"))?;
    }
    remove_namespace(lab, host)
}

pub fn remove(lab: &Lab) -> Result<()> {
    if lab.layout.shape.has_uplink() {
        uplink::remove(lab)?;
    }
    lab.layout.shape.hosts().try_for_each(|host| remove_namespace(lab, host))
}

fn remove_namespace(lab: &Lab, host: Host) -> Result<()> {
    let name = lab.system_name(host);
    if namespaces::network_path(&name).exists() {
        tools::run("ip", &["netns", "delete", &name])?;
    }
    Ok(())
}

/// Runs `ip` commands, one a line, on a host.
pub(super) fn ip(lab: &Lab, host: Host, commands: &str) -> Result<()> {
    lab.in_network(host, || tools::run_with_input("ip", &["-batch", "-"], format!("{commands}\n").as_bytes()))
        .map(drop)
        .with_context(|| format!("cannot set up the network of {host}"))
}
