//! The pods' network: a bridge on each node, a route to each other node, masquerading on the way out, Services with
//! their names and load balancers, and NetworkPolicy.

mod balancers;
mod bridge;
mod link;
mod masquerade;
mod names;
mod netlink;
mod nft;
pub mod policy;
mod proxy;
mod routes;

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use keelson_api::core::{Node, NodeStatus};
use keelson_api::{Message, Object};
use keelson_client::{Cache, Change, Query, Subscription};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

use self::nft::Table;
use self::proxy::Endpoints;
use crate::agent::{Agent, RETRY, Set};
use crate::options::NetworkPart;

/// Puts back what someone else has removed, if nothing has told of it sooner.
const REPAIR_PERIOD: Duration = Duration::from_secs(60);
/// Changes that come closer together than this share the next write to a table.
const WRITE_SPACING: Duration = Duration::from_millis(100);
const TOOL_LIMIT: Duration = Duration::from_secs(30);
const FIRST_LIST_LIMIT: Duration = Duration::from_secs(30);
/// Marks our routes in the kernel. No routing daemon is known to use it.
const PROTOCOL: &str = "107";

pub async fn maintain(agent: &Agent) {
    let (nodes, endpoints) = (LazyLock::new(|| follow_nodes(agent)), OnceCell::new());
    let endpoints = || endpoints.get_or_init(|| Endpoints::follow(agent));
    let routes = async {
        if is_ours(agent, NetworkPart::Routes) {
            while timeout(FIRST_LIST_LIMIT, nodes.synced()).await.is_err() {
                complain(
                    agent,
                    routes::REASON,
                    "Cannot route to other nodes' pods: the agent cannot list Nodes; its log says why",
                );
            }
            routes::maintain(agent, &nodes).await;
        }
    };
    let services = async {
        if is_ours(agent, NetworkPart::Services) {
            proxy::maintain(agent, endpoints().await).await
        } else if let Err(error) = proxy::withdraw().await {
            tracing::debug!("cannot remove the rules for Services: {error:#}");
        }
    };
    let balancers = async {
        let takes_part = is_ours(agent, NetworkPart::LoadBalancers);
        balancers::volunteer(agent, takes_part).await;
        if takes_part {
            nodes.synced().await;
            balancers::maintain(agent, &nodes, endpoints().await).await;
        }
    };
    let names = async {
        if names::is_served(agent) {
            names::serve(agent, &nodes, endpoints().await).await;
        }
    };
    tokio::join!(routes, services, balancers, names, policy::maintain(agent), maintain_own_range(agent));
}

/// Removes the rules, routes and links of every part.
pub async fn withdraw(cni_folder: &Path) -> Result<()> {
    crate::folders::remove(&cni_folder.join(bridge::FILE))?;
    proxy::withdraw().await?;
    tokio::try_join!(async { masquerade::table().write().await }, async { policy::table().write().await })?;
    tool("ip", &["route", "flush", "table", "all", "proto", PROTOCOL], "").await?;
    for link in ["cni0", routes::TUNNEL] {
        if nix::net::if_::if_nametoindex(link).is_ok() {
            tool("ip", &["link", "delete", link], "").await?;
        }
    }
    Ok(())
}

fn follow_nodes(agent: &Agent) -> Cache<Node> {
    Cache::start_trimmed(agent.network_client.api(), Query::all(), |node: &mut Node| {
        let NodeStatus { addresses, mut conditions, .. } = std::mem::take(&mut node.status);
        conditions.retain(|condition| condition.r#type == "Ready");
        (node.status.addresses, node.status.conditions) = (addresses, conditions);
    })
}

async fn maintain_own_range(agent: &Agent) {
    let (key, mut table, mut failures) = (agent.node_key(), masquerade::table(), 0_u32);
    loop {
        let range = agent.node().as_deref().and_then(pod_range);
        failures = if configure_with(agent, &mut table).await { 0 } else { failures.saturating_add(1) };
        tokio::select! {
            () = agent.nodes.until(&key, |node| node.and_then(pod_range) != range) => {}
            () = table.disturbed() => {}
            () = sleep(if failures == 0 { REPAIR_PERIOD } else { RETRY.after(failures) }) => {}
        }
    }
}

/// Sets up this node's own pods' network. The Node's Ready condition tells if that fails.
pub async fn configure(agent: &Agent) {
    configure_with(agent, &mut masquerade::table()).await;
}

async fn configure_with(agent: &Agent, table: &mut Table<()>) -> bool {
    let outcome = try_configure(agent, table).await.map_err(|error| format!("{error:#}"));
    agent.network_configured.set(outcome.clone());
    outcome.is_ok()
}

async fn try_configure(agent: &Agent, table: &mut Table<()>) -> Result<()> {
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
        table.wanted.put(&(), masquerade::rules(range, options.cluster_cidr));
        table.write().await?;
    }
    if cni {
        bridge::configure(&options.cni_conf_dir, range, options.node_ip).await?;
    }
    Ok(())
}

/// Wakes one loop.
#[derive(Clone, Default)]
struct Changed(Arc<Notify>);

impl Changed {
    /// Whenever `view` gives something else for an object than before. One that does not exist gives `None`.
    fn on<K: Object + Message, T: PartialEq>(
        &self,
        cache: &Cache<K>,
        view: impl Fn(&K) -> Option<T> + Send + 'static,
    ) -> Subscription {
        let changed = self.clone();
        cache.subscribe(move |change| {
            let differs = match change {
                Change::Modified { old, new } => view(old) != view(new),
                Change::Added(only) | Change::Deleted(only) => view(only).is_some(),
            };
            if differs {
                changed.notify();
            }
        })
    }

    fn notify(&self) {
        self.0.notify_one();
    }

    async fn wait(&self) {
        self.0.notified().await;
    }
}

fn complain(agent: &Agent, reason: &str, message: &str) {
    tracing::warn!("{message}");
    agent.warn(reason, message);
}

/// Lets rules see what pods send each other over the bridge. It fails without the module `br_netfilter`.
fn filter_bridges() -> bool {
    ["iptables", "ip6tables"].map(|family| format!("/proc/sys/net/bridge/bridge-nf-call-{family}")).iter().all(
        |setting| fs::read_to_string(setting).is_ok_and(|value| value.trim() == "1" || fs::write(setting, "1").is_ok()),
    )
}

fn is_ours(agent: &Agent, part: NetworkPart) -> bool {
    !agent.options.disable.contains(&part)
}

fn pod_range(node: &Node) -> Option<Ipv4Net> {
    let mut ranges = node.spec.pod_cidrs.iter().chain([&node.spec.pod_cidr]);
    ranges.find_map(|range| range.parse().ok()).map(|range: Ipv4Net| range.trunc())
}

/// Runs `ip`, `bridge` or `nft`, and returns what it printed.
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
