//! `keelson leave`

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::commands::progress::{awaited, say, step};
use crate::lab::programs::Role;
use crate::machine::Machine;
use crate::machine::charter::{self, Charter};
use crate::machine::preflight::take_machine;
use crate::machine::report::Report;
use crate::machine::units::Unit;
use crate::system::{self, systemd};

const RESIGN_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Leave without telling the cluster. On the only control plane, that deletes the cluster
    #[arg(long)]
    force: bool,
}

pub async fn run(Args { force }: Args) -> Result<()> {
    let _lock = take_machine().await?;
    let Some(machine) = Machine::find()? else { return super::print("This machine is in no cluster.\n") };
    if force {
        say(&format!("If the cluster goes on, run `keelson cluster remove {}` on a control plane.", machine.name));
    } else {
        let resigned = awaited("Telling the cluster", resign(&machine)).await;
        resigned.context("nothing is deleted; with --force, this machine leaves all the same")?;
    }
    step("Removing pods, services and keys", || machine.take_down())?;
    super::print(
        "This machine has left. Its settings in /etc/keelson, and volumes and backups in /var/lib/keelson, stay.\n",
    )
}

async fn resign(machine: &Machine) -> Result<()> {
    let client = machine.client()?;
    // Nothing, once the cluster has revoked this machine's key.
    let seated = async || match client.api().get(&charter::key()).await {
        Err(error) if error.code() == Some(401) => Ok(None),
        found => anyhow::Ok(Some(Charter::held_in(&found?)?).filter(|it| it.machines.contains_key(&machine.name))),
    };
    let Some(charter) = system::persist(RESIGN_LIMIT, seated).await? else { return Ok(()) };
    ensure!(
        charter.control_planes().any(|(name, _)| *name != machine.name),
        "this is the only control plane, so the cluster would be lost"
    );
    // They would undo what is done to the Node.
    let tell_both = |verb| systemd::systemctl(&[verb, Unit::Keeper.name(), Unit::Of(Role::NodeAgent).name()]);
    let _may_not_exist_yet = tell_both("stop");
    let resigned = system::persist(RESIGN_LIMIT, async || match seated().await? {
        None => Ok(()),
        Some(_) if machine.is_control_plane => machine.expel(&client, &machine.name).await,
        Some(_) => {
            Report { is_leaving: true, ..Report::default() }.publish(machine, &client).await?;
            bail!("no control plane has removed this machine")
        }
    });
    resigned.await.inspect_err(|_| _ = tell_both("start"))
}
