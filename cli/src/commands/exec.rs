//! `keelson exec`

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, exit};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::lab::containers::Docker;
use crate::lab::credentials::INNER_KUBECONFIG;
use crate::lab::layout::{HUB, Host, Network};
use crate::lab::processes::PROXY_VARIABLES;
use crate::lab::programs::Role;
use crate::lab::{AnyChoice, Lab, images};
use crate::system::namespaces;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// Run on this node, with its files, processes and containerd
    #[arg(long)]
    node: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Ends this process as the command ends.
pub fn run(args: Args) -> Result<Infallible> {
    let lab = args.lab.open()?;
    let mut command = command(&lab, &args.command);
    let error = match args.node.map(|name| lab.layout.shape.node(&name)).transpose()? {
        None => {
            lab.enter_network(HUB)?;
            command.exec()
        }
        Some(node) if lab.is_compose() => {
            let mut docker = Command::new("docker");
            docker.args(["exec", if std::io::stdin().is_terminal() { "-it" } else { "-i" }]);
            docker.arg(format!("--env=CONTAINERD_NAMESPACE={}", images::NAMESPACE));
            docker.arg(Docker(&lab).container(Role::Init.on(node))?).args(&args.command).exec()
        }
        Some(node) => {
            enter_node(&lab, node)?;
            // Only a child can be in the node's PID namespace.
            match command.env("CONTAINERD_NAMESPACE", images::NAMESPACE).spawn() {
                Ok(child) => exit(attend(child)?),
                Err(error) => error,
            }
        }
    };
    eprintln!("keelson: cannot run {}: {error}", args.command[0].display());
    // The codes that a shell gives.
    exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// A command that finds the lab through its environment.
pub fn command(lab: &Lab, words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs([
        ("KUBECONFIG", lab.path(INNER_KUBECONFIG)),
        // kubectl files its cache by address, and all labs have the same.
        ("KUBECACHEDIR", lab.path("hosts/kubectl-cache")),
        ("ETCDCTL_ENDPOINTS", lab.layout.store_urls()),
        ("ETCDCTL_CACERT", lab.certificate("store-ca")),
        ("ETCDCTL_CERT", lab.certificate("store-client")),
        ("ETCDCTL_KEY", lab.key("store-client")),
    ]);
    if lab.layout.shape.network != Network::Loopback {
        // No proxy knows the way to the lab's addresses.
        for variable in PROXY_VARIABLES {
            command.env_remove(variable);
        }
    }
    command
}

fn enter_node(lab: &Lab, host: Host) -> Result<()> {
    let folder = std::env::current_dir();
    namespaces::enter_process(lab.init_pid(host)?)?;
    if folder.and_then(std::env::set_current_dir).is_err() {
        eprintln!("keelson: {host} does not have the current folder; running in /");
    }
    Ok(())
}

/// Waits for the child and returns its exit code, passing on the signals that the terminal does not send it too.
fn attend(mut child: Child) -> Result<i32> {
    let signals =
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)));
        }
        if let signal @ (Signal::SIGTERM | Signal::SIGHUP) = signals.wait()? {
            kill(Pid::from_raw(child.id().cast_signed()), signal)?;
        }
    }
}
