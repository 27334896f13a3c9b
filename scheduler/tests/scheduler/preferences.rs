//! What draws a pod to the fuller of two nodes, or away from the emptier.

use std::time::Instant;

use keelson_api::Message;
use keelson_api::core::{Namespace, Service};
use keelson_scheduler::Engine;
use serde_json::{Value, json};

use crate::{A_WHILE, asking, decisions, engine, labelled, node, pod};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// `a` holds a large image and a pod of the app `db` with this spec.
fn cluster(mut resident: Value) -> Engine {
    let images = json!([{"names": ["large:latest"], "sizeBytes": 900 << 20}]);
    let host =
        |name, images| node(name, json!({"metadata": {"labels": {HOSTNAME: name}}, "status": {"images": images}}));
    let mut engine = engine(&[host("a", images), host("b", json!([]))]);
    resident["nodeName"] = json!("a");
    engine.apply_pod(&labelled(pod("resident", resident), "db"));
    engine
}

fn place(engine: &mut Engine, spec: Value) -> String {
    engine.apply_pod(&labelled(pod("new", spec), "web"));
    decisions(engine, Instant::now()).concat().replacen("new: ", "", 1)
}

fn term(app: &str) -> Value {
    json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}})
}

fn preferring(app: &str) -> Value {
    let terms = json!([{"weight": 1, "podAffinityTerm": term(app)}]);
    json!({"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}})
}

fn requiring(term: Value) -> Value {
    json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn images_company_and_balance_outweigh_a_little_room() {
    let nothing = json!({});
    for (resident, spec, expected) in [
        (nothing.clone(), nothing.clone(), "b"),
        (nothing.clone(), json!({"containers": [{"image": "large"}]}), "a"),
        (nothing.clone(), preferring("db"), "a"),
        (preferring("web"), nothing.clone(), "a"),
        (preferring("cache"), nothing.clone(), "b"),
        (requiring(term("web")), nothing.clone(), "a"),
        (asking(json!({"cpu": "1m", "memory": "900Mi"})), asking(json!({"cpu": "900m", "memory": "1Mi"})), "b"),
    ] {
        assert_eq!(place(&mut cluster(resident.clone()), spec.clone()), expected, "{resident} {spec}");
    }
}

#[test]
fn the_pods_of_a_service_spread_without_being_told_to() {
    let service = Service::from_value(&json!({"spec": {"selector": {"app": "web"}}})).unwrap();
    for (exists, expected) in [(false, "b"), (true, "a")] {
        let mut engine = cluster(asking(json!({"cpu": "300m", "memory": "300Mi"})));
        engine.record(&service, true);
        engine.record(&service, exists);
        engine.apply_pod(&labelled(pod("sibling", json!({"nodeName": "b"})), "web"));
        assert_eq!(place(&mut engine, json!({})), expected);
    }
}

#[test]
fn a_namespace_that_gets_its_label_wakes_the_pod() {
    let (mut engine, mut in_shops) = (cluster(json!({})), term("db"));
    in_shops["namespaceSelector"] = json!({"matchLabels": {"team": "shop"}});
    assert!(place(&mut engine, requiring(in_shops)).contains("2 node(s) didn't match pod affinity rules"));
    engine.record(&Namespace::from_value(&json!({"metadata": {"labels": {"team": "shop"}}})).unwrap(), true);
    assert_eq!(decisions(&mut engine, Instant::now() + A_WHILE), ["new: a"]);
}
