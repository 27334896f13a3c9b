//! What makes each kind different: its defaults, validation, update rules, selectable fields and table columns.
//!
//! A kind is a [`Strategy`]. The server sees it as a [`Kind`], and so writes each verb once. Nothing here does I/O.

pub mod address;
mod cluster;
pub mod deletion;
mod device;
mod faults;
mod kind;
pub mod metadata;
mod network;
mod pod;
mod policy;
mod resources;
pub mod scale;
pub mod service;
mod storage;
mod strategy;
pub mod table;
#[cfg(test)]
mod testing;
mod view;
mod workload;

use std::sync::Arc;

pub use cluster::SYSTEM_PRIORITIES;
pub use faults::{At, Fault, Problem};
pub use kind::{Info, Kind, Part, downcast, downcast_mut};
pub use policy::{admission_scope, requested_groups, webhook};
pub use strategy::{Strategy, erase, or, owned, typed, typed_mut};
pub use view::View;

/// Every kind that is stored.
pub fn stored() -> Vec<Arc<dyn Kind>> {
    [cluster::kinds(), device::kinds(), network::kinds(), policy::kinds(), storage::kinds(), workload::kinds()].concat()
}

/// Fills in a new pod's defaults, and validates it. A program that calls only this links no other kind.
pub fn complete_pod(pod: &mut keelson_api::core::Pod) -> Vec<Fault> {
    let rules = erase::<pod::Pods>();
    rules.fill_defaults(pod);
    rules.validate(pod, None, Part::Main)
}
