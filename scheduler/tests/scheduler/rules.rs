//! Where one pod goes.

use std::time::Instant;

use keelson_api::core::Node;
use serde_json::{Value, json};

use crate::{asking, decisions, engine, node, pod};

/// `resident` is the spec of a pod that is already on the node `a`.
fn place_beside(nodes: &[Node], mut resident: Value, spec: Value) -> String {
    let mut engine = engine(nodes);
    resident["nodeName"] = json!("a");
    engine.apply_pod(&pod("resident", resident));
    engine.apply_pod(&pod("new", spec));
    decisions(&mut engine, Instant::now()).concat().replacen("new: ", "", 1)
}

fn place(nodes: &[Node], spec: Value) -> String {
    place_beside(nodes, json!({}), spec)
}

fn tainted(name: &str, effect: &str) -> Node {
    node(name, json!({"spec": {"taints": [{"key": "team", "value": "db", "effect": effect}]}}))
}

#[test]
fn the_message_counts_the_nodes_of_each_reason() {
    let nodes = [node("a", json!({})), node("b", json!({"spec": {"unschedulable": true}})), tainted("c", "NoExecute")];
    assert_eq!(
        place(&nodes, asking(json!({"cpu": 2, "memory": "1Gi", "example.com/gpu": 1}))),
        "0/3 nodes are available: 1 Insufficient cpu, 1 Insufficient example.com/gpu, \
         1 node(s) had untolerated taint {team: db}, 1 node(s) were unschedulable."
    );
    assert_eq!(place(&[], json!({})), "no nodes available to schedule pods");
}

#[test]
fn the_emptier_node_wins_even_when_nothing_is_requested() {
    let big = node("a", json!({"status": {"allocatable": {"cpu": 64, "memory": "256Gi"}}}));
    assert_eq!(place(&[node("a", json!({})), node("b", json!({}))], json!({})), "b");
    assert_eq!(place(&[big, node("b", json!({}))], json!({})), "a");
}

#[test]
fn a_toleration_opens_a_tainted_or_cordoned_node() {
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    assert_eq!(place(&[tainted("b", "NoSchedule")], tolerant.clone()), "b");
    assert_eq!(place(&[node("b", json!({"spec": {"unschedulable": true}}))], tolerant), "b");
    assert_eq!(place(&[tainted("b", "PreferNoSchedule")], json!({})), "b");
    assert_eq!(place(&[node("a", json!({})), tainted("b", "PreferNoSchedule")], json!({})), "a");
}

#[test]
fn selector_and_affinity_choose_by_labels_and_name() {
    let nodes = [node("a", json!({"metadata": {"labels": {"disk": "ssd", "cores": "8"}}})), node("b", json!({}))];
    let required = |terms| {
        let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"affinity": {"nodeAffinity": terms}})
    };
    let cores = |operator| json!({"matchExpressions": [{"key": "cores", "operator": operator, "values": ["4"]}]});
    let named = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": named}]});
    let nowhere = "0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector.";
    for (spec, expected) in [
        (json!({"nodeSelector": {"disk": "ssd"}}), "a"),
        (json!({"nodeSelector": {"disk": ""}}), nowhere),
        (required(json!([cores("Lt"), cores("Gt")])), "a"),
        (required(json!([cores("Lt")])), nowhere),
        (required(json!([named])), "a"),
        (required(json!([{}])), nowhere),
        (json!({"affinity": {"nodeAffinity": preferred}}), "a"),
    ] {
        assert_eq!(place(&nodes, spec.clone()), expected, "{spec}");
    }
}

#[test]
fn host_ports_collide_on_a_shared_address_and_protocol() {
    let port = |address, protocol| json!({"containers": [{"ports": [{"hostPort": 80, "hostIP": address, "protocol": protocol}]}]});
    for (address, protocol, fits) in [
        ("10.0.0.1", "TCP", false),
        ("", "TCP", false),
        ("0.0.0.0", "TCP", false),
        ("10.0.0.2", "TCP", true),
        ("10.0.0.1", "UDP", true),
    ] {
        let outcome = place_beside(&[node("a", json!({}))], port("10.0.0.1", "TCP"), port(address, protocol));
        assert_eq!(outcome == "a", fits, "{address} {protocol}: {outcome}");
    }
}

#[test]
fn a_large_cluster_is_sampled_but_its_last_fitting_node_is_found() {
    let numbered = |number: i32| node(&number.to_string(), json!({"metadata": {"labels": {"n": number.to_string()}}}));
    let nodes: Vec<Node> = (0..400).map(numbered).collect();
    assert_eq!(place(&nodes, json!({"nodeSelector": {"n": "399"}})), "399");
    let mut engine = engine(&nodes);
    (0..400).for_each(|number| engine.apply_pod(&pod(&number.to_string(), asking(json!({"cpu": 1})))));
    decisions(&mut engine, Instant::now());
    assert!(engine.cluster().nodes().iter().all(|node| node.pods.len() == 1));
}
