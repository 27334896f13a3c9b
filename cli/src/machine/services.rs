//! Starting, restarting and removing a machine's services.

use anyhow::{Context, Result, anyhow, ensure};
use keelson_api::Message;
use keelson_api::core::Node;
use keelson_client::Key;

use super::charter::{self, Charter};
use super::credentials::PKI;
use super::report::Report;
use super::units::{ALL, CONTAINERD_CONFIG, CONTAINERD_DATA, CONTAINERD_SOCKET, Unit, containerd_config};
use super::{ADMIN_KUBECONFIG, API_SERVERS, Machine, PATIENCE, RECORD, STORE_DATA, STORE_MEMBERS, monitoring};
use crate::commands::progress::awaited;
use crate::lab::inspect::node_obstacle;
use crate::lab::programs::Role;
use crate::lab::{images, pause};
use crate::system::systemd::{self, systemctl};
use crate::system::{self, tools};

/// A program that has ended this often will not come up.
const MAX_RESTARTS: u32 = 3;
const CONTAINERD: Unit = Unit::Of(Role::Containerd);
const AGENT: Unit = Unit::Of(Role::NodeAgent);

impl Machine {
    /// Makes a unit run the installed program with today's flags, and waits until it is ready.
    pub async fn bring_up(&self, unit: Unit, charter: &Charter) -> Result<()> {
        let (name, command) = (unit.name(), self.command(unit, charter)?);
        let mut is_current = systemd::unit_file(name).exists() && systemd::runs(name, &command)?;
        if unit == CONTAINERD {
            let config = containerd_config()?;
            is_current &= std::fs::read_to_string(CONTAINERD_CONFIG).is_ok_and(|held| held == config);
            system::update(CONTAINERD_CONFIG, config, 0o644)?;
        }
        system::update(systemd::unit_file(name), unit.text(&command), 0o644)?;
        let work = async {
            systemctl(&["enable", name])?;
            if !is_current {
                systemctl(&["restart", name])?;
            }
            if unit == CONTAINERD { import_pause() } else { self.await_ready(unit).await }
        };
        let outcome = awaited(&format!("{} {name}", if is_current { "Keeping" } else { "Starting" }), work).await;
        outcome.map_err(|error| anyhow!("{name} is not ready: {error:#}\n{}", systemd::last_lines(name).trim_end()))
    }

    async fn await_ready(&self, unit: Unit) -> Result<()> {
        let restarts = || systemd::number(unit.name(), "NRestarts");
        let before = restarts()?;
        let verdict = system::persist(PATIENCE, async || match self.ask(self.address, unit, "/readyz").await {
            Err(_) if restarts()? >= before + MAX_RESTARTS => Ok(Err(anyhow!("it keeps ending"))),
            answer => answer.map(|_| Ok(())),
        });
        verdict.await?
    }

    /// One unit at a time, so that the machine is never without more than one.
    pub async fn bring_all_up(&self, charter: &Charter) -> Result<()> {
        for unit in ALL {
            match self.units().any(|own| own == unit) {
                true => self.bring_up(unit, charter).await?,
                false => systemd::remove(unit.name())?,
            }
        }
        let (client, key) = (self.client()?, Key::cluster(&self.name));
        let ready = system::persist(PATIENCE, async || {
            let node: Node = client.api().get(&key).await?;
            ensure!(Report::on(&node.metadata).is_some(), "keelson-keeper has not reported");
            node_obstacle(&node.to_value()).map_or(Ok(()), |obstacle| Err(anyhow!("{obstacle}")))
        });
        awaited(&format!("Waiting for the Node {}", self.name), ready).await
    }

    /// Ends every pod and service, and deletes all but the user's settings, volumes and backups.
    pub fn take_down(&self) -> Result<()> {
        ALL.into_iter().rev().filter(|unit| *unit != CONTAINERD).try_for_each(|unit| systemd::remove(unit.name()))?;
        if systemd::unit_file(CONTAINERD.name()).exists() {
            systemctl(&["start", CONTAINERD.name()])?;
            let mut command = self.command(AGENT, &Charter::saved()?)?;
            command.push("--clean-up".into());
            system::retry(PATIENCE, || tools::run(&command[0], &command[1..])).context("cannot remove the pods")?;
            // Only now is it known that nothing is mounted there.
            remove_data("/var/lib/keelson/node")?;
            systemd::remove(CONTAINERD.name())?;
            systemctl(&["stop", "kubepods.slice"])?;
        }
        [CONTAINERD_DATA, "/run/keelson"].into_iter().try_for_each(remove_data)?;
        forget_cluster()
    }
}

/// Deletes the store's member and the files that keelson wrote in `/etc/keelson`. The record goes last.
pub fn forget_cluster() -> Result<()> {
    remove_data(STORE_DATA)?;
    let own = [
        PKI,
        monitoring::FOLDER,
        ADMIN_KUBECONFIG,
        API_SERVERS,
        STORE_MEMBERS,
        CONTAINERD_CONFIG,
        charter::COPY,
        RECORD,
    ];
    own.into_iter().try_for_each(|path| system::remove(path.as_ref()))
}

/// The folder itself stays if it is a disk's mount point.
fn remove_data(folder: &str) -> Result<()> {
    system::entries(folder)?.iter().try_for_each(|entry| system::remove(entry))?;
    _ = std::fs::remove_dir(folder);
    Ok(())
}

fn import_pause() -> Result<()> {
    let flags = ["--address", CONTAINERD_SOCKET, "--namespace", images::NAMESPACE, "images", "import", "-"];
    tools::run_with_input("ctr", &flags, &pause::archive()?[..]).map(drop)
}
