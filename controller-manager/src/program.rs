//! The process: its flags, and the election that decides when the controllers run.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use ipnet::Ipv4Net;
use keelson_api::Time;
use keelson_client::{ClientFlags, Election, ElectionFlags, Key};
use keelson_process::{Process, ServingArgs, TelemetryArgs};

use crate::Manager;
use crate::certificates::SigningFlags;
use crate::load_balancers::Addresses;
use crate::metrics::Metrics;
use crate::pod_ranges::Pool;

const PROGRAM: &str = "keelson-controller-manager";
const DEFAULT_PORT: u16 = 10257;
const LEASE: &str = "kube-controller-manager";

/// Runs the controllers that keep workloads, namespaces and nodes as they were asked to be
#[derive(Parser)]
#[command(version, args_override_self = true)]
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
    /// Unused addresses on the nodes' link, for LoadBalancer Services; without any, those are left to other software
    #[arg(long, value_name = "FIRST-LAST|CIDR,...", default_value = "", hide_default_value = true)]
    load_balancer_addresses: Addresses,
    /// How many pods that have ended are kept, in the whole cluster; 0 keeps all
    #[arg(long, value_name = "COUNT", default_value_t = 12500)]
    terminated_pod_gc_threshold: usize,
    /// How often each HorizontalPodAutoscaler reads its metrics
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    horizontal_pod_autoscaler_sync_period: Duration,
    /// Define VerticalPodAutoscalers and serve them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    vertical_pod_autoscaler: bool,
    /// How often each of those measures its pods
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = period)]
    vertical_pod_autoscaler_sync_period: Duration,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
    #[command(flatten)]
    signing: SigningFlags,
}

fn ipv4_range(text: &str) -> Result<Ipv4Net, &'static str> {
    text.parse().or(Err("give one IPv4 range, such as 10.244.0.0/16; neither IPv6 nor dual stack is supported"))
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let stated = text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
    stated.filter(|it| (1..=86_400).contains(&it.as_secs())).ok_or("give a time from a second to a day, such as 15s")
}

pub fn main() -> ExitCode {
    let args = Args::parse();
    keelson_process::run(PROGRAM, &args.telemetry, async |process| run(&args, process).await)
}

async fn run(args: &Args, process: Process) -> anyhow::Result<()> {
    let election =
        Election::new(&process, args.client.client(PROGRAM)?, Key::new("kube-system", LEASE), &args.election);
    let pool = args.cluster_cidr.map(|range| Pool::new(range, args.node_cidr_mask_size)).transpose()?;
    let mut manager = Manager::for_workloads(election.client(), Time::now, args.terminated_pod_gc_threshold);
    manager.add_cluster(&process, &args.root_ca_file, pool, &args.load_balancer_addresses, &args.signing)?;
    let vertical = args.vertical_pod_autoscaler.then_some(args.vertical_pod_autoscaler_sync_period);
    manager.add_autoscaling(args.horizontal_pod_autoscaler_sync_period, vertical);
    manager.metrics = Metrics::register(&process);
    let listener = args.serving.bind(DEFAULT_PORT).await?;

    let lead = async || manager.lead().await;
    let control = async {
        process.shutdown().run_until_cancelled(manager.synced()).await;
        process.set_ready(true);
        election.run(&lead).await;
    };
    tokio::join!(listener.serve(process.routes(), process.shutdown()), control);
    Ok(())
}
