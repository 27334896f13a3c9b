//! `keelson down`

use std::time::Duration;

use anyhow::Result;

use crate::fault::Ledger;
use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{Choice, Lab, network};
use crate::system::{self, cgroups, retry};

/// Killed containers leave their cgroups, and stop writing, a moment after their node's init has gone.
pub const SETTLE_LIMIT: Duration = Duration::from_secs(60);

pub fn run(choice: &Choice) -> Result<()> {
    let folder = choice.folder()?;
    if choice.find()?.is_none() && !folder.exists() {
        return super::print(&format!("There is no lab named {}.\n", choice.name));
    }
    let _lock = choice.lock()?;
    if let Some(lab) = choice.read()? {
        dismantle(&lab, &[])?;
    }
    system::remove(&folder)?;
    super::print(&format!("Removed the lab {}.\n", choice.name))
}

/// Removes whichever parts of a lab exist, but for the `kept` files. It is safe to repeat.
pub fn dismantle(lab: &Lab, kept: &[&str]) -> Result<()> {
    halt(lab)?;
    retry(SETTLE_LIMIT, || lab.remove_files(kept))
}

/// Leaves nothing of a lab but its files, and no fault.
pub fn halt(lab: &Lab) -> Result<()> {
    lab.kill(&[Program::SUPERVISOR])?;
    power_off(lab, &Vec::from_iter(lab.layout.shape.hosts()))?;
    network::remove(lab)?;
    Ledger::forget(lab)
}

pub fn power_off(lab: &Lab, hosts: &[Host]) -> Result<()> {
    let programs = hosts.iter().flat_map(|&host| lab.layout.shape.programs_on(host).chain([Role::Delayer.on(host)]));
    lab.kill(&Vec::from_iter(programs))?;
    let mut nodes = hosts.iter().filter(|host| matches!(host, Host::Node(_)));
    nodes.try_for_each(|&host| retry(SETTLE_LIMIT, || cgroups::remove(&lab.system_name(host))))
}
