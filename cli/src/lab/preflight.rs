//! What a lab needs from the machine, checked before anything is made.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use crate::lab::layout::Shape;
use crate::lab::{node, pause};
use crate::system::{self, tools};

const CAP_NET_ADMIN: u32 = 12;
const CAP_SYS_ADMIN: u32 = 21;

pub fn check(shape: Shape) -> Result<()> {
    if shape.has_namespaces() {
        ensure!(
            system::is_root(),
            "nodes and --isolated need root. Run `{} up`, or start only a control plane with `keelson up --nodes 0`",
            super::with_sudo()
        );
        let status = std::fs::read_to_string("/proc/self/status")?;
        ensure!(
            [CAP_NET_ADMIN, CAP_SYS_ADMIN].into_iter().all(|number| node::has_capability(&status, number)),
            "root lacks CAP_SYS_ADMIN or CAP_NET_ADMIN here, as in a container. Grant both, or use `keelson up --nodes 0`"
        );
    }
    let problems: Vec<String> = [missing_components(shape), missing_packages(shape)].into_iter().flatten().collect();
    if !problems.is_empty() {
        bail!("{}", problems.join("\n"));
    }
    if shape.nodes > 0 {
        check_file_system()?;
    }
    Ok(())
}

fn missing_components(shape: Shape) -> Option<String> {
    let components = shape.programs().into_iter().map(|program| program.role).filter(|role| role.port().is_some());
    let missing: BTreeSet<_> =
        components.map(|role| role.executable()).filter(|name| tools::find(name).is_none()).collect();
    let missing = Vec::from_iter(missing);
    (!missing.is_empty()).then(|| {
        format!(
            "not found beside keelson or in PATH: {}\nInstall them as you did keelson, or run `cargo build` in a checkout.",
            missing.join(", ")
        )
    })
}

fn missing_packages(shape: Shape) -> Option<String> {
    let has = |program| tools::find(program).is_some();
    let nodes = shape.nodes > 0;
    let needs = [
        (true, has("setsid"), "setsid", "util-linux"),
        (shape.has_namespaces(), has("ip"), "ip", "iproute2"),
        (nodes, has("containerd") && has("ctr"), "containerd and ctr", "containerd"),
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

fn check_file_system() -> Result<()> {
    let home = super::home()?;
    let system = home.ancestors().find_map(|folder| statfs(folder).ok());
    ensure!(
        system.is_none_or(|system| system.filesystem_type() != OVERLAYFS_SUPER_MAGIC),
        "{} is on overlayfs, where containerd cannot keep images. Set KEELSON_HOME to a folder on another file system",
        home.display()
    );
    Ok(())
}
