//! Endpoints, the older list of a Service's backends.

use jiff::Timestamp;
use keelson_api::core::{EndpointAddress, EndpointSubset, Endpoints};
use keelson_api::names;
use serde_json::Value;

use super::{PROTOCOLS, first_few};
use crate::address;
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy};

pub(crate) struct EndpointLists;

impl Strategy for EndpointLists {
    type Object = Endpoints;
    const INFO: Info = Info {
        short_names: &["ep"],
        folder: Some("services/endpoints"),
        creates_on_update: true,
        deprecation: Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
        ..Info::PLAIN
    };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Endpoints", "The backends that are ready."), AGE];

    fn fill_defaults(endpoints: &mut Endpoints) {
        let ports = endpoints.subsets.iter_mut().flat_map(|subset| &mut subset.ports);
        ports.for_each(|port| or(&mut port.protocol, "TCP"));
    }

    fn validate(endpoints: &Endpoints, at: At<'_>) {
        at.field("subsets").each(&endpoints.subsets, validate_subset);
    }

    fn warnings(endpoints: &Endpoints, _old: Option<&Endpoints>) -> Vec<String> {
        let manager = endpoints.metadata.labels.get("endpoints.kubernetes.io/managed-by");
        if manager.is_some_and(|manager| manager == "endpoint-controller") {
            return Vec::new();
        }
        let mut warnings = Vec::new();
        for (index, subset) in endpoints.subsets.iter().enumerate() {
            for (field, backends) in
                [("addresses", &subset.addresses), ("notReadyAddresses", &subset.not_ready_addresses)]
            {
                warnings.extend(backends.iter().enumerate().filter_map(|(place, backend)| {
                    address::ip_warning(&format!("subsets[{index}].{field}[{place}].ip"), &backend.ip)
                }));
            }
        }
        warnings
    }

    fn row(endpoints: &Endpoints, now: Timestamp) -> Vec<Value> {
        let if_none = if endpoints.subsets.is_empty() { "<none>" } else { "" };
        let count = endpoints.subsets.iter().map(|subset| subset.addresses.len() * subset.ports.len().max(1)).sum();
        let backends = first_few(endpoints.subsets.iter().flat_map(ready_backends), count, if_none);
        cells![endpoints.metadata.name, backends, age(endpoints.metadata.creation_timestamp, now)]
    }
}

fn validate_subset(subset: &EndpointSubset, at: At<'_>) {
    if subset.addresses.is_empty() && subset.not_ready_addresses.is_empty() {
        at.required("needs addresses or notReadyAddresses");
    }
    at.field("addresses").each(&subset.addresses, validate_address);
    at.field("notReadyAddresses").each(&subset.not_ready_addresses, validate_address);
    at.field("ports").each(&subset.ports, |port, at| {
        if subset.ports.len() > 1 {
            at.field("name").present(&port.name);
        }
        at.field("name").follows_if_set(&port.name, names::dns_label);
        at.field("port").within(port.port, 1, 65535);
        at.field("protocol").one_of(&port.protocol, PROTOCOLS);
        port.app_protocol.iter().for_each(|name| at.field("appProtocol").follows(name, names::qualified_name));
    });
}

fn validate_address(backend: &EndpointAddress, at: At<'_>) {
    at.field("ip").follows(&backend.ip, address::routable_ip);
    at.field("hostname").follows_if_set(&backend.hostname, names::dns_label);
    backend.node_name.iter().for_each(|name| at.field("nodeName").follows(name, names::dns_subdomain));
}

/// Each address with each port, or alone where there are no ports.
fn ready_backends(subset: &EndpointSubset) -> impl Iterator<Item = String> {
    let ports = subset.ports.iter().map(|port| Some(port.port)).chain(subset.ports.is_empty().then_some(None));
    ports.flat_map(|port| {
        subset.addresses.iter().map(move |EndpointAddress { ip, .. }| match port {
            None => ip.clone(),
            Some(port) if ip.contains(':') => format!("[{ip}]:{port}"),
            Some(port) => format!("{ip}:{port}"),
        })
    })
}
