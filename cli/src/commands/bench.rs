//! `keelson bench`

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::bench::meter::Meter;
use crate::bench::nodes::PODS_EACH;
use crate::bench::{Bench, REPLICAS};
use crate::lab::Choice;
use crate::lab::inspect::Inspector;
use crate::lab::layout::Host;
use crate::system::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: Choice,
    /// How many nodes to simulate
    #[arg(long, default_value_t = 1000)]
    nodes: u16,
    /// How many pods to run on them, in Deployments of 50
    #[arg(long, default_value_t = 10_000)]
    pods: u32,
    /// Afterwards, keep replacing pods for this long
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    churn: Duration,
    /// For how long the cluster is measured at rest
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_duration)]
    rest: Duration,
}

pub fn run(Args { lab, nodes, pods, churn, rest }: Args) -> Result<()> {
    let (lab, deployments) = (&lab.open()?, pods.div_ceil(REPLICAS));
    ensure!(lab.layout.shape.nodes.is_empty(), "this needs a new lab without nodes: `keelson up --nodes 0`");
    ensure!(
        deployments < u32::from(nodes) * PODS_EACH / REPLICAS,
        "{pods} pods and a rollout do not fit on {nodes} nodes of {PODS_EACH}"
    );
    let meter = Meter::of(lab)?;
    lab.in_network(Host::Door, || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let client = Inspector::new(lab)?.client(lab.layout.shape.control_hosts())?;
            Bench { client, meter, rest }.run(nodes, deployments, churn).await
        })
    })
}
