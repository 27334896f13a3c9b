//! `keelson why`. The scheduler's own program answers, so the rules are written once.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::lab::AnyChoice;
use crate::lab::credentials::INNER_KUBECONFIG;
use crate::lab::layout::HUB;
use crate::lab::programs::Role;
use crate::system::tools;

/// The flags of a lab's schedulers that bear on the answer.
const RULES: [&str; 2] = ["--config=", "--scheduler-name="];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// The pod, as pod/NAME or NAME
    #[arg(required_unless_present = "filename", conflicts_with = "filename")]
    pod: Option<String>,
    /// Answer for the pods and workloads of this manifest, without creating them; - is standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Option<String>,
    /// The pod's namespace [default: default]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Ask about this cluster instead of a lab
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Judge by this KubeSchedulerConfiguration [default: the lab's]
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
}

pub fn run(args: Args) -> Result<Infallible> {
    let program = Role::Scheduler.executable();
    let mut command = Command::new(tools::find(program).with_context(|| format!("{program} is not installed"))?);
    command.arg("why");
    if args.kubeconfig.is_none() {
        let lab = args.lab.open()?;
        lab.enter_network(HUB)?;
        let flags = lab.extra_flags.iter().filter(|(role, _)| *role == Role::Scheduler).map(|(_, flag)| flag);
        command.args(flags.filter(|flag| RULES.iter().any(|name| flag.starts_with(name))));
        command.arg(format!("--kubeconfig={}", lab.path(INNER_KUBECONFIG)));
    }
    let flags = [
        ("filename", args.filename),
        ("namespace", args.namespace),
        ("kubeconfig", args.kubeconfig),
        ("config", args.config),
    ];
    command.args(flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
    Err(command.arg("--").args(args.pod).exec()).with_context(|| format!("cannot run {program}"))
}
