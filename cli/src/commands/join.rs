//! `keelson join`

use anyhow::{Context, Result, ensure};

use crate::commands::progress::{awaited, step};
use crate::lab::layout::API_PORT;
use crate::lab::programs::Role;
use crate::machine::charter::Charter;
use crate::machine::credentials::ISSUE;
use crate::machine::invitation::Token;
use crate::machine::preflight::{Identity, has_store_data, take_machine};
use crate::machine::report::Report;
use crate::machine::units::Unit;
use crate::machine::{Machine, PATIENCE, members};
use crate::system;

#[derive(clap::Args)]
pub struct Args {
    /// A control plane
    #[arg(value_name = "HOST[:PORT]")]
    server: String,
    /// As `keelson cluster token` prints it
    #[arg(long, env = "KEELSON_TOKEN", hide_env_values = true)]
    token: Token,
    /// By which this machine knows the cluster from an impostor
    #[arg(long, value_name = "sha256:HEX", value_parser = digest)]
    authority_hash: String,
    /// Run a store member, an API server, a scheduler and a controller manager too
    #[arg(long)]
    control_plane: bool,
    #[command(flatten)]
    identity: Identity,
}

fn digest(text: &str) -> Result<String, &'static str> {
    let digits =
        text.strip_prefix("sha256:").filter(|it| it.len() == 64 && it.bytes().all(|byte| byte.is_ascii_hexdigit()));
    digits.map(str::to_lowercase).ok_or("expected sha256: and 64 hexadecimal digits")
}

pub async fn run(args: Args) -> Result<()> {
    let _lock = take_machine().await?;
    ensure!(
        args.token.is_for_control_plane() || !args.control_plane,
        "this is a node's token; run `keelson cluster token --control-plane` for a control plane's"
    );
    let server = args.server.trim_start_matches("https://");
    let server = if server.contains(':') { server.to_owned() } else { format!("{server}:{API_PORT}") };
    let mut machine = args.identity.machine(args.control_plane, &server)?;
    step("Checking this machine", || machine.check())?;
    let charter = match own_charter(&machine).await {
        Some(charter) => {
            // A cluster that was restored may have older keys than this machine last saw.
            charter.save()?;
            machine.follow(None, None).await?.0
        }
        None => awaited(&format!("Getting certificates from {server}"), enrol(&args, &server, &mut machine)).await?,
    };
    machine.save()?;
    let client = machine.client()?;
    machine.check_skew(&charter, &system::persist(PATIENCE, async || Report::all(&client).await).await?)?;
    if machine.is_control_plane {
        let added = machine.about_member(&charter, machine.address, async |member, url| member.add_peer(url).await);
        awaited("Adding a member to the store", added).await?;
        machine.bring_up(Unit::Of(Role::Store), &charter).await?;
        let votes = machine.about_member(&charter, machine.address, async |member, url| {
            member.peer(url).await?.filter(|peer| !peer.is_learner).map(drop).context("it has not caught up")
        });
        awaited("Waiting for it to vote", votes).await?;
    }
    machine.bring_all_up(&charter).await?;
    super::print(&format!("{} has joined the cluster.\n", machine.name))
}

/// If the machine has joined before, and its certificates are good. It needs no token then.
async fn own_charter(machine: &Machine) -> Option<Charter> {
    let charter = Charter::read(&Machine::find().ok()??.client().ok()?).await.ok()?;
    (charter.machines.get(&machine.name) == Some(&machine.seat().ok()?)).then_some(charter)
}

async fn enrol(args: &Args, server: &str, machine: &mut Machine) -> Result<Charter> {
    let (guest, charter) = args.token.present(&format!("https://{server}"), &args.authority_hash).await?;
    let is_recorded = Machine::find()?.is_some();
    ensure!(
        !is_recorded || Charter::saved()?.id == charter.id,
        "this machine is in another cluster; run `keelson leave` first"
    );
    if machine.seat().ok().is_none_or(|seat| charter.machines.get(&machine.name) != Some(&seat)) {
        ensure!(!has_store_data()?, "this control plane has been removed from its cluster; run `keelson leave` first");
        // Any earlier key may have been revoked.
        machine.make_key()?;
    }
    let mut wanted = charter.clone();
    wanted.admit(&machine.name, machine.seat()?, true)?;
    system::remove(ISSUE.as_ref())?;
    charter.save()?;
    if machine.is_control_plane {
        args.token.fetch_seal(&guest).await?.save()?;
        machine.first_peers = members::peers(&wanted);
    }
    machine.save()?;
    machine.follow(None, Some(&guest)).await?;
    let client = machine.client()?;
    let seated = match machine.is_control_plane {
        true => Charter::amend(&client, |charter| Ok(charter.admit(&machine.name, machine.seat()?, true)?)).await?,
        false => Charter::read(&client).await?,
    };
    Ok(machine.follow(Some(seated), None).await?.0)
}
