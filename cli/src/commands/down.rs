//! `keelson down`

use std::time::Duration;

use anyhow::{Context, Result};

use crate::lab::{Choice, Lab, network};
use crate::system::{cgroups, retry};

/// Killed containers leave their cgroups, and stop writing, a moment after their node's init has gone.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);

pub fn run(choice: &Choice) -> Result<()> {
    let folder = choice.folder()?;
    if choice.find()?.is_none() && !folder.exists() {
        return super::print(&format!("There is no lab named {}.\n", choice.name));
    }
    let _lock = choice.lock()?;
    if let Some(lab) = choice.read()? {
        dismantle(&lab, &[])?;
    }
    std::fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    super::print(&format!("Removed the lab {}.\n", choice.name))
}

/// Removes whichever parts of a lab exist, but for the `kept` files. It is safe to repeat.
pub fn dismantle(lab: &Lab, kept: &[&str]) -> Result<()> {
    lab.kill_all()?;
    for host in lab.layout.shape.node_hosts() {
        retry(SETTLE_LIMIT, || cgroups::remove(&lab.system_name(host)))?;
    }
    network::remove(lab)?;
    retry(SETTLE_LIMIT, || lab.remove_files(kept))
}
