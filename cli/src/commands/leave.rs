//! `keelson leave`

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_client::Client;

use crate::commands::progress::{awaited, say, step};
use crate::lab::programs::Role;
use crate::machine::charter::{self, Charter};
use crate::machine::preflight::take_machine;
use crate::machine::report::Report;
use crate::machine::units::Unit;
use crate::machine::{Machine, credentials};
use crate::system::{self, systemd};

const RESIGN_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Leave without telling the cluster. On the only control plane, that deletes the cluster
    #[arg(long)]
    force: bool,
}

/// How the cluster takes this machine.
enum Standing {
    Seated(Charter),
    Unseated,
    /// Its key is revoked, as after a removal, or its certificates have ended or are of a former authority.
    Refused,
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

async fn standing(machine: &Machine, client: &Client) -> Result<Standing> {
    let charter = match client.api().get(&charter::key()).await {
        Err(error) if error.code() == Some(401) => return Ok(Standing::Refused),
        found => Charter::held_in(&found?)?,
    };
    Ok(if charter.machines.contains_key(&machine.name) { Standing::Seated(charter) } else { Standing::Unseated })
}

fn check_dispensable(name: &str, charter: &Charter) -> Result<()> {
    ensure!(
        charter.control_planes().any(|(other, _)| other != name),
        "this is the only control plane, so the cluster would be lost"
    );
    Ok(())
}

/// For a machine that is refused, and so has only its last copy of the charter to go by.
fn check_removal_is_likely(name: &str, last: &Charter, has_expired: bool) -> Result<()> {
    check_dispensable(name, last)?;
    ensure!(!has_expired, "this machine's certificates have ended, so it cannot tell the cluster");
    Ok(())
}

async fn resign(machine: &Machine) -> Result<()> {
    let (client, name) = (machine.client()?, &machine.name);
    match system::persist(RESIGN_LIMIT, async || standing(machine, &client).await).await? {
        Standing::Seated(charter) => check_dispensable(name, &charter)?,
        Standing::Unseated => return Ok(()),
        Standing::Refused => {
            check_removal_is_likely(name, &Charter::saved()?, credentials::expiry()? <= system::now())?;
            say(&format!(
                "The cluster refuses this machine's key. If `keelson cluster status` on a control plane still lists \
                 {name}, run `keelson cluster remove {name}` there."
            ));
            return Ok(());
        }
    }
    // They would undo what is done to the Node.
    let tell_both = |verb| systemd::systemctl(&[verb, Unit::Keeper.name(), Unit::Of(Role::NodeAgent).name()]);
    let _may_not_exist_yet = tell_both("stop");
    let resigned = system::persist(RESIGN_LIMIT, async || match standing(machine, &client).await? {
        // It was let in a moment ago, so a refusal is the revocation that it has asked for.
        Standing::Unseated | Standing::Refused => Ok(()),
        Standing::Seated(_) if machine.is_control_plane => machine.expel(&client, name).await,
        Standing::Seated(_) => {
            Report { is_leaving: true, ..Report::default() }.publish(machine, &client).await?;
            bail!("no control plane has removed this machine")
        }
    });
    resigned.await.inspect_err(|_| _ = tell_both("start"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::charter::Seat;

    #[test]
    fn a_refusal_is_no_removal_for_the_only_control_plane_or_for_certificates_that_have_ended() {
        let seat = |is_control_plane| Seat { address: [192, 0, 2, 1].into(), key: String::new(), is_control_plane };
        let machines = [("plane".into(), seat(true)), ("node".into(), seat(false))].into();
        let last = Charter { machines, ..Charter::default() };
        let objection = |name, has_expired| check_removal_is_likely(name, &last, has_expired).unwrap_err().to_string();
        assert!(check_removal_is_likely("node", &last, false).is_ok());
        assert!(objection("node", true).contains("certificates have ended"));
        assert!(objection("plane", false).contains("the only control plane"));
    }
}
