//! The controllers: each makes one part of the cluster match what was asked for.
//!
//! A controller is a pure `plan` over cached objects, and a thin executor that carries it out. Invariants:
//! - A plan does no I/O and reads no clock, and a controller knows no other controller.
//! - A worker keeps its key until the cache shows its writes, and a new leader first catches up, so no plan counts
//!   objects without those that we made.
//! - Every update and delete names the version or the UID that it was planned from.
//! - Each controller writes as the service account that upstream gives it. A cluster at rest gets no writes.

mod account_tokens;
mod aggregation;
mod bootstrap_tokens;
mod certificates;
mod clock;
mod config_rollout;
mod controller;
mod cron_job;
mod daemon_set;
mod deployment;
mod disruption;
mod ended_pods;
mod endpoints;
mod garbage;
mod history;
mod horizontal;
mod inventory;
mod job;
mod load_balancers;
mod manager;
mod metrics;
mod namespace;
mod node_lifecycle;
mod node_taints;
mod notice;
mod ownership;
mod pod_collector;
mod pod_ranges;
mod pods;
mod program;
mod protection;
mod quota;
mod replica_set;
mod root_ca;
mod selection;
mod service_account;
mod stateful_set;
mod taint_eviction;
#[cfg(test)]
mod testing;
mod vertical;
mod volumes;
mod writer;

pub use manager::Manager;
pub use program::main;
