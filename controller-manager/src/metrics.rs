//! What is counted of each controller's work.

use std::time::Duration;

use keelson_process::Process;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    retries: Family<Labels<1>, Counter>,
    depths: Family<Labels<1>, Gauge>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
}

/// One controller's share.
pub struct Meter {
    successes: Counter,
    failures: [Counter; 2],
    depth: Gauge,
    seconds: Histogram,
}

impl Metrics {
    pub fn register(process: &Process) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0001, 10.0, 6));
        Self {
            reconciles: process.register("controller_reconciles", "Reconciliations of one key", Family::default()),
            retries: process.register("workqueue_retries", "Keys that failed, and are tried again", Family::default()),
            depths: process.register("workqueue_depth", "Keys that wait their turn", Family::default()),
            seconds: process.register(
                "workqueue_work_duration_seconds",
                "The time that one key takes",
                Family::new_with_constructor(histogram),
            ),
        }
    }

    pub fn of(&self, name: &'static str) -> Meter {
        let [successes, failures] = ["success", "error"]
            .map(|result| self.reconciles.get_or_create(&[("controller", name), ("result", result)]).clone());
        Meter {
            successes,
            failures: [failures, self.retries.get_or_create(&[("name", name)]).clone()],
            depth: self.depths.get_or_create(&[("name", name)]).clone(),
            seconds: self.seconds.get_or_create(&[("name", name)]).clone(),
        }
    }
}

impl Meter {
    pub fn note(&self, has_succeeded: bool, took: Duration, waiting: usize) {
        let counters = if has_succeeded { std::slice::from_ref(&self.successes) } else { &self.failures };
        counters.iter().for_each(|counter| _ = counter.inc());
        self.seconds.observe(took.as_secs_f64());
        self.depth.set(waiting as i64);
    }
}

/// A former leader has no queue.
impl Drop for Meter {
    fn drop(&mut self) {
        self.depth.set(0);
    }
}
