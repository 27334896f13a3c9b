//! How much of a wish for replicas is granted now: stabilization, the policies' rates, and the bounds.

use keelson_api::Time;
use keelson_api::autoscaling_v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerSpec};

use crate::clock::seconds_between;

const DOWN_WINDOW_SECONDS: i32 = 300;
/// The longest window and the longest period that validation admits.
const REMEMBERED_SECONDS: i64 = 3600;

/// A new leader starts with one wish, for what there is, so it shrinks nothing before a window has passed.
#[derive(Default)]
pub struct History {
    wishes: Vec<(Time, i32)>,
    /// Each by how many replicas.
    changes: Vec<(Time, i32)>,
}

#[derive(Debug, PartialEq)]
pub struct Grant {
    pub replicas: i32,
    /// The reason of `AbleToScale`, if a window held the wish back.
    pub stabilized: Option<&'static str>,
    /// The reason of `ScalingLimited`.
    pub limited: Option<&'static str>,
}

fn within(all: &[(Time, i32)], seconds: i32, now: Time) -> impl Iterator<Item = i32> {
    all.iter().filter(move |(at, _)| seconds_between(*at, now) < seconds.into()).map(|(_, number)| *number)
}

impl History {
    pub fn grant(&mut self, spec: &HorizontalPodAutoscalerSpec, current: i32, wish: i32, now: Time) -> Grant {
        if self.wishes.is_empty() {
            self.wishes.push((now, current));
        }
        for all in [&mut self.wishes, &mut self.changes] {
            all.retain(|(at, _)| seconds_between(*at, now) < REMEMBERED_SECONDS);
        }
        let behavior = spec.behavior.as_deref();
        let (up, down) =
            (behavior.and_then(|it| it.scale_up.as_deref()), behavior.and_then(|it| it.scale_down.as_deref()));
        let window = |rules: Option<&HPAScalingRules>, usual| {
            rules.and_then(|it| it.stabilization_window_seconds).unwrap_or(usual)
        };
        let least = within(&self.wishes, window(up, 0), now).fold(wish, i32::min);
        let most = within(&self.wishes, window(down, DOWN_WINDOW_SECONDS), now).fold(wish, i32::max);
        self.wishes.push((now, wish));
        let steady = current.clamp(least, most);

        let ceiling = up.map_or(current.saturating_mul(2).max(4), |rules| self.reach(rules, current, 1, now));
        let floor = down.map_or(0, |rules| self.reach(rules, current, -1, now));
        let (replicas, limited) = match spec.min_replicas.unwrap_or(1) {
            _ if steady > spec.max_replicas && spec.max_replicas <= ceiling => {
                (spec.max_replicas, Some("TooManyReplicas"))
            }
            _ if steady > ceiling => (ceiling, Some("ScaleUpLimit")),
            min if steady < min && min >= floor => (min, Some("TooFewReplicas")),
            _ if steady < floor => (floor, Some("ScaleDownLimit")),
            _ => (steady, None),
        };
        let stabilized =
            (steady != wish).then_some(if wish > current { "ScaleUpStabilized" } else { "ScaleDownStabilized" });
        Grant { replicas, stabilized, limited }
    }

    pub fn note_change(&mut self, by: i32, now: Time) {
        self.changes.push((now, by));
    }

    /// The furthest that the rules let it go in the direction of `sign`.
    fn reach(&self, rules: &HPAScalingRules, current: i32, sign: i64, now: Time) -> i32 {
        let steps = rules.policies.iter().map(|HPAScalingPolicy { r#type, value, period_seconds }| {
            let moved: i64 = within(&self.changes, *period_seconds, now).map(i64::from).sum();
            let (start, value) = ((i64::from(current) - moved).max(0), i64::from(*value));
            let allowed = if r#type == "Percent" { (start * value + 99) / 100 } else { value };
            (allowed - sign * moved).max(0)
        });
        let step = match rules.select_policy.as_deref() {
            Some("Disabled") => Some(0),
            Some("Min") => steps.min(),
            _ => steps.max(),
        };
        (i64::from(current) + sign * step.unwrap_or(i32::MAX.into())).clamp(0, i32::MAX.into()) as i32
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, parse};

    #[test]
    fn wishes_are_granted_at_the_pace_that_is_asked_for() {
        let policies = json!([
            {"type": "Pods", "value": 1, "periodSeconds": 120}, {"type": "Percent", "value": 50, "periodSeconds": 60},
        ]);
        let paced = |way: &str, select| json!({way: {"stabilizationWindowSeconds": 0, "policies": policies, "selectPolicy": select}});
        // One wish a minute.
        for (behavior, start, wishes, expected) in [
            (
                json!(null),
                1,
                &[50, 50, 50, 50][..],
                "4 ScaleUpLimit, 8 ScaleUpLimit, 16 ScaleUpLimit, 20 TooManyReplicas",
            ),
            (json!(null), 9, &[3, 6, 3, 3, 3, 3, 0], "9, 9, 9, 9, 9, 6, 3"),
            (json!({"scaleDown": {"stabilizationWindowSeconds": 0}}), 9, &[0], "2 TooFewReplicas"),
            (json!({"scaleUp": {"stabilizationWindowSeconds": 90}}), 2, &[9, 5, 9, 9], "2, 2, 5, 9"),
            (paced("scaleUp", "Max"), 4, &[12, 12, 12], "6 ScaleUpLimit, 9 ScaleUpLimit, 12"),
            (paced("scaleUp", "Min"), 4, &[12, 12, 12], "5 ScaleUpLimit, 5 ScaleUpLimit, 6 ScaleUpLimit"),
            (paced("scaleDown", "Max"), 15, &[3, 3], "7 ScaleDownLimit, 3"),
            (paced("scaleDown", "Disabled"), 9, &[3, 12], "9 ScaleDownLimit, 12"),
        ] {
            let spec = parse(json!({"minReplicas": 2, "maxReplicas": 20, "behavior": behavior}));
            let (mut history, mut current) = (History::default(), start);
            let story = wishes.iter().zip(0..).map(|(wish, minute)| {
                let Grant { replicas, limited, .. } = history.grant(&spec, current, *wish, at(minute * 60));
                history.note_change(replicas - std::mem::replace(&mut current, replicas), at(minute * 60));
                format!("{replicas} {}", limited.unwrap_or_default()).trim().to_owned()
            });
            assert_eq!(Vec::from_iter(story).join(", "), expected, "{behavior}");
        }
    }
}
