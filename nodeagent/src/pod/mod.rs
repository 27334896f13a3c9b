//! Pods: the manager gives each a worker, which carries out what [`plan`] chooses and reports what [`status`] finds.

mod admission;
mod backoff;
mod credentials;
mod execute;
mod handler;
mod image;
mod jobs;
mod manager;
mod metrics;
mod notices;
mod plan;
mod probe;
mod report;
mod resize;
#[cfg(test)]
mod simulation;
mod situation;
mod start;
mod status;
mod termination;
mod unsupported;
mod worker;

pub use manager::manage;
pub use metrics::Metrics;
