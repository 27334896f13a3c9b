//! What is learnt from a container's usage, and what is recommended from that.

use std::sync::Arc;

use keelson_api::Time;
use keelson_api::core::{ContainerStatus, Pod};
use keelson_api::metrics::PodMetrics;
use keelson_api::sizing::{amount, quantity};
use keelson_api::vertical::{CheckpointStatus, ContainerPolicy, ContainerRecommendation};

use super::histogram::Histogram;
use crate::clock::seconds_between;

const MIB: f64 = 1_048_576.0;
const MARGIN: f64 = 1.15;
/// For each resource: the percentiles of the lower bound, the target and the upper bound, the least for a whole pod, and
/// the step in which it is stated. Memory's are higher, because too little of it kills.
const RULES: [(&str, [f64; 3], f64, f64); 2] =
    [("cpu", [0.5, 0.9, 0.95], 25.0, 1.0), ("memory", [0.9, 0.99, 0.999], 250.0 * MIB, MIB)];
/// The weight of an OOM kill beside all else. It then sets the target for about four days.
const KILL_WEIGHT: f64 = 0.25;
const SAMPLES_A_DAY: f64 = 1440.0;

/// When it last ran out of memory.
pub fn killed_at(status: &ContainerStatus) -> Option<Time> {
    let mut ends = [&status.state, &status.last_state].into_iter().filter_map(|state| state.terminated.as_ref());
    ends.find(|end| end.reason == "OOMKilled")?.finished_at
}

pub fn learn(
    known: &CheckpointStatus,
    container: &str,
    pods: &[Arc<Pod>],
    usage: &[PodMetrics],
    now: Time,
) -> CheckpointStatus {
    let mut cpu = Histogram::load("cpu", &known.cpu_histogram, now);
    let mut memory = Histogram::load("memory", &known.memory_histogram, now);
    let mut samples = 0;
    for measured in usage.iter().flat_map(|pod| &pod.containers).filter(|it| it.name == container) {
        for (resource, histogram) in [("cpu", &mut cpu), ("memory", &mut memory)] {
            measured.usage.get(resource).iter().for_each(|used| histogram.add(amount(resource, **used) as f64, 1.0));
        }
        samples += 1;
    }
    let statuses = pods.iter().flat_map(|pod| &pod.status.container_statuses).filter(|it| it.name == container);
    for status in statuses.filter(|it| killed_at(it).is_some_and(|at| Some(at) >= known.last_update_time && at < now)) {
        let had = status.resources.iter().flat_map(|it| [&it.requests, &it.limits]).filter_map(|it| it.get("memory"));
        let had = had.map(|it| it.value() as f64).reduce(f64::max).unwrap_or_else(|| memory.percentile(1.0));
        memory.add((had * 1.2).max(had + 100.0 * MIB), (memory.total() * KILL_WEIGHT).max(1.0));
    }
    let sampled = (samples > 0).then_some(now);
    CheckpointStatus {
        last_update_time: Some(now),
        version: "v3".to_owned(),
        cpu_histogram: cpu.store(now),
        memory_histogram: memory.store(now),
        first_sample_start: known.first_sample_start.or(sampled),
        last_sample_start: sampled.or(known.last_sample_start),
        total_samples_count: known.total_samples_count.saturating_add(samples),
    }
}

/// The shorter the history, the wider the bounds, so that little knowledge disturbs no pod. `None` without any.
pub fn advise(
    known: &CheckpointStatus,
    name: &str,
    policy: &ContainerPolicy,
    containers: usize,
    now: Time,
) -> Option<ContainerRecommendation> {
    let span =
        known.first_sample_start.zip(known.last_sample_start).map_or(0, |(first, last)| seconds_between(first, last));
    let days = (span as f64 / 86_400.0).min(known.total_samples_count as f64 / SAMPLES_A_DAY).max(1.0 / SAMPLES_A_DAY);
    let doubt = [(1.0 + 0.001 / days).powi(-2), 1.0, 1.0 + 1.0 / days];
    let mut advice = ContainerRecommendation { container_name: name.to_owned(), ..ContainerRecommendation::default() };
    let stored = [&known.cpu_histogram, &known.memory_histogram];
    for ((resource, parts, least, step), stored) in RULES.into_iter().zip(stored) {
        let histogram = Histogram::load(resource, stored, now);
        if !policy.controls(resource) || histogram.total() == 0.0 {
            continue;
        }
        let [lower, target, upper] = [0, 1, 2].map(|at| {
            let wanted = (histogram.percentile(parts[at]) * MARGIN * doubt[at]).max(least / containers as f64);
            quantity(resource, ((wanted / step).ceil() * step) as i64)
        });
        advice.uncapped_target.insert(resource.to_owned(), target);
        for (figures, value) in
            [(&mut advice.lower_bound, lower), (&mut advice.target, target), (&mut advice.upper_bound, upper)]
        {
            figures.insert(resource.to_owned(), policy.confine(resource, value));
        }
    }
    (!advice.target.is_empty()).then_some(advice)
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;
    use crate::testing::{at, parse};

    /// Minutes of 1 core and 1 GiB, with one kill at a limit of 2 GiB.
    fn advice_after(minutes: u64, killed_in: Option<u64>, policy: serde_json::Value) -> ContainerRecommendation {
        let usage = json!({"containers": [{"name": "app", "usage": {"cpu": 1, "memory": "1Gi"}}]});
        let usage = [PodMetrics::from_value(&usage).unwrap()];
        let pods = Vec::from_iter(killed_in.map(|minute| {
            let end = json!({"terminated": {"reason": "OOMKilled", "finishedAt": at(minute * 60).to_string()}});
            let status = json!({"name": "app", "lastState": end, "resources": {"limits": {"memory": "2Gi"}}});
            parse(json!({"status": {"containerStatuses": [status]}}))
        }));
        let known = (1..=minutes).fold(CheckpointStatus::default(), |known, minute| {
            CheckpointStatus::from_json(&learn(&known, "app", &pods, &usage, at(minute * 60)).to_json()).unwrap()
        });
        advise(&known, "app", &parse(policy), 1, at(minutes * 60)).unwrap()
    }

    #[test]
    fn the_bounds_close_in_on_the_target() {
        for (minutes, expected) in [(1, [197, 1169, 1_684_148]), (61, [1115, 1169, 29_219]), (1441, [1167, 1169, 2338])]
        {
            let advice = advice_after(minutes, None, json!({}));
            let found = [advice.lower_bound, advice.target, advice.upper_bound].map(|it| it["cpu"].milli_value());
            assert!(found.iter().zip(expected).all(|(found, it)| found.abs_diff(it) * 500 < it as u64), "{found:?}");
        }
    }

    #[test]
    fn a_kill_raises_memory_for_days_and_the_policy_caps_it() {
        let mebibytes = |minutes, kill, policy| advice_after(minutes, kill, policy).target["memory"].value() >> 20;
        assert!((1177..1260).contains(&mebibytes(100, None, json!({}))));
        assert!((2826..3000).contains(&mebibytes(1500, Some(1000), json!({}))));
        assert!((1177..1260).contains(&mebibytes(9000, Some(1000), json!({}))));
        assert_eq!(mebibytes(100, Some(50), json!({"maxAllowed": {"memory": "2Gi"}})), 2048);
        assert!(!advice_after(1, None, json!({"controlledResources": ["memory"]})).target.contains_key("cpu"));
    }
}
