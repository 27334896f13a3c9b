//! What `why` prints.

use keelson_api::core::Node;
use keelson_scheduler::Profile;
use serde_json::{Value, json};

use crate::{asking, engine, node, pod};

/// A pod that takes 600m is on `a`.
fn why(nodes: &[Node], spec: Value) -> String {
    let (mut engine, mut resident) = (engine(nodes), asking(json!({"cpu": "600m"})));
    resident["nodeName"] = json!("a");
    engine.apply_pod(&pod("resident", resident));
    engine.explain(&Profile::rules("test"), &pod("new", spec)).to_string()
}

#[test]
fn every_obstacle_is_measured_and_the_smallest_change_is_named() {
    let taints = json!([{"key": "team", "value": "db", "effect": "NoSchedule"}]);
    let nodes = [node("b", json!({"spec": {"taints": taints, "unschedulable": true}})), node("a", json!({}))];
    let mut spec = asking(json!({"cpu": "500m"}));
    spec["priority"] = json!(1);
    let expected = "
NODE  REFUSED BY         BECAUSE
a     NodeResourcesFit   cpu: needs 500m, and 400m of 1 is free: 100m short
b     NodeUnschedulable  the node is cordoned
b     TaintToleration    the pod does not tolerate team=db:NoSchedule

The smallest change, for a: lower the request for cpu by 100m, to 400m.
As it is, it preempts resident on a.
";
    assert_eq!(why(&nodes, spec), expected);
}

#[test]
fn a_pod_that_fits_gets_the_scores() {
    let nodes = [node("a", json!({})), node("b", json!({}))];
    let expected = "
NODE  SCORE  NodeResourcesFit  NodeResourcesBalancedAllocation
b     175    75                100
a     105    35                70
";
    assert_eq!(why(&nodes, asking(json!({"cpu": "250m", "memory": "256Mi"}))), expected);
}

#[test]
fn each_rule_says_what_would_mend_it() {
    let nodes = [node("a", json!({"metadata": {"labels": {"zone": "east"}}}))];
    let required =
        |rule: &str, terms| json!({"affinity": {rule: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    let west =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["west"]}]}]});
    let unlabelled = json!({"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]});
    let spread = json!({"topologyKey": "zone", "maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": unlabelled});
    for (spec, expected) in [
        (json!({"nodeSelector": {"disk": "ssd"}}), "label the node disk=ssd."),
        (required("nodeAffinity", west), "wants zone In west, and the node has zone=east"),
        (
            required("podAntiAffinity", json!([{"topologyKey": "zone", "labelSelector": unlabelled}])),
            "1 pod(s) with [!app] are in zone=east",
        ),
        (required("podAffinity", json!([{"topologyKey": "rack"}])), "label the node with rack."),
        (json!({"topologySpreadConstraints": [spread]}), "raise maxSkew for zone by 1, to 2."),
        (
            json!({"schedulingGates": [{"name": "quota"}]}),
            "SchedulingGates holds it back: the pod has the gates quota.",
        ),
        (asking(json!({"example.com/gpu": 2})), "give the node 2 more of example.com/gpu."),
    ] {
        let text = why(&nodes, spec);
        assert!(text.contains(expected), "{text}");
    }
}
