//! The pods' network: a bridge on each node, a route to each other node, masquerading on the way out, Services
//! and their names.

mod bridge;
mod masquerade;
mod names;
mod proxy;
mod routes;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use keelson_api::core::Node;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::agent::{Agent, RETRY, Set};
use crate::options::NetworkPart;

/// Puts back what someone else has removed, as a firewall's reload does.
const REPAIR_PERIOD: Duration = Duration::from_secs(60);
const TOOL_LIMIT: Duration = Duration::from_secs(30);

pub async fn maintain(agent: &Agent) {
    let routes = async {
        if is_ours(agent, NetworkPart::Routes) {
            routes::maintain(agent).await;
        }
    };
    let endpoints = OnceCell::new();
    let services = async {
        if !is_ours(agent, NetworkPart::Services) {
            return proxy::withdraw().await;
        }
        proxy::maintain(agent, endpoints.get_or_init(|| proxy::follow(agent)).await).await
    };
    let names = async {
        if agent.cluster_dns.servers.contains(&agent.options.node_ip.into()) {
            names::serve(agent, endpoints.get_or_init(|| proxy::follow(agent)).await).await;
        }
    };
    tokio::join!(routes, services, names, maintain_own_range(agent));
}

async fn maintain_own_range(agent: &Agent) {
    let key = agent.node_key();
    let mut failures = 0_u32;
    loop {
        let range = agent.node().as_deref().and_then(pod_range);
        failures = if configure(agent).await { 0 } else { failures.saturating_add(1) };
        tokio::select! {
            () = agent.nodes.until(&key, |node| node.and_then(pod_range) != range) => {}
            () = sleep(if failures == 0 { REPAIR_PERIOD } else { RETRY.after(failures) }) => {}
        }
    }
}

/// Sets up this node's own pods' network, and says whether that worked. The node's Ready condition tells why not.
pub async fn configure(agent: &Agent) -> bool {
    let outcome = try_configure(agent).await.map_err(|error| format!("{error:#}"));
    agent.network_configured.set(outcome.clone());
    outcome.is_ok()
}

async fn try_configure(agent: &Agent) -> Result<()> {
    let (options, cni, masquerade) =
        (&agent.options, is_ours(agent, NetworkPart::Cni), is_ours(agent, NetworkPart::Masquerade));
    if !cni && !masquerade {
        return Ok(());
    }
    let range = agent.node().as_deref().and_then(pod_range).context("the node has no IPv4 podCIDR yet")?;
    ensure!(
        options.cluster_cidr.contains(&range),
        "the podCIDR {range} is outside --cluster-cidr {}",
        options.cluster_cidr
    );
    if masquerade {
        tool("nft", &["-f", "-"], &masquerade::rules(range, options.cluster_cidr)).await?;
    }
    if cni {
        bridge::configure(&options.cni_conf_dir, range, options.node_ip).await?;
    }
    Ok(())
}

fn is_ours(agent: &Agent, part: NetworkPart) -> bool {
    !agent.options.disable.contains(&part)
}

fn pod_range(node: &Node) -> Option<Ipv4Net> {
    let mut ranges = node.spec.pod_cidrs.iter().chain([&node.spec.pod_cidr]);
    ranges.find_map(|range| range.parse().ok()).map(|range: Ipv4Net| range.trunc())
}

/// Runs `ip` or `nft`, and returns what it printed.
async fn tool(program: &str, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("run {program} (Debian: iproute2 and nftables)"))?;
    let mut stdin = child.stdin.take().context("no pipe")?;
    // A tool that stops reading says why in its exit.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let finished = timeout(TOOL_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 });
    let output = finished.await.with_context(|| format!("{program} hangs"))??;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
