//! Works out a pod's status from its situation.

use jiff::SignedDuration;
use keelson_api::Time;
use keelson_api::core::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, PodCondition, PodIP, PodStatus, VolumeMount, VolumeMountStatus,
};

use super::situation::{Job, Problem, Role, Situation, Subject, containers, ephemeral_containers};
use super::{backoff, resize};
use crate::runtime::{Abilities, Run, State};
use crate::{statuses, volume};

/// The conditions that the agent writes. It leaves the others as it finds them.
const OWN_CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
/// These too, which are there only while they hold.
pub const RESIZE_CONDITIONS: [&str; 2] = ["PodResizePending", "PodResizeInProgress"];
/// The reason of a `DisruptionTarget` that is ours.
const EVICTED_BY_NODE: &str = "TerminationByKubelet";
/// How long a failed pull shows its error before it shows as backing off.
pub const PULL_ERROR_SHOWN: SignedDuration = SignedDuration::from_secs(5);

/// What a status says about the node.
#[derive(Default)]
pub struct Host<'a> {
    pub address: &'a str,
    /// Such as `containerd`.
    pub runtime: &'a str,
    pub abilities: Abilities,
}

impl Host<'_> {
    fn id(&self, run: &Run) -> String {
        format!("{}://{}", self.runtime, run.id)
    }
}

/// `before` is the last result, or the API's status when the pod is first seen.
pub fn status(it: Situation<'_>, host: &Host<'_>, before: &PodStatus) -> PodStatus {
    let Situation { pod, observed, memory, now } = it;
    let describe = |role, container: &Container| {
        container_status(it, host, role, container, statuses::named(before, &container.name))
    };
    let mut init_container_statuses: Vec<_> = containers(pod).map(|(role, it)| describe(role, it)).collect();
    let mut container_statuses = init_container_statuses.split_off(pod.spec.init_containers.len());
    container_statuses.sort_by(|a, b| a.name.cmp(&b.name));
    let addresses: Vec<String> = match observed.sandboxes.first() {
        _ if pod.spec.host_network => vec![host.address.to_owned()],
        Some(sandbox) if !sandbox.addresses.is_empty() => sandbox.addresses.clone(),
        _ => before.pod_ips.iter().map(|known| known.ip.clone()).collect(),
    };
    let verdict = memory.verdict.as_ref().filter(|_| it.has_ended());
    let mut status = PodStatus {
        observed_generation: pod.metadata.generation,
        reason: verdict.map_or(&before.reason, |verdict| &verdict.reason).clone(),
        message: verdict.map_or(&before.message, |verdict| &verdict.message).clone(),
        host_ip: host.address.to_owned(),
        host_ips: vec![HostIP { ip: host.address.to_owned() }],
        pod_ip: addresses.first().cloned().unwrap_or_default(),
        pod_ips: addresses.into_iter().map(|ip| PodIP { ip }).collect(),
        start_time: before.start_time.or(Some(now.into())),
        qos_class: pod.spec.qos().as_str().to_owned(),
        init_container_statuses,
        container_statuses,
        ephemeral_container_statuses: ephemeral_containers(pod).map(|it| describe(Role::Ephemeral, &it)).collect(),
        conditions: before.conditions.iter().filter(|it| is_own(it)).cloned().collect(),
        ..PodStatus::default()
    };
    status.phase = phase(it, &status, before).to_owned();
    set_conditions(it, &mut status);
    set_passing_conditions(it, &mut status);
    // kubectl would show a waiting container's reason in place of the reason why the pod was turned away.
    if !status.reason.is_empty() && statuses::all(&status).all(|container| container.container_id.is_empty()) {
        (status.init_container_statuses, status.container_statuses) = Default::default();
    }
    status
}

/// Our status, with what others have written into `stored`.
pub fn merged(ours: &PodStatus, stored: &PodStatus) -> PodStatus {
    let mut conditions = stored.conditions.clone();
    conditions.retain(|condition| !is_own(condition) && ours.condition(&condition.r#type).is_none());
    conditions.extend(ours.conditions.iter().cloned());
    PodStatus { conditions, resource_claim_statuses: stored.resource_claim_statuses.clone(), ..ours.clone() }
}

fn is_own(condition: &PodCondition) -> bool {
    OWN_CONDITIONS.iter().chain(&RESIZE_CONDITIONS).any(|name| *name == condition.r#type)
        || condition.reason == EVICTED_BY_NODE
}

fn phase<'a>(it: Situation<'a>, status: &PodStatus, before: &'a PodStatus) -> &'a str {
    let mut main = status.container_statuses.iter();
    if it.pod.is_finished() {
        &it.pod.status.phase
    } else if it.has_ended() {
        let succeeded = main.all(|it| it.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0));
        if succeeded && it.memory.verdict.is_none() { "Succeeded" } else { "Failed" }
    } else if before.phase == "Running"
        || main.all(|it| it.state.waiting.is_none() || it.last_state.terminated.is_some())
    {
        "Running"
    } else {
        "Pending"
    }
}

fn set_conditions(it: Situation<'_>, status: &mut PodStatus) {
    let spec = &it.pod.spec;
    let names = |names: Vec<&str>, reason, text: &str| {
        (!names.is_empty()).then(|| Problem::new(reason, format!("{text}: [{}]", names.join(" "))))
    };
    let progress = if status.holds("Initialized") { spec.init_containers.len() } else { it.init_progress() };
    let incomplete = spec.init_containers[progress..].iter().map(|container| container.name.as_str()).collect();
    let uninitialized = names(incomplete, "ContainersNotInitialized", "containers with incomplete status");

    let sidecars = spec.init_containers.iter().zip(&status.init_container_statuses).filter(|(it, _)| it.is_sidecar());
    let serving = sidecars.map(|(_, status)| status).chain(&status.container_statuses);
    let unready = serving.filter(|status| !status.ready).map(|status| status.name.as_str()).collect();
    let unready = match status.phase.as_str() {
        "Succeeded" => Some(Problem::new("PodCompleted", "")),
        "Failed" => Some(Problem::new("PodFailed", "")),
        _ => names(unready, "ContainersNotReady", "containers with unready status"),
    };
    let gates = spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
    let closed = gates.filter(|gate| !it.pod.status.holds(gate)).collect();
    let gated =
        unready.clone().or_else(|| names(closed, "ReadinessGatesNotReady", "readiness gates that are not True"));
    let no_sandbox = it.observed.ready_sandbox().is_none().then(|| Problem::new("", ""));

    for (name, problem) in OWN_CONDITIONS.into_iter().zip([no_sandbox, uninitialized, gated, unready, None]) {
        let holds = if problem.is_none() { "True" } else { "False" };
        set_condition(it, status, name, holds, problem.unwrap_or_else(|| Problem::new("", "")));
    }
}

fn set_passing_conditions(it: Situation<'_>, status: &mut PodStatus) {
    let pending = it.memory.resize_pending.clone().filter(|_| !it.is_ending());
    for (name, problem) in RESIZE_CONDITIONS.into_iter().zip([pending, resize::in_progress(it)]) {
        match problem {
            Some(problem) => set_condition(it, status, name, "True", problem),
            None => status.conditions.retain(|condition| condition.r#type != name),
        }
    }
    let eviction =
        it.memory.eviction.as_ref().filter(|eviction| eviction.is_disruption && eviction.message == status.message);
    if let Some(eviction) = eviction {
        set_condition(it, status, "DisruptionTarget", "True", Problem::new(EVICTED_BY_NODE, &eviction.message));
    }
    status.conditions.sort_by_key(|condition| OWN_CONDITIONS.iter().position(|name| *name == condition.r#type));
}

fn set_condition(
    it: Situation<'_>,
    status: &mut PodStatus,
    name: &str,
    holds: &str,
    Problem { reason, message }: Problem,
) {
    let condition = PodCondition {
        r#type: name.to_owned(),
        status: holds.to_owned(),
        observed_generation: it.pod.metadata.generation,
        reason,
        message,
        ..PodCondition::default()
    };
    status.set_condition(condition, it.now.into());
}

fn container_status(
    it: Situation<'_>,
    host: &Host<'_>,
    role: Role,
    container: &Container,
    before: Option<&ContainerStatus>,
) -> ContainerStatus {
    let name = &container.name;
    // A run counts once its start is over, postStart hook included.
    let starting = it.memory.is_starting(name);
    let unborn = |run: &&Run| run.state == State::Created || (starting && run.is_alive());
    let mut runs = it.observed.runs_of(name).skip_while(unborn);
    let mut status =
        ContainerStatus { name: name.clone(), image: container.image.clone(), ..ContainerStatus::default() };
    status.started = Some(false);
    status.volume_mounts = container.volume_mounts.iter().map(|mount| mount_status(mount, host.abilities)).collect();
    let Some(run) = runs.next() else {
        return without_a_run(it, role, container, status, before);
    };
    let ended = |run: &Run| terminated(run, host);
    status.container_id = host.id(run);
    status.restart_count = run.attempt.try_into().unwrap_or(i32::MAX);
    status.image.clone_from(&run.image);
    status.image_id.clone_from(&run.image_id);
    // What it runs with, and what the node has set aside for it.
    let lags = run.is_alive() && resize::lags(it.pod, container, run);
    let earlier = before.and_then(|before| before.resources.clone()).filter(|_| lags);
    status.resources = earlier.or_else(|| Some(container.resources.clone().into()));
    status.allocated_resources.clone_from(&container.resources.requests);
    status.last_state = runs.next().map(ended).unwrap_or_default();
    if run.is_alive() {
        let started_at = run.started.map(Time::from);
        status.state.running = Some(Box::new(ContainerStateRunning { started_at }));
        let health = it.health(run).cloned().unwrap_or_default();
        status.started = Some(health.started);
        status.ready = health.ready && matches!(role, Role::Main | Role::Sidecar);
    } else if let Some(problem) = restart_delay(it, role, container, run) {
        (status.state, status.last_state) = (waiting(problem), ended(run));
    } else {
        status.state = ended(run);
        status.ready = role == Role::Init && run.succeeded();
    }
    status
}

fn without_a_run(
    it: Situation<'_>,
    role: Role,
    container: &Container,
    mut status: ContainerStatus,
    before: Option<&ContainerStatus>,
) -> ContainerStatus {
    // The runtime has lost the container, and what was last said of it is all that is left.
    if let Some(before) = before.filter(|before| !before.container_id.is_empty()) {
        status = ContainerStatus { ready: false, started: Some(false), ..before.clone() };
        if let Some(running) = status.state.running.take() {
            status.state.terminated = Some(Box::new(ContainerStateTerminated {
                exit_code: 137,
                reason: "ContainerStatusUnknown".to_owned(),
                message: "The container runtime no longer knows this container".to_owned(),
                started_at: running.started_at,
                ..ContainerStateTerminated::default()
            }));
        }
        if it.is_ending() || role == Role::Ephemeral {
            return status;
        }
        if status.state.terminated.is_some() {
            status.last_state = std::mem::take(&mut status.state);
        }
    }
    let reason = if it.pod.spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
    status.state = waiting(failed_start(it, container).unwrap_or_else(|| Problem::new(reason, "")));
    status
}

/// Why a container that is due to run again does not.
fn restart_delay(it: Situation<'_>, role: Role, container: &Container, run: &Run) -> Option<Problem> {
    if it.is_ending() || !it.restarts(role, run) {
        return None;
    }
    let restart = backoff::restart(it.pod, run);
    let message = format!("back-off {:#} restarting failed container {}", restart.wait, container.name);
    let waits = !restart.wait.is_zero() && !it.is_outdated(container, run);
    let backing_off = waits.then(|| Problem::new("CrashLoopBackOff", message));
    failed_start(it, container).filter(|_| !waits || it.now >= restart.at).or(backing_off)
}

fn failed_start(it: Situation<'_>, container: &Container) -> Option<Problem> {
    let setback = it.memory.setbacks.get(&Subject::Container(container.name.clone()))?;
    if setback.job != (Job::Starting { image: container.image.clone() }) {
        return None;
    }
    let Problem { reason, message } = &setback.problem;
    if reason == "ErrImagePull" && it.now.duration_since(setback.at) >= PULL_ERROR_SHOWN {
        return Some(Problem::new(
            "ImagePullBackOff",
            format!("Back-off pulling image {:?}: {message}", container.image),
        ));
    }
    Some(setback.problem.clone())
}

fn waiting(Problem { reason, message }: Problem) -> ContainerState {
    ContainerState { waiting: Some(Box::new(ContainerStateWaiting { reason, message })), ..ContainerState::default() }
}

fn terminated(run: &Run, host: &Host<'_>) -> ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code: run.exit_code,
        signal: 0,
        reason: run.reason.clone(),
        message: run.message.clone(),
        started_at: run.started.map(Time::from),
        finished_at: run.finished.map(Time::from),
        container_id: host.id(run),
    };
    ContainerState { terminated: Some(Box::new(terminated)), ..ContainerState::default() }
}

fn mount_status(mount: &VolumeMount, abilities: Abilities) -> VolumeMountStatus {
    let recursive = if volume::is_recursively_read_only(mount, abilities) { "Enabled" } else { "Disabled" };
    VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only: mount.read_only,
        recursive_read_only: mount.read_only.then(|| recursive.to_owned()),
    }
}
