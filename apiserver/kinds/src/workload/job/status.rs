//! What a Job's status must satisfy, whichever controller writes it.

use std::collections::HashSet;

use keelson_api::Indexes;
use keelson_api::batch::{Job, JobCondition};

use crate::{At, Problem};

pub(super) fn validate(job @ Job { spec, status, .. }: &Job, old: &Job, at: At<'_>) {
    at.field("active").not_negative(status.active);
    at.field("succeeded").not_negative(status.succeeded);
    at.field("failed").not_negative(status.failed);
    at.field("ready").not_negative(status.ready.unwrap_or(0));
    at.field("terminating").not_negative(status.terminating.unwrap_or(0));
    if let (Some(pods), at) = (&status.uncounted_terminated_pods, at.field("uncountedTerminatedPods")) {
        let mut seen = HashSet::new();
        for (field, uids) in [("succeeded", &pods.succeeded), ("failed", &pods.failed)] {
            at.field(field).each(uids, |uid, at| match uid.as_str() {
                "" => at.invalid(uid, "must not be empty"),
                uid => at.unique(uid, &mut seen),
            });
        }
    }

    // A contradiction that is already stored must not block the controller.
    for (rule, before) in contradictions(job).into_iter().zip(contradictions(old)) {
        if let ((true, field, problem, detail), (false, ..)) = (rule, before) {
            at.field(field).report(problem, None, detail);
        }
    }
    validate_indexes(job, old, at);

    for name in ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"] {
        if old.holds(name) && !job.holds(name) {
            at.field("conditions").invalid(name, "cannot be taken back");
        }
    }
    if old.holds("Complete") && !old.holds("SuccessCriteriaMet") && job.holds("SuccessCriteriaMet") {
        at.field("conditions").invalid("SuccessCriteriaMet", "cannot follow Complete");
    }
    if status.failed < old.status.failed {
        at.field("failed").invalid(status.failed, "cannot fall");
    }
    let may_shrink = spec.is_indexed() && spec.completions == spec.parallelism;
    if status.succeeded < old.status.succeeded && !may_shrink {
        at.field("succeeded").invalid(status.succeeded, "cannot fall");
    }
    if old.status.completion_time.is_some() {
        at.field("completionTime").immutable(status.completion_time, old.status.completion_time);
    }
    let is_awake = |condition: &JobCondition| condition.r#type == "Suspended" && condition.status == "False";
    let may_restart = spec.suspend == Some(true) || (old.holds("Suspended") && status.conditions.iter().any(is_awake));
    if old.status.start_time.is_some() && status.start_time != old.status.start_time && !may_restart {
        at.field("startTime").required("may change only while the Job is suspended, or as it resumes");
    }
}

/// Each rule: whether it is broken, and how that is reported.
fn contradictions(job @ Job { spec, status, .. }: &Job) -> [(bool, &'static str, Problem, &'static str); 12] {
    use Problem::{Invalid, Required};
    let [complete, failed, will_complete, will_fail] =
        ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"].map(|name| job.holds(name));
    let (finished, start, end) = (complete || failed, status.start_time, status.completion_time);
    let has_no_work = spec.suspend == Some(true) && spec.completions == Some(0);
    let uncounted =
        status.uncounted_terminated_pods.as_ref().map_or(0, |pods| pods.succeeded.len() + pods.failed.len());
    [
        ((complete || will_complete) && (failed || will_fail), "conditions", Invalid, "cannot both succeed and fail"),
        (failed && !will_fail, "conditions", Invalid, "Failed needs FailureTarget"),
        (complete && !will_complete, "conditions", Invalid, "Complete needs SuccessCriteriaMet"),
        (complete && end.is_none(), "completionTime", Required, "a complete Job needs it"),
        (!complete && end.is_some(), "completionTime", Invalid, "only a complete Job has it"),
        (end.is_some() && end < start, "completionTime", Invalid, "cannot be before startTime"),
        (finished && start.is_none() && !has_no_work, "startTime", Required, "a finished Job needs it"),
        (finished && status.active > 0, "active", Invalid, "a finished Job has no active pods"),
        (finished && status.terminating > Some(0), "terminating", Invalid, "a finished Job has no terminating pods"),
        (finished && uncounted > 0, "uncountedTerminatedPods", Invalid, "a finished Job has counted all its pods"),
        (status.ready > Some(status.active), "ready", Invalid, "cannot be greater than active"),
        (
            status.failed_indexes.is_some() && spec.backoff_limit_per_index.is_none(),
            "failedIndexes",
            Invalid,
            "needs backoffLimitPerIndex",
        ),
    ]
}

fn validate_indexes(Job { spec, status, .. }: &Job, old: &Job, at: At<'_>) {
    let read = |field, text: &str, is_new: bool| {
        let ranges = spec.completions.map_or(Ok(Indexes::default()), |completions| Indexes::read(text, completions));
        ranges
            .inspect_err(|complaint| {
                if is_new {
                    at.field(field).invalid(text, complaint)
                }
            })
            .unwrap_or_default()
    };
    let (completed, failed) = (&status.completed_indexes, status.failed_indexes.as_deref().unwrap_or_default());
    let (has_new_completed, has_new_failed) =
        (*completed != old.status.completed_indexes, status.failed_indexes != old.status.failed_indexes);
    if has_new_completed && !completed.is_empty() && !spec.is_indexed() {
        at.field("completedIndexes").invalid(completed, "needs an Indexed Job");
    }
    let ranges =
        (read("completedIndexes", completed, has_new_completed), read("failedIndexes", failed, has_new_failed));
    if (has_new_completed || has_new_failed) && ranges.0.shared(&ranges.1) > 0 {
        at.field("failedIndexes").invalid(failed, "an index cannot both fail and complete");
    }
}
