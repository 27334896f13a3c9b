//! The scheduler and the node agents: each pod takes its next step after a while.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use keelson_api::core::{Pod, PodCondition, PodIP};
use keelson_api::meta::DeleteOptions;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::clock;
use crate::store::{NODE, Store};
use crate::workloads::{BROKEN, NODES, node_of};

pub async fn run(store: Arc<Mutex<Store>>, mut random: Rng) {
    loop {
        sleep(Duration::from_millis(random.u64(200..800))).await;
        let mut store = store.lock();
        let is_settled =
            |pod: &Pod| !pod.metadata.is_deleting() && (pod.is_finished() || (pod.is_ready() && !is_task(pod)));
        let due: Vec<Pod> =
            store.objects.all().filter(|pod| !is_settled(pod) && random.u32(..3) == 0).cloned().collect();
        for mut pod in due {
            if pod.is_finished() {
                let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
                store.delete(NODE, "pods", &pod.metadata.name, &at_once).unwrap();
            } else {
                advance(&mut pod, &mut random);
                store.put(NODE, "pods", Box::new(pod));
            }
        }
    }
}

fn is_task(pod: &Pod) -> bool {
    pod.spec.restart_policy == "Never"
}

fn advance(pod: &mut Pod, random: &mut Rng) {
    match (pod.spec.node_name.is_empty(), pod.metadata.is_deleting()) {
        (true, true) => {}
        (true, false) => pod.spec.node_name = node_of(pod).unwrap_or(NODES[random.usize(..NODES.len())]).to_owned(),
        (false, true) => end(pod, "Failed"),
        _ if pod.status.phase == "Pending" => {
            let ip = std::net::Ipv4Addr::from(0x0a00_0000 + pod.metadata.resource_version.parse::<u32>().unwrap())
                .to_string();
            (pod.status.phase, pod.status.pod_ip, pod.status.pod_ips) =
                ("Running".into(), ip.clone(), vec![PodIP { ip }]);
        }
        _ if pod.spec.containers[0].image == BROKEN => {}
        _ if !pod.is_ready() => set_ready(pod, "True"),
        _ if random.u32(..3) == 0 => end(pod, if random.u32(..5) == 0 { "Failed" } else { "Succeeded" }),
        _ => {}
    }
}

pub fn end(pod: &mut Pod, phase: &str) {
    pod.status.phase = phase.to_owned();
    set_ready(pod, "False");
}

fn set_ready(pod: &mut Pod, status: &str) {
    let ready = PodCondition { r#type: "Ready".to_owned(), status: status.to_owned(), ..PodCondition::default() };
    pod.status.set_condition(ready, clock::now());
}
