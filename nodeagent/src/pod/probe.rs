//! A running container's startup, readiness and liveness probes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keelson_api::core::{Container, Probe};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::execute::Executor;
use super::handler::{Outcome, Target};
use super::situation::{Failure, Health};
use crate::runtime::Run;
use crate::statuses;

/// A container that has only just started is not judged dead.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// In its first period, a container that is not yet ready is asked this often.
const EAGER_PERIOD: Duration = Duration::from_secs(1);

/// Dropping it ends the probing.
pub struct Probes {
    health: Arc<Mutex<Health>>,
    _task: AbortOnDropHandle<()>,
}

impl Probes {
    pub fn start(executor: &Executor, container: Container, run: &Run, wake: Arc<Notify>) -> Self {
        // A container that the agent finds running keeps its standing until a probe says otherwise.
        let known = statuses::of_run(&executor.pod.status, &run.id);
        let started = container.startup_probe.is_none() || known.is_some_and(|known| known.started == Some(true));
        let ready = started && (container.readiness_probe.is_none() || known.is_some_and(|known| known.ready));
        let health = Arc::new(Mutex::new(Health { started, ready, failed: None }));
        let prober = Prober {
            executor: executor.clone(),
            target: executor.target(container, &run.id),
            born: run.started.unwrap_or(run.created),
            health: health.clone(),
            wake,
        };
        Self { health, _task: AbortOnDropHandle::new(tokio::spawn(prober.run())) }
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }
}

/// Counts like results in a row.
#[derive(Default)]
struct Streak {
    passed: bool,
    length: i32,
}

impl Streak {
    /// The verdict, once the streak has reached its threshold.
    fn add(&mut self, passed: bool, probe: &Probe) -> Option<bool> {
        *self = Self { passed, length: if passed == self.passed { self.length.saturating_add(1) } else { 1 } };
        (self.length >= if passed { probe.success_threshold } else { probe.failure_threshold }).then_some(passed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Startup,
    Readiness,
    Liveness,
}

struct Prober {
    executor: Executor,
    target: Target,
    born: Timestamp,
    health: Arc<Mutex<Health>>,
    wake: Arc<Notify>,
}

impl Prober {
    async fn run(self) {
        let container = &self.target.container;
        if !self.health.lock().started {
            self.repeat(Kind::Startup, container.startup_probe.as_deref()).await;
        }
        if self.health.lock().started {
            tokio::join!(
                self.repeat(Kind::Readiness, container.readiness_probe.as_deref()),
                self.repeat(Kind::Liveness, container.liveness_probe.as_deref()),
            );
        }
    }

    /// Probes until there is nothing more to learn.
    async fn repeat(&self, kind: Kind, probe: Option<&Probe>) {
        let Some(probe) = probe else { return };
        let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
        let period = seconds(probe.period_seconds.max(1));
        let earliest = if kind == Kind::Readiness { Duration::ZERO } else { SHORTEST_LIFE };
        let delay = seconds(probe.initial_delay_seconds).max(earliest);
        let age = Duration::try_from(Timestamp::now().duration_since(self.born)).unwrap_or_default();
        let first = Instant::now() + delay.saturating_sub(age);
        let (mut due, mut streak) = (first, Streak::default());
        loop {
            sleep_until(due).await;
            let outcome = self.target.probe(probe, seconds(probe.timeout_seconds.max(1))).await;
            let passed = self.tell(kind, outcome);
            if let Some(verdict) = passed.and_then(|passed| streak.add(passed, probe))
                && self.decide(kind, probe, verdict)
            {
                return;
            }
            let eager = kind == Kind::Readiness
                && passed != Some(true)
                && first.elapsed() < period
                && !self.health.lock().ready;
            due = Instant::now().max(due + if eager { EAGER_PERIOD } else { period });
        }
    }

    /// A probe that could not be made counts for nothing: a runtime that is away says nothing about its containers.
    fn tell(&self, kind: Kind, outcome: Outcome) -> Option<bool> {
        let (passed, message) = match outcome {
            Outcome::Passed => return Some(true),
            Outcome::Failed(why) => (Some(false), format!("{kind:?} probe failed: {why}")),
            Outcome::Unknown(why) => (None, format!("{kind:?} probe errored: {why}")),
        };
        self.executor.warn(&self.target.container.name, "Unhealthy", message);
        passed
    }

    /// Says whether the verdict is final.
    fn decide(&self, kind: Kind, probe: &Probe, passed: bool) -> bool {
        let mut health = self.health.lock();
        let before = health.clone();
        let failure = |name| Some(Failure { probe: name, grace_seconds: probe.termination_grace_period_seconds });
        match (kind, passed) {
            (Kind::Readiness, _) => health.ready = passed,
            (Kind::Startup, true) => {
                (health.started, health.ready) = (true, self.target.container.readiness_probe.is_none())
            }
            (Kind::Startup, false) => health.failed = failure("startup"),
            (Kind::Liveness, true) => {}
            (Kind::Liveness, false) => health.failed = failure("liveness"),
        }
        if *health != before {
            self.wake.notify_one();
        }
        kind == Kind::Startup || (kind == Kind::Liveness && !passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_takes_results_in_a_row() {
        let (probe, mut streak) =
            (Probe { success_threshold: 2, failure_threshold: 3, ..Probe::default() }, Streak::default());
        let verdict = |result| streak.add(result == '+', &probe).map_or('.', |passed| if passed { '+' } else { '-' });
        assert_eq!("--+---++-+".chars().map(verdict).collect::<String>(), ".....-.+..");
    }
}
