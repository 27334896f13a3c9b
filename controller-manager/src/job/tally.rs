//! Counts each pod that ends exactly once, however the writes are cut short.
//!
//! Its UID goes into `uncountedTerminatedPods`, then its finalizer is removed, and then the UID is traded for one more
//! in a counter. A completed index needs no UID: adding it twice changes nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keelson_api::Indexes;
use keelson_api::batch::{Job, JobStatus, UncountedTerminatedPods};
use keelson_api::core::Pod;

use super::attempt::{self, Consequence, Failures, has_failed, has_succeeded, is_tracked};
use crate::pods::MAX_PER_ROUND;
use crate::pods::state::is_active;

#[derive(Debug, Default)]
pub struct Tally {
    /// With the new counts.
    pub status: JobStatus,
    /// The totals, with the pods that the status does not count yet.
    pub succeeded: i32,
    pub failed: i32,
    pub indexes: ClosedIndexes,
    /// The pods whose finalizer may go once `status` is stored.
    pub release: Vec<Arc<Pod>>,
    /// Why the failure policy ends the Job.
    pub fatal: Option<String>,
}

#[derive(Debug, Default)]
pub struct ClosedIndexes {
    pub completed: Indexes,
    pub failed: Indexes,
}

impl ClosedIndexes {
    pub fn is_open(&self, index: i32) -> bool {
        !self.completed.contains(index) && !self.failed.contains(index)
    }
}

impl Tally {
    pub fn new(job: &Job, pods: &[Arc<Pod>]) -> Self {
        let mut tally = Self { status: job.status.clone(), ..Self::default() };
        let tracked = || pods.iter().filter(|pod| is_tracked(pod));
        let mut noted = tally.count_released(&tracked().map(|pod| pod.metadata.uid.as_str()).collect());
        let known: HashSet<String> = noted.succeeded.iter().chain(&noted.failed).cloned().collect();
        let (known, fresh): (Vec<_>, Vec<_>) = tracked().partition(|pod| known.contains(&pod.metadata.uid));
        tally.release.extend(known.into_iter().cloned());
        let ended: Vec<_> = fresh.into_iter().filter(|pod| has_succeeded(pod) || has_failed(job, pod)).collect();
        if job.spec.is_indexed() {
            tally.close_indexes(job, &ended);
        }

        let latest = latest_attempts(job, pods);
        for pod in ended {
            let (index, consequence) = (attempt::index(job, pod), attempt::consequence(job, pod));
            let list = match consequence {
                _ if job.spec.is_indexed() && (index.is_none() || has_succeeded(pod)) => None,
                _ if has_succeeded(pod) => Some((&mut noted.succeeded, &mut tally.succeeded)),
                Consequence::Ignore => None,
                Consequence::FailJob(why) => {
                    tally.fatal.get_or_insert(why);
                    Some((&mut noted.failed, &mut tally.failed))
                }
                Consequence::Count | Consequence::FailIndex => Some((&mut noted.failed, &mut tally.failed)),
            };
            // Until it has a successor, this pod alone knows how often its index has failed.
            let is_needed = index.is_some_and(|index| {
                tally.indexes.is_open(index) && latest.get(&index) == Some(&Failures::before(pod).total())
            });
            let is_due = !is_needed && tally.release.len() < MAX_PER_ROUND;
            if let Some((uids, total)) = list {
                *total = total.saturating_add(1);
                uids.extend(is_due.then(|| pod.metadata.uid.clone()));
            }
            tally.release.extend(is_due.then(|| pod.clone()));
        }

        let count = |test: fn(&Pod) -> bool| pods.iter().filter(|pod| test(pod)).count() as i32;
        tally.status.active = count(is_active);
        tally.status.ready = Some(count(|pod| is_active(pod) && pod.is_ready()));
        tally.status.terminating = Some(count(|pod| pod.metadata.is_deleting() && !pod.is_finished()));
        tally.status.uncounted_terminated_pods = Some(noted.into());
        tally
    }

    /// Moves the noted pods that have lost their finalizer to the counters, and returns the rest.
    fn count_released(&mut self, tracked: &HashSet<&str>) -> UncountedTerminatedPods {
        let mut noted = *self.status.uncounted_terminated_pods.take().unwrap_or_default();
        for (uids, counter, total) in [
            (&mut noted.succeeded, &mut self.status.succeeded, &mut self.succeeded),
            (&mut noted.failed, &mut self.status.failed, &mut self.failed),
        ] {
            *total = counter.saturating_add(uids.len() as i32);
            uids.retain(|uid| tracked.contains(uid.as_str()));
            *counter = *total - uids.len() as i32;
        }
        noted
    }

    fn close_indexes(&mut self, job: &Job, ended: &[&Arc<Pod>]) {
        let read = |text| Indexes::read(text, i32::MAX).unwrap_or_default().below(job.spec.completions.unwrap_or(0));
        let mut completed = read(&job.status.completed_indexes);
        let mut failed = read(job.status.failed_indexes.as_deref().unwrap_or_default());
        let ended = || ended.iter().filter_map(|pod| Some((attempt::index(job, pod)?, pod)));
        for (index, _) in ended().filter(|(index, pod)| has_succeeded(pod) && !failed.contains(*index)) {
            completed.insert(index);
        }
        if let Some(limit) = job.spec.backoff_limit_per_index {
            let is_final = |pod: &Pod| {
                attempt::consequence(job, pod) == Consequence::FailIndex || Failures::with(job, pod).counted > limit
            };
            for (index, _) in ended().filter(|(index, pod)| !completed.contains(*index) && is_final(pod)) {
                failed.insert(index);
            }
            self.status.failed_indexes = Some(failed.to_string());
        }
        (self.succeeded, self.status.succeeded) = (completed.count(), completed.count());
        self.status.completed_indexes = completed.to_string();
        self.indexes = ClosedIndexes { completed, failed };
    }
}

/// For each index, how many failures came before its newest pod. Empty where nothing depends on that.
fn latest_attempts(job: &Job, pods: &[Arc<Pod>]) -> HashMap<i32, u32> {
    let mut latest = HashMap::new();
    if job.spec.backoff_limit_per_index.is_some() && super::verdict::stored(job).is_none() {
        for (index, pod) in pods.iter().filter_map(|pod| Some((attempt::index(job, pod)?, pod))) {
            let most: &mut u32 = latest.entry(index).or_default();
            *most = Failures::before(pod).total().max(*most);
        }
    }
    latest
}
