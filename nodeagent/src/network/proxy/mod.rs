//! Carries Services' traffic: objects become `ports`, ports become `rules`, and the kernel gets each `change` to those.
//!
//! Nothing is written until both kinds have been listed, so the rules of an earlier agent work on until then.

mod change;
mod conntrack;
mod flows;
mod ports;
mod rules;

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keelson_api::core::Service;
use keelson_api::discovery::EndpointSlice;
use keelson_api::{Message, Object, Resource};
use keelson_client::{Cache, Query, Subscription};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub use self::ports::SERVICE_LABEL;

use self::change::TABLE;
use self::flows::Destinations;
use self::rules::{Rules, Site};
use super::{REPAIR_PERIOD, tool};
use crate::agent::{Agent, RETRY, blocking};
use crate::services::await_access;

/// Changes that come closer together than this share the next write.
const WRITE_SPACING: Duration = Duration::from_millis(100);
const BRIDGE_FILTERING: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// What the kernel has from us.
#[derive(Default)]
struct Installed {
    /// `None` when that is not known for sure.
    rules: Option<Rules>,
    destinations: Destinations,
}

pub struct Endpoints {
    pub services: Cache<Service>,
    pub slices: Cache<EndpointSlice>,
}

/// Returns once both kinds have been listed.
pub async fn follow(agent: &Agent) -> Endpoints {
    let services = agent.services.cache().await;
    let api = agent.network_client.api::<EndpointSlice>();
    await_access(&api, |error| complain(agent, &format!("the agent cannot list EndpointSlices: {error}"))).await;
    let slices = Cache::start_trimmed(api, Query::all(), ports::trim);
    slices.synced().await;
    Endpoints { services, slices }
}

pub async fn maintain(agent: &Agent, Endpoints { services, slices }: &Endpoints) {
    let changed = Arc::new(Notify::new());
    let _subscriptions = [announce(services, &changed), announce(slices, &changed)];

    let (mut installed, mut failures) = (Installed::default(), 0_u32);
    loop {
        let ports = ports::of(&services.all(), &slices.all(), &agent.options.node_name);
        if let Err(error) = installed.update(agent, &ports).await {
            failures = failures.saturating_add(1);
            if failures > 1 && failures.is_power_of_two() {
                complain(agent, &format!("{error:#}"));
            }
            sleep(RETRY.after(failures)).await;
            continue;
        }
        failures = 0;
        sleep(WRITE_SPACING).await;
        while timeout(REPAIR_PERIOD, changed.notified()).await.is_err() {
            if !names("chain").await.is_ok_and(|chains| chains.contains(rules::DISPATCH)) {
                installed.rules = None;
                break;
            }
        }
    }
}

/// Rules that nobody keeps current would take traffic from whatever has replaced them.
pub async fn withdraw() {
    if let Err(error) = tool("nft", &["-f", "-"], &format!("add table ip {TABLE}\ndelete table ip {TABLE}\n")).await {
        tracing::debug!("cannot remove the rules for Services: {error:#}");
    }
}

fn announce<K: Object + Message>(cache: &Cache<K>, changed: &Arc<Notify>) -> Subscription {
    let changed = changed.clone();
    cache.subscribe(move |_| changed.notify_one())
}

fn complain(agent: &Agent, why: &str) {
    let message = format!("Cannot carry Services' traffic: {why}");
    tracing::warn!("{message}");
    if let Some(node) = agent.node() {
        agent.events.warning(node.object_reference(), "FailedToProxyServices", message);
    }
}

impl Installed {
    async fn update(&mut self, agent: &Agent, ports: &[ports::Port]) -> Result<()> {
        let site = Site { pods: agent.options.cluster_cidr.trunc(), filters_bridges: filter_bridges() };
        let present = match self.rules.take() {
            Some(rules) => rules,
            None => change::unknown(names("chain").await?, names("set").await?),
        };
        let (script, rules) = change::between(&present, Rules::new(ports, &site));
        if !script.is_empty() {
            tool("nft", &["-f", "-"], &script).await?;
        }
        self.rules = Some(rules);

        // Only now, or the next packet of a flow would be sent the old way again.
        let destinations = flows::destinations(ports);
        let (changes, node) = (flows::changes(&self.destinations, &destinations), agent.options.node_ip);
        if !changes.is_empty() {
            blocking(move || conntrack::forget_udp(|flow| flows::is_stale(flow, &changes, node))).await?;
        }
        self.destinations = destinations;
        Ok(())
    }
}

/// Lets rules see what pods send each other over the bridge. It fails without the module `br_netfilter`.
fn filter_bridges() -> bool {
    fs::read_to_string(BRIDGE_FILTERING)
        .is_ok_and(|value| value.trim() == "1" || fs::write(BRIDGE_FILTERING, "1").is_ok())
}

/// Those of each `chain` or each `set` in our table.
async fn names(kind: &str) -> Result<BTreeSet<String>> {
    let listing = tool("nft", &["--json", "--terse", "list", &format!("{kind}s"), "ip"], "").await?;
    let listing: Value = serde_json::from_slice(&listing)?;
    let all = listing["nftables"].as_array().into_iter().flatten().map(|entry| &entry[kind]);
    Ok(all.filter(|it| it["table"] == TABLE).filter_map(|it| it["name"].as_str().map(String::from)).collect())
}
