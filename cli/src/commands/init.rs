//! `keelson init`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use keelson_api::core::ConfigMap;
use keelson_client::ResultExt;

use crate::commands::progress::{awaited, say, step};
use crate::commands::store;
use crate::lab::keyring::Keyring;
use crate::lab::layout::{POD_RANGE, SERVICE_RANGE};
use crate::lab::programs::Role;
use crate::machine::backup::Backup;
use crate::machine::charter::{self, Charter};
use crate::machine::credentials::PKI;
use crate::machine::keys::{Keys, Seal};
use crate::machine::preflight::{Identity, take_machine};
use crate::machine::units::Unit;
use crate::machine::{ADMIN_KUBECONFIG, FORMAT, Machine, PATIENCE, STORE_DATA, invitation, members, services};
use crate::system::{self, parse_long_duration};

/// An address that only a default route leads to.
const FAR_AWAY: &str = "203.0.113.1:9";
const YEAR: Duration = Duration::from_hours(8760);
const DATA: &str = "/var/lib/keelson";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    terms: Terms,
    /// Bring back the cluster of a backup, with its keys. This machine becomes its only control plane
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Terms", "from_store"])]
    from_backup: Option<PathBuf>,
    /// Begin with the objects of another cluster, from `keelson-store import` or a lab's backup
    #[arg(long, value_name = "FILE")]
    from_store: Option<PathBuf>,
    /// The EncryptionConfiguration that opens that cluster's Secrets
    #[arg(long, value_name = "FILE", requires = "from_store")]
    encryption_config: Option<PathBuf>,
}

/// What holds for the cluster's whole life.
#[derive(clap::Args)]
struct Terms {
    /// Pods' addresses, of which each machine gets a /24 [default: 10.244.0.0/16]
    #[arg(long, value_name = "CIDR")]
    pod_range: Option<Ipv4Net>,
    /// Services' addresses [default: 10.96.0.0/16]
    #[arg(long, value_name = "CIDR")]
    service_range: Option<Ipv4Net>,
    /// Unused addresses on the machines' link, for LoadBalancer Services and the gateway
    #[arg(long, value_name = "FIRST-LAST|CIDR,...")]
    load_balancer_addresses: Option<String>,
    /// How long certificates last. They renew themselves halfway [default: 8760h]
    #[arg(long, value_name = "TIME", value_parser = parse_long_duration)]
    certificate_lifetime: Option<Duration>,
}

impl Terms {
    fn over(&self, base: Charter) -> Charter {
        Charter {
            pod_range: self.pod_range.map_or(base.pod_range, |range| range.trunc()),
            service_range: self.service_range.map_or(base.service_range, |range| range.trunc()),
            load_balancer_addresses: self.load_balancer_addresses.clone().unwrap_or(base.load_balancer_addresses),
            certificate_seconds: self
                .certificate_lifetime
                .map_or(base.certificate_seconds, |it| it.as_secs().cast_signed()),
            ..base
        }
    }

    fn charter(&self) -> Result<Charter> {
        let (pod_range, service_range) = (POD_RANGE.parse()?, SERVICE_RANGE.parse()?);
        let (id, certificate_seconds) = (hex::encode(rand::random::<[u8; 16]>()), YEAR.as_secs().cast_signed());
        let charter = self.over(Charter {
            format: FORMAT,
            id,
            pod_range,
            service_range,
            certificate_seconds,
            ..Charter::default()
        });
        let (pods, services) = (charter.pod_range, charter.service_range);
        ensure!(!pods.contains(&services) && !services.contains(&pods), "the ranges {pods} and {services} overlap");
        ensure!(pods.prefix_len() <= 24 && services.prefix_len() <= 28, "pods need at least a /24, and Services a /28");
        ensure!(charter.certificate_seconds >= 120, "certificates must last at least 2m");
        let flag = format!("--load-balancer-addresses={}", charter.load_balancer_addresses);
        crate::machine::settings::try_flag(Unit::Of(Role::ControllerManager), &flag).map(|()| charter)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let _lock = take_machine().await?;
    let mut machine = args.identity.machine(true, FAR_AWAY)?;
    step("Checking this machine", || machine.check())?;
    match Machine::find()? {
        None => found(&args, &mut machine)?,
        Some(_) => {
            let charter = Charter::saved()?;
            ensure!(
                args.terms.over(charter.clone()) == charter,
                "this machine's cluster has other ranges or lifetimes, which cannot change"
            );
            let brings_data = args.from_backup.is_some() || args.from_store.is_some();
            ensure!(
                machine.is_founding || !brings_data,
                "this machine is in a cluster already; to replace its data, run `keelson leave` first"
            );
        }
    }
    machine.save()?;
    let (charter, _) = machine.follow(None, None).await?;
    if machine.is_founding {
        for role in [Role::Store, Role::ApiServer] {
            machine.bring_up(Unit::Of(role), &charter).await?;
        }
        awaited("Publishing the charter", system::persist(PATIENCE, async || publish(&machine, &charter).await))
            .await?;
        machine.is_founding = false;
        machine.save()?;
    }
    machine.bring_all_up(&charter).await?;
    super::print(&format!(
        "{} runs a cluster. To use it, and to add machines:\n\n  \
         sudo kubectl --kubeconfig {ADMIN_KUBECONFIG} get nodes\n  sudo keelson cluster token [--control-plane]\n",
        machine.name
    ))
}

/// Makes the keys and the store's folder. Nothing is kept if an input is bad.
fn found(args: &Args, machine: &mut Machine) -> Result<()> {
    system::make_folder(DATA, 0o755)?;
    let backup = args.from_backup.as_ref().map(|file| Backup::open(file, DATA.as_ref())).transpose()?;
    let (mut charter, seal) = match &backup {
        Some(Backup { charter, seal, .. }) => (charter.clone(), seal.clone()),
        None => {
            let (mut charter, seal, mut keyring) = (args.terms.charter()?, Seal::generate(), Keyring::generate());
            args.encryption_config
                .iter()
                .try_for_each(|file| Keyring::open(file).map(|theirs| keyring.read_with_all_of(theirs)))?;
            charter.set_keys(&seal, &Keys::generate(&keyring)?).map(|()| (charter, seal))?
        }
    };
    charter
        .machines
        .retain(|name, seat| !seat.is_control_plane && *name != machine.name && seat.address != machine.address);
    let mut make = || {
        system::remove(PKI.as_ref()).and_then(|()| machine.make_key())?;
        charter.admit(&machine.name, machine.seat()?, true)?;
        (machine.is_founding, machine.first_peers) = (true, members::peers(&charter));
        seal.save().and_then(|()| charter.save())?;
        let data = backup.as_ref().map(|backup| backup.store.path()).or(args.from_store.as_deref());
        data.map_or(Ok(()), |file| step("Restoring the store", || restore(machine, file)))
    };
    make().inspect_err(|_| _ = services::forget_cluster())
}

fn restore(machine: &Machine, file: &Path) -> Result<()> {
    store::unpack(file, machine.store_place()).map(drop).with_context(|| format!("cannot restore into {STORE_DATA}"))
}

/// A restored store has the charter of the machines that are gone.
async fn publish(machine: &Machine, charter: &Charter) -> Result<()> {
    let client = machine.client()?;
    invitation::grant_rights(&client).await?;
    let former: Option<ConfigMap> = client.api().get(&charter::key()).await.optional()?;
    match former.as_ref().map(Charter::held_in) {
        Some(Ok(former)) => {
            for name in former.machines.keys().filter(|name| !charter.machines.contains_key(*name)) {
                members::delete_node(&client, name).await?;
            }
        }
        // A charter that somebody had damaged must not stop a restore.
        Some(Err(error)) => say(&format!("The former machines' Nodes stay until you delete them: {error:#}")),
        None => {}
    }
    charter.publish(&client).await
}
