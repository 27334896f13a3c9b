//! What is written in the stead of an agent that is lost.

use keelson_api::Time;
use keelson_api::core::{Node, NodeCondition, Taint};

use super::plan::is_ours;

const REPORTED: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"];

/// The conditions that only an agent could know. Those of other reporters stay.
pub fn unknown(node: &Node, now: Time) -> Vec<NodeCondition> {
    let mut conditions = node.status.conditions.clone();
    for name in REPORTED {
        let unknown = |reason: &str, message: &str, last_heartbeat_time| NodeCondition {
            r#type: name.to_owned(),
            status: "Unknown".to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_heartbeat_time,
            last_transition_time: Some(now),
        };
        match conditions.iter_mut().find(|old| old.r#type == name) {
            Some(old) if old.status == "Unknown" => {}
            Some(old) => *old = unknown("NodeStatusUnknown", "the node has fallen silent", old.last_heartbeat_time),
            None => {
                let created = node.metadata.creation_timestamp;
                conditions.push(unknown("NodeStatusNeverUpdated", "the node has never reported this", created));
            }
        }
    }
    conditions
}

pub fn taints(node: &Node, key: Option<&str>, now: Time) -> Vec<Taint> {
    let ours = key.map(|key| Taint {
        key: key.to_owned(),
        effect: "NoExecute".to_owned(),
        time_added: Some(now),
        value: String::new(),
    });
    node.spec.taints.iter().filter(|taint| !is_ours(taint)).cloned().chain(ours).collect()
}
