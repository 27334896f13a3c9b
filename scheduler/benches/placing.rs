//! Pods placed each second on one core, with no API server: each is queued, placed, and then seen bound.

use std::sync::Arc;
use std::time::Instant;

use keelson_api::Message;
use keelson_api::core::{Node, Pod};
use keelson_scheduler::{Decision, Engine, Profile};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
/// For each node. With anti-affinity a workload then fills every node once.
const WORKLOADS: usize = 4;

fn main() {
    let own_kind = |app: usize| json!({"matchLabels": {"app": app.to_string()}});
    let spread = |app| {
        let over = |key, mode| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": mode, "labelSelector": own_kind(app)});
        json!({"topologySpreadConstraints": [over(ZONE, "DoNotSchedule"), over(HOSTNAME, "ScheduleAnyway")]})
    };
    let apart = |app| {
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": own_kind(app)});
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    };
    for nodes in [5_000, 50_000] {
        measure("plain", nodes, |_| json!({}));
        measure("spread", nodes, spread);
        measure("anti-affinity", nodes, apart);
    }
}

fn measure(name: &str, nodes: usize, rules: impl Fn(usize) -> Value) {
    let mut engine = Engine::new(Arc::new(Profile::rules("bench")));
    (0..nodes).for_each(|number| engine.apply_node(&node(number)));
    let mut seconds = 0.0;
    for app in 0..WORKLOADS {
        let mut spec = rules(app);
        spec["schedulerName"] = json!("bench");
        spec["containers"] = json!([{"image": "web", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}}]);
        let metadata = json!({"namespace": "default", "labels": {"app": app.to_string()}});
        let template = Pod::from_value(&json!({"metadata": metadata, "spec": spec})).unwrap();
        for number in 0..nodes {
            let mut pod = template.clone();
            pod.metadata.uid = format!("{app}-{number:034}");
            let (pending, started) = (Arc::new(pod.clone()), Instant::now());
            engine.apply_pod(&pending);
            let Some(Decision::Place { node, .. }) = engine.decide(started) else { panic!("each pod fits") };
            pod.spec.node_name = node;
            engine.apply_pod(&Arc::new(pod));
            seconds += started.elapsed().as_secs_f64();
        }
    }
    println!("{nodes:>6} nodes  {name:<14} {:>7.0} pods/s", (nodes * WORKLOADS) as f64 / seconds);
}

/// Of several sizes, in five zones.
fn node(number: usize) -> Node {
    let (name, size) = (format!("node-{number}"), 4 << (number % 3));
    let metadata = json!({"name": name, "labels": {HOSTNAME: name, ZONE: (number % 5).to_string()}});
    let allocatable = json!({"cpu": size, "memory": format!("{}Gi", 4 * size), "pods": 110});
    Node::from_value(&json!({"metadata": metadata, "status": {"allocatable": allocatable}})).unwrap()
}
