//! A Deployment's counts and conditions, which `kubectl rollout status` and Helm wait on.

use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::{Deployment, DeploymentCondition, DeploymentStatus};

use super::plan::Sets;
use super::revision::REVISION;
use super::sizes::{Bounds, size, sum};
use crate::clock::remaining;

const PROGRESSING: &str = "Progressing";
const FAILURE: &str = "ReplicaFailure";

pub const CREATE_ERROR: &str = "ReplicaSetCreateError";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

pub fn is_complete(deployment: &Deployment) -> bool {
    let DeploymentStatus { replicas, updated_replicas, available_replicas, .. } = deployment.status;
    [replicas, updated_replicas, available_replicas] == [deployment.spec.replicas.unwrap_or(1); 3]
}

/// Brings the status up to date with `sets`, and returns the time left to make progress in.
pub fn update(
    deployment: &mut Deployment,
    before: &Deployment,
    sets: &Sets,
    bounds: Bounds,
    now: Time,
) -> Option<Duration> {
    let status = &mut deployment.status;
    status.observed_generation = deployment.metadata.generation;
    status.replicas = sum(sets.all(), |set| set.status.replicas);
    status.updated_replicas = sum(&sets.new, |set| set.status.replicas);
    status.ready_replicas = sum(sets.all(), |set| set.status.ready_replicas);
    status.available_replicas = sum(sets.all(), |set| set.status.available_replicas);
    status.unavailable_replicas = (sum(sets.all(), size) - status.available_replicas).max(0);

    let (holds, reason, message) = if status.available_replicas >= bounds.min_available {
        ("True", "MinimumReplicasAvailable", "Enough pods are available.")
    } else {
        ("False", "MinimumReplicasUnavailable", "Too few pods are available.")
    };
    set(status, condition("Available", holds, reason, message, now));

    let mut of_sets = sets.new.iter().chain(&sets.old).flat_map(|set| &set.status.conditions);
    match of_sets.find(|found| found.r#type == FAILURE) {
        Some(failure) => set(status, condition(FAILURE, &failure.status, &failure.reason, &failure.message, now)),
        None => status.conditions.retain(|condition| condition.r#type != FAILURE),
    }

    let Some(deadline) = deadline(deployment) else {
        deployment.status.conditions.retain(|condition| condition.r#type != PROGRESSING);
        return None;
    };
    if let Some(progress) = progress(deployment, before, sets, deadline, now) {
        replace(&mut deployment.status, progress);
    }
    time_left(&deployment.status, deadline, now)
}

pub fn note_create_error(deployment: &mut Deployment, message: String, now: Time) {
    if deadline(deployment).is_some() {
        set(&mut deployment.status, condition(PROGRESSING, "False", CREATE_ERROR, &message, now));
    }
}

fn deadline(deployment: &Deployment) -> Option<i32> {
    deployment.spec.progress_deadline_seconds.filter(|seconds| *seconds != i32::MAX)
}

/// The new `Progressing` condition, if there is news. Its update time is when the deadline starts anew.
fn progress(
    deployment: &Deployment,
    before: &Deployment,
    sets: &Sets,
    deadline: i32,
    now: Time,
) -> Option<DeploymentCondition> {
    let (status, earlier) = (&deployment.status, &before.status);
    let reason = find(status, PROGRESSING).map_or("", |condition| &condition.reason);
    let subject = match &sets.new {
        Some(new) => format!("ReplicaSet {:?}", new.metadata.name),
        None => format!("Deployment {:?}", deployment.metadata.name),
    };
    let say = |holds, reason, what| Some(condition(PROGRESSING, holds, reason, &format!("{subject} {what}."), now));
    let new_revision = deployment.metadata.annotations.get(REVISION) != before.metadata.annotations.get(REVISION);
    let advanced = status.updated_replicas > earlier.updated_replicas
        || status.replicas - status.updated_replicas < earlier.replicas - earlier.updated_replicas
        || status.ready_replicas > earlier.ready_replicas
        || status.available_replicas > earlier.available_replicas;

    if deployment.spec.paused {
        say("Unknown", PAUSED, "is paused").filter(|_| reason != PAUSED && reason != TIMED_OUT)
    } else if sets.new.as_ref().is_some_and(|new| new.metadata.uid.is_empty()) {
        say("True", "NewReplicaSetCreated", "was created")
    } else if sets.new.is_some() && is_complete(deployment) {
        say("True", COMPLETE, "has rolled out").filter(|_| reason != COMPLETE || new_revision)
    } else if reason == PAUSED {
        say("Unknown", "DeploymentResumed", "is resumed")
    } else if reason.is_empty() {
        say("True", "FoundNewReplicaSet", "has the current template").filter(|_| sets.new.is_some())
    } else if reason == COMPLETE && status.replicas == status.updated_replicas && sets.new.is_some() && !new_revision {
        // Scaling, or a pod that is lost later, is no rollout and has no deadline.
        None
    } else if advanced || new_revision || reason == COMPLETE {
        say("True", "ReplicaSetUpdated", "is rolling out")
    } else {
        let overdue = reason != TIMED_OUT && time_left(status, deadline, now).is_none();
        say("False", TIMED_OUT, "made no progress within its deadline").filter(|_| overdue)
    }
}

fn time_left(status: &DeploymentStatus, deadline: i32, now: Time) -> Option<Duration> {
    let running = find(status, PROGRESSING).filter(|found| ![COMPLETE, TIMED_OUT, PAUSED].contains(&&*found.reason))?;
    // The start was rounded down to a whole second.
    remaining(running.last_update_time?, i64::from(deadline) + 1, now)
}

fn condition(name: &str, holds: &str, reason: &str, message: &str, now: Time) -> DeploymentCondition {
    let [r#type, status, reason, message] = [name, holds, reason, message].map(str::to_owned);
    DeploymentCondition {
        r#type,
        status,
        reason,
        message,
        last_update_time: Some(now),
        last_transition_time: Some(now),
    }
}

fn find<'a>(status: &'a DeploymentStatus, name: &str) -> Option<&'a DeploymentCondition> {
    status.conditions.iter().find(|condition| condition.r#type == name)
}

/// Changes nothing if the condition already says the same.
fn set(status: &mut DeploymentStatus, new: DeploymentCondition) {
    if find(status, &new.r#type).is_none_or(|old| old.status != new.status || old.reason != new.reason) {
        replace(status, new);
    }
}

fn replace(status: &mut DeploymentStatus, mut new: DeploymentCondition) {
    let Some(old) = status.conditions.iter_mut().find(|old| old.r#type == new.r#type) else {
        return status.conditions.push(new);
    };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time;
    }
    *old = new;
}
