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
//! - Placing a pod never walks the other pods, unless it must preempt.
//! - Reused work gives the node that judging all nodes afresh would.

mod binding;
mod cluster;
mod config;
mod cycle;
mod engine;
mod framework;
mod leader;
mod metrics;
pub mod plugins;
mod program;
mod why;

pub use binding::Reservation;
pub use cluster::{
    Amounts, Background, Budget, Cluster, ClusterChange, ClusterEvent, HostPort, NodeInfo, PodInfo, Standing, Storage,
    Surrounding, fingerprint,
};
pub use config::{Configuration, settings};
pub use cycle::{Diagnosis, Reasons};
pub use engine::{Decision, Engine};
pub use framework::{
    Context, Filter, MAX_SCORE, Nomination, Obstacle, Permit, Plugin, Profile, QueueSort, Refusal, Reuse, Score, Step,
    Trial, filter, scale_to_best, score,
};
pub use program::main;
pub use why::{Explanation, Verdict};
