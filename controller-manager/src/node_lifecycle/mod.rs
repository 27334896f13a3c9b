//! Notices lost nodes: marks them unknown, their pods unready, and sets the `NoExecute` taints that move those pods.

mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use keelson_api::coordination::Lease;
use keelson_api::core::{Node, Pod, PodCondition};
use keelson_api::{Resource, Time};
use keelson_client::{Cache, Change, Client, Index, Key, Query, Queue, Recorder, Result, ResultExt, Subscription};
use keelson_process::Process;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use self::plan::{Action, Observed, Plan, Readiness, allowance, readiness};
use crate::controller::{Context, Controller, Outcome};
use crate::node_taints::write_taints;
use crate::pods::setting;

const LEASES: &str = "kube-node-lease";
/// The brake looks at all nodes together, so there is one key.
const ALL: &str = "nodes";
/// A look at the nodes that comes this much too late shows an outage: of this process, the API or the store.
const MAX_LATENESS: Duration = Duration::from_millis(1500);
/// Not the queue's backoff: one node that cannot be written must not keep us from watching the others.
const RETRY_AFTER: Duration = Duration::from_millis(500);
const MAX_WRITES: usize = 16;

/// All times are of our own clock.
struct Timers {
    /// Each node's last sign of life.
    heard: HashMap<String, Instant>,
    /// The start of this term, or the end of our last outage.
    watching_since: Instant,
    /// The same, or the brake's release.
    calm_since: Instant,
    is_braked: bool,
    next_look: Option<Instant>,
}

impl Timers {
    fn new(now: Instant) -> Self {
        Self { heard: HashMap::new(), watching_since: now, calm_since: now, is_braked: false, next_look: None }
    }

    fn hear(&mut self, node: &str) {
        if let Some(heard) = self.heard.get_mut(node) {
            *heard = Instant::now();
        }
    }
}

pub struct NodeLifecycle {
    nodes: Cache<Node>,
    leases: Cache<Lease>,
    pods: Cache<Pod>,
    pods_by_node: Index<Pod>,
    timers: Arc<Mutex<Timers>>,
    client: Client,
    recorder: Recorder,
    brake: Gauge,
}

impl Controller for NodeLifecycle {
    type Key = &'static str;

    const NAME: &'static str = "node-lifecycle";

    fn subscribe(&self, queue: &Queue<Self::Key>) -> Vec<Subscription> {
        *self.timers.lock() = Timers::new(Instant::now());
        let (timers, wake) = (self.timers.clone(), queue.clone());
        let on_node = move |change: &Change<Node>| {
            match change {
                Change::Added(node) => _ = timers.lock().heard.insert(node.metadata.name.clone(), Instant::now()),
                Change::Deleted(node) => _ = timers.lock().heard.remove(&node.metadata.name),
                Change::Modified { old, new } => {
                    if heartbeat(old) != heartbeat(new) && readiness(new) != Readiness::Unknown {
                        timers.lock().hear(&new.metadata.name);
                    }
                    if basis(old) == basis(new) {
                        return;
                    }
                }
            }
            wake.add(ALL);
        };
        let (timers, wake) = (self.timers.clone(), queue.clone());
        let on_lease = move |change: &Change<Lease>| {
            let (old, new) = match change {
                Change::Added(new) => (None, new),
                Change::Modified { old, new } => (Some(&old.spec), new),
                Change::Deleted(_) => return wake.add(ALL),
            };
            if old.is_none_or(|old| old.renew_time != new.spec.renew_time) {
                timers.lock().hear(&new.metadata.name);
            }
            // A renewal only puts things off, so the next look will do.
            if old.is_none_or(|old| old.lease_duration_seconds != new.spec.lease_duration_seconds) {
                wake.add(ALL);
            }
        };
        let nodes = self.nodes.clone();
        let if_misleading = move |pod: &Pod| {
            let node = pod.is_ready().then(|| nodes.get(&Key::cluster(&pod.spec.node_name)))??;
            (readiness(&node) == Readiness::Unknown).then_some(ALL)
        };
        vec![self.nodes.subscribe(on_node), self.leases.subscribe(on_lease), self.pods.feed(queue, if_misleading)]
    }

    /// A standby shows no brake.
    async fn follow(&self, _: &Queue<Self::Key>) {
        let _release = Release(&self.brake);
        std::future::pending().await
    }

    async fn reconcile(&self, _: &Self::Key) -> Outcome {
        let due = self.timers.lock().next_look.unwrap_or_else(Instant::now).min(Instant::now());
        // Silence counts only while a consistent read shows that a renewal could have been stored, and seen.
        if self.observe(Instant::now()).iter().any(Observed::is_overdue) {
            self.leases.catch_up().await;
        }
        let now = Instant::now();
        let Plan { actions, again, .. } = self.decide(now, now - due > MAX_LATENESS);
        let outcomes = stream::iter(actions).map(|(node, action)| self.execute(node, action));
        let all_done = outcomes.buffer_unordered(MAX_WRITES).fold(true, async |all, done| all && done).await;
        let again = again.into_iter().chain((!all_done).then_some(RETRY_AFTER)).min();
        let next_look = again.map(|again| now + again);
        self.timers.lock().next_look = next_look;
        Ok(next_look.map(|next| next.saturating_duration_since(Instant::now())))
    }
}

struct Release<'a>(&'a Gauge);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

fn heartbeat(node: &Node) -> Option<Time> {
    node.status.conditions.iter().find(|found| found.r#type == "Ready")?.last_heartbeat_time
}

/// All that a plan reads of a node.
fn basis(node: &Node) -> impl PartialEq {
    (readiness(node), &node.spec.taints, &node.metadata.labels, &node.status.node_info.kubelet_version)
}

impl NodeLifecycle {
    pub fn new(context: &Context, process: &Process) -> Self {
        let client = context.acting_as("node-controller");
        Self {
            nodes: context.caches.of(),
            leases: Cache::start(context.client.api(), Query::namespace(LEASES)),
            pods: context.caches.of(),
            pods_by_node: context.pods_by_node(),
            timers: Arc::new(Mutex::new(Timers::new(Instant::now()))),
            recorder: Recorder::new(&client, "node-controller", ""),
            client,
            brake: process.register(
                "keelson_eviction_brake",
                "Whether most nodes are not ready, so that no pod is evicted",
                Gauge::default(),
            ),
        }
    }

    fn observe(&self, now: Instant) -> Vec<Observed> {
        let observe = |node: Arc<Node>| {
            let (lease, timers) = (self.leases.get(&Key::new(LEASES, &node.metadata.name)), self.timers.lock());
            let heard = timers.heard.get(&node.metadata.name).map_or(now, |heard| timers.watching_since.max(*heard));
            Observed { allowed: allowance(&node, lease.as_deref()), silent: now - heard, node }
        };
        self.nodes.all().into_iter().map(observe).collect()
    }

    fn decide(&self, now: Instant, after_outage: bool) -> Plan {
        let (calm, was_braked) = {
            let mut timers = self.timers.lock();
            if after_outage {
                tracing::info!("could not watch the nodes for a while, so their timers start again");
                timers.watching_since = now;
            }
            if after_outage || timers.is_braked {
                timers.calm_since = now;
            }
            (now - timers.calm_since, timers.is_braked)
        };
        let plan = plan::plan(&self.observe(now), calm);
        self.timers.lock().is_braked = plan.is_braked;
        self.brake.set(plan.is_braked.into());
        match (was_braked, plan.is_braked) {
            (false, true) => tracing::info!("most nodes are not ready, so no pod is evicted or marked unready"),
            (true, false) => tracing::info!("enough nodes are ready, so pods may be evicted again"),
            _ => {}
        }
        plan
    }

    /// Says whether it succeeded.
    async fn execute(&self, node: Arc<Node>, action: Action) -> bool {
        let outcome = match action {
            Action::MarkUnknown => self.mark_unknown(&node).await,
            Action::Taint(key) => {
                write_taints(&self.nodes, &self.client.api(), &node, &status::taints(&node, key, Time::now())).await
            }
            Action::MarkPodsUnready => self.mark_pods_unready(&node).await,
        };
        let Err(error) = outcome.optional() else { return true };
        if !error.is_conflict() {
            tracing::warn!(node = node.metadata.name, ?action, %error, "will try again");
        }
        false
    }

    async fn mark_unknown(&self, node: &Node) -> Result<()> {
        let mut marked = node.clone();
        marked.status.conditions = status::unknown(node, Time::now());
        self.nodes.settle(self.client.api().update_status(&marked).await).await?;
        tracing::warn!(node = node.metadata.name, "lost a node");
        let message = format!("Node {} has fallen silent, and its status is now unknown", node.metadata.name);
        self.recorder.normal(node.object_reference(), "NodeNotReady", message);
        Ok(())
    }

    /// The agent sets them right when it returns.
    async fn mark_pods_unready(&self, node: &Node) -> Result<()> {
        let ready = self.pods_by_node.get(&node.metadata.name).into_iter().filter(|pod| pod.is_ready());
        let writes = stream::iter(Vec::from_iter(ready)).map(|pod| self.mark_unready(pod));
        writes.buffer_unordered(MAX_WRITES).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn mark_unready(&self, pod: Arc<Pod>) -> Result<()> {
        let message = format!("The node {} has fallen silent", pod.spec.node_name);
        let unready = PodCondition {
            r#type: "Ready".to_owned(),
            status: "False".to_owned(),
            reason: "NodeNotReady".to_owned(),
            message: message.clone(),
            observed_generation: pod.metadata.generation,
            ..PodCondition::default()
        };
        let patched =
            self.client.api::<Pod>().patch_status(&Key::of(&*pod), &setting(&pod, unready, Time::now())).await;
        if self.pods.settle(patched).await.optional()?.is_some() {
            self.recorder.warning(pod.object_reference(), "NodeNotReady", message);
        }
        Ok(())
    }
}
