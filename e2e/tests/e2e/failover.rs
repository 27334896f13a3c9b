//! A cluster outlives any one process of each role.

use keelson_e2e::{IMAGE, Lab, Run, eventually, eventually_is};

#[test]
fn a_deployment_scales_after_one_process_of_each_role_is_killed() {
    let lab = Lab::with_nodes(&["--nodes", "2", "--stores", "3", "--control-planes", "2"]);
    lab.outer_kubectl(&["create", "deployment", "web", "--image", IMAGE, "--replicas", "2"]).succeeds();
    eventually_is(["v1"; 2], || lab.pages());
    let first_pods = lab.field("pods", ".items[*].metadata.uid").unwrap();

    // The first API server is the one that clients have been using.
    let victims =
        [lab.leader("store"), "apiserver-1".into(), lab.leader("scheduler"), lab.leader("controller-manager")];
    lab.fault(&format!("kill {}", victims.join(",")));

    eventually(|| lab.outer_kubectl(&["scale", "deployment/web", "--replicas", "5"]).attempt());
    eventually_is(["v1"; 5], || lab.pages());
    eventually_is("5", || lab.field("deployment/web", ".status.availableReplicas"));
    let pods = lab.field("pods", ".items[*].metadata.uid").unwrap();
    assert!(first_pods.split(' ').all(|uid| pods.contains(uid)), "a running pod was replaced");
    for role in ["store", "scheduler", "controller-manager"] {
        assert!(!victims.contains(&lab.leader(role)));
    }
    assert!(!victims.iter().any(|victim| lab.pids().contains_key(victim)));
}

#[test]
fn the_users_kubeconfig_gets_past_a_frozen_api_server() {
    let lab = Lab::up(&["--nodes", "0", "--control-planes", "2"]);
    lab.outer_kubectl(&["create", "configmap", "note", "--from-literal", "text=kept"]).succeeds();
    lab.signal("apiserver-1", "STOP");
    assert_eq!(lab.outer_kubectl(&["get", "configmap", "note", "-o", "jsonpath={.data.text}"]).succeeds(), "kept");

    let status = lab.keelson(&["status"]).succeeds();
    assert!(status.lines().any(|line| line.starts_with("apiserver-1") && line.contains("silent")), "{status}");
}

#[test]
fn the_users_kubeconfig_gets_past_an_api_server_without_a_store() {
    let lab = Lab::up(&["--nodes", "0", "--control-planes", "2", "--isolated"]);
    lab.fault("isolate control-1");
    eventually(|| lab.outer_kubectl(&["create", "configmap", "note", "--request-timeout", "2s"]).attempt());
}

#[test]
fn every_component_exits_cleanly_on_sigterm() {
    let lab = Lab::with_nodes(&["--nodes", "1", "--log-format", "json"]);
    lab.signal("supervisor", "KILL");
    for process in ["node-1.nodeagent", "scheduler-1", "controller-manager-1", "apiserver-1", "store-1"] {
        lab.signal(process, "TERM");
        eventually_is(false, || Ok(lab.pids().contains_key(process)));
        let log = std::fs::read_to_string(lab.folder().join(format!("logs/{process}.log"))).unwrap();
        let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines.iter().any(|line| line["message"] == "stopped"), "{process}: {log}");
    }
}
