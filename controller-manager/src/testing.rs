//! Short ways to write objects in tests.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::core::Pod;
use keelson_api::{Message, Time};
use serde_json::{Value, json};

/// `base` with `changes` merged in.
pub fn object<M: Message>(mut base: Value, changes: Value) -> Arc<M> {
    json_patch::merge(&mut base, &changes);
    Arc::new(M::from_value(&base).unwrap())
}

pub fn parse<M: Message>(value: Value) -> Arc<M> {
    Arc::new(M::from_value(&value).unwrap())
}

pub fn at(seconds: u64) -> Time {
    (Time::default().timestamp() + Duration::from_secs(seconds)).into()
}

/// A pod that has been ready from the start. With `?` it is not ready, with `~` it is stopping, with `!` it has failed
/// and with `=` it has succeeded.
pub fn pod_in(state: &str, pod: Pod) -> Arc<Pod> {
    let phase = [('!', "Failed"), ('=', "Succeeded")].iter().find(|(sign, _)| state.contains(*sign));
    let is_ready = if state.contains(['?', '!', '=']) { "False" } else { "True" };
    let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": at(1).to_string()});
    let deleted = state.contains('~').then(|| at(2).to_string());
    let metadata = json!({"creationTimestamp": at(1).to_string(), "deletionTimestamp": deleted});
    let status = json!({"phase": phase.map_or("Running", |(_, phase)| phase), "conditions": [ready]});
    object(pod.to_value(), json!({"metadata": metadata, "status": status}))
}
