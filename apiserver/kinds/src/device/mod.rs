//! Dynamic resource allocation.
//!
//! Device taints, partitions, shared capacity, binding conditions and extended resources are off by default in 1.34.
//! Their fields are dropped.

mod allocation;
mod claim;
mod class;
mod parts;
mod selector;
mod slice;

use std::sync::Arc;

use crate::{Info, Kind, erase};

const INFO: Info = Info { returns_deleted: true, ..Info::PLAIN };

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![erase::<claim::Claims>(), erase::<claim::Templates>(), erase::<class::Classes>(), erase::<slice::Slices>()]
}

#[cfg(test)]
mod tests;
