//! A pod's line in `kubectl get`.

use jiff::Timestamp;
use keelson_api::core::{ContainerStateTerminated, ContainerStatus, Pod};
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells, or_none};

pub(super) const COLUMNS: &[Column] = &[
    NAME,
    Column::text("Ready", "The containers that are ready, of those that should run."),
    Column::text("Status", "What most needs to be known about the pod."),
    Column::text("Restarts", "How often its containers have restarted, and when last."),
    AGE,
    Column::text("IP", "The pod's address.").wide(),
    Column::text("Node", "Where it runs.").wide(),
    Column::text("Nominated Node", "Where room is being made for it.").wide(),
    Column::text("Readiness Gates", "The extra conditions that hold, of those it needs.").wide(),
];

pub(super) fn row(pod: &Pod, now: Timestamp) -> Vec<Value> {
    let Pod { metadata, spec, status } = pod;
    let initializing = initializing(pod).filter(|_| !status.holds("Initialized"));
    let sidecars = status.init_container_statuses.iter().filter(|one| is_sidecar(pod, one));
    let lasting: Vec<_> = sidecars.chain(&status.container_statuses).collect();
    let ready = lasting.iter().filter(|one| one.ready && one.state.running.is_some()).count();
    let total = spec.containers.len() + spec.init_containers.iter().filter(|one| one.is_sidecar()).count();

    let counted = if initializing.is_some() { status.init_container_statuses.iter().collect() } else { lasting };
    let restarts: i64 = counted.iter().map(|one| i64::from(one.restart_count)).sum();
    let restarts = match counted.iter().filter_map(|one| one.last_state.terminated.as_ref()?.finished_at).max() {
        Some(last) if restarts > 0 => format!("{restarts} ({} ago)", age(Some(last), now)),
        _ => restarts.to_string(),
    };
    let gates = match spec.readiness_gates.as_slice() {
        [] => String::new(),
        gates => format!("{}/{}", gates.iter().filter(|gate| status.holds(&gate.condition_type)).count(), gates.len()),
    };
    cells![
        metadata.name,
        format!("{ready}/{total}"),
        ending(pod).map(str::to_owned).or(initializing).unwrap_or_else(|| running(pod)),
        restarts,
        age(metadata.creation_timestamp, now),
        or_none(&status.pod_ip),
        or_none(&spec.node_name),
        or_none(&status.nominated_node_name),
        or_none(&gates),
    ]
}

fn is_sidecar(pod: &Pod, status: &ContainerStatus) -> bool {
    pod.spec.init_containers.iter().any(|container| container.name == status.name && container.is_sidecar())
}

fn ending(pod: &Pod) -> Option<&'static str> {
    pod.metadata.deletion_timestamp?;
    if pod.status.reason == "NodeLost" { Some("Unknown") } else { (!pod.is_finished()).then_some("Terminating") }
}

/// The state of the first init container that the pod still waits for.
fn initializing(pod: &Pod) -> Option<String> {
    let is_through = |one: &ContainerStatus| {
        one.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0)
            || (is_sidecar(pod, one) && one.started == Some(true))
    };
    let (done, one) = pod.status.init_container_statuses.iter().enumerate().find(|(_, one)| !is_through(one))?;
    let trouble = trouble(one).filter(|reason| reason != "PodInitializing");
    Some(format!("Init:{}", trouble.unwrap_or_else(|| format!("{done}/{}", pod.spec.init_containers.len()))))
}

fn running(pod: &Pod) -> String {
    let statuses = &pod.status.container_statuses;
    let is_gated = pod.status.condition("PodScheduled").is_some_and(|condition| condition.reason == "SchedulingGated");
    let one_runs = statuses.iter().any(|one| one.ready && one.state.running.is_some());
    let failure = || statuses.iter().filter_map(|one| one.state.terminated.as_deref()).find(|end| end.exit_code != 0);
    match statuses.iter().find_map(trouble) {
        Some(reason) if reason != "Completed" => reason,
        Some(_) if one_runs && pod.is_ready() => "Running".to_owned(),
        Some(reason) => failure().map_or_else(|| if one_runs { "NotReady".to_owned() } else { reason }, cause),
        None if is_gated => "SchedulingGated".to_owned(),
        None if pod.status.reason.is_empty() => pod.status.phase.clone(),
        None => pod.status.reason.clone(),
    }
}

/// Why a container is not running.
fn trouble(status: &ContainerStatus) -> Option<String> {
    let waiting =
        status.state.waiting.as_ref().map(|waiting| waiting.reason.clone()).filter(|reason| !reason.is_empty());
    waiting.or_else(|| status.state.terminated.as_deref().map(cause))
}

fn cause(end: &ContainerStateTerminated) -> String {
    match (end.reason.as_str(), end.signal) {
        ("", 0) => format!("ExitCode:{}", end.exit_code),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.to_owned(),
    }
}
