//! The scheduler's metrics, under upstream's names.

use keelson_process::Process;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone)]
pub struct Metrics {
    pub scheduled: Counter,
    pub unschedulable: Counter,
    pub failed: Counter,
    pub preemptions: Counter,
    pub algorithm_seconds: Histogram,
    pending: [Gauge; 3],
}

impl Metrics {
    pub fn new(process: &Process) -> Self {
        let attempts = Family::<Label, Counter>::default();
        let attempts = process.register("scheduler_schedule_attempts", "Attempts to place a pod", attempts);
        let pending =
            process.register("scheduler_pending_pods", "Pods without a node", Family::<Label, Gauge>::default());
        let [scheduled, unschedulable, failed] =
            ["scheduled", "unschedulable", "error"].map(|result| attempts.get_or_create(&[("result", result)]).clone());
        let pending =
            ["active", "backoff", "unschedulable"].map(|name| pending.get_or_create(&[("queue", name)]).clone());
        let preemptions =
            process.register("scheduler_preemption_attempts", "Times that room was made for a pod", Counter::default());
        let algorithm_seconds = process.register(
            "scheduler_scheduling_algorithm_duration_seconds",
            "The time that choosing a node takes",
            Histogram::new(exponential_buckets(0.00001, 4.0, 10)),
        );
        Self { scheduled, unschedulable, failed, preemptions, algorithm_seconds, pending }
    }

    pub fn set_pending(&self, sizes: [usize; 3]) {
        self.pending.iter().zip(sizes).for_each(|(gauge, size)| _ = gauge.set(size as i64));
    }
}
