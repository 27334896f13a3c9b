//! `keelson fault`

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::fault::{Entry, Fault, Ledger};
use crate::lab::programs::Program;
use crate::lab::{AnyChoice, Lab};
use crate::system::{self, parse_duration};

const POLL_PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(
    after_help = "A TARGET is a process from `keelson status`, a host such as control-1 or node-2, a group (stores, \
control-planes, nodes), an office (store-leader, store-follower, scheduler-leader, scheduler-standby, \
controller-manager-leader, controller-manager-standby), or several of these with commas."
)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// Wait this long, or for Ctrl-C, and then heal the fault
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration, global = true)]
    lasting: Option<Duration>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    #[command(flatten)]
    Inject(Fault),
    /// Show the faults in force
    List,
    /// End one fault, or all
    Heal {
        /// Its number in the list
        id: Option<u32>,
    },
}

pub fn run(Args { lab, lasting, verb }: Args) -> Result<()> {
    let lab = &lab.open()?;
    let lasts = matches!(&verb, Verb::Inject(fault) if fault.lasts());
    ensure!(lasts || lasting.is_none(), "--for goes only with a fault that lasts");
    match verb {
        Verb::List => report("", Ledger::read(lab)?.entries()),
        Verb::Heal { id } => {
            let healed = heal(lab, |entry| id.is_none_or(|id| id == entry.id))?;
            ensure!(id.is_none() || !healed.is_empty(), "there is no such fault; see `keelson fault list`");
            report("Healed ", &healed)
        }
        Verb::Inject(fault) => {
            let interrupted = system::catch_interrupts()?;
            let entry = inject(lab, &fault)?;
            if !lasts {
                return super::print(&format!("Done: {}\n", entry.fault));
            }
            report("Injected ", std::slice::from_ref(&entry))?;
            let Some(end) = lasting.map(|lasting| Instant::now() + lasting) else { return Ok(()) };
            while Instant::now() < end && !interrupted.load(Ordering::Relaxed) {
                std::thread::sleep(POLL_PAUSE);
            }
            // Someone else may have healed it, and its number may have passed to another.
            report("Healed ", &heal(lab, |other| other.id == entry.id && other.fault == entry.fault)?)
        }
    }
}

pub fn inject(lab: &Lab, fault: &Fault) -> Result<Entry> {
    let is_running = lab.is_compose() || lab.running(Program::SUPERVISOR)?.is_some();
    ensure!(is_running, "the lab is stopped; run `keelson start`");
    let fault = fault.resolve(lab)?;
    let _lock = lab.lock()?;
    Ledger::read(lab)?.inject(fault)
}

pub fn heal(lab: &Lab, is_meant: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
    let _lock = lab.lock()?;
    Ledger::read(lab)?.heal(is_meant)
}

fn report(verb: &str, entries: &[Entry]) -> Result<()> {
    super::print(&String::from_iter(entries.iter().map(|entry| format!("{verb}fault {}: {}\n", entry.id, entry.fault))))
}
