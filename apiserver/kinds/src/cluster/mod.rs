//! The kinds that a cluster is made of, and those that hold plain data.

mod config;
mod event;
mod lease;
mod namespace;
mod node;
mod service_account;

use std::sync::Arc;

use crate::{Kind, erase};

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<config::ConfigMaps>(),
        erase::<config::Secrets>(),
        erase::<event::Events>(),
        erase::<lease::Leases>(),
        erase::<namespace::Namespaces>(),
        erase::<node::Nodes>(),
        erase::<service_account::ServiceAccounts>(),
    ]
}

#[cfg(test)]
mod tests;
