//! One term as leader: feeds an engine from the caches, and carries out what it decides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::core::{Node, Pod, PodCondition};
use keelson_api::{Message, Resource, Time};
use keelson_client::{Cache, Change, Error, Key, Patch, Query, Queue, ResultExt, Subscription};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::{JoinSet, coop};
use tracing::Instrument;

use crate::metrics::Metrics;
use crate::{Context, Decision, Engine, PodInfo, Profile, Refusal, Reservation, cluster};

/// With this many pods placed and not yet bound, placing pauses.
const MAX_BINDING_CYCLES: usize = 1024;
const STATUS_WORKERS: usize = 4;

/// What outlives a term, so that a standby is ready to lead.
pub struct Scheduler {
    context: Context,
    profile: Arc<Profile>,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    metrics: Metrics,
}

struct Term {
    scheduler: Arc<Scheduler>,
    engine: Mutex<Engine>,
    changed: Notify,
    verdicts: Mutex<HashMap<Key, Verdict>>,
    unreported: Queue<Key>,
}

/// A `PodScheduled` condition that is still to be written.
#[derive(Clone, PartialEq)]
struct Verdict {
    pod_uid: String,
    condition: PodCondition,
}

impl Scheduler {
    pub fn new(context: Context, profile: Profile, metrics: Metrics) -> Arc<Self> {
        let unfinished = Query::all().field_not("status.phase", "Succeeded").field_not("status.phase", "Failed");
        let nodes = Cache::start_trimmed(context.client.api(), Query::all(), cluster::trim_node);
        let pods = Cache::start_trimmed(context.client.api(), unfinished, cluster::pod::trim);
        Arc::new(Self { context, profile: Arc::new(profile), nodes, pods, metrics })
    }

    pub async fn synced(&self) {
        tokio::join!(self.nodes.synced(), self.pods.synced());
    }

    /// Schedules until it is dropped.
    pub async fn lead(self: Arc<Self>) {
        // The last leader's bindings must count, or we would hand out their room again.
        tokio::join!(self.nodes.catch_up(), self.pods.catch_up());
        let term = Arc::new(Term {
            engine: Mutex::new(Engine::new(self.profile.clone())),
            scheduler: self,
            changed: Notify::new(),
            verdicts: Mutex::default(),
            unreported: Queue::new(),
        });
        let _subscriptions = term.subscribe();
        tokio::join!(term.place_pods(), term.unreported.work(STATUS_WORKERS, |key| term.report(key)));
    }
}

impl Term {
    fn subscribe(self: &Arc<Self>) -> [Subscription; 2] {
        let (for_nodes, for_pods) = (self.clone(), self.clone());
        let nodes = self.scheduler.nodes.subscribe(move |change| {
            for_nodes.edit(|engine| match change {
                Change::Added(new) | Change::Modified { new, .. } => engine.apply_node(new),
                Change::Deleted(old) => engine.remove_node(old),
            });
        });
        let pods = self.scheduler.pods.subscribe(move |change| {
            for_pods.edit(|engine| match change {
                Change::Added(new) | Change::Modified { new, .. } => engine.apply_pod(new),
                Change::Deleted(old) => engine.remove_pod(old),
            });
        });
        [nodes, pods]
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Engine) -> T) -> T {
        let outcome = edit(&mut self.engine.lock());
        self.changed.notify_one();
        outcome
    }

    async fn place_pods(self: &Arc<Self>) {
        let mut bindings = JoinSet::new();
        loop {
            // A long queue must leave time to renew the Lease.
            coop::consume_budget().await;
            while bindings.try_join_next().is_some() {}
            if bindings.len() >= MAX_BINDING_CYCLES {
                bindings.join_next().await;
            }
            let (decision, due) = {
                let mut engine = self.engine.lock();
                let decision = tracing::debug_span!("schedule").in_scope(|| engine.decide(Instant::now()));
                self.scheduler.metrics.set_pending(engine.pending());
                (decision, engine.next_due())
            };
            match (decision, due) {
                (Some(Decision::Place { pod, node }), _) => {
                    let span = tracing::debug_span!("bind", pod = pod.pod.metadata.name, node);
                    self.verdicts.lock().remove(&Key::of(&*pod.pod));
                    let reservation = Reservation::take(&self.scheduler.profile, &pod, &node);
                    bindings.spawn(self.clone().bind(pod, node, reservation).instrument(span));
                }
                (Some(Decision::Unschedulable { pod, diagnosis }), _) => {
                    self.scheduler.metrics.unschedulable.inc();
                    self.explain(&pod.pod, "Unschedulable", diagnosis.to_string());
                }
                (None, Some(due)) => _ = tokio::time::timeout_at(due.into(), self.changed.notified()).await,
                (None, None) => self.changed.notified().await,
            }
        }
    }

    async fn bind(self: Arc<Self>, info: Arc<PodInfo>, node: String, reservation: Result<Reservation, Refusal>) {
        let Scheduler { context, pods, metrics, .. } = &*self.scheduler;
        let pod = &*info.pod;
        let Err(error) = async { reservation?.bind().await }.await else {
            metrics.scheduled.inc();
            let message = format!("Successfully assigned {} to {node}", Key::of(pod));
            return context.recorder.normal(pod.object_reference(), "Scheduled", message);
        };
        // The pod keeps its room until we know that it is not there.
        if error.downcast_ref().is_some_and(Error::may_have_applied) {
            pods.catch_up().await;
        }
        metrics.failed.inc();
        if self.edit(|engine| engine.not_bound(&info, Instant::now())) {
            let reason = if error.is::<Refusal>() { "Unschedulable" } else { "SchedulerError" };
            self.explain(pod, reason, format!("cannot bind the pod to {node}: {error:#}"));
        }
    }

    fn explain(&self, pod: &Pod, reason: &str, message: String) {
        self.scheduler.context.recorder.warning(pod.object_reference(), "FailedScheduling", &message);
        let condition = PodCondition {
            r#type: "PodScheduled".to_owned(),
            status: "False".to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: pod.metadata.generation,
            ..PodCondition::default()
        };
        self.verdicts.lock().insert(Key::of(pod), Verdict { pod_uid: pod.metadata.uid.clone(), condition });
        self.unreported.add(Key::of(pod));
    }

    async fn report(&self, key: Key) -> Result<Option<Duration>, Error> {
        let Some(verdict) = self.verdicts.lock().get(&key).cloned() else { return Ok(None) };
        let Scheduler { context, pods, .. } = &*self.scheduler;
        if let Some(pod) = pods.get(&key)
            && pod.metadata.uid == verdict.pod_uid
            && pod.spec.node_name.is_empty()
        {
            let mut status = pod.status.clone();
            if status.set_condition(verdict.condition.clone(), Time::now()) {
                // With the version as a condition, this cannot land on a pod that has been bound since.
                let patch = Patch::Strategic(json!({
                    "metadata": {"resourceVersion": pod.metadata.resource_version},
                    "status": {"conditions": [status.condition("PodScheduled").map(Message::to_value)]},
                }));
                context.client.api::<Pod>().patch_status(&key, &patch).await.optional()?;
            }
        }
        let mut verdicts = self.verdicts.lock();
        if verdicts.get(&key) == Some(&verdict) {
            verdicts.remove(&key);
        }
        Ok(None)
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.scheduler.metrics.set_pending([0; 3]);
    }
}
