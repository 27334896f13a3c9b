//! How many replicas would bring one metric to its target. Values are in thousandths.

use keelson_api::Time;
use keelson_api::core::Pod;

use crate::clock::seconds_between;

/// For this long after its start, a pod's CPU counts only once it has been ready for a while.
const WARM_UP_SECONDS: i64 = 300;
/// How long one reading may reach back.
const WINDOW_SECONDS: i64 = 15;
/// A pod that turned unready this soon after its start has never been ready.
const FIRST_VERDICT_SECONDS: i64 = 30;

/// How far the ratio of a value to its target may be from 1 without any effect.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub down: f64,
    pub up: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    Value(i64),
    Missing,
    Unready,
}

#[derive(Clone, Copy)]
pub struct Share {
    pub reading: Reading,
    /// What the pod would use at the target.
    pub goal: f64,
    /// What it is taken to use if its reading is missing and the others say to shrink.
    pub at_worst: f64,
}

impl Tolerance {
    fn covers(self, ratio: f64) -> bool {
        (1.0 - self.down..=1.0 + self.up).contains(&ratio)
    }
}

/// Rounds up, but not for an error in the last bits.
fn whole(replicas: f64) -> i32 {
    (replicas - 1e-9).ceil() as i32
}

pub fn reading(pod: &Pod, value: Option<i64>, is_cpu: bool, now: Time) -> Reading {
    match value {
        _ if pod.status.phase == "Pending" => Reading::Unready,
        None => Reading::Missing,
        Some(_) if is_cpu && is_warming_up(pod, now) => Reading::Unready,
        Some(value) => Reading::Value(value),
    }
}

fn is_warming_up(pod: &Pod, now: Time) -> bool {
    let changed = pod.status.condition("Ready").and_then(|ready| ready.last_transition_time);
    let Some((started, changed)) = pod.status.start_time.zip(changed) else { return true };
    if seconds_between(started, now) < WARM_UP_SECONDS {
        return !pod.is_ready() || seconds_between(changed, now) < WINDOW_SECONDS;
    }
    !pod.is_ready() && seconds_between(started, changed) < FIRST_VERDICT_SECONDS
}

/// For a value that each pod has. Pods without one are taken to lean against any change. `None` if no pod has one.
pub fn from_pods(shares: &[Share], current: i32, tolerance: Tolerance) -> Option<i32> {
    let weigh = |value: &dyn Fn(&Share) -> Option<f64>| {
        let counted = shares.iter().filter_map(|share| Some((value(share)?, share.goal)));
        let (used, goal, count) = counted.fold((0.0, 0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1, all.2 + 1.0));
        (goal > 0.0).then(|| (used / goal, count))
    };
    let measured = |share: &Share| if let Reading::Value(value) = share.reading { Some(value as f64) } else { None };
    let (seen, measured_count) = weigh(&measured)?;
    let grows = seen > 1.0;
    let (ratio, count) = weigh(&|share| match share.reading {
        Reading::Missing | Reading::Unready if grows => Some(0.0),
        Reading::Missing => Some(share.at_worst),
        _ => measured(share),
    })?;
    if tolerance.covers(seen) || tolerance.covers(ratio) || grows != (ratio > 1.0) {
        return Some(current);
    }
    let wanted = whole(ratio * count);
    Some(match (count > measured_count, grows) {
        (false, _) => wanted,
        (true, true) => wanted.max(current),
        (true, false) => wanted.min(current),
    })
}

/// For one value that falls as ready pods are added.
pub fn from_value(value: i64, target: i64, ready: usize, current: i32, tolerance: Tolerance) -> i32 {
    let ratio = value as f64 / target as f64;
    if tolerance.covers(ratio) { current } else { whole(ratio * ready as f64) }
}

/// For one value of which each replica should have a part.
pub fn from_total(total: i64, each: i64, existing: i32, tolerance: Tolerance) -> i32 {
    let wanted = total as f64 / each as f64;
    if tolerance.covers(wanted / f64::from(existing)) { existing } else { whole(wanted) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Reading::{Missing, Unready, Value};
    use super::*;
    use crate::testing::{at, parse};

    const USUAL: Tolerance = Tolerance { down: 0.1, up: 0.1 };

    #[test]
    fn pods_without_a_reading_lean_against_change() {
        for (readings, current, expected) in [
            (&[Value(200), Value(200)][..], 2, Some(4)),
            (&[Value(50), Value(50), Value(50)], 3, Some(2)),
            (&[Value(110), Value(109)], 2, Some(2)),
            (&[Value(112), Value(112)], 2, Some(3)),
            (&[Value(0)], 1, Some(0)),
            (&[Value(300), Missing], 2, Some(3)),
            (&[Value(150), Unready], 2, Some(2)),
            (&[Value(500), Unready, Unready], 3, Some(5)),
            (&[Value(10), Value(10), Value(10), Missing], 4, Some(3)),
            (&[Value(80), Missing], 2, Some(2)),
            (&[Value(10), Value(10), Unready], 3, Some(1)),
            (&[Value(300), Missing], 9, Some(9)),
            (&[Missing, Unready], 2, None),
        ] {
            let shares =
                Vec::from_iter(readings.iter().map(|&reading| Share { reading, goal: 100.0, at_worst: 200.0 }));
            assert_eq!(from_pods(&shares, current, USUAL), expected, "{readings:?}");
        }
    }

    #[test]
    fn one_value_is_shared_out() {
        assert_eq!([50, 105, 300].map(|value| from_value(value, 100, 3, 4, USUAL)), [2, 4, 9]);
        assert_eq!([0, 150, 420, 1000].map(|total| from_total(total, 100, 4, USUAL)), [0, 2, 4, 10]);
        assert_eq!(from_total(420, 100, 4, Tolerance { up: 0.01, ..USUAL }), 5);
    }

    #[test]
    fn the_cpu_of_a_pod_that_is_starting_does_not_count() {
        for (started, ready, changed, counts) in [
            (900, "True", 910, true),
            (900, "True", 995, false),
            (900, "False", 950, false),
            (100, "False", 950, true),
            (100, "False", 110, false),
        ] {
            let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": at(changed).to_string()});
            let pod =
                parse::<Pod>(json!({"status": {"startTime": at(started).to_string(), "conditions": [condition]}}));
            assert_eq!(reading(&pod, Some(1), true, at(1000)) == Value(1), counts, "{started} {ready} {changed}");
            assert_eq!(reading(&pod, Some(1), false, at(1000)), Value(1));
        }
    }
}
