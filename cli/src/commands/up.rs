//! `keelson up`

use anyhow::{Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use keelson_process::TelemetryArgs;

use crate::commands::down;
use crate::commands::progress::{say, step};
use crate::commands::startup::Startup;
use crate::lab::credentials::OUTER_KUBECONFIG;
use crate::lab::layout::{Layout, MAX_NODES, Network, Shape};
use crate::lab::programs::Role;
use crate::lab::{Choice, LOGS, Lab, credentials, node, preflight};
use crate::system::{self, shell_word};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: Choice,
    /// Worker nodes
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(0..=MAX_NODES.into()))]
    nodes: u8,
    /// Store members
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|text| text.parse::<u8>()))]
    stores: u8,
    /// Control planes, each an API server, a scheduler and a controller manager
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=9))]
    control_planes: u8,
    /// Leave the lab no route out
    #[arg(long)]
    isolated: bool,
    /// Leave Ingresses and Gateways to other software
    #[arg(long)]
    no_gateway: bool,
    /// Run no local storage driver, and so have no default StorageClass
    #[arg(long)]
    no_local_storage: bool,
    /// Deploy from the Git repositories that GitSyncs name
    #[arg(long)]
    gitops: bool,
    /// Run upstream's programs in these roles, or in the place of single programs such as apiserver-2
    ///
    /// The roles are store (etcd), apiserver, scheduler, controller-manager and nodeagent (kubelet and kube-proxy).
    #[arg(long, value_name = "ROLE,...", value_delimiter = ',')]
    upstream: Vec<String>,
    /// Give a flag to each program of a role, as in store:--election-timeout=3s
    #[arg(long, value_name = "ROLE:--FLAG", value_parser = role_and_flag)]
    flag: Vec<(Role, String)>,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

fn role_and_flag(text: &str) -> Result<(Role, String), &'static str> {
    let (name, flag) = text.split_once(':').filter(|(_, flag)| flag.starts_with("--")).ok_or("expected ROLE:--FLAG")?;
    Ok((
        Role::named(name).ok_or(
            "the roles are store, apiserver, scheduler, controller-manager, nodeagent, gateway, local-storage and gitops",
        )?,
        flag.into(),
    ))
}

impl Args {
    fn shape(&self) -> Shape {
        let network = match (self.isolated, self.nodes) {
            (true, _) => Network::Isolated,
            (false, 0) => Network::Loopback,
            (false, _) => Network::Uplink,
        };
        let (nodes, upstream) = ((1..=self.nodes).collect(), self.upstream.iter().cloned().collect());
        let addon = |role: Role, is_declined: bool, loss: &str| {
            let is_installed = system::tools::find(role.executable()).is_some();
            if !is_declined && !is_installed && self.nodes > 0 {
                say(&format!("{} is not installed, so this lab {loss}.", role.executable()));
            }
            is_installed && !is_declined
        };
        Shape {
            nodes,
            stores: self.stores,
            control_planes: self.control_planes,
            network,
            upstream,
            gitops: self.gitops,
            gateway: addon(Role::Gateway, self.no_gateway, "serves no Ingress or Gateway"),
            local_storage: addon(Role::LocalStorage, self.no_local_storage, "has no default StorageClass"),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let (choice, shape) = (&args.lab, args.shape());
    shape.check_upstream().and_then(|()| preflight::check(&shape))?;
    ensure!(!shape.gitops || shape.has_own_api(), "--gitops needs a role that kube-apiserver lacks");
    let (layout, front) = Layout::choose(shape)?;
    args.telemetry.otlp_endpoint.iter().try_for_each(|url| preflight::check_collector(&layout, url))?;
    let _lock = choice.lock()?;
    ensure!(
        choice.read()?.is_none(),
        "a lab named {} exists. Run it with `{}`, remove it with `{}`, or choose another with --name",
        choice.name,
        choice.command("start"),
        choice.command("down")
    );
    let interrupted = system::catch_interrupts()?;
    let mut lab = Lab::new(&choice.name, choice.folder()?, layout);
    (lab.extra_flags, lab.telemetry_flags) = (args.flag.clone(), args.telemetry.flags());
    lab.create()?;
    let built = step("Making certificates", || credentials::create(&lab))
        .and_then(|()| Startup::new(&lab, interrupted)?.everything(Some(front)));
    if let Err(error) = built {
        let aftermath = match step("Cleaning up", || down::dismantle(&lab, &[LOGS])) {
            Ok(()) => format!("Only the logs are left, in {}", lab.path(LOGS)),
            Err(error) => format!("Cleaning up failed too: {error:#}\nTry `{}`", choice.command("down")),
        };
        bail!("{error:#}\n{aftermath}");
    }
    announce(choice, &lab)
}

pub fn announce(choice: &Choice, lab: &Lab) -> Result<()> {
    if lab.layout.shape.has_uplink() && node::resolver().is_none() {
        say("This machine names no DNS server that nodes can reach, so images cannot be pulled by name.");
    }
    super::print(&format!(
        "\nThe lab {} is up. Use it with either of:\n\n  export KUBECONFIG={}\n  {} kubectl get namespaces\n",
        lab.name,
        shell_word(&lab.path(OUTER_KUBECONFIG)),
        choice.command("exec")
    ))
}
