//! `keelson`: installs clusters on machines, and runs labs, which are whole clusters on one.
//!
//! `commands` has a file for each verb, `machine` is one machine of a cluster, `lab` describes a lab and builds its
//! parts, `flags` and `subjects` are what those two share, `fault` breaks a lab, `chaos` judges how it takes that,
//! `remote` asks components, `system` wraps Linux, and `internal` holds the helpers that run inside a lab.
//!
//! Invariants:
//! - Components are driven only through their flags and their public APIs.
//! - A lab's record is written before anything else is made, and all that is made is named after it. So `down`
//!   works from any state.
//! - Whoever starts or ends a lab's processes holds its lock, the supervisor too.
//! - A fault is in the ledger before it takes effect, and leaves it only once it is healed.

mod bench;
mod chaos;
mod commands;
mod fault;
mod flags;
mod internal;
mod lab;
mod machine;
mod remote;
mod subjects;
mod system;
mod waterfall;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    certificate, cluster, down, exec, image, init, join, leave, logs, node, pids, power, secrets, status, store, trace,
    up, upgrade,
};

#[derive(Parser)]
#[command(name = "keelson", version, about = "Runs Kubernetes clusters: labs on this machine, or one across several")]
struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Start a lab, and return once it is usable
    Up(up::Args),
    /// Run a command where it reaches the lab's API, nodes and pods
    Exec(exec::Args),
    /// Show each process's health, who leads, and how far each store member lags
    Status(status::Args),
    /// Show a process's log
    Logs(logs::Args),
    /// Print the name and pid of each running process
    Pids(lab::AnyChoice),
    /// Say why a pod has no node, a workload or Service is not ready, or a deletion does not end
    Why(commands::why::Args),
    /// Draw the last change to an object as it went through all programs
    Trace(trace::Args),
    /// Add or remove a node
    Node(node::Args),
    /// Back up, restore or repair the store
    Store(store::Args),
    /// Rotate the key that encrypts Secrets
    Secrets(secrets::Args),
    /// Revoke a client certificate
    Certificate(certificate::Args),
    /// Break something, or heal it
    Fault(commands::fault::Args),
    /// Run a workload under a schedule of faults, and judge the outcome
    Chaos(commands::chaos::Args),
    /// Fill a lab without nodes with simulated ones and their pods, and say what that costs
    Bench(commands::bench::Args),
    /// Manage the nodes' images
    #[command(subcommand)]
    Image(image::Verb),
    /// End a lab's processes, and keep its data
    Stop(lab::Choice),
    /// Run a lab again, after `stop` or a reboot
    Start(lab::Choice),
    /// Stop a lab and remove all that `up` made
    Down(lab::Choice),
    /// Found a cluster on this machine, under systemd
    Init(init::Args),
    /// Add this machine to such a cluster
    Join(join::Args),
    /// Restart this machine's programs on the installed release and settings, and leave its pods running
    Upgrade(upgrade::Args),
    /// Take this machine out of its cluster, and end its pods
    Leave(leave::Args),
    /// Look after such a cluster, from one of its control planes
    #[command(subcommand)]
    Cluster(cluster::Verb),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    #[command(subcommand, hide = true)]
    Internal(internal::Helper),
}

fn main() -> ExitCode {
    let outcome = match Args::parse().verb {
        Verb::Up(args) => up::run(args),
        Verb::Exec(args) => exec::run(args).map(|never| match never {}),
        Verb::Status(args) => status::run(args),
        Verb::Logs(args) => logs::run(args),
        Verb::Why(args) => commands::why::run(args),
        Verb::Node(args) => node::run(args),
        Verb::Store(args) => store::run(args),
        Verb::Secrets(args) => secrets::run(args),
        Verb::Certificate(args) => certificate::run(args),
        Verb::Fault(args) => commands::fault::run(args),
        Verb::Chaos(args) => commands::chaos::run(args),
        Verb::Bench(args) => commands::bench::run(args),
        Verb::Stop(choice) => power::stop(&choice),
        Verb::Start(choice) => power::start(&choice),
        Verb::Pids(choice) => pids::run(&choice),
        Verb::Image(verb) => image::run(verb),
        Verb::Down(choice) => down::run(&choice),
        Verb::Trace(args) => trace::run(args),
        Verb::Init(args) => block_on(init::run(args)),
        Verb::Join(args) => block_on(join::run(args)),
        Verb::Upgrade(args) => block_on(upgrade::run(args)),
        Verb::Leave(args) => block_on(leave::run(args)),
        Verb::Cluster(verb) => block_on(cluster::run(verb)),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "keelson", &mut script);
            commands::print(&String::from_utf8_lossy(&script))
        }
        Verb::Internal(internal::Helper::Keep(args)) => return machine::keeper::run(&args),
        Verb::Internal(internal::Helper::InLab(helper)) => internal::run(helper),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keelson: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// On several threads, so that connections stay alive while the command waits for another program.
fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(command)
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn every_verb_explains_itself() {
        let mut pending = vec![(vec!["keelson".to_owned()], Args::command())];
        while let Some((words, command)) = pending.pop() {
            let asked = Args::try_parse_from(words.iter().map(String::as_str).chain(["--help"]));
            assert_eq!(asked.err().map(|error| error.kind()), Some(ErrorKind::DisplayHelp), "{words:?}");
            assert!(command.get_about().is_some(), "{words:?}");
            for verb in command.get_subcommands().filter(|verb| !verb.is_hide_set()) {
                pending.push(([&words[..], &[verb.get_name().into()]].concat(), verb.clone()));
            }
        }
    }
}
