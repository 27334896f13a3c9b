//! `keelson upgrade`

use anyhow::{Context, Result, ensure};

use crate::commands::progress::{awaited, say, step};
use crate::lab::programs::Role;
use crate::machine::Machine;
use crate::machine::charter::Charter;
use crate::machine::preflight::take_machine;
use crate::machine::report::{RELEASE, Report};
use crate::machine::settings::Settings;
use crate::machine::units::Unit;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask whether the releases fit together, and whether the store can spare this member
    #[arg(long)]
    force: bool,
}

pub async fn run(Args { force }: Args) -> Result<()> {
    let _lock = take_machine().await?;
    let held = Machine::open()?;
    let machine = Machine { settings: Settings::read()?, ..held };
    ensure!(!machine.is_founding, "`keelson init` has not finished; run it again");
    step("Checking this machine", || machine.check())?;
    let (charter, _) = machine.follow(None, None).await?;
    if !force {
        awaited("Checking the cluster", check_cluster(&machine, &charter))
            .await
            .context("nothing is restarted, unless with --force")?;
    }
    machine.save()?;
    machine.bring_all_up(&charter).await?;
    super::print(&format!("{} runs keelson {RELEASE}.\n", machine.name))
}

async fn check_cluster(machine: &Machine, charter: &Charter) -> Result<()> {
    let serves = async |address| machine.ask(address, Unit::Of(Role::Store), "/readyz").await.is_ok();
    let planes = charter.control_planes().count();
    if machine.is_control_plane && planes > 2 && serves(machine.address).await {
        let others =
            charter.control_planes().filter(|(name, _)| **name != machine.name).map(|(_, address)| serves(address));
        let serving = futures::future::join_all(others).await.into_iter().filter(|serves| *serves).count();
        ensure!(
            2 * serving > planes,
            "without this member the store would lose its quorum; see `keelson cluster status`"
        );
    }
    match Report::all(&machine.client()?).await {
        Ok(reports) => machine.check_skew(charter, &reports)?,
        // It may be just what this run is to mend.
        Err(error) => say(&format!("The other machines' releases are not known: {error:#}")),
    }
    Ok(())
}
