//! What a lab needs from the machine, checked before anything is made.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use http::Uri;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use crate::lab::layout::{HUB, Layout, Shape};
use crate::lab::programs::{COMPONENTS, Program};
use crate::lab::{network, node, pause};
use crate::system::{self, tools};

const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_ADMIN: u32 = 21;

pub fn check(shape: &Shape) -> Result<()> {
    if shape.has_namespaces() {
        ensure!(
            system::is_root(),
            "nodes and --isolated need root. Run `{} up`, or start only a control plane with `keelson up --nodes 0`",
            super::choice::with_sudo()
        );
        let status = std::fs::read_to_string("/proc/self/status")?;
        ensure!(
            [CAP_NET_ADMIN, CAP_SYS_ADMIN].into_iter().all(|number| node::has_capability(&status, number)),
            "root lacks CAP_SYS_ADMIN or CAP_NET_ADMIN here, as in a container. Grant both, or use `keelson up --nodes 0`"
        );
    }
    let problems: Vec<String> = [
        missing_components(shape),
        missing_upstream(shape),
        missing_packages([shape.has_namespaces(), !shape.nodes.is_empty(), shape.gitops]),
        missing_module(shape),
    ]
    .into_iter()
    .flatten()
    .collect();
    if !problems.is_empty() {
        bail!("{}", problems.join("\n"));
    }
    if !shape.nodes.is_empty() {
        check_file_system()?;
    }
    Ok(())
}

/// Each host of a lab with namespaces has a loopback of its own, where no collector listens.
pub fn check_collector(layout: &Layout, url: &Uri) -> Result<()> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let hub = layout.address(HUB).to_string();
    let is_reachable = !layout.shape.has_namespaces() || host == hub || layout.shape.has_uplink() && !is_loopback;
    ensure!(
        is_reachable,
        "the lab cannot reach {url}. Use --otlp-endpoint http://{hub}:4317, and start the collector with `keelson exec`"
    );
    Ok(())
}

fn missing_components(shape: &Shape) -> Option<String> {
    let missing = missing(shape, |program| COMPONENTS.contains(&program.role) && !shape.is_upstream(program))?;
    Some(format!("{missing}\nInstall them as you did keelson, or run `cargo build` in a checkout."))
}

fn missing_upstream(shape: &Shape) -> Option<String> {
    let missing = missing(shape, |program| shape.is_upstream(program))?;
    Some(format!("{missing}\n--upstream runs the programs of Kubernetes 1.34 and etcd 3.5, and does not install them."))
}

fn missing(shape: &Shape, is_meant: impl Fn(Program) -> bool) -> Option<String> {
    let programs = shape.programs().into_iter().filter(|program| is_meant(*program));
    let names: BTreeSet<_> = programs.map(|program| program.executable(shape)).collect();
    let missing = Vec::from_iter(names.into_iter().filter(|name| tools::find(name).is_none()));
    (!missing.is_empty()).then(|| format!("not found beside keelson or in PATH: {}", missing.join(", ")))
}

fn missing_module(shape: &Shape) -> Option<String> {
    let is_needed = shape.node_hosts().any(|host| shape.has_kubelet(host));
    (is_needed && !Path::new(network::BRIDGE_FILTERING).exists())
        .then(|| "kube-proxy needs a kernel module: sudo modprobe br_netfilter".into())
}

/// For a machine that makes network links, runs pods, or deploys from Git.
pub fn missing_packages([links, nodes, gitops]: [bool; 3]) -> Option<String> {
    let has = |program| tools::find(program).is_some();
    let needs = [
        (true, has("setsid"), "setsid", "util-linux"),
        (links, has("ip"), "ip", "iproute2"),
        (nodes, has("containerd") && has("ctr"), "containerd and ctr", "containerd"),
        (gitops, has("git"), "git", "git"),
        (nodes, has("runc"), "runc", "runc"),
        (nodes, has("nft"), "nft", "nftables"),
        (nodes, has("iptables"), "iptables", "iptables"),
        (nodes, node::cni_folder().is_some(), "the CNI plugins", "containernetworking-plugins"),
        (nodes, pause::busybox().is_some(), "a static busybox", "busybox-static"),
    ];
    let (what, packages): (Vec<_>, Vec<_>) = needs
        .into_iter()
        .filter(|&(needed, present, ..)| needed && !present)
        .map(|(.., what, package)| (what, package))
        .unzip();
    (!what.is_empty()).then(|| {
        format!("not installed: {}\nOn Debian or Ubuntu: sudo apt-get install {}", what.join(", "), packages.join(" "))
    })
}

pub fn is_on_overlay(path: &Path) -> bool {
    path.ancestors()
        .find_map(|folder| statfs(folder).ok())
        .is_some_and(|it| it.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
}

fn check_file_system() -> Result<()> {
    let home = super::choice::home()?;
    ensure!(
        !is_on_overlay(&home),
        "{} is on overlayfs, where containerd cannot keep images. Set KEELSON_HOME to a folder on another file system",
        home.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::layout::Network;

    #[test]
    fn a_collector_must_be_within_reach() {
        let reachable = |network| {
            let layout = Layout::example(1, 1, 0, network);
            ["localhost", "127.0.0.1", "[::1]", "collector.example", "10.200.0.1"]
                .map(|host| check_collector(&layout, &format!("http://{host}:4317").parse().unwrap()).is_ok())
        };
        assert_eq!(reachable(Network::Loopback), [true; 5]);
        assert_eq!(reachable(Network::Uplink), [false, false, false, true, true]);
        assert_eq!(reachable(Network::Isolated), [false, false, false, false, true]);
    }
}
