//! When a pod gets its turn.

use std::time::{Duration, Instant};

use keelson_scheduler::Decision;
use serde_json::json;

use crate::{A_WHILE, asking, decisions, engine, node, pod};

#[test]
fn priority_goes_first_and_some_pods_are_left_alone() {
    let mut engine = engine(&[node("a", json!({}))]);
    engine.apply_pod(&pod("early", json!({})));
    engine.apply_pod(&pod("late", json!({})));
    engine.apply_pod(&pod("urgent", json!({"priority": 5})));
    engine.apply_pod(&pod("foreign", json!({"schedulerName": "other"})));
    engine.apply_pod(&pod("gated", json!({"schedulingGates": [{"name": "quota"}]})));
    assert_eq!(decisions(&mut engine, Instant::now()), ["urgent: a", "early: a", "late: a"]);
    engine.apply_pod(&pod("gated", json!({})));
    assert_eq!(decisions(&mut engine, Instant::now()), ["gated: a"]);
}

#[test]
fn only_an_event_that_could_help_wakes_a_pod() {
    let (mut engine, start) = (engine(&[node("a", json!({}))]), Instant::now());
    let large = pod("large", asking(json!({"cpu": 2})));
    engine.apply_pod(&large);
    assert_eq!(decisions(&mut engine, start).len(), 1);

    engine.apply_pod(&large);
    engine.apply_node(&node("a", json!({"metadata": {"labels": {"disk": "ssd"}}})));
    engine.apply_node(&node("a", json!({"status": {"allocatable": {"cpu": "1500m"}}})));
    assert_eq!(decisions(&mut engine, start + A_WHILE), [""; 0]);
    engine.apply_node(&node("a", json!({"status": {"allocatable": {"cpu": 2}}})));
    assert_eq!(decisions(&mut engine, start + A_WHILE), ["large: a"]);
}

#[test]
fn a_pod_that_nothing_wakes_is_tried_again_in_the_end() {
    let (mut engine, start) = (engine(&[]), Instant::now());
    engine.apply_pod(&pod("web", json!({})));
    decisions(&mut engine, start);
    assert_eq!(engine.next_due(), Some(start + Duration::from_secs(300)));
    assert_eq!(decisions(&mut engine, start + Duration::from_secs(300)).len(), 1);
}

#[test]
fn a_failed_binding_gives_its_room_back_and_backs_off() {
    let (mut engine, start) = (engine(&[node("a", json!({}))]), Instant::now());
    engine.apply_pod(&pod("web", asking(json!({"cpu": 1}))));
    let Some(Decision::Place { pod: placed, .. }) = engine.decide(start) else { panic!("the pod fits") };
    assert!(engine.not_bound(&placed, start));
    assert_eq!(decisions(&mut engine, start), [""; 0]);
    assert_eq!(decisions(&mut engine, start + A_WHILE), ["web: a"]);

    // The answer was lost, but the watch has shown that the binding landed.
    engine.apply_pod(&pod("web", json!({"nodeName": "a"})));
    assert!(!engine.not_bound(&placed, start));
    assert_eq!(engine.cluster().nodes()[0].pods.len(), 1);
}
