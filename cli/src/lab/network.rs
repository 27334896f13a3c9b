//! A network namespace for each host, all plugged into a bridge in the hub's.

use std::path::Path;

use anyhow::{Context, Result};

use crate::lab::layout::{HUB, Host};
use crate::lab::{Lab, uplink};
use crate::system::{namespaces, tools};

pub fn create(lab: &Lab) -> Result<()> {
    let (layout, hub) = (&lab.layout, lab.layout.address(HUB));
    for host in layout.shape.hosts() {
        tools::run("ip", &["netns", "add", &lab.system_name(host)]).context("cannot make a network namespace")?;
        if host == HUB {
            // Left to itself, a bridge changes its address as ports come and go.
            ip(lab, HUB, "link add eth0 address 02:6b:65:65:6c:01 type bridge")?;
        } else {
            let other = lab.system_name(host);
            ip(
                lab,
                HUB,
                &format!("link add {host} type veth peer name eth0 netns {other}\nlink set {host} master eth0 up"),
            )?;
        }
        ip(lab, host, &format!("link set lo up\naddress add {}/24 dev eth0\nlink set eth0 up", layout.address(host)))?;
        if host != HUB && layout.shape.has_uplink() {
            ip(lab, host, &format!("route add default via {hub}"))?;
        }
    }
    lab.in_network(HUB, || {
        // The bridge stands for a plain switch, which neither filters nor translates.
        let filtering = Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables");
        if filtering.exists() { Ok(std::fs::write(filtering, "0")?) } else { Ok(()) }
    })?;
    if layout.shape.has_uplink() { uplink::create(lab) } else { Ok(()) }
}

/// Lets the control planes, and so `exec`, reach a node's pods. Between nodes, the agents see to that.
pub fn route_pods(lab: &Lab, node: Host, range: ipnet::IpNet) -> Result<()> {
    let route = format!("route replace {range} via {}", lab.layout.address(node));
    lab.layout.shape.control_hosts().try_for_each(|host| ip(lab, host, &route))
}

pub fn remove(lab: &Lab) -> Result<()> {
    if lab.layout.shape.has_uplink() {
        uplink::remove(lab)?;
    }
    for name in lab.layout.shape.hosts().map(|host| lab.system_name(host)) {
        if namespaces::network_path(&name).exists() {
            tools::run("ip", &["netns", "delete", &name])?;
        }
    }
    Ok(())
}

/// Runs `ip` commands, one a line, on a host.
pub(super) fn ip(lab: &Lab, host: Host, commands: &str) -> Result<()> {
    lab.in_network(host, || tools::run_with_input("ip", &["-batch", "-"], format!("{commands}\n").as_bytes()))
        .map(drop)
        .with_context(|| format!("cannot set up the network of {host}"))
}
