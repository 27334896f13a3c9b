//! Loading images into a node's containerd.

use std::io::{self, Read};

use anyhow::Result;

use crate::lab::Lab;
use crate::lab::layout::Host;

/// containerd's namespace for everything that comes through CRI.
pub const NAMESPACE: &str = "k8s.io";

pub fn import(lab: &Lab, host: Host, mut archive: impl Read + Send) -> Result<()> {
    lab.engine().ctr(host, &["images", "import", "-"], &mut archive).map(drop)
}

/// The images of a node that go by a tag.
pub fn tagged(lab: &Lab, host: Host) -> Result<Vec<String>> {
    let names = lab.engine().ctr(host, &["images", "list", "--quiet"], &mut io::empty())?;
    Ok(names.lines().filter(|name| !name.contains("sha256:")).map(String::from).collect())
}

pub fn copy(lab: &Lab, image: &str, from: Host, to: Host) -> Result<()> {
    let archive = tempfile::NamedTempFile::new_in(lab.data_folder(to))?;
    let path = archive.path().to_string_lossy();
    lab.engine().ctr(from, &["images", "export", &path, image], &mut io::empty())?;
    import(lab, to, archive.reopen()?)
}
