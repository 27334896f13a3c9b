//! The node agent: it registers a node, runs its pods over CRI, connects them, and serves their logs.
//!
//! Each pod has a worker, which observes the runtime, asks a pure function for the next actions and starts them.
//!
//! Invariants:
//! - The runtime is the truth. On disk the agent notes only what CSI drivers hold, and stopping it stops no container.
//! - No pod waits for another, and no running pod waits for the API server.
//! - Nothing is removed for being absent from the API until the node's pods have been listed.
//! - A pod's folder is deleted only when nothing is mounted in it.
//! - A field of a pod is honoured, or `pod::unsupported` tells the user.

mod agent;
mod cgroup;
mod clean_up;
mod config;
mod csi;
mod folders;
mod images;
mod logs;
mod network;
mod node;
mod options;
mod pod;
mod pressure;
mod roster;
mod runtime;
mod server;
mod services;
mod sources;
mod static_pods;
mod statuses;
#[cfg(test)]
mod testing;
mod usage;
mod volume;

use anyhow::Result;
use keelson_process::Process;
pub use options::Options;

use crate::agent::{Agent, persist};
use crate::static_pods::Manifests;

pub const PROGRAM: &str = "keelson-nodeagent";
const DEFAULT_PORT: u16 = 10250;

/// Runs until the process is told to stop.
pub async fn run(options: Options, process: Process) -> Result<()> {
    if options.clean_up {
        return clean_up::clean_up(&options).await;
    }
    let listener = options.serving.bind(DEFAULT_PORT).await?;
    let agent = Agent::new(options, listener.address().port(), &process)?;
    let routes = server::routes(agent.clone()).merge(process.routes());
    let work = async {
        agent.meet_runtime().await?;
        let mut manifests = Manifests::default();
        manifests.load(&agent).await;
        tokio::join!(
            pod::manage(&agent),
            manifests.follow(&agent),
            pressure::guard(&agent),
            logs::rotate(&agent),
            persist("watch for CSI drivers", || csi::follow(&agent)),
            join_cluster(&agent, &process),
        );
        Ok(())
    };
    let serve = async {
        listener.serve(routes, process.shutdown()).await;
        agent.runtime.finish_starts().await
    };
    tokio::select! {
        outcome = work => outcome,
        _no_more_starts = serve => Ok(()),
    }
}

/// All that needs the API server.
async fn join_cluster(agent: &Agent, process: &Process) {
    node::register(agent).await;
    process.set_ready(true);
    // So that a node which was ready before the agent restarted does not flicker.
    network::configure(agent).await;
    tokio::join!(
        node::renew_lease(agent),
        node::report_status(agent),
        network::maintain(agent),
        agent.services.follow(&agent.client),
        static_pods::mirror::maintain(agent),
        images::collect(agent),
        csi::announce(agent),
    );
}
