//! The CNI configuration, from which the runtime connects each sandbox.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::folders;

const FILE: &str = "10-keelson.conflist";
const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";

pub async fn configure(folder: &Path, range: Ipv4Net, node: Ipv4Addr) -> Result<()> {
    if fs::read_to_string(FORWARDING)?.trim() != "1" {
        fs::write(FORWARDING, "1").with_context(|| format!("turn on {FORWARDING}"))?;
    }
    let links = serde_json::from_slice(&super::tool("ip", &["-json", "-4", "address"], "").await?)?;
    let mtu = mtu(&links, node).with_context(|| format!("no link of this machine has the --node-ip {node}"))?;
    let text = format!("{:#}\n", conflist(range, mtu));
    // Written in place: containerd 1.6 overlooks a file that is renamed into its folder.
    folders::update(&folder.join(FILE), text.as_bytes())
}

/// Pods' packets cross the node's link as they are, so they must fit it.
fn mtu(links: &Value, node: Ipv4Addr) -> Option<u64> {
    let has_address =
        |link: &&Value| link["addr_info"].as_array().into_iter().flatten().any(|it| it["local"] == node.to_string());
    // Loopback's is more than a bridge takes.
    links.as_array()?.iter().find(has_address)?["mtu"].as_u64().map(|mtu| mtu.min(u16::MAX.into()))
}

fn conflist(range: Ipv4Net, mtu: u64) -> Value {
    let ipam = json!({"type": "host-local", "ranges": [[{"subnet": range.to_string()}]]});
    json!({
        "cniVersion": "1.0.0",
        "name": "keelson",
        "plugins": [
            {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": mtu, "ipam": ipam},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mtu_is_that_of_the_nodes_link() {
        let links = json!([{"mtu": 1500, "addr_info": []}, {"mtu": 1420, "addr_info": [{"local": "192.0.2.7"}]}]);
        assert_eq!([7, 8].map(|last| mtu(&links, [192, 0, 2, last].into())), [Some(1420), None]);
    }
}
