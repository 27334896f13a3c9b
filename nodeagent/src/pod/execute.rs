//! Carries out one action. It chooses nothing, and each action is safe to repeat. The starts are in `start`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use keelson_api::core::{Container, Pod};
use keelson_api::{Quantity, Resource};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug_span};

use super::handler::Target;
use super::notices::container_reference;
use super::plan::Action;
use super::situation::{Problem, container_named};
use crate::agent::{Agent, blocking};
use crate::config::resources::Limits;
use crate::runtime::Observed;
use crate::sources::PodSources;
use crate::usage::Usage;
use crate::{csi, folders, logs, volume};

/// A container has this long after its stop signal, even if the grace period is over.
const MIN_GRACE_SECONDS: u32 = 2;

/// The pod as it was when the action was chosen.
#[derive(Clone)]
pub struct Executor {
    pub agent: Arc<Agent>,
    pub pod: Arc<Pod>,
    pub observed: Arc<Observed>,
    pub sources: Arc<PodSources>,
    /// Heeded only while waiting for others, never amid a change in the runtime.
    pub interrupt: CancellationToken,
}

impl Executor {
    /// A failure is also told in a Warning Event.
    pub async fn execute(&self, action: Action) -> Result<(), Problem> {
        let runtime = &self.agent.runtime;
        let (reason, outcome) = match action {
            Action::Start { name, attempt, streak, .. } => {
                let outcome = self.start(&name, attempt, streak).instrument(debug_span!("start container", name)).await;
                return outcome
                    .inspect_err(|problem| self.warn(&name, "Failed", format!("Error: {}", problem.message)));
            }
            Action::Interrupt { .. } => return Ok(()),
            Action::StartSandbox { attempt, limits } => (
                "FailedCreatePodSandBox",
                self.start_sandbox(attempt, limits).instrument(debug_span!("start sandbox")).await,
            ),
            Action::ResizePod { to } => ("ResizeError", self.resize_pod(to).await),
            Action::Resize { name, id, to } => ("ResizeError", self.resize(&name, &id, to).await),
            Action::StopSandbox { id } => ("FailedKillPod", runtime.stop_sandbox(&id).await),
            Action::Stop { name, id, by, hook, why } => ("FailedKillPod", self.stop(&name, &id, by, hook, why).await),
            Action::RemoveSandbox { id } => ("FailedCleanup", runtime.remove_sandbox(&id).await),
            Action::Remove { name, id, attempt } => ("FailedCleanup", self.remove(name, &id, attempt).await),
            Action::Release => ("FailedCleanup", self.release().await),
            Action::Erase => ("FailedCleanup", self.erase().await),
        };
        let outcome = outcome.map_err(|error| Problem::new(reason, error));
        // A pod that is known only by what it left behind has no name.
        if let Some(problem) = outcome.as_ref().err().filter(|_| !self.pod.metadata.name.is_empty()) {
            self.agent.events.warning(self.pod.object_reference(), reason, &problem.message);
        }
        outcome
    }

    pub fn tell(&self, container: &str, reason: &str, message: String) {
        self.agent.events.normal(container_reference(&self.pod, container), reason, message);
    }

    pub fn warn(&self, container: &str, reason: &str, message: String) {
        self.agent.events.warning(container_reference(&self.pod, container), reason, message);
    }

    pub fn addresses(&self) -> Vec<String> {
        match self.observed.sandboxes.first() {
            Some(sandbox) if !self.pod.spec.host_network => sandbox.addresses.clone(),
            _ => vec![self.agent.address.clone()],
        }
    }

    pub fn target(&self, container: Container, id: &str) -> Target {
        Target {
            runtime: self.agent.runtime.clone(),
            container,
            id: id.to_owned(),
            address: self.addresses().first().cloned(),
        }
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        blocking(move || work(&this)).await
    }

    async fn resize_pod(&self, to: Limits) -> Result<()> {
        self.on_disk(move |Self { agent, pod, .. }| {
            agent.cgroups.usage(Some(pod)).map_or(Ok(()), |usage| has_room(to, usage, "the pod"))?;
            agent.cgroups.limit(pod, to)
        })
        .await
    }

    async fn resize(&self, name: &str, id: &str, to: Limits) -> Result<()> {
        let Agent { runtime, cgroups, .. } = &*self.agent;
        if self.observed.latest(name).and_then(|run| run.limits).is_some_and(|has| has.differs_in("memory", to)) {
            for stats in runtime.container_stats(Some(id)).await? {
                has_room(to, Usage::from(&stats), &format!("the container {name}"))?;
            }
        }
        runtime.resize_container(id, to.to_cri(cgroups.accounts_swap())).await?;
        self.tell(name, "ResizeCompleted", format!("Resized container {name}"));
        Ok(())
    }

    pub async fn stop(&self, name: &str, id: &str, by: Timestamp, hook: bool, why: String) -> Result<()> {
        let left = || Duration::try_from(by.duration_since(Timestamp::now())).unwrap_or_default();
        if let Some(container) = container_named(&self.pod, name).filter(|_| hook) {
            self.tell(name, "Killing", why);
            let hook = container.lifecycle.as_ref().and_then(|it| it.pre_stop.clone());
            if let Some(hook) = hook.filter(|_| !left().is_zero()) {
                let outcome = timeout(left(), self.target(container, id).run_hook(&hook)).await;
                if let Err(why) = outcome.unwrap_or_else(|_| Err(anyhow!("the grace period ran out"))) {
                    self.warn(name, "FailedPreStopHook", format!("PreStopHook failed: {why:#}"));
                }
            }
        }
        self.agent.runtime.stop_container(id, (left().as_secs_f64().ceil() as u32).max(MIN_GRACE_SECONDS)).await
    }

    /// The files go first, while the container is still there to lead to them.
    async fn remove(&self, name: String, id: &str, attempt: u32) -> Result<()> {
        self.on_disk(move |Self { agent, pod, .. }| {
            let log = agent.folders.container_log(pod, &name, attempt);
            let message = agent.folders.termination_message(pod, &name, attempt);
            [logs::rotated(&log), log, message].iter().try_for_each(|file| folders::remove(file))
        })
        .await?;
        self.agent.runtime.remove_container(id).await
    }

    async fn release(&self) -> Result<()> {
        self.sources.release();
        self.on_disk(|Self { agent, pod, .. }| {
            volume::unmount_all(&agent.folders.pod(pod))?;
            folders::remove(&agent.folders.volumes(pod))?;
            agent.cgroups.remove(&pod.metadata.uid)
        })
        .await?;
        csi::release(&self.agent, &self.pod).await
    }

    async fn erase(&self) -> Result<()> {
        for run in &self.observed.runs {
            self.agent.runtime.remove_container(&run.id).await?;
        }
        for sandbox in &self.observed.sandboxes {
            self.agent.runtime.remove_sandbox(&sandbox.id).await?;
        }
        self.on_disk(|this| this.agent.folders.erase_pod(&this.pod)).await
    }
}

/// On cgroup v2, a limit below what is in use would be met by killing.
fn has_room(limits: Limits, usage: Usage, who: &str) -> Result<()> {
    match limits.memory_bytes.filter(|limit| limit.unsigned_abs() < usage.working_set) {
        Some(limit) => bail!("{who} uses more memory than its new limit of {}", Quantity::from_bytes(limit)),
        None => Ok(()),
    }
}
