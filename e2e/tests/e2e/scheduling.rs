//! The scheduler against a real API server. Nodes here are only objects.

use std::process::Command;

use keelson_e2e::{Background, Lab, Run, eventually, eventually_is, program};

fn add_node(lab: &Lab, name: &str) {
    lab.add_idle_node(name);
    let status = r#"{"status": {"allocatable": {"cpu": "1", "pods": "10"},
                                "conditions": [{"type": "Ready", "status": "True"}]}}"#;
    lab.kubectl(&["patch", "node", name, "--subresource", "status", "-p", status]).succeeds();
}

/// It takes more than half of a node.
fn manifest(name: &str, labels: &str, more: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{{labels}}}}},
          spec: {{containers: [{{name: web, image: web, resources: {{requests: {{cpu: 600m}}}}}}], {more}}}}}"
    )
}

fn add_pod(lab: &Lab, name: &str, more: &str) {
    lab.apply(&manifest(name, "", more));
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

    add_pod(&lab, "second", "resourceClaims: [{name: gpu, resourceClaimName: gpu}]");
    eventually_is(
        "0/1 nodes are available: 1 Insufficient cpu. \
         preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.",
        || verdict("second"),
    );
    lab.kubectl(&["delete", "pod", "first", "--force"]).succeeds();
    eventually_is("a", || node_of("second"));
    eventually_is("second", || {
        lab.field("events", r#".items[?(@.reason=="UnsupportedSchedulingRule")].involvedObject.name"#)
    });
}

#[test]
fn an_important_pod_preempts_and_why_tells_beforehand() {
    let lab = Lab::without_nodes();
    add_node(&lab, "a");
    lab.kubectl(&["create", "priorityclass", "high", "--value=9"]).succeeds();
    add_pod(&lab, "low", "");
    eventually_is("a", || lab.field("pod/low", ".spec.nodeName"));
    assert!(lab.keelson(&["why", "pod/low"]).succeeds().starts_with("pod/low is on a."));

    let high = manifest("high", "", "priorityClassName: high");
    let answer = lab.keelson(&["why", "-f", "-"]).input(&high).succeeds();
    assert!(answer.contains("by 200m, to 400m.") && answer.contains("preempts default/low on a."), "{answer}");
    assert_eq!(lab.field("pods", ".items[*].metadata.name").unwrap(), "low");

    lab.apply(&high);
    eventually_is("PreemptionByScheduler", || {
        lab.field("pod/low", r#".status.conditions[?(@.type=="DisruptionTarget")].reason"#)
    });
    eventually_is("a", || lab.field("pod/high", ".status.nominatedNodeName"));
    lab.kubectl(&["delete", "pod", "low", "--force"]).succeeds();
    eventually_is("a", || lab.field("pod/high", ".spec.nodeName"));
}

#[test]
fn a_gang_is_placed_whole_or_not_at_all() {
    let lab = Lab::without_nodes();
    let file = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{schedulerName: gang}]}";
    std::fs::write(lab.home().join("gang.yaml"), file).unwrap();
    let mut command = Command::new(program("gang-scheduler"));
    command.current_dir(lab.home()).args(["--config=gang.yaml", "--secure-port=0", "--bind-address=127.0.0.1"]);
    for (flag, file) in [
        ("--tls-cert-file", "scheduler-1.crt"),
        ("--tls-private-key-file", "scheduler-1.key"),
        ("--client-ca-file", "ca.crt"),
    ] {
        command.arg(flag).arg(lab.folder().join("pki").join(file));
    }
    let _scheduler = Background::start(command.arg("--kubeconfig").arg(lab.folder().join("kubeconfig")));

    let join = |name: &str| {
        lab.apply(&manifest(name, "gang.keelson.dev/name: trio, gang.keelson.dev/size: '3'", "schedulerName: gang"));
    };
    let placed =
        || lab.field("pods", ".items[*].spec.nodeName").map(|nodes| nodes.split_whitespace().count().to_string());
    ["a", "b"].into_iter().for_each(|name| add_node(&lab, name));
    ["one", "two", "three"].into_iter().for_each(join);
    eventually(|| {
        let verdicts = lab.field("pods", ".items[*].status.conditions[*].message")?;
        verdicts.contains("the gang trio is not complete").then_some(()).ok_or(verdicts)
    });
    assert_eq!(placed().unwrap(), "0");

    add_node(&lab, "c");
    eventually_is("3", placed);
    lab.kubectl(&["delete", "pod", "one", "--force"]).succeeds();
    join("replacement");
    eventually_is("3", placed);
}
