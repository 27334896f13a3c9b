//! The gateway: one HTTP proxy on each node, with one routing table that both Ingresses and the Gateway API feed.
//!
//! `control` follows the cluster, `plan` turns what it sees into a `table` and into statuses, and `proxy` serves.
//! A LoadBalancer Service leads to the proxies, each of which publishes its own ports in an EndpointSlice.
//!
//! Invariants:
//! - It uses only the public API, and serves on while that is away.
//! - A request is served by the table that it met. A new table closes no connection.
//! - Every instance works out the same statuses, so none has to lead.
//! - A rule that cannot be honoured whole serves nothing, and its object says why.

mod api;
mod control;
mod plan;
mod proxy;
mod table;

use std::net::Ipv4Addr;
use std::process::ExitCode;

use clap::Parser;
use keelson_client::ClientFlags;
use keelson_process::{ServingArgs, TelemetryArgs};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROGRAM: &str = "keelson-gateway";
const DEFAULT_PORT: u16 = 10260;

/// Serves Ingresses and Gateways on this node
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Args {
    #[command(flatten)]
    client: ClientFlags,
    /// The name of the Node that this runs on
    #[arg(long, value_name = "NAME")]
    node_name: String,
    /// That node's address, where the proxy listens
    #[arg(long, value_name = "IP")]
    node_ip: Ipv4Addr,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    keelson_process::run(PROGRAM, &args.telemetry, async |process| {
        let (client, listener) = (args.client.client(PROGRAM)?, args.serving.bind(DEFAULT_PORT).await?);
        tokio::select! {
            () = listener.serve(process.routes(), process.shutdown()) => Ok(()),
            outcome = control::run(&process, client, &args.node_name, args.node_ip) => outcome,
        }
    })
}
