//! One step of a Job that has not finished: count, judge, and then start or stop pods.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::batch::{Job, JobCondition, JobStatus};
use keelson_api::core::Pod;

use super::attempt::is_tracked;
use super::staffing::staff;
use super::tally::Tally;
use super::verdict::{self, Verdict};
use crate::notice::Notice;
use crate::pods::MAX_PER_ROUND;
use crate::pods::state::is_active;

const SUSPENDED: &str = "Suspended";

/// Nothing else may happen unless `status` has been stored.
#[derive(Debug, Default)]
pub struct Plan {
    pub status: JobStatus,
    pub notices: Vec<Notice>,
    /// These lose the finalizer.
    pub release: Vec<Arc<Pod>>,
    /// These get it.
    pub track: Vec<Arc<Pod>>,
    /// These lose it and are then deleted, so they count as nothing.
    pub dismiss: Vec<Arc<Pod>>,
    /// These are deleted, and count as failed.
    pub abort: Vec<Arc<Pod>>,
    pub create: Vec<Pod>,
    pub again: Option<Duration>,
}

pub fn plan(job: &Job, pods: &[Arc<Pod>], now: Time) -> Plan {
    let (mut plan, mut tally) = (Plan::default(), Tally::new(job, pods));
    let (stored, is_suspended) = (verdict::stored(job), job.spec.suspend == Some(true));
    if !is_suspended && stored.is_none() && (job.holds(SUSPENDED) || job.status.start_time.is_none()) {
        tally.status.start_time = Some(now);
        if job.holds(SUSPENDED) {
            set(&mut tally.status, SUSPENDED, "False", "JobResumed", "Job resumed", now);
            plan.notices.push(Notice::normal("Resumed", "Job resumed"));
        }
    }
    match stored.or_else(|| verdict::reach(job, &tally, pods, now)) {
        Some(verdict) => wind_up(&verdict, &mut tally.status, pods, now, &mut plan),
        None => {
            if is_suspended && !job.holds(SUSPENDED) {
                set(&mut tally.status, SUSPENDED, "True", "JobSuspended", "Job suspended", now);
                plan.notices.push(Notice::normal(SUSPENDED, "Job suspended"));
            }
            plan.again = verdict::time_left(job, &tally, now);
            staff(job, &tally, pods, now, &mut plan);
        }
    }
    plan.dismiss.truncate(MAX_PER_ROUND);
    Plan { status: tally.status, release: tally.release, ..plan }
}

fn wind_up(verdict: &Verdict, status: &mut JobStatus, pods: &[Arc<Pod>], now: Time, plan: &mut Plan) {
    let Verdict { is_success, reason, message } = verdict;
    let [decided, over] = Verdict::conditions(*is_success);
    set(status, decided, "True", reason, message, now);
    let stopped = if *is_success { &mut plan.dismiss } else { &mut plan.abort };
    stopped.extend(pods.iter().filter(|pod| is_active(pod)).take(MAX_PER_ROUND).cloned());
    if pods.iter().all(|pod| pod.is_finished() && !is_tracked(pod)) {
        set(status, over, "True", reason, message, now);
        let start = *status.start_time.get_or_insert(now);
        status.completion_time = is_success.then_some(now.max(start));
        plan.notices.push(match is_success {
            true => Notice::normal("Completed", "Job completed"),
            false => Notice::warning(reason, message),
        });
    }
}

fn set(status: &mut JobStatus, name: &str, holds: &str, reason: &str, message: &str, now: Time) {
    let [r#type, holds, reason, message] = [name, holds, reason, message].map(str::to_owned);
    let (last_probe_time, last_transition_time) = (Some(now), Some(now));
    let new = JobCondition { r#type, status: holds, reason, message, last_probe_time, last_transition_time };
    match status.conditions.iter_mut().find(|old| old.r#type == name) {
        Some(old) if old.status == new.status => {}
        Some(old) => *old = new,
        None => status.conditions.push(new),
    }
}
