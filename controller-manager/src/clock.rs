//! Arithmetic on the API's times, which have whole seconds.

use std::time::Duration;

use keelson_api::Time;

pub fn seconds_between(earlier: Time, later: Time) -> i64 {
    later.timestamp().as_second() - earlier.timestamp().as_second()
}

/// What is left at `now` of a wait of `seconds` that began at `start`, or `None` once it is over.
pub fn remaining(start: Time, seconds: i64, now: Time) -> Option<Duration> {
    let left = seconds - seconds_between(start, now);
    (left > 0).then(|| Duration::from_secs(left.unsigned_abs()))
}
