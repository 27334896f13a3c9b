//! The kinds that say where traffic goes.

mod allocation;
mod api_service;
mod endpoint_slice;
mod endpoints;
mod ingress;
mod ingress_class;
mod network_policy;

use std::sync::Arc;

use crate::{Kind, erase};

const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<allocation::IPAddresses>(),
        erase::<allocation::ServiceCIDRs>(),
        erase::<api_service::APIServices>(),
        erase::<endpoint_slice::EndpointSlices>(),
        erase::<endpoints::EndpointLists>(),
        erase::<ingress::Ingresses>(),
        erase::<ingress_class::IngressClasses>(),
        erase::<network_policy::NetworkPolicies>(),
        erase::<crate::service::Services>(),
    ]
}

/// A cell with the first three of `count` items, and how many more there are. The others are never made.
fn first_few(items: impl Iterator<Item = String>, count: usize, if_none: &str) -> String {
    const SHOWN: usize = 3;
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(",");
    match count {
        0 => if_none.to_owned(),
        1..=SHOWN => shown,
        _ => format!("{shown} + {} more...", count - SHOWN),
    }
}

#[cfg(test)]
mod tests;
