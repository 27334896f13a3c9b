//! Topology spread.

use std::sync::Arc;
use std::time::Instant;

use keelson_api::Message;
use keelson_api::core::{Node, Pod};
use keelson_scheduler::Engine;
use serde_json::{Value, json};

use crate::{A_WHILE, decisions, engine, node, pod};

const SKEWED: &str = "node(s) didn't match pod topology spread constraints";

/// The node `a1` is in the zone `a`. Each is a rack of its own.
fn zoned(name: &str, mut changes: Value) -> Node {
    changes["metadata"]["labels"] = json!({"zone": name[..1], "rack": name});
    node(name, changes)
}

fn tainted(name: &str) -> Node {
    zoned(name, json!({"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}}))
}

/// A pod of the app `web`, with `metadata` merged in.
fn web(name: &str, metadata: Value, spec: Value) -> Arc<Pod> {
    let mut pod = pod(name, spec).to_value();
    pod["metadata"]["labels"] = json!({"app": "web", "version": "2"});
    json_patch::merge(&mut pod, &json!({"metadata": metadata}));
    Arc::new(Pod::from_value(&pod).unwrap())
}

fn resident(name: &str, node: &str, metadata: Value) -> Arc<Pod> {
    web(name, metadata, json!({"nodeName": node}))
}

/// One constraint for each of `changes`: `web` over zones with a skew of 1, but for those.
fn spreading(changes: &[Value]) -> Value {
    let constraints = changes.iter().map(|changes| {
        let mut constraint = json!({
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        json_patch::merge(&mut constraint, changes);
        constraint
    });
    json!({"topologySpreadConstraints": Vec::from_iter(constraints)})
}

fn place(engine: &mut Engine, spec: Value) -> String {
    engine.apply_pod(&web("new", json!({}), spec));
    decisions(engine, Instant::now()).concat().replacen("new: ", "", 1)
}

#[test]
fn each_field_decides_whether_the_only_open_node_is_too_crowded() {
    let (nothing, old) = (json!({}), json!({"labels": {"version": "1"}}));
    let only_old = json!({"labelSelector": {"matchLabels": {"version": "1"}}});
    for (constraint, first, in_b, fits) in [
        (json!({}), &nothing, 0, false),
        (json!({}), &nothing, 1, true),
        (json!({"maxSkew": 2}), &nothing, 0, true),
        (json!({"minDomains": 2}), &nothing, 1, true),
        (json!({"minDomains": 3}), &nothing, 1, false),
        (json!({"nodeTaintsPolicy": "Honor"}), &nothing, 0, true),
        (json!({"nodeTaintsPolicy": "Honor", "minDomains": 2}), &nothing, 1, false),
        (json!({"whenUnsatisfiable": "ScheduleAnyway"}), &nothing, 0, true),
        (json!({}), &old, 0, false),
        (json!({"matchLabelKeys": ["version", "absent"]}), &old, 0, true),
        (json!({"matchLabelKeys": ["version", "absent"]}), &nothing, 0, false),
        (only_old, &old, 0, true),
        (json!({"labelSelector": null}), &nothing, 0, true),
        (json!({"labelSelector": {"matchLabels": null}}), &nothing, 0, true),
        (json!({}), &json!({"namespace": "other"}), 0, true),
        (json!({}), &json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), 0, true),
    ] {
        let mut engine = engine(&[zoned("a1", json!({})), tainted("b1")]);
        engine.apply_pod(&resident("first", "a1", first.clone()));
        (0..in_b).for_each(|_| engine.apply_pod(&resident("second", "b1", json!({}))));
        let outcome = place(&mut engine, spreading(std::slice::from_ref(&constraint)));
        assert!(if fits { outcome == "a1" } else { outcome.contains(SKEWED) }, "{constraint} {first}: {outcome}");
    }
}

#[test]
fn a_zone_that_the_pod_rules_out_counts_only_if_it_says_so() {
    for (policy, fits) in [(json!(null), true), (json!("Honor"), true), (json!("Ignore"), false)] {
        let mut engine = engine(&["a1", "b1"].map(|name| zoned(name, json!({}))));
        engine.apply_pod(&resident("first", "a1", json!({})));
        let mut spec = spreading(&[json!({"nodeAffinityPolicy": policy})]);
        spec["nodeSelector"] = json!({"zone": "a"});
        assert_eq!(place(&mut engine, spec) == "a1", fits, "{policy}");
    }
}

#[test]
fn a_node_without_one_of_the_keys_takes_no_pod_and_is_no_domain() {
    let rackless = [node("b1", json!({"metadata": {"labels": {"zone": "b"}}}))];
    let both = spreading(&[json!({}), json!({"topologyKey": "rack"})]);
    let expected = format!("0/1 nodes are available: 1 {SKEWED} (missing required label).");
    assert_eq!(place(&mut engine(&rackless), both.clone()), expected);

    let mut engine = engine(&rackless);
    engine.apply_node(&zoned("a1", json!({})));
    engine.apply_pod(&resident("first", "a1", json!({})));
    assert_eq!(place(&mut engine, both), "a1");
}

#[test]
fn zones_of_different_sizes_fill_evenly_before_any_pod_is_bound() {
    for mode in ["DoNotSchedule", "ScheduleAnyway"] {
        let mut engine = engine(&["a1", "a2", "a3", "b1"].map(|name| zoned(name, json!({}))));
        engine.apply_node(&node("nowhere", json!({})));
        let spec = spreading(&[json!({"whenUnsatisfiable": mode})]);
        (0..6).for_each(|number| engine.apply_pod(&web(&number.to_string(), json!({}), spec.clone())));
        decisions(&mut engine, Instant::now());
        let counts = Vec::from_iter(engine.cluster().nodes().iter().map(|node| node.pods.len()));
        assert_eq!(counts, [1, 1, 1, 3, 0], "{mode}");
    }
}

#[test]
fn each_change_that_lessens_the_skew_wakes_the_pod() {
    let changes: [fn(&mut Engine); 7] = [
        |engine| engine.apply_pod(&resident("second", "b1", json!({}))),
        |engine| engine.remove_pod(&resident("first", "a1", json!({}))),
        |engine| engine.apply_pod(&resident("first", "a1", json!({"labels": {"app": "db"}}))),
        |engine| engine.apply_pod(&resident("first", "a1", json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}))),
        |engine| engine.remove_node(&full()),
        |engine| engine.apply_node(&Node { metadata: node("b1", json!({})).metadata, ..full() }),
        |engine| engine.apply_node(&Node { spec: tainted("b1").spec, ..full() }),
    ];
    fn full() -> Node {
        zoned("b1", json!({"status": {"allocatable": {"pods": 0}}}))
    }
    for (number, change) in changes.into_iter().enumerate() {
        let mut engine = engine(&[zoned("a1", json!({})), full()]);
        engine.apply_pod(&resident("first", "a1", json!({})));
        assert!(place(&mut engine, spreading(&[json!({"nodeTaintsPolicy": "Honor"})])).contains(SKEWED));
        engine.apply_pod(&resident("first", "a1", json!({"resourceVersion": "2"})));
        assert_eq!(decisions(&mut engine, Instant::now() + A_WHILE), [""; 0]);
        change(&mut engine);
        assert_eq!(decisions(&mut engine, Instant::now() + A_WHILE), ["new: a1"], "change {number}");
    }
}
