//! `keelson stop` and `keelson start`

use anyhow::{Context, Result};

use crate::commands::progress::step;
use crate::commands::startup::Startup;
use crate::commands::{down, up};
use crate::fault::Ledger;
use crate::lab::programs::{ADDONS, Program, Role};
use crate::lab::{Choice, network, preflight};
use crate::system;

pub fn stop(choice: &Choice) -> Result<()> {
    let (lab, _lock) = choice.open_locked()?;
    step("Stopping", || {
        lab.kill(&[Program::SUPERVISOR])?;
        // Clients first, so that the leaders can give up their Leases.
        let core = [Role::Proxy, Role::NodeAgent, Role::Containerd, Role::Scheduler, Role::ControllerManager];
        let clients = [&ADDONS[..], &core].concat();
        for roles in [&clients[..], &[Role::ApiServer], &[Role::Store]] {
            lab.stop(&Vec::from_iter(roles.iter().flat_map(|&role| lab.layout.shape.programs_of(role))))?;
        }
        down::halt(&lab)
    })?;
    super::print(&format!(
        "The lab {} is stopped, and keeps its data. `{}` runs it again.\n",
        lab.name,
        choice.command("start")
    ))
}

pub fn start(choice: &Choice) -> Result<()> {
    let (lab, _lock) = choice.open_locked()?;
    preflight::check(&lab.layout.shape)?;
    if lab.layout.shape.has_namespaces() && !network::exists(&lab) {
        // A crash, or a `stop` that was cut short, may have left anything.
        down::halt(&lab)?;
    }
    Ledger::read(&lab)?.heal(|_| true)?;
    let started = Startup::new(&lab, system::catch_interrupts()?)?.everything(None);
    started.with_context(|| format!("the lab runs only in part; `{}` ends the rest", choice.command("stop")))?;
    up::announce(choice, &lab)
}
