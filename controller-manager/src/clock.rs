//! Arithmetic on the API's times, which have whole seconds.

use std::time::Duration;

use keelson_api::Time;

/// Where the executors get the time that they hand to a plan.
pub type Clock = fn() -> Time;

pub fn seconds_between(earlier: Time, later: Time) -> i64 {
    later.timestamp().as_second() - earlier.timestamp().as_second()
}

/// What is left at `now` of a wait of `seconds` that began at `start`, or `None` once it is over.
pub fn remaining(start: Time, seconds: i64, now: Time) -> Option<Duration> {
    let left = seconds.saturating_sub(seconds_between(start, now));
    (left > 0).then(|| Duration::from_secs(left.unsigned_abs()))
}

pub fn sooner(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}
