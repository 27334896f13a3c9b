//! One pod of a Job: how it is made, and what its end means.

use keelson_api::Time;
use keelson_api::batch::{Job, PodFailurePolicyRule};
use keelson_api::core::{ContainerStateTerminated, EnvVar, EnvVarSource, ObjectFieldSelector, Pod};

use crate::pods;

/// It keeps a pod until the Job's status has counted it.
pub const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
const COUNTED: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
/// The API server cuts a longer `generateName`, which would lose the index.
const MAX_PREFIX: usize = 58;

/// How often an index has failed. Each pod carries the numbers from before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Failures {
    pub counted: i32,
    pub ignored: i32,
}

impl Failures {
    pub fn before(pod: &Pod) -> Self {
        let read = |key| pod.metadata.annotation(key).and_then(|count| count.parse().ok()).unwrap_or(0).max(0);
        Self { counted: read(COUNTED), ignored: read(IGNORED) }
    }

    pub fn with(job: &Job, failed: &Pod) -> Self {
        let Self { counted, ignored } = Self::before(failed);
        match consequence(job, failed) {
            Consequence::Ignore => Self { counted, ignored: ignored.saturating_add(1) },
            _ => Self { counted: counted.saturating_add(1), ignored },
        }
    }

    pub fn total(self) -> u32 {
        self.counted.unsigned_abs() + self.ignored.unsigned_abs()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Consequence {
    Count,
    Ignore,
    FailIndex,
    /// With the reason.
    FailJob(String),
}

pub fn new_pod(job: &Job) -> Pod {
    let mut pod = pods::from_template(job, &job.spec.template);
    if !is_tracked(&pod) {
        pod.metadata.finalizers.push(FINALIZER.to_owned());
    }
    pod
}

pub fn new_indexed_pod(job: &Job, index: i32, failures: Failures) -> Pod {
    let (mut pod, name, number) = (new_pod(job), &job.metadata.name, index.to_string());
    let Pod { metadata, spec, .. } = &mut pod;
    metadata.generate_name = format!("{}{number}-", pods::name_prefix(name, MAX_PREFIX - number.len() - 2));
    metadata.labels.insert(INDEX.to_owned(), number.clone());
    metadata.annotations.insert(INDEX.to_owned(), number);
    if job.spec.backoff_limit_per_index.is_some() {
        metadata.annotations.insert(COUNTED.to_owned(), failures.counted.to_string());
        metadata.annotations.extend((failures.ignored > 0).then(|| (IGNORED.to_owned(), failures.ignored.to_string())));
    }
    spec.hostname = format!("{name}-{index}");
    let field = ObjectFieldSelector { field_path: format!("metadata.labels['{INDEX}']"), ..Default::default() };
    let source = EnvVarSource { field_ref: Some(field.into()), ..EnvVarSource::default() };
    let variable = EnvVar { name: INDEX_VARIABLE.to_owned(), value_from: Some(source.into()), ..EnvVar::default() };
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        if container.env.iter().all(|own| own.name != INDEX_VARIABLE) {
            container.env.push(variable.clone());
        }
    }
    pod
}

pub fn is_tracked(pod: &Pod) -> bool {
    pod.metadata.has_finalizer(FINALIZER)
}

/// `None` also for an index that the Job has been shrunk below.
pub fn index(job: &Job, pod: &Pod) -> Option<i32> {
    pod.metadata.annotation(INDEX)?.parse().ok().filter(|index| (0..job.spec.completions.unwrap_or(0)).contains(index))
}

/// Whether a pod that is being deleted keeps its place until it has ended.
pub fn awaits_endings(job: &Job) -> bool {
    job.spec.pod_replacement_policy.as_deref() == Some("Failed") || job.spec.pod_failure_policy.is_some()
}

pub fn has_succeeded(pod: &Pod) -> bool {
    pod.status.phase == "Succeeded"
}

pub fn has_failed(job: &Job, pod: &Pod) -> bool {
    let is_written_off = pod.metadata.is_deleting() && (!awaits_endings(job) || job.holds("FailureTarget"));
    pod.status.phase == "Failed" || (is_written_off && !has_succeeded(pod))
}

fn exits(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerStateTerminated)> {
    let statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    statuses.filter_map(|status| Some((status.name.as_str(), status.state.terminated.as_deref()?)))
}

pub fn ended_at(pod: &Pod) -> Option<Time> {
    let last_change = || pod.status.condition("Ready")?.last_transition_time;
    exits(pod).filter_map(|(_, exit)| exit.finished_at).max().or_else(last_change).max(pod.metadata.creation_timestamp)
}

/// What the first rule of the failure policy that fits a failed pod says.
pub fn consequence(job: &Job, pod: &Pod) -> Consequence {
    let rules = job.spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let fitting = rules.enumerate().find_map(|(number, rule)| Some((number, rule.action.as_str(), fit(rule, pod)?)));
    match fitting {
        Some((_, "Ignore", _)) => Consequence::Ignore,
        Some((_, "FailIndex", _)) => Consequence::FailIndex,
        Some((number, "FailJob", how)) => Consequence::FailJob(format!(
            "The pod {} {how}, which rule {number} of the failure policy makes fatal",
            pod.metadata.name
        )),
        _ => Consequence::Count,
    }
}

/// How the rule fits, if it does.
fn fit(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    if let Some(codes) = &rule.on_exit_codes {
        let (container, exit) = exits(pod).find(|(container, exit)| {
            codes.container_name.as_ref().is_none_or(|named| named == container)
                && exit.exit_code != 0
                && codes.values.contains(&exit.exit_code) == (codes.operator == "In")
        })?;
        return Some(format!("ended its container {container} with the exit code {}", exit.exit_code));
    }
    let mut patterns = rule.on_pod_conditions.iter();
    let found =
        patterns.find(|wanted| pod.status.condition(&wanted.r#type).is_some_and(|it| it.status == wanted.status))?;
    Some(format!("has the condition {}", found.r#type))
}
