//! Loading image archives into a node's containerd.

use std::io::Read;

use anyhow::Result;

use crate::lab::layout::Host;
use crate::lab::{Lab, node, pause};
use crate::system::tools;

/// containerd's namespace for everything that comes through CRI.
pub const NAMESPACE: &str = "k8s.io";

pub fn import(lab: &Lab, host: Host, archive: impl Read + Send) -> Result<()> {
    let socket = node::reach(lab, host, node::CONTAINERD_SOCKET)?;
    tools::run_with_input("ctr", &["--address", &socket, "--namespace", NAMESPACE, "images", "import", "-"], archive)
        .map(drop)
}

pub fn import_pause(lab: &Lab) -> Result<()> {
    let archive = pause::archive()?;
    lab.layout.shape.node_hosts().try_for_each(|host| import(lab, host, archive.as_slice()))
}
