//! Chooses a pod's next actions. It reads no clock and changes nothing.

use jiff::{SignedDuration, Timestamp};
use keelson_api::core::Container;

use super::situation::{Job, Role, Situation, Stage, Subject, containers, ephemeral_containers};
use super::{backoff, resize};
use crate::config::resources::Limits;
use crate::runtime::{Run, State};
use crate::statuses;

/// The newest run, and the one that `kubectl logs --previous` reads.
const RUNS_KEPT: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    StartSandbox {
        attempt: u32,
        limits: Limits,
    },
    ResizePod {
        to: Limits,
    },
    StopSandbox {
        id: String,
    },
    RemoveSandbox {
        id: String,
    },
    Start {
        name: String,
        image: String,
        attempt: u32,
        streak: u32,
    },
    Resize {
        name: String,
        id: String,
        to: Limits,
    },
    /// Ends a start that is waiting for its image or its hook.
    Interrupt {
        name: String,
    },
    /// Replaces any stop that is under way; the hook has then had its turn.
    Stop {
        name: String,
        id: String,
        by: Timestamp,
        hook: bool,
        why: String,
    },
    Remove {
        name: String,
        id: String,
        attempt: u32,
    },
    Release,
    Erase,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// When to plan again, even if nothing happens.
    pub wake_at: Option<Timestamp>,
}

impl Action {
    pub fn subject(&self) -> Subject {
        match self {
            Self::StartSandbox { .. }
            | Self::ResizePod { .. }
            | Self::StopSandbox { .. }
            | Self::Release
            | Self::Erase => Subject::Pod,
            Self::Start { name, .. }
            | Self::Resize { name, .. }
            | Self::Interrupt { name }
            | Self::Stop { name, .. } => Subject::Container(name.clone()),
            Self::RemoveSandbox { id } | Self::Remove { id, .. } => Subject::Leftover(id.clone()),
        }
    }

    pub fn job(&self) -> Job {
        match self {
            Self::Start { image, .. } => Job::Starting { image: image.clone() },
            Self::StartSandbox { .. } => Job::StartingSandbox,
            Self::Stop { by, .. } => Job::Stopping { by: *by },
            Self::Resize { to, .. } | Self::ResizePod { to } => Job::Resizing { to: *to },
            _ => Job::Other,
        }
    }
}

pub fn plan(situation: Situation<'_>) -> Plan {
    let mut planner = Planner { it: situation, plan: Plan::default() };
    if situation.is_ending() {
        planner.end();
    } else if situation.observed.ready_sandbox().is_some() {
        planner.run();
        planner.tidy();
    } else {
        planner.renew_sandbox();
        planner.tidy();
    }
    planner.plan
}

struct Planner<'a> {
    it: Situation<'a>,
    plan: Plan,
}

impl Planner<'_> {
    fn run(&mut self) {
        if self.resize_pod() {
            return;
        }
        let pod = self.it.pod;
        let progress = self.it.init_progress();
        for (index, (role, container)) in containers(pod).enumerate() {
            let due = match role {
                Role::Init => index == progress,
                Role::Sidecar => index <= progress,
                Role::Main | Role::Ephemeral => progress == pod.spec.init_containers.len(),
            };
            if due {
                self.tend(role, container);
            }
        }
        for container in ephemeral_containers(pod) {
            self.tend(Role::Ephemeral, &container);
        }
    }

    /// Says whether the containers must wait for it.
    fn resize_pod(&mut self) -> bool {
        let (memory, to) = (self.it.memory, resize::pod_limits(self.it));
        // A container that is being started or resized may have been given other limits than we know of.
        let is_changing = memory.jobs.values().any(|job| matches!(job, Job::Starting { .. } | Job::Resizing { .. }));
        let may_be_too_tight = is_changing && to == Limits::of_pod(self.it.pod);
        if memory.pod_limits != Some(to) && !may_be_too_tight {
            self.propose(Action::ResizePod { to });
        }
        !self.plan.actions.is_empty() || matches!(memory.jobs.get(&Subject::Pod), Some(Job::Resizing { .. }))
    }

    fn tidy(&mut self) {
        let observed = self.it.observed;
        for run in &observed.runs {
            if !run.is_alive() && observed.runs_of(&run.name).skip(RUNS_KEPT).any(|old| old.id == run.id) {
                self.remove(run);
            }
        }
        for sandbox in observed.sandboxes.iter().skip(1) {
            if observed.runs.iter().all(|run| run.sandbox != sandbox.id) {
                self.propose(Action::RemoveSandbox { id: sandbox.id.clone() });
            }
        }
    }

    /// Brings one container to the state that its pod asks for.
    fn tend(&mut self, role: Role, container: &Container) {
        let Container { name, image, .. } = container;
        match self.it.memory.job(name) {
            Some(Job::Starting { image: old }) if old != image => {
                return self.plan.actions.push(Action::Interrupt { name: name.clone() });
            }
            Some(_) => return,
            None => {}
        }
        let Some(run) = self.it.observed.latest(name) else {
            // The API remembers restarts of which the runtime has lost the containers.
            let known = statuses::named(&self.it.pod.status, name).filter(|known| !known.container_id.is_empty());
            if known.is_some() && role == Role::Ephemeral {
                return;
            }
            return self.start(container, known.map_or(0, |known| known.restart_count.unsigned_abs() + 1), 0);
        };
        let outdated = self.it.is_outdated(container, run);
        match run.state {
            // Its start was cut short.
            State::Created => self.remove(run),
            State::Unknown => self.stop_one(run, None, format!("Container {name} is in an unknown state")),
            State::Running if outdated => self.stop_one(run, None, format!("Container {name} has a new image or size")),
            State::Running => {
                if let Some(failure) = self.it.health(run).and_then(|health| health.failed.as_ref()) {
                    let why = format!("Container {name} failed {} probe", failure.probe);
                    self.stop_one(run, failure.grace_seconds, why);
                } else if role != Role::Ephemeral && resize::lags(self.it.pod, container, run) {
                    let to = Limits::of_container(self.it.pod, container);
                    self.propose(Action::Resize { name: name.clone(), id: run.id.clone(), to });
                }
            }
            State::Exited if role == Role::Init && !self.it.observed.is_current(run) => {
                self.start(container, run.attempt + 1, run.streak);
            }
            State::Exited if !self.it.restarts(role, run) => {}
            State::Exited if outdated => self.start(container, run.attempt + 1, 0),
            State::Exited => {
                let restart = backoff::restart(self.it.pod, run);
                if self.has_come(restart.at) {
                    self.start(container, run.attempt + 1, restart.streak);
                }
            }
        }
    }

    fn renew_sandbox(&mut self) {
        let Situation { observed, memory, pod, .. } = self.it;
        self.interrupt_starts();
        for run in observed.alive() {
            self.stop_one(run, None, format!("Stopping container {}: its sandbox has died", run.name));
        }
        let clear = observed.alive().next().is_none() && memory.jobs.is_empty() && self.release_sandboxes();
        if clear && memory.volumes_ready && (memory.network_ready || pod.spec.host_network) {
            let attempt = observed.sandboxes.first().map_or(0, |sandbox| sandbox.attempt + 1);
            self.propose(Action::StartSandbox { attempt, limits: Limits::of_pod(pod) });
        }
    }

    fn end(&mut self) {
        let Situation { pod, observed, memory, now } = self.it;
        self.interrupt_starts();
        let by = backoff::after(memory.ending_since.unwrap_or(now), self.it.grace());
        // Sidecars outlive the others, and each outlives those declared after it, for as long as there is time.
        let rank = |run: &Run| pod.spec.init_containers.iter().position(|it| it.is_sidecar() && it.name == run.name);
        let turn = observed.alive().map(|run| rank(run).unwrap_or(usize::MAX)).max();
        for run in observed.alive() {
            if rank(run).is_none() || rank(run) == turn || self.has_come(by) {
                self.stop(run, by, format!("Stopping container {}", run.name));
            }
        }
        if !(self.it.has_ended() && memory.jobs.is_empty() && self.release_sandboxes()) {
            return;
        }
        match memory.stage {
            Stage::Live => self.propose(Action::Release),
            Stage::Released if memory.gone => self.propose(Action::Erase),
            // The status has their last state, and the node needs their disk.
            Stage::Released if memory.eviction.is_some() => observed.runs.iter().for_each(|run| self.remove(run)),
            Stage::Released | Stage::Erased => {}
        }
    }

    /// Says whether none is left to stop.
    fn release_sandboxes(&mut self) -> bool {
        let held = self.it.observed.sandboxes.iter().find(|sandbox| !sandbox.released);
        held.inspect(|sandbox| self.propose(Action::StopSandbox { id: sandbox.id.clone() })).is_none()
    }

    fn interrupt_starts(&mut self) {
        for job in &self.it.memory.jobs {
            if let (Subject::Container(name), Job::Starting { .. }) = job {
                self.plan.actions.push(Action::Interrupt { name: name.clone() });
            }
        }
    }

    fn start(&mut self, container: &Container, attempt: u32, streak: u32) {
        if self.it.memory.volumes_ready {
            self.propose(Action::Start {
                name: container.name.clone(),
                image: container.image.clone(),
                attempt,
                streak,
            });
        }
    }

    fn stop_one(&mut self, run: &Run, grace_seconds: Option<i64>, why: String) {
        let grace = grace_seconds.map_or(self.it.grace(), SignedDuration::from_secs);
        self.stop(run, backoff::after(self.it.now, grace), why);
    }

    fn stop(&mut self, run: &Run, by: Timestamp, why: String) {
        let stop = |hook| Action::Stop { name: run.name.clone(), id: run.id.clone(), by, hook, why };
        match self.it.memory.job(&run.name) {
            Some(Job::Stopping { by: promised }) if by < *promised => self.plan.actions.push(stop(false)),
            _ => self.propose(stop(true)),
        }
    }

    fn remove(&mut self, run: &Run) {
        self.propose(Action::Remove { name: run.name.clone(), id: run.id.clone(), attempt: run.attempt });
    }

    /// Adds an action, unless its subject is busy or the same action has just failed.
    fn propose(&mut self, action: Action) {
        let subject = action.subject();
        if self.it.memory.jobs.contains_key(&subject) || self.plan.actions.iter().any(|it| it.subject() == subject) {
            return;
        }
        let setback = self.it.memory.setbacks.get(&subject).filter(|setback| setback.job.is_like(&action.job()));
        if setback.is_none_or(|setback| self.has_come(setback.retry_at)) {
            self.plan.actions.push(action);
        }
    }

    /// Asks to be woken at a time that has not come.
    fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.it.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.it.now
    }
}
