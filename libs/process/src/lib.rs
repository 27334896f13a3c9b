//! What every keelson program needs: logs, traces, metrics, probes, TLS connections and shutdown.
//!
//! ```no_run
//! use clap::Parser;
//! use keelson_process::{ServingArgs, TelemetryArgs};
//!
//! #[derive(Parser)]
//! struct Args {
//!     #[command(flatten)]
//!     telemetry: TelemetryArgs,
//!     #[command(flatten)]
//!     serving: ServingArgs,
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let args = Args::parse();
//!     keelson_process::run("keelson-example", &args.telemetry, async |process| {
//!         let listener = args.serving.bind(10260).await?;
//!         process.set_ready(true);
//!         listener.serve(process.routes(), process.shutdown()).await;
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Invariants:
//! - Nothing here knows a component or a Kubernetes kind.
//! - Every request that a [`Listener`] hands on has a [`Peer`] among its extensions, and continues its caller's trace.
//! - A process ends soon after SIGTERM, whatever its tasks do.

mod activity;
mod connector;
mod kept;
mod listener;
mod mark;
mod peer;
mod process;
mod routes;
mod telemetry;
mod trace;
mod upgrade;
mod usage;

pub use connector::{Connector, SHARED_WINDOW};
pub use kept::KeptSpan;
pub use listener::{Listener, ServingArgs};
pub use mark::Mark;
pub use peer::{Credential, Peer};
pub use process::{Process, run};
pub use routes::for_observers;
pub use telemetry::{LogFormat, TelemetryArgs, collector_url};
pub use tokio_util::sync::CancellationToken;
pub use trace::with_trace;
pub use upgrade::join_if_upgraded;
