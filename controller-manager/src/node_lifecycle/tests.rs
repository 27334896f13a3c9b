use std::time::Duration;

use serde_json::json;

use super::plan::{Action, NOT_READY, Observed, allowance, plan};
use super::status;
use crate::testing::{at, parse};

const PREFIX: &str = "node.kubernetes.io/";
const LONG: u64 = 1000;

/// From `READY SILENT_SECONDS [TAINT | excluded]`. It may be silent for 8 s.
fn observed((index, text): (usize, &str)) -> Observed {
    let words: Vec<&str> = text.split(' ').collect();
    let mut node = json!({
        "metadata": {"name": index.to_string()},
        "status": {"conditions": [{"type": "Ready", "status": words[0]}]},
    });
    match words.get(2) {
        Some(&"excluded") => node["metadata"]["labels"] = json!({format!("{PREFIX}exclude-disruption"): ""}),
        Some(key) => node["spec"] = json!({"taints": [{"key": format!("{PREFIX}{key}"), "effect": "NoExecute"}]}),
        None => {}
    }
    Observed {
        node: parse(node),
        allowed: Duration::from_secs(8),
        silent: Duration::from_secs(words[1].parse().unwrap()),
    }
}

fn planned(nodes: &str, calm: u64) -> (String, Option<u64>) {
    let plan = plan(&Vec::from_iter(nodes.split(", ").enumerate().map(observed)), Duration::from_secs(calm));
    let actions = plan.actions.iter().map(|(node, action)| {
        let action = match action {
            Action::MarkUnknown => "unknown",
            Action::Taint(key) => key.map_or("untainted", |key| key.trim_start_matches(PREFIX)),
            Action::MarkPodsUnready => "pods",
        };
        format!("{} {action}", node.metadata.name)
    });
    let words = Vec::from_iter(plan.is_braked.then(|| "brake".to_owned()).into_iter().chain(actions));
    (words.join(", "), plan.again.map(|again| again.as_secs()))
}

#[test]
fn a_node_is_lost_emptied_and_taken_back() {
    for (first, expected) in [
        ("True 7", ""),
        ("True 8", "0 unknown"),
        ("Unknown 8", "0 unreachable, 0 pods"),
        ("Unknown 9 unreachable", "0 pods"),
        ("Unknown 0 unreachable", ""),
        ("False 0 unreachable", "0 not-ready"),
        ("False 0", "0 not-ready"),
        ("False 8 not-ready", "0 unknown"),
        ("True 0 unreachable", "0 untainted"),
        ("True 0 out-of-service", ""),
    ] {
        assert_eq!(planned(&format!("{first}, True 1"), LONG).0, expected, "{first}");
    }
}

#[test]
fn no_pod_is_disturbed_while_most_nodes_look_lost() {
    for (nodes, calm, expected) in [
        ("Unknown 9", LONG, "brake"),
        ("True 8, True 8, True 0", LONG, "brake, 0 unknown, 1 unknown"),
        ("Unknown 99 unreachable, False 0, True 0", LONG, "brake, 0 untainted"),
        ("Unknown 9, False 0 excluded, True 0", LONG, "0 unreachable, 0 pods, 1 not-ready"),
        // The second is about to run out too.
        ("Unknown 8, True 6, True 0", LONG, ""),
        ("Unknown 99 unreachable, True 6, True 0", LONG, ""),
        // The others have just returned, or we have just begun to look.
        ("Unknown 99, True 0, True 0", 7, ""),
        ("Unknown 0 unreachable, True 0, True 0", 0, ""),
        ("Unknown 99, True 0, True 0", 8, "0 unreachable, 0 pods"),
    ] {
        assert_eq!(planned(nodes, calm).0, expected, "{nodes}");
    }
}

#[test]
fn the_next_look_comes_when_something_may_be_due() {
    for (nodes, calm, expected) in [
        ("True 1, True 0", LONG, Some(3)),
        ("True 4, True 0", LONG, Some(1)),
        ("Unknown 99, True 0", 6, Some(2)),
        ("Unknown 99", LONG, None),
    ] {
        assert_eq!(planned(nodes, calm).1, expected, "{nodes}");
    }
}

#[test]
fn only_our_agent_gets_a_short_lease() {
    for (version, reported, asked, expected) in [
        ("v1.34.3+keelson.1", true, Some(7), 7),
        ("v1.34.3+keelson.1", true, Some(0), 50),
        ("v1.34.3+keelson.1", true, None, 50),
        ("v1.34.3", true, Some(7), 50),
        ("v1.34.3", true, Some(3600), 3600),
        ("", false, None, 60),
    ] {
        let conditions = Vec::from_iter(reported.then(|| json!({"type": "Ready", "status": "True"})));
        let node = parse(json!({"status": {"nodeInfo": {"kubeletVersion": version}, "conditions": conditions}}));
        let lease = parse(json!({"spec": {"leaseDurationSeconds": asked}}));
        assert_eq!(allowance(&node, Some(&lease)).as_secs(), expected, "{version} {asked:?}");
    }
}

#[test]
fn what_others_put_on_a_node_stays() {
    let node = parse(json!({
        "spec": {"taints": [{"key": NOT_READY, "effect": "NoSchedule"}, {"key": NOT_READY, "effect": "NoExecute"}]},
        "status": {"conditions": [
            {"type": "Custom", "status": "True"},
            {"type": "Ready", "status": "True", "lastHeartbeatTime": at(1).to_string()},
        ]},
    }));
    assert_eq!(status::taints(&node, None, at(2)), node.spec.taints[..1]);
    let conditions = status::unknown(&node, at(2));
    let reasons = Vec::from_iter(conditions.iter().map(|condition| &condition.reason));
    assert_eq!(reasons[..3], ["", "NodeStatusUnknown", "NodeStatusNeverUpdated"]);
    assert_eq!((conditions[1].last_heartbeat_time, conditions[1].last_transition_time), (Some(at(1)), Some(at(2))));
}
