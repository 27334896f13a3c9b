//! The Node object and its Lease.

mod machine;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keelson_api::coordination::Lease;
use keelson_api::core::Node;
use keelson_api::meta::{ObjectMeta, OwnerReference};
use keelson_api::{MicroTime, Resource, Time};
use keelson_client::{Api, Change, Key, Patch, ResultExt};
pub use machine::{Disk, Machine};
use serde_json::json;
use status::Report;
pub use status::is_ready;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::agent::{Agent, RETRY, Set, pause, persist};

const LEASE_NAMESPACE: &str = "kube-node-lease";
const CHECK_PERIOD: Duration = Duration::from_secs(10);
const CHECK_LIMIT: Duration = Duration::from_secs(10);

/// Creates the Node, or takes up the one of our name.
pub async fn register(agent: &Agent) {
    let (api, key) = (agent.client.api::<Node>(), agent.node_key());
    let node = persist("register the node", || async {
        let labels = labels(agent);
        if api.get(&key).await.optional()?.is_some() {
            return Ok(api.patch(&key, &Patch::Merge(json!({"metadata": {"labels": labels}}))).await?);
        }
        let mut node = Node { metadata: ObjectMeta { labels, ..ObjectMeta::named("", &key.name) }, ..Node::default() };
        node.status = status::status(&node.status, &Report::gather(agent, CHECK_LIMIT).await, Time::now());
        Ok(api.create(&node).await?)
    })
    .await;
    agent.nodes.until(&key, |cached| cached.is_some()).await;
    agent.registered.cancel();
    agent.events.normal(node.object_reference(), "Starting", "Starting the node agent");
    tracing::info!(node = key.name, "registered");
}

fn labels(agent: &Agent) -> BTreeMap<String, String> {
    let name = &agent.options.node_name;
    // A label's value is shorter than a name may be.
    let hostname = name[..name.len().min(63)].trim_end_matches(['-', '.']);
    let usual = [("hostname", hostname), ("os", "linux"), ("arch", &agent.machine.info.architecture)];
    let usual = usual.map(|(key, value)| (format!("kubernetes.io/{key}"), value.to_owned()));
    usual.into_iter().chain(agent.options.node_labels.iter().cloned()).collect()
}

pub async fn report_status(agent: &Agent) {
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let _subscription = agent.nodes.subscribe(move |change| match change {
        Change::Deleted(_) => tracing::warn!("the Node has been deleted; restart the agent to register it again"),
        _ => notify.notify_one(),
    });
    let (mut configured, mut pressure) = (agent.network_configured.subscribe(), agent.pressure.subscribe());
    let mut volumes = agent.csi.ledger.in_use();
    let (mut failures, mut unready_checks) = (0, 0_u32);
    loop {
        let report = Report::gather(agent, CHECK_LIMIT).await;
        agent.network_ready.set(report.is_ready());
        match write_status(agent, &report).await {
            Ok(()) => failures = 0,
            Err(error) => {
                pause("report the node's status", &error, &mut failures).await;
                continue;
            }
        }
        unready_checks = if report.is_ready() { 0 } else { unready_checks.saturating_add(1) };
        tokio::select! {
            () = changed.notified() => {}
            _ = pressure.changed() => {}
            _ = volumes.changed() => {}
            _ = configured.changed() => unready_checks = 0,
            () = sleep(if report.is_ready() { CHECK_PERIOD } else { RETRY.after(unready_checks) }) => {}
        }
    }
}

/// Only a change is written: the Lease is the sign of life.
async fn write_status(agent: &Agent, report: &Report) -> Result<()> {
    let Some(stored) = agent.node() else { return Ok(()) };
    let now = Time::now();
    let mut status = status::status(&stored.status, report, now);
    if status == stored.status {
        return Ok(());
    }
    status::beat(&mut status, now);
    let node = Node { status, ..Node::clone(&stored) };
    agent.nodes.settle(agent.client.api().update_status(&node).await).await?;
    if status::is_ready(&node.status) != status::is_ready(&stored.status) {
        let reason = if report.is_ready() { "NodeReady" } else { "NodeNotReady" };
        tracing::info!(problem = report.problem, "{reason}");
        let message = format!("Node {} status is now: {reason}", node.metadata.name);
        agent.events.normal(node.object_reference(), reason, message);
    }
    Ok(())
}

pub async fn renew_lease(agent: &Agent) {
    let period = Duration::from_secs(agent.options.node_lease_duration_seconds.into()) / 4;
    // A server that hangs must leave time to try another.
    let api = agent.client.api::<Lease>().with_timeout(period.max(Duration::from_secs(1)));
    let (mut held, mut failures) = (None, 0);
    loop {
        let next = Instant::now() + period;
        if let Some(node) = agent.node() {
            match renew(agent, &api, &node, held.take()).await {
                Ok(lease) => (held, failures) = (Some(lease), 0),
                Err(error) => {
                    // After an outage there is little time to spare, so the pause does not grow far.
                    _ = timeout(period / 4, pause("renew the node's Lease", &error, &mut failures)).await;
                    continue;
                }
            }
        }
        sleep_until(next).await;
    }
}

async fn renew(agent: &Agent, api: &Api<Lease>, node: &Node, held: Option<Lease>) -> Result<Lease> {
    let key = Key::new(LEASE_NAMESPACE, &node.metadata.name);
    let stored = if held.is_some() { held } else { api.get(&key).await.optional()? };
    let exists = stored.is_some();
    let mut lease =
        stored.unwrap_or_else(|| Lease { metadata: ObjectMeta::named(&key.namespace, &key.name), ..Lease::default() });
    lease.metadata.managed_fields.clear();
    let owner = OwnerReference { controller: None, block_owner_deletion: None, ..node.controller_reference() };
    lease.metadata.owner_references = vec![owner];
    lease.spec.holder_identity = Some(key.name);
    lease.spec.lease_duration_seconds = Some(agent.options.node_lease_duration_seconds.into());
    lease.spec.renew_time = Some(MicroTime::now());
    Ok(if exists { api.update(&lease).await? } else { api.create(&lease).await? })
}
