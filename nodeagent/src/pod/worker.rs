//! One pod's loop: observe, report, plan, and start the actions. Whatever takes time runs beside the loop.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use keelson_api::Resource;
use keelson_api::core::{Pod, PodStatus};
use keelson_client::Key;
use keelson_process::Mark;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::execute::Executor;
use super::jobs::{self, Jobs, Outcome};
use super::notices::{self, Notice};
use super::plan::{Action, plan};
use super::probe::Probes;
use super::report::{self, Report};
use super::situation::{Memory, Problem, Situation, Stage, container_named};
use super::status::{self, Host, PULL_ERROR_SHOWN};
use super::termination;
use crate::agent::{Agent, Set, pause};
use crate::roster::{Eviction, Resident};
use crate::runtime::{Observed, State};
use crate::sources::{PodSources, Source};
use crate::volume::{Keeper, VolumeState};

/// What the manager tells a worker.
pub struct Inputs {
    pub pod: watch::Receiver<Arc<Pod>>,
    pub resize_pending: watch::Receiver<Option<Problem>>,
    pub gone: CancellationToken,
    /// Something of the pod has changed in the runtime.
    pub wake: Arc<Notify>,
}

struct Worker {
    agent: Arc<Agent>,
    inputs: Inputs,
    pod: Arc<Pod>,
    observed: Arc<Observed>,
    memory: Memory,
    status: Arc<PodStatus>,
    reports: watch::Sender<Option<Report>>,
    /// Our entry in the roster.
    resident: Resident,
    evictions: watch::Receiver<Option<Eviction>>,
    /// The last version of the pod that has had its warnings.
    warned_of: Option<Arc<Pod>>,
    /// When this agent first saw the pod.
    born: Timestamp,

    jobs: Jobs,
    /// By container id.
    probes: HashMap<String, Probes>,
    sources: Arc<PodSources>,
    volumes: watch::Sender<VolumeState>,
    keeper: TaskTracker,
    stop_keeper: CancellationToken,
}

/// Returns when the pod is gone from the API and nothing of it is left on the node.
pub async fn run(agent: Arc<Agent>, mut inputs: Inputs, verdict: Option<Problem>) {
    let pod = inputs.pod.borrow_and_update().clone();
    let reports = watch::Sender::default();
    let reporter = report::run(agent.clone(), inputs.pod.clone(), reports.subscribe());
    let resident = Resident::default();
    let mut worker = Worker {
        evictions: resident.evictions(),
        resident,
        observed: Arc::default(),
        memory: Memory::default(),
        status: Arc::new(pod.status.clone()),
        reports,
        warned_of: None,
        born: Timestamp::now(),
        jobs: Jobs::default(),
        probes: HashMap::new(),
        sources: Arc::new(agent.sources.for_pod(&pod.metadata.namespace)),
        volumes: watch::Sender::default(),
        keeper: TaskTracker::new(),
        stop_keeper: CancellationToken::new(),
        agent,
        inputs,
        pod,
    };
    if let Some(verdict) = verdict {
        worker.condemn(verdict);
    }
    worker.publish();
    tokio::select! {
        () = worker.work() => {}
        () = reporter => {}
    }
}

impl Worker {
    async fn work(&mut self) {
        let (mut volumes, mut network) = (self.volumes.subscribe(), self.agent.network_ready.subscribe());
        let mut failures = 0;
        while self.memory.stage != Stage::Erased {
            let span =
                tracing::debug_span!("sync", namespace = self.pod.metadata.namespace, pod = self.pod.metadata.name);
            // Once it runs, its last change has had its effect.
            if self.status.phase != "Running" {
                Mark::follow(&span, &self.pod.metadata.annotations);
            }
            let wake_at = match self.step().instrument(span).await {
                Ok(wake_at) => wake_at,
                Err(error) => {
                    pause(&format!("observe the pod {}", self.pod.metadata.name), &error, &mut failures).await;
                    continue;
                }
            };
            failures = 0;
            let wait = wake_at.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO));
            tokio::select! {
                Some((action, outcome)) = self.jobs.next_end() => self.finish(action, outcome),
                Ok(()) = self.inputs.pod.changed() => {}
                Ok(()) = self.inputs.resize_pending.changed() => {}
                Ok(()) = self.evictions.changed() => {}
                () = self.inputs.gone.cancelled(), if !self.memory.gone => {}
                () = self.inputs.wake.notified() => {}
                _ = volumes.changed() => {}
                _ = network.changed() => {}
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            }
        }
    }

    /// Returns when the next step is due at the latest.
    async fn step(&mut self) -> Result<Option<Timestamp>> {
        self.observe().await?;
        self.pod = self.inputs.pod.borrow_and_update().clone();
        self.memory.resize_pending = self.inputs.resize_pending.borrow_and_update().clone();
        self.memory.eviction = self.evictions.borrow_and_update().clone();
        self.memory.gone = self.inputs.gone.is_cancelled();
        self.memory.network_ready = *self.agent.network_ready.borrow();
        self.memory.volumes_ready = self.volumes.borrow().ready;
        self.update_probes();
        let now = Timestamp::now();
        let deadline = self.judge(now);
        if self.situation(now).is_ending() {
            self.memory.ending_since.get_or_insert(now);
        } else {
            self.supply();
            self.warn_of_spec();
        }
        let plan = plan(self.situation(now));
        plan.actions.into_iter().for_each(|action| self.start(action));
        self.report(now);
        self.publish();
        let status_changes = self.memory.setbacks.values().map(|setback| setback.at + PULL_ERROR_SHOWN);
        Ok(status_changes.filter(|at| *at > now).chain(plan.wake_at).chain(deadline).min())
    }

    fn situation(&self, now: Timestamp) -> Situation<'_> {
        Situation { pod: &self.pod, observed: &self.observed, memory: &self.memory, now }
    }

    async fn observe(&mut self) -> Result<()> {
        let mut observed = self.agent.runtime.observe(&self.pod.metadata.uid, &self.observed).await?;
        observed.forgive_cut_starts(self.born, &self.status);
        for run in observed.runs.iter_mut().filter(|run| run.state == State::Exited) {
            let known = self.observed.runs.iter().find(|known| known.id == run.id);
            if known.is_none_or(|known| known.state != State::Exited) {
                termination::add_message(&self.agent, &self.pod, run).await;
            }
        }
        self.memory.stopped.retain(|id| observed.runs.iter().any(|run| run.id == *id));
        self.observed = Arc::new(observed);
        Ok(())
    }

    /// Probes each container that runs and whose start is over.
    fn update_probes(&mut self) {
        let running = || self.observed.runs.iter().filter(|run| run.state == State::Running);
        self.probes.retain(|id, _| running().any(|run| run.id == *id));
        for run in running() {
            if !self.memory.is_starting(&run.name)
                && !self.probes.contains_key(&run.id)
                && let Some(container) = container_named(&self.pod, &run.name)
            {
                let probes = Probes::start(&self.executor(), container, run, self.inputs.wake.clone());
                self.probes.insert(run.id.clone(), probes);
            }
        }
        self.memory.health = self.probes.iter().map(|(id, probes)| (id.clone(), probes.health())).collect();
    }

    /// Fails a pod that has overstepped a limit. Returns the deadline that is still to come.
    fn judge(&mut self, now: Timestamp) -> Option<Timestamp> {
        let situation = self.situation(now);
        if situation.is_ending() {
            return None;
        }
        let deadline = situation.deadline(self.status.start_time.map_or(now, |start| start.timestamp()));
        let overfull = self.volumes.borrow().overfull.clone();
        if let Some(Eviction { message, .. }) = &self.memory.eviction {
            self.condemn(Problem::new("Evicted", message));
        } else if let Some(message) = overfull {
            self.resident.evict(Eviction { message, is_disruption: false });
        } else if deadline.is_some_and(|deadline| deadline <= now) {
            self.condemn(Problem::new("DeadlineExceeded", "Pod was active on the node longer than its deadline"));
        }
        deadline.filter(|deadline| *deadline > now)
    }

    fn condemn(&mut self, verdict: Problem) {
        self.agent.events.warning(self.pod.object_reference(), &verdict.reason, &verdict.message);
        self.memory.verdict = Some(verdict);
    }

    /// Starts, once, what a pod needs for as long as it lives.
    fn supply(&mut self) {
        if self.keeper.is_closed() {
            return;
        }
        self.pod.spec.all_containers().for_each(|container| self.sources.prefetch(&Source::of_environment(container)));
        let keeper = Keeper {
            agent: self.agent.clone(),
            pod: self.inputs.pod.clone(),
            sources: self.sources.clone(),
            state: self.volumes.clone(),
            stop: self.stop_keeper.clone(),
        };
        self.keeper.spawn(keeper.run());
        self.keeper.close();
    }

    fn warn_of_spec(&mut self) {
        let before = self.warned_of.replace(self.pod.clone());
        self.warn(notices::about_spec(before.as_deref(), &self.pod, &self.agent.cluster_dns));
    }

    fn warn(&self, notices: Vec<Notice>) {
        for Notice { about, reason, message } in notices {
            self.agent.events.warning(about, reason, message);
        }
    }

    fn report(&mut self, now: Timestamp) {
        if self.memory.gone {
            return;
        }
        let profile = self.agent.profile();
        let abilities = profile.abilities(self.observed.handler().unwrap_or_default());
        let host = Host { address: &self.agent.address, runtime: &profile.name, abilities };
        let status = Arc::new(status::status(self.situation(now), &host, &self.status));
        self.warn(notices::about_status(&self.pod, &self.status, &status));
        if status.phase == "Running" && self.status.phase != "Running" {
            self.agent.metrics.pod_start_seconds.observe(now.duration_since(self.born).as_secs_f64());
        }
        let report = Some(Report { status: status.clone(), released: self.memory.stage >= Stage::Released });
        self.reports.set(report);
        self.status = status;
    }

    fn publish(&mut self) {
        if self.inputs.gone.is_cancelled() {
            return self.agent.roster.leave(&self.pod.metadata.uid);
        }
        (self.resident.pod, self.resident.status) = (self.pod.clone(), self.status.clone());
        self.resident.is_released = self.memory.stage >= Stage::Released;
        self.resident.is_cleared = self.resident.is_released && self.observed.runs.is_empty();
        self.agent.roster.enter(self.resident.clone());
    }

    fn executor(&self) -> Executor {
        Executor {
            agent: self.agent.clone(),
            pod: self.pod.clone(),
            observed: self.observed.clone(),
            sources: self.sources.clone(),
            interrupt: CancellationToken::new(),
        }
    }

    fn start(&mut self, action: Action) {
        if let Action::Interrupt { .. } = action {
            return self.jobs.interrupt(&action.subject());
        }
        tracing::debug!(?action, "starting");
        jobs::note_start(&mut self.memory, &action);
        // Nothing may write to a volume while it is taken down.
        let keeper = (action == Action::Release).then(|| {
            self.stop_keeper.cancel();
            self.keeper.close();
            self.keeper.clone()
        });
        let (executor, chosen) = (self.executor(), action.clone());
        let interrupt = executor.interrupt.clone();
        let work = async move {
            if let Some(keeper) = keeper {
                keeper.wait().await;
            }
            executor.execute(chosen).await
        };
        self.jobs.start(action, interrupt, work.in_current_span());
    }

    fn finish(&mut self, action: Action, outcome: Outcome) {
        if let Err(problem) = &outcome {
            tracing::info!(pod = %Key::of(&*self.pod), reason = problem.reason, "{}", problem.message);
            self.agent.metrics.failed_actions.inc();
        }
        jobs::note_end(&mut self.memory, Arc::make_mut(&mut self.observed), action, outcome, Timestamp::now());
    }
}
