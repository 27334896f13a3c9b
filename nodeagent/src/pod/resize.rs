//! How far a pod's containers are from the resources that it has been granted.

use keelson_api::core::{Container, Pod};

use super::situation::{Job, Problem, Situation};
use crate::config::resources::Limits;
use crate::runtime::Run;

pub fn is_asked(held: &Pod, asked: &Pod) -> bool {
    held.spec.all_containers().zip(asked.spec.all_containers()).any(|(old, new)| old.resources != new.resources)
}

/// All that is new in `asked`, but for its resources.
pub fn withheld(held: &Pod, asked: &Pod) -> Pod {
    let mut pod = asked.clone();
    let containers = pod.spec.init_containers.iter_mut().chain(&mut pod.spec.containers);
    containers.zip(held.spec.all_containers()).for_each(|(new, old)| new.resources = old.resources.clone());
    pod
}

/// Whether a run has other limits than its container should.
pub fn lags(pod: &Pod, container: &Container, run: &Run) -> bool {
    run.limits != Some(Limits::of_container(pod, container))
}

pub fn needs_restart(pod: &Pod, container: &Container, run: &Run) -> bool {
    let mut restarting = container.resize_policy.iter().filter(|policy| policy.restart_policy == "RestartContainer");
    let wanted = Limits::of_container(pod, container);
    run.limits.is_some_and(|has| restarting.any(|policy| has.differs_in(&policy.resource_name, wanted)))
}

/// The old limits of the containers that run with them still.
fn lagging(it: Situation<'_>) -> impl Iterator<Item = Limits> {
    it.pod.spec.all_containers().filter_map(move |container| {
        it.observed.latest(&container.name).filter(|run| run.is_alive() && lags(it.pod, container, run))?.limits
    })
}

/// The pod's cgroup grows before its containers do, and shrinks after them.
pub fn pod_limits(it: Situation<'_>) -> Limits {
    lagging(it).fold(Limits::of_pod(it.pod), Limits::beside)
}

/// For a resize that was granted and is not complete, what stands in its way. That may be nothing but time.
pub fn in_progress(it: Situation<'_>) -> Option<Problem> {
    let is_behind =
        lagging(it).next().is_some() || it.memory.pod_limits.is_some_and(|has| has != Limits::of_pod(it.pod));
    let failure = it.memory.setbacks.values().find(|setback| matches!(setback.job, Job::Resizing { .. }));
    let problem =
        failure.map_or_else(|| Problem::new("", ""), |failure| Problem::new("Error", &failure.problem.message));
    (is_behind && !it.is_ending()).then_some(problem)
}
