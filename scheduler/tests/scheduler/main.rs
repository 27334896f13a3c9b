//! The engine and the plugins, through the library's public surface and without a cluster.

mod agreement;
mod configuration;
mod extension_points;
mod oracle;
mod preemption;
mod preferences;
mod property;
mod queues;
mod rules;
mod spread;
mod volumes;
mod why;

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::Message;
use keelson_api::core::{Node, Pod};
use keelson_scheduler::{Decision, Engine, Profile};
use serde_json::{Value, json};

/// Past any backoff, and short of the time at which an unschedulable pod is tried anyway.
const A_WHILE: Duration = Duration::from_secs(11);

/// A node of 1 CPU, 1 GiB and 10 pods, with `changes` merged in.
fn node(name: &str, changes: Value) -> Node {
    let mut node =
        json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": 1, "memory": "1Gi", "pods": 10}}});
    json_patch::merge(&mut node, &changes);
    Node::from_value(&node).unwrap()
}

fn pod(name: &str, changes: Value) -> Arc<Pod> {
    let mut spec = json!({"schedulerName": "test", "containers": [{}]});
    json_patch::merge(&mut spec, &changes);
    Arc::new(Pod::from_value(&json!({"metadata": {"name": name, "uid": name}, "spec": spec})).unwrap())
}

fn labelled(mut pod: Arc<Pod>, app: &str) -> Arc<Pod> {
    Arc::make_mut(&mut pod).metadata.labels.insert("app".to_owned(), app.to_owned());
    pod
}

fn asking(requests: Value) -> Value {
    json!({"containers": [{"resources": {"requests": requests}}]})
}

fn engine(nodes: &[Node]) -> Engine {
    let mut engine = Engine::new(Arc::new(Profile::rules("test")));
    nodes.iter().for_each(|node| engine.apply_node(node));
    engine
}

/// All that the engine decides at `now`, each as `pod: node` or `pod: why not`.
fn decisions(engine: &mut Engine, now: Instant) -> Vec<String> {
    let describe = |decision| match decision {
        Decision::Place { pod, node } => format!("{}: {node}", pod.uid()),
        Decision::Unschedulable { pod, mut diagnosis } => {
            diagnosis.remarks.clear();
            format!("{}: {diagnosis}", pod.uid())
        }
    };
    std::iter::from_fn(|| engine.decide(now)).map(describe).collect()
}
