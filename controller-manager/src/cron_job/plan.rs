//! Whether a CronJob has a run due, and which of its Jobs are no longer needed.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use keelson_api::batch::{CronJob, CronJobStatus, Job};
use keelson_api::core::ObjectReference;
use keelson_api::cron::{self, Schedule};
use keelson_api::meta::ObjectMeta;
use keelson_api::{Resource, Time};

use crate::clock::{remaining, seconds_between};
use crate::notice::Notice;

const SCHEDULED: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

/// To be carried out in this order. The Jobs are the record of what has run until `status` is stored.
#[derive(Debug, Default)]
pub struct Plan {
    pub replace: Vec<Arc<Job>>,
    pub start: Option<Job>,
    pub status: CronJobStatus,
    pub expire: Vec<Arc<Job>>,
    pub notices: Vec<Notice>,
    pub again: Option<Duration>,
}

/// `None` for a Job that was started by hand.
fn scheduled_for(job: &Job) -> Option<Time> {
    job.metadata.annotation(SCHEDULED)?.parse().ok()
}

/// `jobs` are those that the CronJob controls.
pub fn plan(cron: &CronJob, jobs: &[Arc<Job>], now: Time) -> Plan {
    let mut plan = Plan { expire: expired(cron, jobs), ..Plan::default() };
    let listed = |job: &Job| cron.status.active.iter().find(|listed| listed.uid == job.metadata.uid);
    let is_running =
        |job: &&Arc<Job>| job.ending().is_none() && (scheduled_for(job).is_some() || listed(job).is_some());
    let running: Vec<&Arc<Job>> = jobs.iter().filter(is_running).collect();
    let successes = jobs.iter().filter(|job| job.holds("Complete")).filter_map(|job| job.status.completion_time);
    plan.status = CronJobStatus {
        active: running.iter().map(|job| listed(job).cloned().unwrap_or_else(|| job.object_reference())).collect(),
        last_schedule_time: jobs.iter().filter_map(|job| scheduled_for(job)).max().max(cron.status.last_schedule_time),
        last_successful_time: successes.max().max(cron.status.last_successful_time),
    };
    plan.notices.extend(cron.status.active.iter().filter_map(|listed| departure(listed, jobs)));
    if cron.metadata.is_deleting() || cron.spec.suspend == Some(true) {
        return plan;
    }

    let (schedule, zone) = match read_schedule(cron) {
        Ok(both) => both,
        Err(complaint) => {
            plan.notices.push(complaint);
            return plan;
        }
    };
    let last = plan.status.last_schedule_time.or(cron.metadata.creation_timestamp).unwrap_or(now).timestamp();
    // Of the starts that were missed, only the latest is made up for.
    let due = schedule.latest(last, now.timestamp(), &zone);
    plan.again = schedule.next(due.unwrap_or(last), &zone).and_then(|next| remaining(next.into(), 0, now));
    let Some(due) = due else { return plan };
    let job = new_job(cron, due, &zone);
    let policy = cron.spec.concurrency_policy.as_str();
    if jobs.iter().any(|made| made.metadata.name == job.metadata.name) {
        plan.status.last_schedule_time = Some(due.into());
    } else if cron.spec.starting_deadline_seconds.is_some_and(|most| seconds_between(due.into(), now) > most) {
        plan.notices.push(Notice::warning("MissSchedule", format!("It is too late for the run that was due at {due}")));
    } else if policy == "Forbid" && !running.is_empty() {
        plan.notices.push(Notice::normal("JobAlreadyActive", "A run is due, and waits for the one before it"));
    } else {
        plan.replace =
            running.into_iter().filter(|job| policy == "Replace" && !job.metadata.is_deleting()).cloned().collect();
        plan.status.active.retain(|listed| plan.replace.iter().all(|job| job.metadata.uid != listed.uid));
        plan.status.last_schedule_time = Some(due.into());
        plan.start = Some(job);
    }
    plan
}

fn read_schedule(cron: &CronJob) -> Result<(Schedule, TimeZone), Notice> {
    let unknown = |name| Notice::warning("UnknownTimeZone", format!("There is no time zone {name:?}"));
    let zone =
        cron.spec.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| cron::zone(name).ok_or_else(|| unknown(name)))?;
    Ok((cron.spec.schedule.parse().map_err(|why: String| Notice::warning("UnparseableSchedule", why))?, zone))
}

/// Its name holds the minute that it is due in, so a run cannot be started twice.
fn new_job(cron: &CronJob, due: Timestamp, zone: &TimeZone) -> Job {
    let (template, name) = (cron.spec.job_template.clone(), format!("{}-{}", cron.metadata.name, due.as_second() / 60));
    let mut metadata = ObjectMeta {
        labels: template.metadata.labels,
        annotations: template.metadata.annotations,
        owner_references: vec![cron.controller_reference()],
        ..ObjectMeta::named(&cron.metadata.namespace, &name)
    };
    let local = due.display_with_offset(zone.to_offset(due)).to_string().replace("+00:00", "Z");
    metadata.annotations.insert(SCHEDULED.to_owned(), local);
    Job { metadata, spec: template.spec, ..Job::default() }
}

fn departure(listed: &ObjectReference, jobs: &[Arc<Job>]) -> Option<Notice> {
    let Some(job) = jobs.iter().find(|job| job.metadata.uid == listed.uid) else {
        return Some(Notice::normal("MissingJob", format!("Active job went missing: {}", listed.name)));
    };
    let message = format!("Saw completed job: {}, condition: {}", listed.name, job.ending()?.r#type);
    Some(Notice::normal("SawCompletedJob", message))
}

fn expired(cron: &CronJob, jobs: &[Arc<Job>]) -> Vec<Arc<Job>> {
    let beyond = |(condition, limit): (&str, Option<i32>)| {
        let mut ended: Vec<_> =
            jobs.iter().filter(|job| job.holds(condition) && !job.metadata.is_deleting()).cloned().collect();
        ended.sort_by_key(|job| job.status.start_time);
        ended.truncate(limit.map_or(0, |limit| ended.len().saturating_sub(limit.max(0) as usize)));
        ended
    };
    let limits =
        [("Complete", cron.spec.successful_jobs_history_limit), ("Failed", cron.spec.failed_jobs_history_limit)];
    limits.into_iter().filter(|_| !cron.metadata.is_deleting()).flat_map(beyond).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, object, parse};

    fn cron(spec: Value) -> Arc<CronJob> {
        let metadata = json!({"name": "tick", "creationTimestamp": at(30).to_string()});
        object(json!({"metadata": metadata, "spec": {"schedule": "* * * * *"}}), json!({"spec": spec}))
    }

    fn job(minute: u64, ending: &str) -> Arc<Job> {
        let (name, time) = (format!("tick-{minute}"), at(minute * 60).to_string());
        let status = json!({"startTime": time, "conditions": [{"type": ending, "status": "True"}]});
        parse(json!({"metadata": {"name": name, "uid": name, "annotations": {SCHEDULED: time}}, "status": status}))
    }

    fn summary(spec: Value, jobs: &[Arc<Job>], now: u64) -> String {
        let plan = plan(&cron(spec), jobs, at(now));
        let gone = plan.replace.iter().chain(&plan.expire).map(|job| format!("-{} ", job.metadata.name));
        let started = plan.start.iter().map(|job| format!("+{} ", job.metadata.name));
        let notices = plan.notices.iter().map(|notice| format!("{} ", notice.reason));
        format!("{}{:?}", gone.chain(started).chain(notices).collect::<String>(), plan.again.unwrap_or_default())
    }

    #[test]
    fn the_latest_run_that_is_due_starts_if_the_policies_allow() {
        let (running, done) = ([job(1, "Suspended")], [job(1, "Complete"), job(2, "Complete"), job(3, "Failed")]);
        for (spec, jobs, now, expected) in [
            (json!({}), &[][..], 45, "15s"),
            (json!({}), &[], 60, "+tick-1 60s"),
            (json!({}), &[], 86400 * 365 + 5, "+tick-525600 55s"),
            (json!({"startingDeadlineSeconds": 5}), &[], 125, "+tick-2 55s"),
            (json!({"startingDeadlineSeconds": 5}), &[], 126, "MissSchedule 54s"),
            (json!({"suspend": true}), &[], 60, "0ns"),
            (json!({"timeZone": "Mars/Olympus"}), &[], 60, "UnknownTimeZone 0ns"),
            (json!({"schedule": "0 6 * * *", "timeZone": "Asia/Kolkata"}), &[], 1800, "+tick-30 86400s"),
            // The status was never written, and the Job shows that its minute has been served.
            (json!({}), &running, 70, "50s"),
            // The clock was set back.
            (json!({}), &done, 70, "170s"),
            (json!({}), &running, 120, "+tick-2 60s"),
            (json!({"concurrencyPolicy": "Forbid"}), &running, 120, "JobAlreadyActive 60s"),
            (json!({"concurrencyPolicy": "Replace"}), &running, 120, "-tick-1 +tick-2 60s"),
            (json!({"successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 0}), &done, 190, "-tick-1 -tick-3 50s"),
        ] {
            assert_eq!(summary(spec.clone(), jobs, now), expected, "{spec} at {now}");
        }
    }

    #[test]
    fn a_job_that_was_started_by_hand_holds_up_nothing() {
        let by_hand = parse(json!({"metadata": {"name": "now", "uid": "now"}}));
        assert_eq!(summary(json!({"concurrencyPolicy": "Forbid"}), &[by_hand], 60), "+tick-1 60s");
    }

    #[test]
    fn a_run_notes_its_time_in_its_own_zone() {
        let noted = |spec| plan(&cron(spec), &[], at(60)).start.unwrap().metadata.annotations[SCHEDULED].clone();
        assert_eq!(noted(json!({})), "1970-01-01T00:01:00Z");
        assert_eq!(noted(json!({"timeZone": "Asia/Kolkata"})), "1970-01-01T05:31:00+05:30");
    }
}
