//! Who makes room, and for whom it is kept.

use std::sync::Arc;
use std::time::Instant;

use keelson_api::Message;
use keelson_api::core::Pod;
use keelson_api::policy::PodDisruptionBudget;
use keelson_scheduler::{Decision, Engine};
use serde_json::json;

use crate::{A_WHILE, asking, decisions, engine, labelled, node, pod};

/// It takes so many tenths of a node, and has its name as the label `app`. The node is empty for one that waits.
fn ranked(name: &str, node: &str, priority: i32, tenths: i32) -> Arc<Pod> {
    let mut spec = asking(json!({"cpu": format!("{tenths}00m")}));
    json_patch::merge(&mut spec, &json!({"nodeName": node, "priority": priority}));
    labelled(pod(name, spec), name)
}

fn cluster(nodes: &[&str], pods: &[Arc<Pod>]) -> Engine {
    let mut engine = engine(&Vec::from_iter(nodes.iter().map(|name| node(name, json!({})))));
    pods.iter().for_each(|pod| engine.apply_pod(pod));
    engine
}

/// The next decision, as `node: victim victim`.
fn nomination(engine: &mut Engine, now: Instant) -> String {
    let Some(Decision::Unschedulable { diagnosis, .. }) = engine.decide(now) else { panic!("no pod is refused") };
    let Some(nomination) = &diagnosis.nomination else { return diagnosis.remarks.concat() };
    nomination.victims.iter().fold(format!("{}:", nomination.node), |text, victim| text + " " + victim.uid())
}

#[test]
fn the_fewest_and_least_important_pods_go() {
    let no_victims = "preemption: 0/2 nodes are available: 2 No preemption victims found for incoming pod.";
    for (residents, tenths, expected) in [
        (vec![("x", "a", 1, 5), ("y", "a", 2, 5), ("z", "b", 9, 10)], 5, "a: x"),
        (vec![("x", "a", 1, 5), ("y", "a", 2, 5), ("z", "b", 3, 10)], 10, "a: y x"),
        (vec![("x", "a", 2, 5), ("y", "a", 2, 5), ("z", "b", 2, 10)], 10, "b: z"),
        (vec![("x", "a", 1, 1), ("y", "a", 2, 9), ("z", "b", 9, 10)], 5, "a: y"),
        (vec![("x", "a", 5, 10), ("z", "b", 9, 10)], 1, no_victims),
        (
            vec![("x", "a", 1, 5)],
            20,
            "preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling.",
        ),
    ] {
        let pods = Vec::from_iter(residents.iter().map(|(name, node, rank, size)| ranked(name, node, *rank, *size)));
        let mut engine = cluster(&["a", "b"], &pods);
        engine.apply_pod(&ranked("new", "", 5, tenths));
        assert_eq!(nomination(&mut engine, Instant::now()), expected);
        assert_eq!(
            engine.cluster().nodes()[0].pods.values().filter(|it| it.uid() != "new").count(),
            residents.iter().filter(|it| it.1 == "a").count()
        );
    }
}

#[test]
fn a_budget_is_broken_only_where_nothing_else_helps() {
    let budget = |allowed| {
        let spec = json!({"selector": {"matchLabels": {"app": "x"}}});
        PodDisruptionBudget::from_value(&json!({"spec": spec, "status": {"disruptionsAllowed": allowed}})).unwrap()
    };
    for (allowed, other_priority, other_node, expected) in
        [(1, 2, "b", "a: x"), (0, 2, "b", "b: y"), (0, 9, "b", "a: x"), (0, 2, "a", "a: y")]
    {
        let (nodes, size) = if other_node == "a" { (&["a"][..], 5) } else { (&["a", "b"][..], 10) };
        let mut engine = cluster(nodes, &[ranked("x", "a", 1, size), ranked("y", other_node, other_priority, size)]);
        engine.record(&budget(allowed), true);
        engine.apply_pod(&ranked("new", "", 5, 5));
        assert_eq!(nomination(&mut engine, Instant::now()), expected, "{allowed} {other_priority} {other_node}");
    }
}

#[test]
fn the_room_is_kept_while_the_victims_leave_and_no_more_are_taken() {
    let (victims, now) = ([ranked("x", "a", 1, 5), ranked("y", "a", 1, 5)], Instant::now());
    let mut engine = cluster(&["a"], &victims);
    engine.apply_pod(&ranked("new", "", 5, 10));
    assert_eq!(nomination(&mut engine, now), "a: x y");
    engine.remove_pod(&victims[0]);
    assert_eq!(nomination(&mut engine, now), "a:");
    engine.apply_pod(&ranked("equal", "", 5, 1));
    assert!(nomination(&mut engine, now).starts_with("preemption: 0/1"));
    engine.remove_pod(&victims[1]);
    assert_eq!(decisions(&mut engine, now), ["new: a"]);
}

#[test]
fn a_greater_pod_may_take_the_room_and_a_nominee_that_goes_frees_it() {
    let (mut nominee, now) = (ranked("nominee", "", 5, 10), Instant::now());
    Arc::make_mut(&mut nominee).status.nominated_node_name = "a".to_owned();
    let mut engine = cluster(&["a"], &[nominee.clone(), ranked("greater", "", 9, 5)]);
    assert_eq!(decisions(&mut engine, now)[0], "greater: a");

    let mut engine = cluster(&["a"], &[ranked("earlier", "", 5, 5), nominee.clone()]);
    assert!(nomination(&mut engine, now).starts_with("preemption: 0/1"));
    engine.remove_pod(&nominee);
    assert_eq!(decisions(&mut engine, now + A_WHILE), ["earlier: a"]);
}

#[test]
fn a_preemption_that_fails_is_tried_again() {
    let (mut engine, now) = (cluster(&["a"], &[ranked("x", "a", 1, 10), ranked("new", "", 5, 10)]), Instant::now());
    let Some(Decision::Unschedulable { pod, .. }) = engine.decide(now) else { panic!("the node is full") };
    engine.not_preempted(&pod, now);
    assert_eq!(nomination(&mut engine, now + A_WHILE), "a: x");
}
