//! The controllers: each makes one part of the cluster match what was asked for.
//!
//! A controller is a pure `plan` over cached objects, and a thin executor that carries it out. Invariants:
//! - A plan does no I/O and reads no clock, and a controller knows no other controller.
//! - A worker keeps its key until the cache shows its writes, and a new leader first catches up, so no plan counts
//!   objects without those that we made.
//! - Every update and delete names the version or the UID that it was planned from.
//! - Each controller writes as the service account that upstream gives it. A cluster at rest gets no writes.

mod aggregation;
mod clock;
mod controller;
mod deployment;
mod garbage;
mod inventory;
mod manager;
mod namespace;
mod node_lifecycle;
mod node_taints;
mod ownership;
mod pod_collector;
mod pod_ranges;
mod protection;
mod replica_set;
mod root_ca;
mod service_account;
mod taint_eviction;
#[cfg(test)]
mod testing;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use ipnet::Ipv4Net;
use keelson_client::{ClientFlags, ElectionFlags};
use keelson_process::{ServingArgs, TelemetryArgs};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROGRAM: &str = "keelson-controller-manager";

/// Runs the controllers that keep Deployments, namespaces and nodes as they were asked to be
#[derive(Parser)]
#[command(version)]
struct Args {
    #[command(flatten)]
    client: ClientFlags,
    /// The authorities to publish in each namespace's kube-root-ca.crt
    #[arg(long, value_name = "FILE")]
    root_ca_file: PathBuf,
    /// The IPv4 range from which each node gets a range for its pods; without it, none does
    #[arg(long, value_name = "CIDR", value_parser = ipv4_range)]
    cluster_cidr: Option<Ipv4Net>,
    /// The prefix length of a node's range
    #[arg(long, value_name = "BITS", default_value_t = 24, requires = "cluster_cidr")]
    node_cidr_mask_size: u8,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

fn ipv4_range(text: &str) -> Result<Ipv4Net, &'static str> {
    text.parse().or(Err("give one IPv4 range, such as 10.244.0.0/16; IPv6 is not supported"))
}

fn main() -> ExitCode {
    let args = Args::parse();
    keelson_process::run(PROGRAM, &args.telemetry, async |process| manager::run(&args, process).await)
}
