//! Whether a Job has succeeded or failed. It is over only once its pods are, too.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::batch::{Job, SuccessPolicyRule};
use keelson_api::core::Pod;
use keelson_api::{Indexes, Time};

use super::tally::Tally;
use crate::clock::remaining;
use crate::pods::state::is_active;

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub is_success: bool,
    pub reason: String,
    pub message: String,
}

impl Verdict {
    /// The condition that states it at once, and the one that follows when the last pod has ended.
    pub fn conditions(is_success: bool) -> [&'static str; 2] {
        if is_success { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] }
    }
}

pub fn stored(job: &Job) -> Option<Verdict> {
    [true, false].into_iter().find_map(|is_success| {
        let found = job.holding(Verdict::conditions(is_success)[0])?;
        Some(Verdict { is_success, reason: found.reason.clone(), message: found.message.clone() })
    })
}

/// The time that a running Job has left, if it has a deadline.
pub fn time_left(job: &Job, tally: &Tally, now: Time) -> Option<Duration> {
    let seconds = job.spec.active_deadline_seconds.filter(|_| job.spec.suspend != Some(true))?;
    Some(remaining(tally.status.start_time?, seconds, now).unwrap_or_default())
}

pub fn reach(job: &Job, tally: &Tally, pods: &[Arc<Pod>], now: Time) -> Option<Verdict> {
    let (spec, failed_indexes) = (&job.spec, tally.indexes.failed.count());
    let limit = spec.backoff_limit.unwrap_or(i32::MAX);
    let has_enough = spec.completions.map_or(tally.succeeded > 0, |completions| tally.succeeded >= completions);
    let mut rules = spec.success_policy.iter().flat_map(|policy| &policy.rules);

    let (is_success, reason, message) = if let Some(why) = &tally.fatal {
        (false, "PodFailurePolicy", why.clone())
    } else if tally.failed > limit || restarts(job, pods) >= i64::from(limit.max(1)) {
        (false, "BackoffLimitExceeded", "Job has reached the specified backoff limit".to_owned())
    } else if time_left(job, tally, now) == Some(Duration::ZERO) {
        (false, "DeadlineExceeded", "Job was active longer than specified deadline".to_owned())
    } else if spec.max_failed_indexes.is_some_and(|most| failed_indexes > most) {
        (false, "MaxFailedIndexesExceeded", "More indexes have failed than may".to_owned())
    } else if failed_indexes > 0 && Some(failed_indexes + tally.succeeded) >= spec.completions {
        (false, "FailedIndexes", "Some indexes have failed".to_owned())
    } else if let Some(number) = rules.position(|rule| is_met(rule, &tally.indexes.completed)) {
        (true, "SuccessPolicy", format!("Rule {number} of the success policy is met"))
    } else if has_enough && tally.status.active == 0 {
        (true, "CompletionsReached", "Enough pods have succeeded".to_owned())
    } else {
        return None;
    };
    Some(Verdict { is_success, reason: reason.to_owned(), message })
}

/// Where containers are tried again in place, their restarts count against the backoff limit.
fn restarts(job: &Job, pods: &[Arc<Pod>]) -> i64 {
    let counted = pods.iter().filter(|pod| job.spec.template.spec.restart_policy == "OnFailure" && is_active(pod));
    let statuses =
        counted.flat_map(|pod| pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses));
    statuses.map(|status| i64::from(status.restart_count)).sum()
}

fn is_met(rule: &SuccessPolicyRule, completed: &Indexes) -> bool {
    let named = rule.succeeded_indexes.as_ref().and_then(|text| Indexes::read(text, i32::MAX).ok());
    let have = named.as_ref().map_or(completed.count(), |named| named.shared(completed));
    have > 0 && rule.succeeded_count.or(named.map(|named| named.count())).is_some_and(|needed| have >= needed)
}
