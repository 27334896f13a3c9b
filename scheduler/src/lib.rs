//! The scheduler, as a library: a [`Plugin`] is a trait, and a scheduler of one's own is a `main` of a few lines.
//!
//! ```no_run
//! use keelson_scheduler::{Cluster, Filter, Plugin, PodInfo, Profile, Refusal, filter};
//!
//! struct AvoidCanaries;
//!
//! impl Plugin for AvoidCanaries {
//!     fn pre_filter<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
//!         Ok(filter(|node| Refusal::unless(!node.labels.contains_key("canary"), "node(s) were canaries")))
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     keelson_scheduler::main(|context| Profile::standard(context).with(AvoidCanaries))
//! }
//! ```
//!
//! Invariants:
//! - The [`Engine`] makes every choice, does no I/O and reads no clock.
//! - A pod counts against its node from the moment it is placed until it ends, or is known not to have been bound.
//! - Placing a pod never walks the other pods.

mod binding;
mod cluster;
mod cycle;
mod engine;
mod framework;
mod leader;
mod metrics;
pub mod plugins;
mod program;
mod queue;

pub use binding::Reservation;
pub use cluster::{Amounts, Cluster, ClusterEvent, HostPort, NodeInfo, PodInfo};
pub use cycle::Diagnosis;
pub use engine::{Decision, Engine};
pub use framework::{
    Context, Filter, MAX_SCORE, Permit, Plugin, Profile, QueueSort, Refusal, Score, Step, filter, scale_to_best, score,
};
pub use program::main;
