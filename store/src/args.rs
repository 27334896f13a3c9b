//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand, ValueEnum};
use keelson_process::TelemetryArgs;

use crate::url::Url;

/// A member of a Raft key-value store that speaks etcd v3
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    pub tool: Option<Tool>,
    #[command(flatten)]
    pub place: Option<Place>,
    #[command(flatten)]
    pub serve: Option<Serve>,
    #[command(flatten)]
    pub tuning: Tuning,
    #[command(flatten)]
    pub telemetry: TelemetryArgs,
}

#[derive(Subcommand)]
pub enum Tool {
    /// Make a data folder from a backup. Run it for each member of the new cluster
    Restore {
        /// A file from `etcdctl snapshot save` or `import`
        backup: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Turn a stopped member, whose quorum is gone for good, into a new cluster of one
    Recover {
        /// The member's data folder
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
    /// Make a backup from the keys and leases of a running etcd
    Import {
        /// The file to make
        backup: PathBuf,
        #[command(flatten)]
        etcd: Etcd,
    },
    /// Copy the keys and leases of a backup to a running, empty etcd
    Export {
        /// A file from `etcdctl snapshot save` or `import`
        backup: PathBuf,
        #[command(flatten)]
        etcd: Etcd,
    },
}

/// How to reach an etcd.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Etcd {
    /// One member's client URL
    #[arg(long, value_name = "URL")]
    pub endpoint: String,
    /// etcd's authority
    #[arg(long, value_name = "FILE")]
    pub trusted_ca_file: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["key_file", "trusted_ca_file"])]
    pub cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
}

/// Which member this is.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Place {
    /// This member's name in --initial-cluster
    #[arg(long)]
    pub name: String,
    /// Where the data is kept
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Every member's name and peer URL. Read only while the data folder is empty
    #[arg(long, value_name = "NAME=https://HOST:PORT,...")]
    pub initial_cluster: InitialCluster,
    /// Tells apart clusters that have the same names and URLs
    #[arg(long, value_name = "TEXT", default_value = "keelson")]
    pub initial_cluster_token: String,
}

impl Place {
    pub fn peer_url(&self) -> anyhow::Result<&Url> {
        let own = self.initial_cluster.0.iter().find(|(name, _)| *name == self.name);
        own.map(|(_, url)| url).with_context(|| format!("--initial-cluster has no member named {:?}", self.name))
    }
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Serve {
    /// With `existing`, an empty data folder joins a running cluster, and never founds one
    #[arg(long, value_enum, value_name = "STATE", default_value = "new")]
    pub initial_cluster_state: ClusterState,
    /// For clients, probes and metrics
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:2379")]
    pub listen_client: SocketAddr,
    /// For the other members
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:2380")]
    pub listen_peer: SocketAddr,
    /// What the member list tells clients [default: the peer URL's host, with the client port]
    #[arg(long, value_name = "URL")]
    pub advertise_client_url: Option<Url>,
    /// This member's certificate, as a server and as a client of its peers
    #[arg(long, value_name = "FILE")]
    pub cert_file: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    pub key_file: PathBuf,
    /// The store's authority. Whoever holds a certificate from it may read and write everything
    #[arg(long, value_name = "FILE")]
    pub trusted_ca_file: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ClusterState {
    New,
    Existing,
}

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Tuning")]
pub struct Tuning {
    /// A silent leader is replaced after this long. At least ten round trips between members
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = at_least_100ms)]
    pub election_timeout: Duration,
    /// History older than this is compacted, if no client does it sooner; 0 keeps all
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = zero_or_at_least_100ms)]
    pub auto_compaction_retention: Duration,
    /// How often a quiet watch that asked for it is told the revision
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = at_least_100ms)]
    pub watch_progress_notify_interval: Duration,
    /// How often the leader compares the members' keys; 0 for never
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = zero_or_at_least_100ms)]
    pub hash_check_interval: Duration,
    #[command(flatten)]
    pub limits: Limits,
}

/// When a member's disk counts as full, and the cluster refuses new values.
#[derive(Clone, Copy, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Limits {
    /// New values are refused while less is free [default: 256 MiB, or a quarter of a smaller disk]
    #[arg(long, value_name = "BYTES")]
    pub min_free_bytes: Option<u64>,
    /// New values are refused while the data folder's files take more [default: no quota]
    #[arg(long, value_name = "BYTES")]
    pub quota_backend_bytes: Option<u64>,
}

fn at_least_100ms(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    let duration = duration.ok_or("expected a number with a unit, such as 500ms, 5s or 1h30m")?;
    let sensible = Duration::from_millis(100)..=Duration::from_hours(24 * 365);
    if sensible.contains(&duration) { Ok(duration) } else { Err("expected between 100ms and a year") }
}

fn zero_or_at_least_100ms(text: &str) -> Result<Duration, &'static str> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { at_least_100ms(text) }
}

/// Sorted by name, so that the order on the command line does not matter.
#[derive(Clone, Debug)]
pub struct InitialCluster(pub Vec<(String, Url)>);

impl FromStr for InitialCluster {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut members: Vec<(String, Url)> = Vec::new();
        for member in text.split(',').map(str::trim) {
            let pair = member.split_once('=').filter(|(name, _)| !name.is_empty());
            let (name, url) = pair.ok_or_else(|| format!("{member:?} is not of the form NAME=https://HOST:PORT"))?;
            let url = url.parse()?;
            if members.iter().any(|(other_name, other_url)| other_name == name || *other_url == url) {
                return Err(format!("{member:?} repeats a name or a URL"));
            }
            members.push((name.into(), url));
        }
        members.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(Self(members))
    }
}
