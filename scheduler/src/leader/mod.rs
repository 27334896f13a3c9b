//! One term as leader: feeds an engine from the caches, and carries out what it decides.

mod verdicts;
mod view;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use keelson_api::core::{Node, Pod, PodCondition};
use keelson_api::{Message, Resource, Time};
use keelson_client::{Backoff, Client, Error, Key, Patch, Recorder, ResultExt, delete_exactly};
use keelson_process::Mark;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinSet, coop};
use tracing::Instrument;

use self::verdicts::Verdicts;
use self::view::View;
use crate::metrics::Metrics;
use crate::{Decision, Engine, Nomination, PodInfo, Profile, Refusal, Reservation};

/// With this many bindings and preemptions under way, placing pauses. Pods that wait for a permit do not count, since
/// they may be waiting for pods that are yet to be placed.
const MAX_UNDER_WAY: usize = 1024;

/// What outlives a term.
pub struct Scheduler {
    client: Client,
    /// Each with the recorder that writes Events in its name.
    profiles: Vec<(Arc<Profile>, Recorder)>,
    backoff: Backoff,
    view: View,
    metrics: Metrics,
}

struct Term {
    scheduler: Arc<Scheduler>,
    engine: Mutex<Engine>,
    changed: Notify,
    verdicts: Verdicts,
    /// The pods that wait for a permit, by UID. Dropping the sender ends the wait.
    waiting: Mutex<HashMap<String, oneshot::Sender<()>>>,
}

impl Scheduler {
    pub fn new(client: Client, profiles: Vec<Arc<Profile>>, backoff: Backoff, metrics: Metrics) -> Arc<Self> {
        let profiles = profiles.into_iter().map(|profile| (profile.clone(), Recorder::new(&client, &profile.name, "")));
        Arc::new(Self { profiles: profiles.collect(), backoff, view: View::new(&client), metrics, client })
    }

    pub async fn synced(&self) {
        self.view.synced().await;
    }

    /// Schedules until it is dropped.
    pub async fn lead(self: Arc<Self>) {
        // The last leader's bindings must count, or we would hand out their room again.
        self.view.catch_up().await;
        let profiles = self.profiles.iter().map(|(profile, _)| profile.clone());
        let term = Arc::new(Term {
            engine: Mutex::new(Engine::with_profiles(profiles, self.backoff)),
            changed: Notify::new(),
            verdicts: Verdicts::new(self.client.api(), self.view.pods.clone()),
            waiting: Mutex::default(),
            scheduler: self.clone(),
        });
        let _subscriptions = self.view.subscribe(&term);
        tokio::join!(term.place_pods(), term.verdicts.write_all());
    }

    fn serving(&self, pod: &Pod) -> &(Arc<Profile>, Recorder) {
        let found = self.profiles.iter().find(|(profile, _)| profile.name == pod.spec.scheduler_name);
        found.expect("the engine decides only on pods with a profile")
    }
}

impl Term {
    fn node_changed(&self, node: &Arc<Node>, exists: bool) {
        self.edit(|engine| if exists { engine.apply_node(node) } else { engine.remove_node(node) });
    }

    fn pod_changed(&self, pod: &Arc<Pod>, exists: bool) {
        self.edit(|engine| if exists { engine.apply_pod(pod) } else { engine.remove_pod(pod) });
        if !exists || pod.metadata.is_deleting() {
            self.waiting.lock().remove(&pod.metadata.uid);
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.engine.lock();
        let before = engine.pending();
        let outcome = edit(&mut engine);
        // Most changes are to pods that have their node, and are not worth waking a thread for.
        if engine.pending() != before {
            self.changed.notify_one();
        }
        outcome
    }

    async fn place_pods(self: &Arc<Self>) {
        let mut tasks = JoinSet::new();
        loop {
            // A long queue must leave time to renew the Lease.
            coop::consume_budget().await;
            while tasks.try_join_next().is_some() {}
            if tasks.len() >= MAX_UNDER_WAY + self.waiting.lock().len() {
                tasks.join_next().await;
            }
            let (decision, due) = {
                let mut engine = self.engine.lock();
                let start = Instant::now();
                let decision = engine.decide(start);
                if decision.is_some() {
                    self.scheduler.metrics.algorithm_seconds.observe(start.elapsed().as_secs_f64());
                }
                self.scheduler.metrics.set_pending(engine.pending());
                (decision, engine.next_due())
            };
            match (decision, due) {
                (Some(Decision::Place { pod, node }), _) => {
                    let span = tracing::debug_span!("bind", pod = pod.pod.metadata.name, node);
                    Mark::follow(&span, &pod.pod.metadata.annotations);
                    self.verdicts.forget(&pod.pod);
                    tasks.spawn(self.clone().bind(pod, node).instrument(span));
                }
                (Some(Decision::Unschedulable { pod, diagnosis }), _) => {
                    let span = tracing::debug_span!("unschedulable", pod = pod.pod.metadata.name, %diagnosis);
                    Mark::follow(&span, &pod.pod.metadata.annotations);
                    span.in_scope(|| self.scheduler.metrics.unschedulable.inc());
                    let nominated = diagnosis.nomination.as_ref().map(|it| it.node.clone()).unwrap_or_default();
                    self.explain(&pod.pod, "Unschedulable", diagnosis.to_string(), nominated);
                    if let Some(nomination) = diagnosis.nomination.filter(|it| !it.victims.is_empty()) {
                        tasks.spawn(self.clone().preempt(pod, nomination));
                    }
                }
                (None, Some(due)) => _ = tokio::time::timeout_at(due.into(), self.changed.notified()).await,
                (None, None) => self.changed.notified().await,
            }
        }
    }

    /// Reserves at once, before the next pod's cycle, and gives the rest of the binding cycle.
    fn bind(self: Arc<Self>, pod: Arc<PodInfo>, node: String) -> impl Future<Output = ()> {
        let reservation = Reservation::take(&self.scheduler.serving(&pod.pod).0, &pod, &node);
        let called_off = reservation.as_ref().is_ok_and(Reservation::waits).then(|| {
            let (sender, receiver) = oneshot::channel();
            self.waiting.lock().insert(pod.uid().to_owned(), sender);
            receiver
        });
        async move {
            let cycle = async {
                let mut reservation = reservation?;
                if let Some(called_off) = called_off {
                    let permit =
                        tokio::select! { permit = reservation.permitted() => permit, _ = called_off => Ok(()) };
                    let is_wanted = self.waiting.lock().remove(pod.uid()).is_some();
                    Refusal::unless(is_wanted, "it was preempted or deleted while it waited")?;
                    permit?;
                }
                reservation.bind().await
            };
            self.conclude(&pod, &node, cycle.await).await;
        }
    }

    async fn conclude(&self, info: &PodInfo, node: &str, outcome: anyhow::Result<()>) {
        let (Scheduler { view, metrics, .. }, pod) = (&*self.scheduler, &*info.pod);
        let Err(error) = outcome else {
            metrics.scheduled.inc();
            let message = format!("Successfully assigned {} to {node}", Key::of(pod));
            return self.scheduler.serving(pod).1.normal(pod.object_reference(), "Scheduled", message);
        };
        // The pod keeps its room until we know that it is not there.
        if error.downcast_ref().is_some_and(Error::may_have_applied) {
            view.pods.catch_up().await;
        }
        metrics.failed.inc();
        if self.edit(|engine| engine.not_bound(info, Instant::now())) {
            let reason = if error.is::<Refusal>() { "Unschedulable" } else { "SchedulerError" };
            self.explain(pod, reason, format!("cannot bind the pod to {node}: {error:#}"), String::new());
        }
    }

    async fn preempt(self: Arc<Self>, pod: Arc<PodInfo>, Nomination { node, victims }: Nomination) {
        self.scheduler.metrics.preemptions.inc();
        if let Err(error) = try_join_all(victims.iter().map(|victim| self.remove(&victim.pod, &pod.pod, &node))).await {
            self.edit(|engine| engine.not_preempted(&pod, Instant::now()));
            self.explain(&pod.pod, "SchedulerError", format!("cannot make room on {node}: {error}"), String::new());
        }
    }

    async fn remove(&self, victim: &Pod, pod: &Pod, node: &str) -> Result<(), Error> {
        // One that only waits for a permit goes back to the queue.
        let was_waiting = self.waiting.lock().remove(&victim.metadata.uid).is_some();
        if victim.metadata.is_deleting() {
            return Ok(());
        }
        if !was_waiting {
            let condition = PodCondition {
                r#type: "DisruptionTarget".to_owned(),
                status: "True".to_owned(),
                reason: "PreemptionByScheduler".to_owned(),
                message: format!("{}: making room for a pod of higher priority", pod.spec.scheduler_name),
                observed_generation: victim.metadata.generation,
                last_transition_time: Some(Time::now()),
                ..PodCondition::default()
            };
            let mark =
                json!({"metadata": {"uid": victim.metadata.uid}, "status": {"conditions": [condition.to_value()]}});
            let (api, key) = (self.scheduler.client.api::<Pod>(), Key::of(victim));
            api.patch_status(&key, &Patch::Strategic(mark)).await.optional()?;
            api.delete(&key, &delete_exactly(&victim.metadata)).await.optional()?;
        }
        let message = format!("Preempted by pod {} on node {node}", pod.metadata.uid);
        self.scheduler.serving(pod).1.normal(victim.object_reference(), "Preempted", message);
        Ok(())
    }

    fn explain(&self, pod: &Pod, reason: &str, message: String, nominated_node: String) {
        self.scheduler.serving(pod).1.warning(pod.object_reference(), "FailedScheduling", &message);
        self.verdicts.set(pod, reason, message, nominated_node);
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.scheduler.metrics.set_pending([0; 3]);
    }
}
