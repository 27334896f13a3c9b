//! CronJobs.

use jiff::Timestamp;
use keelson_api::batch::{CronJob, CronJobSpec};
use keelson_api::cron::{self, Schedule};
use serde_json::Value;

use super::job;
use super::template::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, pod};

/// Leaves room in a label's value for the time that each Job's name ends in.
const MAX_NAME_BYTES: usize = 52;

pub(super) struct CronJobs;

impl Strategy for CronJobs {
    type Object = CronJob;
    const INFO: Info = Info { short_names: &["cj"], ..super::INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Schedule", "When a Job is made."),
        Column::text("Timezone", "Whose clocks the schedule follows."),
        Column::flag("Suspend", "Whether no Jobs are made for now."),
        Column::number("Active", "The Jobs that are running."),
        Column::text("Last Schedule", "The time since the last Job was made."),
        AGE,
        CONTAINERS.wide(),
        IMAGES.wide(),
        SELECTOR,
    ];

    fn fill_defaults(CronJob { spec, .. }: &mut CronJob) {
        or(&mut spec.concurrency_policy, "Allow");
        spec.suspend.get_or_insert(false);
        spec.successful_jobs_history_limit.get_or_insert(3);
        spec.failed_jobs_history_limit.get_or_insert(1);
        job::fill_template_defaults(&mut spec.job_template.spec);
    }

    fn prepare_create(cron: &mut CronJob) {
        cron.status = Default::default();
        pod::drop_disabled(&mut cron.spec.job_template.spec.template.spec, None);
    }

    fn prepare_update(cron: &mut CronJob, old: &CronJob, part: Part) {
        if part == Part::Status {
            return cron.spec.clone_from(&old.spec);
        }
        cron.status = old.status.clone();
        let before = &old.spec.job_template.spec.template.spec;
        pod::drop_disabled(&mut cron.spec.job_template.spec.template.spec, Some(before));
    }

    fn is_new_generation(cron: &CronJob, old: &CronJob) -> bool {
        cron.spec != old.spec
    }

    fn validate(CronJob { metadata, spec, .. }: &CronJob, at: At<'_>) {
        validate_spec(spec, None, at.field("spec"));
        if metadata.name.len() > MAX_NAME_BYTES {
            let detail = format!("must be no more than {MAX_NAME_BYTES} characters");
            at.field("metadata.name").invalid(&metadata.name, &detail);
        }
    }

    fn validate_change(cron: &CronJob, old: &CronJob, part: Part, at: At<'_>) {
        if part != Part::Status {
            validate_spec(&cron.spec, Some(&old.spec), at.field("spec"));
        }
    }

    fn warnings(cron: &CronJob, old: Option<&CronJob>) -> Vec<String> {
        let mut warnings = Vec::from_iter(pod::name_warning(&cron.metadata).filter(|_| old.is_none()));
        if template::has_news(cron, old) {
            warnings.extend(job::spec_warnings(&cron.spec.job_template.spec, "spec.jobTemplate."));
        }
        if cron.spec.schedule.contains("TZ") {
            warnings.push("spec.schedule: TZ and CRON_TZ are deprecated; use spec.timeZone".to_owned());
        }
        warnings
    }

    fn row(CronJob { metadata, spec, status }: &CronJob, now: Timestamp) -> Vec<Value> {
        let head = cells![
            metadata.name,
            spec.schedule,
            spec.time_zone.as_deref().unwrap_or("<none>"),
            if spec.suspend == Some(true) { "True" } else { "False" },
            status.active.len(),
            status.last_schedule_time.map_or_else(|| "<none>".to_owned(), |time| age(Some(time), now)),
            age(metadata.creation_timestamp, now),
        ];
        let job = &spec.job_template.spec;
        [head, template::wide_cells(job.selector.as_deref(), &job.template)].concat()
    }
}

fn validate_spec(spec: &CronJobSpec, old: Option<&CronJobSpec>, at: At<'_>) {
    let schedule = at.field("schedule");
    schedule.present_and_follows(&spec.schedule, |text| text.parse::<Schedule>().map(drop));
    let may_name_zone = spec.time_zone.is_none() && old.is_some_and(|old| old.schedule.contains("TZ"));
    if spec.schedule.contains("TZ") && !may_name_zone {
        schedule.invalid(&spec.schedule, "may not hold TZ or CRON_TZ; use timeZone");
    }
    if let Some(zone) = &spec.time_zone
        && old.is_none_or(|old| old.time_zone != spec.time_zone)
        && cron::zone(zone).is_none()
    {
        at.field("timeZone").invalid(zone, "unknown time zone; use an IANA name such as Europe/Berlin");
    }
    pod::enumerations(spec, at);
    at.field("startingDeadlineSeconds").not_negative(spec.starting_deadline_seconds.unwrap_or(0));
    at.field("successfulJobsHistoryLimit").not_negative(spec.successful_jobs_history_limit.unwrap_or(0));
    at.field("failedJobsHistoryLimit").not_negative(spec.failed_jobs_history_limit.unwrap_or(0));

    let (job, at) = (&spec.job_template.spec, at.field("jobTemplate.spec"));
    job::validate_spec(job, at);
    if let Some(selector) = &job.selector {
        at.field("selector").invalid(selector, "each Job gets a selector of its own");
    }
    if job.manual_selector == Some(true) {
        at.field("manualSelector").one_of("true", &["false"]);
    }
}
