//! A program's life from start to exit.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::registry::{Metric, Registry};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::TelemetryArgs;
use crate::kept::Kept;
use crate::usage::Usage;

/// How long a program may take to wind down before it is ended with a failure.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(10);

/// The state that a program's parts share: readiness, metrics and the signal to stop. Clones are handles.
#[derive(Clone, Default)]
pub struct Process {
    shutdown: CancellationToken,
    ready: Arc<AtomicBool>,
    registry: Arc<Mutex<Registry>>,
    kept: Option<Kept>,
}

impl Process {
    /// Cancelled on SIGTERM or SIGINT. Cancelling it by hand stops the program too.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// A process starts unready, and is unready again once it shuts down.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed) && !self.shutdown.is_cancelled()
    }

    /// Adds a metric and gives it back. A counter's name is given without its `_total`.
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.registry.lock().register(name, help, metric.clone());
        metric
    }

    /// Adds a metric under two names: its own, and the one that upstream's dashboards look for.
    pub fn register_twice<M: Metric + Clone>(&self, [own, upstream]: [&str; 2], help: &str, metric: M) -> M {
        self.register(upstream, help, self.register(own, help, metric))
    }

    /// The kept spans of a trace, as a JSON list of [`KeptSpan`](crate::KeptSpan). Nothing, unless tracing is on.
    pub fn spans(&self, trace: &str) -> Option<String> {
        self.kept.as_ref().map(|kept| kept.of(trace))
    }

    /// Adds metrics that are computed when they are asked for.
    pub fn register_collector(&self, collector: impl Collector) {
        self.registry.lock().register_collector(Box::new(collector));
    }

    /// All metrics, in Prometheus's text format.
    pub fn metrics(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::prometheus_text::encode(&mut text, &self.registry.lock())?;
        Ok(text)
    }
}

/// Starts the runtime and telemetry, and runs `program`, which should return soon after [`Process::shutdown`].
pub fn run(
    name: &'static str,
    telemetry: &TelemetryArgs,
    program: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> ExitCode {
    try_run(name, telemetry, program).unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        ExitCode::FAILURE
    })
}

/// Fails only while there is no log to report to.
fn try_run(
    name: &'static str,
    telemetry: &TelemetryArgs,
    program: impl AsyncFnOnce(Process) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let telemetry = runtime.block_on(async { telemetry.install(name) })?;
    abort_on_panic();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting {name}");

    let process = Process { kept: telemetry.kept(), ..Process::default() };
    process.register_collector(Usage::since_now());
    let outcome = runtime.block_on(async {
        tokio::select! {
            // Signals are caught before the program takes its first step.
            biased;
            outcome = enforce_shutdown(process.shutdown()) => outcome,
            outcome = program(process) => outcome,
        }
    });
    match &outcome {
        Ok(()) => tracing::info!("stopped"),
        Err(error) => tracing::error!("{error:#}"),
    }
    telemetry.flush();
    runtime.shutdown_background();
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn enforce_shutdown(shutdown: CancellationToken) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = shutdown.cancelled() => {}
    }
    tracing::info!("shutting down");
    shutdown.cancel();
    tokio::select! {
        _ = interrupt.recv() => bail!("interrupted while shutting down"),
        () = tokio::time::sleep(SHUTDOWN_LIMIT) => bail!("did not shut down within {SHUTDOWN_LIMIT:?}"),
    }
}

/// A leader that has lost one of its tasks would keep its lease and do no work. Better that a standby takes over.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
