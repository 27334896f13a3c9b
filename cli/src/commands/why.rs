//! `keelson why`. About placement the scheduler's own program answers, so those rules are written once.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use keelson_client::{Client, Config};

use crate::lab::AnyChoice;
use crate::lab::credentials::INNER_KUBECONFIG;
use crate::lab::layout::HUB;
use crate::lab::programs::Role;
use crate::machine::ADMIN_KUBECONFIG;
use crate::machine::units::Unit;
use crate::system::{self, tools};
use crate::why::Scene;

/// The flags of a lab's schedulers that bear on the answer.
const RULES: [&str; 2] = ["--config=", "--scheduler-name="];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// KIND/NAME, or the name of a pod
    #[arg(required_unless_present = "filename", conflicts_with = "filename")]
    object: Option<String>,
    /// Answer for the pods and workloads of this manifest, without creating them; - is standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Option<String>,
    /// The object's namespace [default: default]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Ask about this cluster instead of a lab
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Judge by this KubeSchedulerConfiguration [default: the lab's]
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let (mut rules, is_rule) = (Vec::new(), |flag: &String| RULES.iter().any(|name| flag.starts_with(name)));
    let kubeconfig = match args.kubeconfig {
        Some(file) => file,
        None if let Some(machine) = args.lab.machine_instead()? => {
            rules.extend(machine.settings.flags_for(Unit::Of(Role::Scheduler)).filter(is_rule));
            ADMIN_KUBECONFIG.to_owned()
        }
        None => {
            let lab = args.lab.open()?;
            lab.enter_network(HUB)?;
            let flags = lab.extra_flags.iter().filter(|(role, _)| *role == Role::Scheduler).map(|(_, flag)| flag);
            rules.extend(flags.filter(|flag| is_rule(flag)).cloned());
            lab.path(INNER_KUBECONFIG)
        }
    };
    let pod = match &args.object {
        Some(asked) => match explain(&kubeconfig, args.namespace.as_deref().unwrap_or("default"), asked)? {
            None => return Ok(()),
            pod => pod,
        },
        None => None,
    };

    let program = Role::Scheduler.executable();
    let mut command = Command::new(tools::find(program).with_context(|| format!("{program} is not installed"))?);
    let flags = [
        ("filename", args.filename),
        ("namespace", args.namespace),
        ("kubeconfig", Some(kubeconfig)),
        ("config", args.config),
    ];
    command
        .arg("why")
        .args(rules)
        .args(flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
    Err(command.arg("--").args(pod).exec()).with_context(|| format!("cannot run {program}"))
}

/// Prints what is found, and gives the pod that the scheduler is to be asked about.
fn explain(kubeconfig: &str, namespace: &str, asked: &str) -> Result<Option<String>> {
    let read = async {
        Scene::read(&Client::new(Config::from_kubeconfig(kubeconfig.as_ref())?, "keelson")?, namespace, asked).await
    };
    let (scene, item) = system::runtime()?.block_on(read)?;
    let finding = scene.explain(&item);
    let unplaced = finding.as_ref().and_then(|it| it.unplaced_pod()).map(str::to_owned);
    if item.resource == "pods" && (finding.is_none() || unplaced.is_some()) {
        return Ok(Some(item.metadata.name));
    }
    let text = match finding {
        Some(finding) => format!("{finding}{}", if unplaced.is_some() { "\n" } else { "" }),
        None if Scene::knows(&item) => format!("{asked} shows no fault.\n"),
        None => format!("{asked} is not being deleted, and that is all that is known of a {}.\n", item.kind),
    };
    super::print(&text).map(|()| unplaced)
}
