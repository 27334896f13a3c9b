//! What becomes of pods when their nodes fall silent, or are deleted.

use std::process::Command;

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};

const READY: &str = r#".status.conditions[?(@.type=="Ready")].status"#;
const IMPATIENT: &str = "tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 0}]";

fn spec(more: &str) -> String {
    format!("{{terminationGracePeriodSeconds: 0, containers: [{{name: web, image: {IMAGE}}}], {more}}}")
}

fn add_pod(lab: &Lab, name: &str, more: &str) {
    let pod = format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {}}}", spec(more));
    eventually(|| lab.kubectl(&["apply", "-f", "-"]).input(&pod).attempt());
}

fn taints(lab: &Lab, node: &str) -> Result<Vec<String>, String> {
    let path = r#"range .spec.taints[*]}{.key}:{.effect}{" "}{end"#;
    let text = lab.field(&format!("node/{node}"), path)?.replace("node.kubernetes.io/", "");
    let mut taints: Vec<String> = text.split_whitespace().map(String::from).collect();
    taints.sort();
    Ok(taints)
}

#[test]
fn a_frozen_node_loses_its_impatient_pod_and_gets_the_other_back() {
    let lab = Lab::with_nodes(&["--nodes", "2"]);
    lab.apply(&format!(
        "---\n{{apiVersion: v1, kind: ReplicationController, metadata: {{name: web}},
          spec: {{template: {{metadata: {{labels: {{app: web}}}}, spec: {}}}}}}}",
        spec(IMPATIENT)
    ));
    eventually_is("1", || lab.field("rc/web", ".status.readyReplicas"));
    let node = lab.field("pods", ".items[0].spec.nodeName").unwrap();
    add_pod(&lab, "patient", &format!("nodeName: {node}"));
    eventually_is("True", || lab.field("pod/patient", READY));

    let agent = format!("{node}.nodeagent");
    lab.signal(&agent, "STOP");
    eventually_is("True", || lab.field("pods", &format!(r#".items[?(@.spec.nodeName!="{node}")]{READY}"#)));
    eventually_is("False", || lab.field("pod/patient", READY));
    eventually_is(["unreachable:NoExecute", "unreachable:NoSchedule"], || taints(&lab, &node));
    assert_eq!(lab.field(&format!("node/{node}"), ".status.conditions[*].status").unwrap(), ["Unknown"; 4].join(" "));

    lab.signal(&agent, "CONT");
    eventually_is([""; 0], || taints(&lab, &node));
    eventually_is("True", || lab.field("pod/patient", READY));
    assert_eq!(lab.field("pod/patient", ".status.containerStatuses[0].restartCount").unwrap(), "0");
}

#[test]
fn when_most_nodes_fall_silent_no_pod_is_disturbed() {
    let (lab, nodes) = (Lab::with_nodes(&["--nodes", "2"]), ["node-1", "node-2"]);
    for node in nodes {
        add_pod(&lab, node, &format!("nodeName: {node}, {IMPATIENT}"));
    }
    let readiness = || lab.field("pods", &format!(".items[*]{READY}"));
    eventually_is("True True", readiness);
    let versions = || lab.field("pods", ".items[*].metadata.resourceVersion").unwrap();
    let (before, pids) = (versions(), lab.pids());

    let agents = nodes.map(|node| pids[&format!("{node}.nodeagent")].to_string()).join(" ");
    Command::new("sh").args(["-c", &format!("kill -STOP {agents}")]).succeeds();
    for node in nodes {
        eventually_is(["unreachable:NoSchedule"], || taints(&lab, node));
    }
    assert_eq!(versions(), before);

    // With one of two back the brake is off, and the other is taken for lost after all.
    lab.signal("node-1.nodeagent", "CONT");
    eventually_is("node-1", || lab.field("pods", ".items[*].metadata.name"));
    assert_eq!(readiness().unwrap(), "True");
}

#[test]
fn the_pods_of_a_deleted_node_are_removed() {
    let lab = Lab::without_nodes();
    for name in ["gone", "kept"] {
        lab.apply(&format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}}}"));
        add_pod(&lab, name, &format!("nodeName: {name}"));
    }
    lab.kubectl(&["delete", "node", "gone"]).succeeds();
    eventually_is("kept", || lab.field("pods", ".items[*].metadata.name"));
}
