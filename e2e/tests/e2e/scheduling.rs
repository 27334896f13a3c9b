//! The scheduler against a real API server. Nodes here are only objects.

use keelson_e2e::{Lab, Run, eventually_is};

fn add_node(lab: &Lab, name: &str) {
    lab.add_idle_node(name);
    let status = r#"{"status": {"allocatable": {"cpu": "1", "pods": "10"},
                                "conditions": [{"type": "Ready", "status": "True"}]}}"#;
    lab.kubectl(&["patch", "node", name, "--subresource", "status", "-p", status]).succeeds();
}

/// It takes more than half of a node.
fn add_pod(lab: &Lab, name: &str, more: &str) {
    lab.apply(&format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}},
          spec: {{containers: [{{name: web, image: web, resources: {{requests: {{cpu: 600m}}}}}}], {more}}}}}"
    ));
}

#[test]
fn a_pod_says_why_it_waits_and_is_placed_once_there_is_room() {
    let lab = Lab::without_nodes();
    let node_of = |pod: &str| lab.field(&format!("pod/{pod}"), ".spec.nodeName");
    let verdict = |pod: &str| lab.field(&format!("pod/{pod}"), ".status.conditions[*].message");

    add_pod(&lab, "first", "");
    eventually_is("no nodes available to schedule pods", || verdict("first"));
    add_node(&lab, "a");
    eventually_is("a", || node_of("first"));

    add_pod(
        &lab,
        "second",
        "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}",
    );
    eventually_is("0/1 nodes are available: 1 Insufficient cpu.", || verdict("second"));
    lab.kubectl(&["delete", "pod", "first", "--force"]).succeeds();
    eventually_is("a", || node_of("second"));
    eventually_is("second", || {
        lab.field("events", r#".items[?(@.reason=="UnsupportedSchedulingRule")].involvedObject.name"#)
    });
}
