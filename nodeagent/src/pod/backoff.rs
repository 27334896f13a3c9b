//! How long to wait before trying again.

use jiff::{SignedDuration, Timestamp};
use keelson_api::core::Pod;

use crate::runtime::Run;

/// A pod's annotation that lowers the longest wait between restarts, such as `30s`.
pub const CAP_ANNOTATION: &str = "keelson.dev/max-restart-backoff";

pub const FIRST: SignedDuration = SignedDuration::from_secs(10);
pub const LONGEST: SignedDuration = SignedDuration::from_mins(5);
const LOWEST_CAP: SignedDuration = SignedDuration::from_secs(1);
/// A run of this length is forgiven the crashes before it.
const STEADY: SignedDuration = SignedDuration::from_mins(10);

/// The wait after `failures` in a row: none after none, then `first`, doubling up to `longest`.
pub fn doubling(failures: u32, first: SignedDuration, longest: SignedDuration) -> SignedDuration {
    failures.checked_sub(1).map_or(SignedDuration::ZERO, |doublings| longest.min(first * (1 << doublings.min(20))))
}

/// The longest wait between a pod's restarts, or what is wrong with its annotation.
pub fn cap(pod: &Pod) -> Result<SignedDuration, String> {
    let Some(text) = pod.metadata.annotations.get(CAP_ANNOTATION) else { return Ok(LONGEST) };
    let cap = text.parse().ok().filter(|cap| (LOWEST_CAP..=LONGEST).contains(cap));
    cap.ok_or_else(|| format!("the annotation {CAP_ANNOTATION} is ignored: {text:?} is not a duration from 1s to 5m"))
}

/// When the run after an exited one may start.
pub struct Restart {
    pub wait: SignedDuration,
    pub at: Timestamp,
    /// The next run's [`Run::streak`].
    pub streak: u32,
}

pub fn restart(pod: &Pod, run: &Run) -> Restart {
    let finished = run.finished.unwrap_or(run.created);
    let steady = run.started.is_some_and(|started| finished.duration_since(started) >= STEADY);
    let streak = if steady { 0 } else { run.streak };
    let wait = doubling(streak, FIRST, cap(pod).unwrap_or(LONGEST));
    Restart { wait, at: after(finished, wait), streak: streak.saturating_add(1) }
}

/// Adds without overflow, since users choose most durations.
pub fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(pod: &Pod, streak: u32, ran_for: i64) -> i64 {
        let (started, finished) = (Timestamp::from_second(0).ok(), Timestamp::from_second(ran_for).ok());
        restart(pod, &Run { streak, started, finished, ..Run::default() }).wait.as_secs()
    }

    #[test]
    fn waits_double_until_a_run_is_steady() {
        let waits = [0, 1, 2, 5, 6, u32::MAX].map(|streak| wait(&Pod::default(), streak, 1));
        assert_eq!(waits, [0, 10, 20, 160, 300, 300]);
        assert_eq!(wait(&Pod::default(), 6, 600), 0);
    }

    #[test]
    fn an_annotation_caps_the_wait() {
        let mut pod = Pod::default();
        for (text, expected) in [("3s", 3), ("1m30s", 90), ("0s", 300), ("1h", 300), ("soon", 300)] {
            pod.metadata.annotations.insert(CAP_ANNOTATION.into(), text.into());
            assert_eq!((wait(&pod, 9, 1), cap(&pod).is_err()), (expected, expected == 300), "{text}");
        }
    }
}
