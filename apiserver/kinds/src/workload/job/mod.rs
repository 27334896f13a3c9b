//! Jobs.

mod selector;
mod spec;
mod status;

use jiff::Timestamp;
use keelson_api::batch::{Job, JobSpec};
use keelson_api::names;
use serde_json::Value;

pub(super) use spec::{validate as validate_spec, warnings as spec_warnings};

use super::template::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, pod};

pub(super) struct Jobs;

impl Strategy for Jobs {
    type Object = Job;
    const INFO: Info = Info { fields: &["status.successful"], orphans_by_default: true, ..super::INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Status", "How far the Job has come."),
        Column::text("Completions", "The pods that have succeeded, of those that must."),
        Column::text("Duration", "How long it has run."),
        AGE,
        CONTAINERS.wide(),
        IMAGES.wide(),
        SELECTOR,
    ];

    fn fill_defaults(Job { metadata, spec, .. }: &mut Job) {
        if spec.parallelism.is_none() {
            spec.parallelism = Some(1);
            spec.completions.get_or_insert(1);
        }
        spec.backoff_limit.get_or_insert(if spec.backoff_limit_per_index.is_some() { i32::MAX } else { 6 });
        spec.completion_mode.get_or_insert_with(|| "NonIndexed".to_owned());
        spec.suspend.get_or_insert(false);
        spec.manual_selector.get_or_insert(false);
        let replaced = if spec.pod_failure_policy.is_some() { "Failed" } else { "TerminatingOrFailed" };
        spec.pod_replacement_policy.get_or_insert_with(|| replaced.to_owned());
        if metadata.labels.is_empty() {
            metadata.labels.clone_from(&spec.template.metadata.labels);
        }
        fill_template_defaults(spec);
    }

    fn prepare_create(job: &mut Job) {
        job.status = Default::default();
        pod::drop_disabled(&mut job.spec.template.spec, None);
        selector::generate(job);
    }

    fn prepare_update(job: &mut Job, old: &Job, part: Part) {
        if part == Part::Status {
            return job.spec.clone_from(&old.spec);
        }
        job.status = old.status.clone();
        pod::drop_disabled(&mut job.spec.template.spec, Some(&old.spec.template.spec));
    }

    fn is_new_generation(job: &Job, old: &Job) -> bool {
        job.spec != old.spec
    }

    fn validate(job: &Job, at: At<'_>) {
        validate(job, None, at);
    }

    fn validate_change(job: &Job, old: &Job, part: Part, at: At<'_>) {
        if part == Part::Status {
            return status::validate(job, old, at.field("status"));
        }
        validate(job, Some(old), at);
        spec::validate_update(&job.spec, old, at.field("spec"));
    }

    fn warnings(job: &Job, old: Option<&Job>) -> Vec<String> {
        let mut warnings = Vec::from_iter(pod::name_warning(&job.metadata).filter(|_| old.is_none()));
        if template::has_news(job, old) {
            warnings.extend(spec::warnings(&job.spec, ""));
        }
        warnings
    }

    fn fields(job: &Job) -> Vec<String> {
        vec![job.status.succeeded.to_string()]
    }

    fn row(job @ Job { metadata, spec, status }: &Job, now: Timestamp) -> Vec<Value> {
        let first = |names: &[&'static str]| names.iter().copied().find(|name| job.holds(name));
        let state = first(&["Complete", "Failed"])
            .or(metadata.is_deleting().then_some("Terminating"))
            .or_else(|| first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]));
        let completions = match (spec.completions, spec.parallelism) {
            (None, Some(workers @ 2..)) => format!("{}/1 of {workers}", status.succeeded),
            (wanted, _) => format!("{}/{}", status.succeeded, wanted.unwrap_or(1)),
        };
        let end = status.completion_time.map_or(now, |time| time.timestamp());
        let duration = status.start_time.map(|start| age(Some(start), end)).unwrap_or_default();
        let age = age(metadata.creation_timestamp, now);
        let head = cells![metadata.name, state.unwrap_or("Running"), completions, duration, age];
        [head, template::wide_cells(spec.selector.as_deref(), &spec.template)].concat()
    }
}

/// The defaults that reach a CronJob's template too.
pub(super) fn fill_template_defaults(spec: &mut JobSpec) {
    let rules = spec.pod_failure_policy.iter_mut().flat_map(|policy| &mut policy.rules);
    rules.flat_map(|rule| &mut rule.on_pod_conditions).for_each(|pattern| or(&mut pattern.status, "True"));
    pod::fill_template_defaults(&mut spec.template.spec);
}

fn validate(job @ Job { metadata, spec, .. }: &Job, old: Option<&Job>, at: At<'_>) {
    selector::validate(job, old, at.field("spec"));
    spec::validate(spec, at.field("spec"));
    if let Some(count @ 1..) = spec.completions.filter(|_| spec.is_indexed())
        && let Err(complaint) = names::dns_label(&format!("{}-{}", metadata.name, count - 1))
    {
        at.field("metadata.name").invalid(&metadata.name, &format!("with an index it is a host name: {complaint}"));
    }
}
