//! The CNI configuration, from which the runtime connects each sandbox.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::link::Link;
use crate::folders;

pub const FILE: &str = "10-keelson.conflist";
const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";

pub async fn configure(folder: &Path, range: Ipv4Net, node: Ipv4Addr) -> Result<()> {
    if fs::read_to_string(FORWARDING)?.trim() != "1" {
        fs::write(FORWARDING, "1").with_context(|| format!("turn on {FORWARDING}"))?;
    }
    // Pods' packets cross the node's link as they are, so they must fit it.
    let text = format!("{:#}\n", conflist(range, Link::with(node).await?.mtu));
    // Written in place: containerd 1.6 overlooks a file that is renamed into its folder.
    folders::update(&folder.join(FILE), text.as_bytes())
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
