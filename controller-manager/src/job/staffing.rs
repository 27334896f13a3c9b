//! Which pods a Job that goes on should start or stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::batch::Job;
use keelson_api::core::Pod;
use keelson_client::Backoff;

use super::attempt::{self, Failures, awaits_endings, ended_at, has_failed, has_succeeded, is_tracked};
use super::plan::Plan;
use super::tally::Tally;
use crate::clock::{remaining, sooner};
use crate::pods::MAX_PER_ROUND;
use crate::pods::state::{is_active, sort_least_useful_first};

const AFTER_FAILURES: Backoff = Backoff { first: Duration::from_secs(10), longest: Duration::from_mins(10) };

pub fn staff(job: &Job, tally: &Tally, pods: &[Arc<Pod>], now: Time, plan: &mut Plan) {
    let mut active: Vec<_> = pods.iter().filter(|pod| is_active(pod)).cloned().collect();
    sort_least_useful_first(&mut active, 0, now);
    // A pod that lost its finalizer was being dismissed when a write failed, or has just been adopted.
    active.sort_by_key(|pod| is_tracked(pod));
    let is_open = |index: &i32| tally.indexes.is_open(*index);
    let mut taken = BTreeSet::new();
    if job.spec.is_indexed() {
        let has_work =
            |pod: &Arc<Pod>| attempt::index(job, pod).filter(is_open).is_some_and(|index| taken.insert(index));
        (active, plan.dismiss) = active.into_iter().rev().partition(has_work);
        active.reverse();
    }

    let parallelism = job.spec.parallelism.unwrap_or(1);
    let wanted = match job.spec.completions {
        _ if job.spec.suspend == Some(true) => 0,
        Some(completions) => parallelism.min(completions - tally.succeeded).max(0) as usize,
        // The workers share a queue, and the first to succeed has found it empty.
        None if tally.succeeded > 0 => active.len(),
        None => parallelism as usize,
    };
    plan.dismiss.extend(active.drain(..active.len().saturating_sub(wanted)));
    plan.track.extend(active.iter().filter(|pod| !is_tracked(pod)).cloned());
    if !plan.dismiss.is_empty() {
        return;
    }

    let stopping = pods.iter().filter(|pod| awaits_endings(job) && pod.metadata.is_deleting() && !pod.is_finished());
    let room = wanted.saturating_sub(active.len() + stopping.clone().count()).min(MAX_PER_ROUND);
    let per_index = job.spec.backoff_limit_per_index.is_some();
    let pause = if room == 0 || per_index { None } else { pause_after_failures(pods, now) };
    if pause.is_some() {
        plan.again = sooner(plan.again, pause);
    } else if job.spec.is_indexed() {
        taken.extend(stopping.filter_map(|pod| attempt::index(job, pod)));
        let history = if per_index { history(job, pods) } else { BTreeMap::new() };
        let missing = tally.indexes.completed.missing(job.spec.completions.unwrap_or(0));
        let start = |index| {
            let (failures, last) = history.get(&index).copied().unwrap_or_default();
            let pause = last.and_then(|last| pause_after(failures.total(), last, now));
            plan.again = sooner(plan.again, pause);
            pause.is_none().then(|| attempt::new_indexed_pod(job, index, failures))
        };
        plan.create =
            missing.filter(|index| is_open(index) && !taken.contains(index)).filter_map(start).take(room).collect();
    } else {
        plan.create = vec![attempt::new_pod(job); room];
    }
}

fn pause_after(failures: u32, last: Time, now: Time) -> Option<Duration> {
    remaining(last, AFTER_FAILURES.after(failures).as_secs() as i64, now)
}

/// A pod that was deleted says nothing about the Job's health, and is replaced at once.
fn failed_by_itself(pod: &Pod) -> bool {
    pod.status.phase == "Failed" && !pod.metadata.is_deleting()
}

/// It doubles with each failure since the last success.
fn pause_after_failures(pods: &[Arc<Pod>], now: Time) -> Option<Duration> {
    let ends = |test: fn(&Pod) -> bool| pods.iter().filter(move |pod| test(pod)).filter_map(|pod| ended_at(pod));
    let last_success = ends(has_succeeded).max();
    let since: Vec<Time> = ends(failed_by_itself).filter(|end| Some(*end) >= last_success).collect();
    pause_after(since.len() as u32, *since.iter().max()?, now)
}

/// For each index, its failures so far, and the time of the last if a pause is to follow it.
fn history(job: &Job, pods: &[Arc<Pod>]) -> BTreeMap<i32, (Failures, Option<Time>)> {
    let entry = |pod: &Arc<Pod>| {
        let counts = failed_by_itself(pod) || (is_tracked(pod) && has_failed(job, pod));
        let failures = if counts { Failures::with(job, pod) } else { Failures::before(pod) };
        Some((attempt::index(job, pod)?, (failures, ended_at(pod).filter(|_| failed_by_itself(pod)))))
    };
    let mut entries: Vec<_> = pods.iter().filter_map(entry).collect();
    entries.sort_by_key(|(_, (failures, _))| failures.total());
    // Of equal keys, the last one stays.
    entries.into_iter().collect()
}
