use std::sync::Arc;

use keelson_api::apps::DaemonSet;
use keelson_api::core::{Node, Pod};
use serde_json::{Value, json};

use super::plan::{Observed, plan};
use super::site::{self, Standing};
use crate::testing::{at, object, parse, pod_in};

/// `nodes` has a word for each node: `-`, or its pods between commas, each a revision's letter and a state. The
/// newest revision is `b`.
fn observe<T>(strategy: Value, nodes: &str, then: impl Fn(&Observed<'_>) -> T) -> T {
    let set = parse::<DaemonSet>(json!({"spec": {"updateStrategy": strategy}}));
    let (mut all, mut pods) = (Vec::<Arc<Node>>::new(), Vec::<Arc<Pod>>::new());
    for (node, held) in nodes.split_whitespace().enumerate().map(|(number, held)| (number.to_string(), held)) {
        for (number, word) in held.split(',').filter(|word| *word != "-").enumerate() {
            let mut pod = site::tie(&site::model(&set, &word[..1]), &node);
            (pod.metadata.name, pod.metadata.uid) = (format!("{node}{}", &word[..1]), number.to_string());
            pods.push(pod_in(&word[1..], pod));
        }
        all.push(parse(json!({"metadata": {"name": node}})));
    }
    let sites = site::sites(&site::model(&set, "b"), &all, &pods);
    then(&Observed { set: &set, sites: &sites, hashes: &["b"], now: at(100) })
}

fn steps(strategy: Value, nodes: &str) -> String {
    observe(strategy, nodes, |observed| {
        let plan = plan(observed);
        let deleted = plan.delete.iter().map(|pod| format!("-{}", pod.metadata.name));
        deleted.chain(plan.create.iter().map(|node| format!("+{node}"))).collect::<Vec<_>>().join(" ")
    })
}

fn rolling(surge: Value, unavailable: Value) -> Value {
    json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}})
}

#[test]
fn a_rollout_has_no_more_nodes_in_hand_than_it_may() {
    for (nodes, on_delete, replacing, surging) in [
        ("- b -", "+0 +2", "+0 +2", "+0 +2"),
        ("b,b b", "-0b", "-0b", "-0b"),
        ("b! b", "-0b", "-0b", "-0b"),
        ("a a a", "", "-0a", "+0"),
        ("a~ a a", "", "", "+0 +1"),
        ("b? a a", "", "", "+1"),
        ("a,b? a a", "-0b", "-0b", ""),
        ("a,b a a", "-0b", "-0b", "-0a"),
        ("b a a", "", "-1a", "+1"),
        // A pod that does not work is no loss.
        ("a? a? a", "", "-0a -1a", "+0 +1 +2"),
    ] {
        let strategies = [json!({"type": "OnDelete"}), rolling(json!(0), json!(1)), rolling(json!(1), json!(0))];
        assert_eq!(strategies.map(|strategy| steps(strategy, nodes)), [on_delete, replacing, surging], "{nodes}");
    }
    assert_eq!(steps(rolling(json!(0), json!("50%")), "a a a"), "-0a -1a");
}

#[test]
fn a_node_is_not_updated_while_its_old_pod_runs() {
    let (status, _) = observe(rolling(json!(1), json!(0)), "a,b b? b -", |observed| observed.status());
    let scheduled = [status.desired_number_scheduled, status.current_number_scheduled, status.updated_number_scheduled];
    assert_eq!((scheduled, status.number_available, status.number_unavailable), ([4, 3, 2], 2, 2));
}

#[test]
fn taints_and_selectors_decide_where_a_daemon_belongs() {
    let tainted = |key: &str, effect: &str| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
    let offline = tainted("node.kubernetes.io/network-unavailable", "NoSchedule");
    for (spec, node, expected) in [
        (json!({}), json!({}), Standing::Wanted),
        (json!({"nodeSelector": {"disk": "ssd"}}), json!({}), Standing::Unwanted),
        (json!({"nodeName": "other"}), json!({}), Standing::Unwanted),
        (json!({}), tainted("gpu", "PreferNoSchedule"), Standing::Wanted),
        (json!({}), tainted("gpu", "NoSchedule"), Standing::Tolerated),
        (json!({}), tainted("gpu", "NoExecute"), Standing::Unwanted),
        (json!({"tolerations": [{"operator": "Exists"}]}), tainted("gpu", "NoExecute"), Standing::Wanted),
        (json!({}), tainted("node.kubernetes.io/unreachable", "NoExecute"), Standing::Wanted),
        (json!({}), offline.clone(), Standing::Tolerated),
        (json!({"hostNetwork": true}), offline, Standing::Wanted),
    ] {
        let model = site::model(&parse(json!({"spec": {"template": {"spec": spec}}})), "a");
        let nodes = [object(json!({"metadata": {"name": "one"}}), node.clone())];
        assert_eq!(site::sites(&model, &nodes, &[])[0].standing, expected, "{spec} {node}");
    }
}
