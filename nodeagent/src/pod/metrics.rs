//! What the workers count.

use keelson_process::Process;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Metrics {
    pub workers: Gauge,
    pub containers_started: Counter,
    pub failed_actions: Counter,
    pub pod_start_seconds: Histogram,
}

impl Metrics {
    pub fn register(process: &Process) -> Self {
        Self {
            workers: process.register_twice(
                ["keelson_node_pods", "kubelet_running_pods"],
                "Pods that have anything on the node",
                Gauge::default(),
            ),
            containers_started: process.register_twice(
                ["keelson_node_containers_started", "kubelet_started_containers"],
                "Containers started",
                Counter::default(),
            ),
            failed_actions: process.register(
                "keelson_node_failed_actions",
                "Actions on pods that failed",
                Counter::default(),
            ),
            pod_start_seconds: process.register_twice(
                ["keelson_node_pod_start_seconds", "kubelet_pod_start_duration_seconds"],
                "From first seeing a pod to all its containers running",
                Histogram::new(exponential_buckets(0.05, 2.0, 14)),
            ),
        }
    }
}
