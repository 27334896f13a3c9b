//! Pods, and the kinds that make, scale and protect them.

mod amounts;
mod autoscaler;
mod budget;
mod cron_job;
mod daemon_set;
mod deployment;
mod job;
mod replica_set;
mod replication_controller;
mod revision;
mod stateful_set;
mod template;

use std::sync::Arc;

use crate::{Info, Kind, Part, erase};

/// What the kinds that make pods have in common.
const INFO: Info = Info { categories: &["all"], parts: &[Part::Status], has_generation: true, ..Info::PLAIN };

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<crate::pod::Pods>(),
        erase::<template::PodTemplates>(),
        erase::<deployment::Deployments>(),
        erase::<replica_set::ReplicaSets>(),
        erase::<replication_controller::ReplicationControllers>(),
        erase::<stateful_set::StatefulSets>(),
        erase::<daemon_set::DaemonSets>(),
        erase::<revision::ControllerRevisions>(),
        erase::<job::Jobs>(),
        erase::<cron_job::CronJobs>(),
        erase::<autoscaler::Autoscalers>(),
        erase::<budget::DisruptionBudgets>(),
    ]
}

#[cfg(test)]
mod tests;
