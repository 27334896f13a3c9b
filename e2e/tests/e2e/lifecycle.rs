//! A lab lives on: over a stop, a reboot, a change of nodes and the death of any process.

use std::process::Command;

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};
use serde_json::Value;

fn deploy(lab: &Lab, replicas: &str) {
    lab.outer_kubectl(&["create", "deployment", "web", "--image", IMAGE, "--replicas", replicas]).succeeds();
}

#[test]
fn a_lab_keeps_its_data_over_a_stop_and_a_reboot() {
    let lab = Lab::with_nodes(&["--nodes", "1", "--stores", "3"]);
    deploy(&lab, "1");
    eventually_is(["v1"], || lab.pages());
    lab.fault("pause store-2");
    lab.fault("disk-full store-3");
    lab.keelson(&["stop"]).succeeds();
    assert!(lab.pids().is_empty());
    lab.kubectl(&["version"]).fails_with("the lab is stopped");
    lab.keelson(&["fault", "kill", "store-1"]).fails_with("the lab is stopped");
    lab.keelson(&["start"]).succeeds();
    assert_eq!(lab.fault("list"), "");
    eventually_is(["v1"], || lab.pages());

    // A reboot leaves no process and no namespace.
    lab.fault("kill scheduler-1");
    let pids = lab.pids();
    let all = [&pids["supervisor"]].into_iter().chain(pids.values()).map(u32::to_string);
    let _some_end_with_their_init = Command::new("sh").args(["-c", r#"kill -KILL "$@""#, "kill"]).args(all).output();
    let record: Value = serde_json::from_slice(&std::fs::read(lab.folder().join("lab.json")).unwrap()).unwrap();
    let script = format!(
        "cd /run/netns; for name in keelson-default-{:04x}.*; do ip netns delete $name; done",
        record["layout"]["id"].as_u64().unwrap()
    );
    Command::new("sh").args(["-c", &script]).succeeds();
    lab.keelson(&["start"]).succeeds();
    lab.outer_kubectl(&["scale", "deployment/web", "--replicas", "2"]).succeeds();
    eventually_is(["v1"; 2], || lab.pages());
}

#[test]
fn whatever_dies_is_started_again() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    deploy(&lab, "1");
    eventually_is(["v1"], || lab.pages());
    let before = lab.pids();
    let victims = ["store-1", "apiserver-1", "balancer", "node-1.init"];
    victims.iter().for_each(|victim| lab.signal(victim, "KILL"));
    eventually_is(true, || {
        Ok(victims.iter().all(|victim| lab.pids().get(*victim).is_some_and(|pid| *pid != before[*victim])))
    });
    eventually(|| lab.outer_kubectl(&["scale", "deployment/web", "--replicas", "2"]).attempt());
    eventually_is(["v1"; 2], || lab.pages());
    // The node's programs are the supervisor's children now.
    lab.fault("lose-node node-1");

    let log = lab.keelson(&["logs", "supervisor", "--json"]).succeeds();
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        events
            .iter()
            .any(|event| event["level"] == "WARN" && event["message"].as_str().unwrap().starts_with("store-1 had"))
    );
    assert_eq!(lab.keelson(&["logs", "store-1", "--tail", "1"]).succeeds().lines().count(), 1);
    lab.keelson(&["logs", "store-2"]).fails_with("it has store-1, ");
}

#[test]
fn nodes_come_and_go() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    deploy(&lab, "2");
    eventually_is(["v1"; 2], || lab.pages());
    assert_eq!(lab.keelson(&["node", "add"]).succeeds(), "node-2");
    lab.keelson(&["node", "remove", "node-1"]).succeeds();
    assert_eq!(lab.field("nodes", ".items[*].metadata.name").unwrap(), "node-2");
    // The new node was given the image.
    eventually_is("node-2 node-2", || lab.field("pods", ".items[*].spec.nodeName"));
    eventually_is(["v1"; 2], || lab.pages());
    assert!(!lab.folder().join("hosts/node-1").exists() && !lab.pids().contains_key("node-1.init"));
    lab.keelson(&["node", "remove", "node-1"]).fails_with("it has node-2");

    assert_eq!(lab.keelson(&["node", "add"]).succeeds(), "node-1");
    lab.fault("lose-node node-2");
    lab.keelson(&["node", "remove", "node-2"]).succeeds();
    assert_eq!(lab.fault("list"), "");
    eventually_is("node-1 node-1", || lab.field("pods", ".items[*].spec.nodeName"));
    eventually_is(["v1"; 2], || lab.pages());
}
