//! Faults: what can be asked for, what that comes to, and the record of those in force.

mod effects;
mod ledger;
mod target;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::{Parser, value_parser};
use serde::{Deserialize, Serialize};

pub use effects::DELAY_QUEUE;
pub use ledger::{Entry, Ledger};
pub use target::Target;

use crate::lab::layout::Host;
use crate::system::parse_duration;

const MAX_DELAY: Duration = Duration::from_secs(30);

/// It is written in the same words on the command line, in a scenario and in the ledger.
#[derive(Clone, Debug, PartialEq, clap::Subcommand, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
#[serde(try_from = "String", into = "String")]
pub enum Fault {
    /// SIGKILL a process, and hold it down
    Kill { target: Target },
    /// SIGSTOP a process
    Pause { target: Target },
    /// SIGKILL a process, and start it again at once
    Restart { target: Target },
    /// Drop all packets between two groups of hosts
    Partition {
        from: Target,
        to: Target,
        /// Drop only the packets that FROM sends
        #[arg(long)]
        one_way: bool,
    },
    /// Cut a host off from all the others
    Isolate { target: Target },
    /// Drop a share of the packets that a host sends to the others, and gets from them
    Loss {
        target: Target,
        #[arg(long, default_value_t = 20, value_parser = value_parser!(u8).range(1..=100))]
        percent: u8,
    },
    /// Hold back each packet that a host sends to the others, and gets from them
    Delay {
        target: Target,
        #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_delay)]
        by: Duration,
    },
    /// Use up a store member's disk quota
    DiskFull { target: Target },
    /// Cut a node's power: its agent and all its containers end
    LoseNode { target: Target },
}

/// A fault's words, away from the command line.
#[derive(Parser)]
#[command(name = "fault", no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
#[command(arg_required_else_help = false)]
struct Words {
    #[command(subcommand)]
    fault: Fault,
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    let is_sensible = |delay: &Duration| (Duration::from_millis(1)..=MAX_DELAY).contains(delay);
    Some(parse_duration(text)?).filter(is_sensible).ok_or(format!("a delay is from 1ms to {MAX_DELAY:?}"))
}

impl Fault {
    pub fn targets(&self) -> Vec<Target> {
        self.clone().targets_mut().into_iter().map(|target| target.clone()).collect()
    }

    fn targets_mut(&mut self) -> Vec<&mut Target> {
        match self {
            Self::Partition { from, to, .. } => vec![from, to],
            Self::Kill { target }
            | Self::Pause { target }
            | Self::Restart { target }
            | Self::Isolate { target }
            | Self::Loss { target, .. }
            | Self::Delay { target, .. }
            | Self::DiskFull { target }
            | Self::LoseNode { target } => vec![target],
        }
    }

    /// Whether it is aimed at the host, or at one of the host's programs.
    pub fn names(&self, host: Host) -> bool {
        self.targets().iter().any(|target| target.names(host))
    }

    /// A restart is over at once. Any other fault stays until it is healed.
    pub fn lasts(&self) -> bool {
        !matches!(self, Self::Restart { .. })
    }

    pub fn needs_network(&self) -> bool {
        matches!(self, Self::Partition { .. } | Self::Isolate { .. } | Self::Loss { .. } | Self::Delay { .. })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kill { target } => write!(f, "kill {target}"),
            Self::Pause { target } => write!(f, "pause {target}"),
            Self::Restart { target } => write!(f, "restart {target}"),
            Self::Partition { from, to, one_way: false } => write!(f, "partition {from} {to}"),
            Self::Partition { from, to, one_way: true } => write!(f, "partition {from} {to} --one-way"),
            Self::Isolate { target } => write!(f, "isolate {target}"),
            Self::Loss { target, percent } => write!(f, "loss {target} --percent {percent}"),
            Self::Delay { target, by } => write!(f, "delay {target} --by {}ms", by.as_millis()),
            Self::DiskFull { target } => write!(f, "disk-full {target}"),
            Self::LoseNode { target } => write!(f, "lose-node {target}"),
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Words::try_parse_from(text.split_whitespace()).map(|words| words.fault).map_err(|error| {
            // What follows the first paragraph is about the command line.
            let all = error.to_string();
            let cause = all.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            format!("{text:?} is no fault: {}", Vec::from_iter(cause.split_whitespace()).join(" "))
        })
    }
}

impl TryFrom<String> for Fault {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        fault.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_reads_back_as_it_is_written() {
        for text in [
            "kill store-leader",
            "pause node-1.nodeagent,apiserver-2",
            "restart control-1",
            "partition store-1 store-2,store-3",
            "partition nodes control-planes --one-way",
            "isolate node-2",
            "loss stores --percent 5",
            "delay store-1 --by 1500ms",
            "disk-full store-follower",
            "lose-node node-1",
        ] {
            assert_eq!(text.parse::<Fault>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_fault_is_refused_with_its_cause() {
        for (text, cause) in [
            ("explode store-1", "'explode'"),
            ("", "requires a subcommand"),
            ("kill", "<TARGET>"),
            ("kill store-1,", "separated by commas"),
            ("loss store-1 --percent 101", "1..=100"),
            ("delay store-1 --by 5", "with a unit"),
            ("delay store-1 --by 1h", "from 1ms to 30s"),
        ] {
            let error = text.parse::<Fault>().unwrap_err();
            assert!(error.contains(cause) && !error.contains('\n'), "{error}");
        }
    }
}
