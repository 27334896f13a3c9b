//! The kinds that a cluster is made of, and those that hold plain data.

mod config;
mod event;
mod lease;
mod limit_range;
mod namespace;
mod node;
mod priority_class;
mod quota;
mod runtime_class;
mod service_account;

use std::sync::Arc;

pub use self::priority_class::SYSTEM_PRIORITIES;
use crate::{Kind, erase};

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<config::ConfigMaps>(),
        erase::<config::Secrets>(),
        erase::<event::Events>(),
        erase::<lease::Leases>(),
        erase::<limit_range::LimitRanges>(),
        erase::<namespace::Namespaces>(),
        erase::<node::Nodes>(),
        erase::<priority_class::PriorityClasses>(),
        erase::<quota::ResourceQuotas>(),
        erase::<runtime_class::RuntimeClasses>(),
        erase::<service_account::ServiceAccounts>(),
    ]
}

#[cfg(test)]
mod tests;
