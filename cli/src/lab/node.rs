//! The files that a node starts from.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};

use crate::lab::layout::Host;
use crate::lab::{Lab, pause, upstream};
use crate::system::tools;

// Paths as a node sees them.
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
pub const CNI_CONFIG: &str = "/var/lib/cni/net.d";
/// Made by the node's init once the mounts are in place.
pub const BOOTED: &str = "/run/keelson-booted";

const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];
const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
/// With systemd-resolved the first names only a stub on loopback, and the second the real servers.
const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];
const CAP_SYS_RESOURCE: u32 = 24;

pub fn containerd_config(lab: &Lab, node: Host) -> String {
    lab.data_folder(node).join("containerd.toml").display().to_string()
}

/// A path of the node's, as this machine reaches it.
pub fn reach(lab: &Lab, node: Host, path: &str) -> Result<String> {
    Ok(format!("/proc/{}/root{path}", lab.init_pid(node)?))
}

pub fn cni_folder() -> Option<&'static str> {
    let is_complete =
        |folder: &&str| CNI_PLUGINS.iter().all(|name| tools::is_executable(&Path::new(folder).join(name)));
    CNI_FOLDERS.into_iter().find(is_complete)
}

/// The machine's DNS settings, if they name a server that a node can reach.
pub fn resolver() -> Option<String> {
    reachable_resolver(&fs::read_to_string(resolver_file()?).ok()?)
}

pub fn resolver_file() -> Option<&'static str> {
    RESOLVER_FILES
        .into_iter()
        .find(|path| fs::read_to_string(path).is_ok_and(|text| reachable_resolver(&text).is_some()))
}

/// The folder holds `lib` and `log`, which the node sees under `/var`, and its settings.
pub fn prepare(lab: &Lab, node: Host) -> Result<()> {
    let folder = lab.data_folder(node);
    for part in ["log", CNI_CONFIG.trim_start_matches("/var/")] {
        fs::create_dir_all(folder.join(part))?;
    }
    let resolver = resolver().filter(|_| lab.layout.shape.has_uplink());
    fs::write(folder.join("resolv.conf"), resolver.unwrap_or_default())?;
    if lab.layout.shape.has_kubelet(node) {
        upstream::configure_kubelet(lab, node)?;
    }
    Ok(fs::write(containerd_config(lab, node), containerd_settings(CNI_CONFIG)?)?)
}

/// What every node's containerd is told.
pub fn containerd_settings(cni_config: &str) -> Result<String> {
    let (pause, plugins) = (pause::NAME, cni_folder().context("the CNI plugins are not installed")?);
    // Without this capability no OOM score can be lowered, and containerd would start no sandbox.
    let restricted = !has_capability(&fs::read_to_string("/proc/self/status")?, CAP_SYS_RESOURCE);
    Ok(format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = {restricted}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{cni_config}"
"#
    ))
}

/// Drops the servers that only the machine itself reaches: those on loopback, and those on IPv6.
fn reachable_resolver(text: &str) -> Option<String> {
    let (mut kept, mut has_server) = (String::new(), false);
    for line in text.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["nameserver", server, ..] if server.parse().is_ok_and(|ip: Ipv4Addr| !ip.is_loopback()) => {
                has_server = true
            }
            ["search" | "domain" | "options", ..] => {}
            _ => continue,
        }
        kept.extend([line.trim(), "\n"]);
    }
    has_server.then_some(kept)
}

pub fn has_capability(status: &str, number: u32) -> bool {
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> number & 1 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_gets_only_name_servers_that_it_can_reach() {
        let text = "# made by hand\r\nnameserver 127.0.0.53\r\nnameserver ::1\nnameserver 192.0.2.53\r\nsearch lan\n";
        assert_eq!(reachable_resolver(text).as_deref(), Some("nameserver 192.0.2.53\nsearch lan\n"));
        assert_eq!(reachable_resolver("nameserver 127.0.0.53\noptions edns0\n"), None);
    }

    #[test]
    fn reads_effective_capabilities() {
        let status = "CapPrm:\t000001ffffffffff\nCapEff:\t000001fffeffffff\n";
        assert!(!has_capability(status, CAP_SYS_RESOURCE));
        assert!(has_capability(status, CAP_SYS_RESOURCE - 1));
    }
}
