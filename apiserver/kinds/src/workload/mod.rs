//! Pods, and the kinds that make, scale and protect them.

mod deployment;
mod replication_controller;

use std::sync::Arc;

use crate::{Kind, erase};

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<crate::pod::Pods>(),
        erase::<deployment::Deployments>(),
        erase::<deployment::ReplicaSets>(),
        erase::<replication_controller::ReplicationControllers>(),
    ]
}

#[cfg(test)]
mod tests;
