//! All that is known about one pod, and what follows from it. The plan and the status both read this, so they agree.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use keelson_api::Message;
use keelson_api::core::{Container, Pod};

use super::{backoff, resize};
use crate::config::resources::Limits;
use crate::roster::Eviction;
use crate::runtime::{Observed, Run, State};
use crate::static_pods::is_static;

const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    Main,
    Ephemeral,
}

/// What a running container's probes have found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
    pub failed: Option<Failure>,
}

/// A probe's verdict that its container must go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub probe: &'static str,
    pub grace_seconds: Option<i64>,
}

/// A reason as programs match it, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &str, message: impl std::fmt::Display) -> Self {
        Self { reason: reason.to_owned(), message: format!("{message:#}") }
    }
}

/// What an action is about. Each subject has at most one under way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Pod,
    Container(String),
    /// An old sandbox or container, by its id.
    Leftover(String),
}

/// An action that is under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    StartingSandbox,
    Starting { image: String },
    Stopping { by: Timestamp },
    Resizing { to: Limits },
    Other,
}

impl Job {
    /// Whether a failure of one is a reason to put off the other.
    pub fn is_like(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Stopping { .. }, Self::Stopping { .. }))
    }
}

/// The last of some failures in a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setback {
    pub job: Job,
    pub problem: Problem,
    pub count: u32,
    pub at: Timestamp,
    pub retry_at: Timestamp,
}

/// How much of a pod has left the node. Each stage includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Live,
    /// Its volumes and cgroup are gone. Its containers' logs are not.
    Released,
    Erased,
}

/// What the runtime cannot tell. A restarted agent works it out again.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub jobs: BTreeMap<Subject, Job>,
    pub setbacks: BTreeMap<Subject, Setback>,
    /// By the id of a running container.
    pub health: BTreeMap<String, Health>,
    /// The ids of the runs that we stopped while the pod was to go on.
    pub stopped: BTreeSet<String>,
    /// What we last wrote to the pod's cgroup.
    pub pod_limits: Option<Limits>,
    /// Why the node does not grant the resources that the API's pod asks for.
    pub resize_pending: Option<Problem>,
    pub eviction: Option<Eviction>,
    pub volumes_ready: bool,
    pub network_ready: bool,
    /// Why the agent fails the pod, whatever its containers do.
    pub verdict: Option<Problem>,
    /// When the pod was first seen to be ending.
    pub ending_since: Option<Timestamp>,
    /// Whether the API, or a manifest, no longer has the pod.
    pub gone: bool,
    pub stage: Stage,
}

impl Memory {
    pub fn job(&self, container: &str) -> Option<&Job> {
        self.jobs.get(&Subject::Container(container.to_owned()))
    }

    pub fn is_starting(&self, container: &str) -> bool {
        matches!(self.job(container), Some(Job::Starting { .. }))
    }
}

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub observed: &'a Observed,
    pub memory: &'a Memory,
    pub now: Timestamp,
}

/// A pod's containers in the order in which they start.
pub fn containers(pod: &Pod) -> impl Iterator<Item = (Role, &Container)> {
    let init = pod.spec.init_containers.iter().map(|it| (if it.is_sidecar() { Role::Sidecar } else { Role::Init }, it));
    init.chain(pod.spec.containers.iter().map(|it| (Role::Main, it)))
}

/// A pod's ephemeral containers, which have the fields of any other.
pub fn ephemeral_containers(pod: &Pod) -> impl Iterator<Item = Container> {
    pod.spec.ephemeral_containers.iter().filter_map(|it| Container::from_value(&it.to_value()).ok())
}

pub fn container_named(pod: &Pod, name: &str) -> Option<Container> {
    let regular = pod.spec.all_containers().find(|it| it.name == name).cloned();
    regular.or_else(|| ephemeral_containers(pod).find(|it| it.name == name))
}

pub fn grace(pod: &Pod) -> SignedDuration {
    let seconds = pod.metadata.deletion_grace_period_seconds.or(pod.spec.termination_grace_period_seconds);
    SignedDuration::from_secs(seconds.unwrap_or(DEFAULT_GRACE_SECONDS).max(0))
}

impl<'a> Situation<'a> {
    pub fn health(&self, run: &Run) -> Option<&'a Health> {
        self.memory.health.get(&run.id).filter(|_| run.state == State::Running)
    }

    /// Whether the restart policy asks for another run after this exited one.
    pub fn restarts(&self, role: Role, run: &Run) -> bool {
        match (role, self.pod.spec.restart_policy.as_str()) {
            (Role::Sidecar, _) => true,
            (Role::Ephemeral, _) | (_, "Never") => false,
            (Role::Init, _) => run.exit_code != 0,
            (_, "OnFailure") => run.exit_code != 0 || self.memory.stopped.contains(&run.id),
            (Role::Main, _) => true,
        }
    }

    /// How many init containers no longer hold up those after them, in the newest sandbox.
    pub fn init_progress(&self) -> usize {
        let current =
            |container: &Container| self.observed.latest(&container.name).filter(|run| self.observed.is_current(run));
        let spec = &self.pod.spec;
        if spec.containers.iter().any(|container| current(container).is_some()) {
            return spec.init_containers.len();
        }
        // A sidecar that has crashed since does not undo the steps after it.
        let Some(last) = spec.init_containers.iter().rposition(|container| current(container).is_some()) else {
            return 0;
        };
        let container = &spec.init_containers[last];
        let passed = current(container).is_some_and(|run| match container.is_sidecar() {
            true => self.health(run).is_some_and(|health| health.started),
            false => run.succeeded(),
        });
        last + usize::from(passed)
    }

    /// Whether the pod's containers have done all that they ever will, sidecars aside.
    fn has_run_its_course(&self) -> bool {
        let over = |role, container: &Container| {
            self.observed.latest(&container.name).filter(|run| run.state == State::Exited && !self.restarts(role, run))
        };
        let init_failed = containers(self.pod)
            .any(|(role, container)| role == Role::Init && over(role, container).is_some_and(|run| !run.succeeded()));
        // A new sandbox would run containers a second time.
        let stranded = self.pod.spec.restart_policy == "Never"
            && self.observed.ready_sandbox().is_none()
            && (!self.observed.runs.is_empty() || self.pod.status.phase == "Running");
        init_failed
            || stranded
            || self.pod.spec.containers.iter().all(|container| over(Role::Main, container).is_some())
    }

    /// Whether nothing of the pod will start again.
    pub fn is_ending(&self) -> bool {
        let Memory { gone, verdict, ending_since, .. } = self.memory;
        *gone
            || verdict.is_some()
            || ending_since.is_some()
            || self.pod.metadata.is_deleting()
            || self.pod.is_finished()
            || self.has_run_its_course()
    }

    /// Whether it is ending, and no container of it runs or is about to.
    pub fn has_ended(&self) -> bool {
        let starting = self.memory.jobs.values().any(|job| matches!(job, Job::Starting { .. }));
        self.is_ending() && !starting && self.observed.alive().next().is_none()
    }

    /// A pod that is gone from the API may already run elsewhere, and one that is evicted does harm. They get no time.
    pub fn grace(&self) -> SignedDuration {
        if (self.memory.gone && !is_static(self.pod)) || self.memory.eviction.is_some() {
            SignedDuration::ZERO
        } else {
            grace(self.pod)
        }
    }

    /// Whether a run is of a spec that only a new one can follow.
    pub fn is_outdated(&self, container: &Container, run: &Run) -> bool {
        run.is_of_other_image(&container.image) || resize::needs_restart(self.pod, container, run)
    }

    /// When `activeDeadlineSeconds` runs out.
    pub fn deadline(&self, start: Timestamp) -> Option<Timestamp> {
        Some(backoff::after(start, SignedDuration::from_secs(self.pod.spec.active_deadline_seconds?)))
    }
}
