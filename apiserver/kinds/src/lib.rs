//! What makes each kind different: its defaults, validation, update rules, selectable fields and table columns.
//!
//! A kind is a [`Strategy`]. The server sees it as a [`Kind`], and so writes each verb once. Nothing here does I/O.

mod config;
mod event;
mod faults;
mod kind;
mod lease;
mod metadata;
mod namespace;
mod node;
mod pod;
mod rbac;
mod replication_controller;
mod scale;
mod service_account;
mod strategy;
pub mod table;
mod view;
mod workload;

use std::sync::Arc;

pub use faults::{At, Fault, Problem};
pub use kind::{Info, Kind, Part, downcast, downcast_mut};
pub use view::View;

use strategy::{Strategy, erase};

/// Every kind that is stored.
pub fn stored() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<config::ConfigMaps>(),
        erase::<event::Events>(),
        erase::<namespace::Namespaces>(),
        erase::<node::Nodes>(),
        erase::<pod::Pods>(),
        erase::<replication_controller::ReplicationControllers>(),
        erase::<config::Secrets>(),
        erase::<service_account::ServiceAccounts>(),
        erase::<workload::Deployments>(),
        erase::<workload::ReplicaSets>(),
        erase::<rbac::ClusterRoleBindings>(),
        erase::<rbac::ClusterRoles>(),
        erase::<rbac::RoleBindings>(),
        erase::<rbac::Roles>(),
        erase::<lease::Leases>(),
    ]
}

#[cfg(test)]
mod tests;
