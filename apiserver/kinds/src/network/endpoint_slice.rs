//! EndpointSlices: a Service's backends, a part at a time.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::discovery::{Endpoint, EndpointPort, EndpointSlice};
use keelson_api::names::{self, Verdict};
use serde_json::Value;

use super::{PROTOCOLS, first_few};
use crate::address;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

const MAX_ENDPOINTS: usize = 1000;
const MAX_ADDRESSES: usize = 100;
const MAX_PORTS: usize = 20_000;
const MAX_HINTS: usize = 8;
const CONTROLLERS: [&str; 2] = ["endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"];

pub(crate) struct EndpointSlices;

impl Strategy for EndpointSlices {
    type Object = EndpointSlice;
    const INFO: Info = Info { has_generation: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("AddressType", "IPv4, IPv6 or FQDN."),
        Column::text("Ports", "The ports of each backend."),
        Column::text("Endpoints", "The backends' addresses."),
        AGE,
    ];

    fn fill_defaults(slice: &mut EndpointSlice) {
        for port in &mut slice.ports {
            port.name.get_or_insert_default();
            port.protocol.get_or_insert_with(|| "TCP".to_owned());
        }
    }

    /// `deprecatedTopology` is a relic of an older version, which can be read but not written.
    fn prepare_create(slice: &mut EndpointSlice) {
        slice.endpoints.iter_mut().for_each(|endpoint| endpoint.deprecated_topology.clear());
    }

    fn prepare_update(slice: &mut EndpointSlice, old: &EndpointSlice, _part: Part) {
        if slice.endpoints != old.endpoints {
            Self::prepare_create(slice);
        }
    }

    fn is_new_generation(slice: &EndpointSlice, old: &EndpointSlice) -> bool {
        (&slice.endpoints, &slice.ports, &slice.metadata.labels) != (&old.endpoints, &old.ports, &old.metadata.labels)
    }

    fn validate(slice: &EndpointSlice, at: At<'_>) {
        validate_slice(slice, &slice.endpoints, at);
    }

    /// Endpoints that stay as they are, are not judged again.
    fn validate_change(slice: &EndpointSlice, old: &EndpointSlice, _part: Part, at: At<'_>) {
        validate_slice(slice, if slice.endpoints == old.endpoints { &[] } else { &slice.endpoints }, at);
        at.field("addressType").immutable(&slice.address_type, &old.address_type);
    }

    fn warnings(slice: &EndpointSlice, _old: Option<&EndpointSlice>) -> Vec<String> {
        if slice.address_type == "FQDN" {
            return vec!["addressType: FQDN is deprecated, and no proxy sends traffic to such endpoints".to_owned()];
        }
        let manager = slice.metadata.labels.get("endpointslice.kubernetes.io/managed-by");
        if manager.is_some_and(|manager| CONTROLLERS.contains(&manager.as_str())) {
            return Vec::new();
        }
        let warnings = slice.endpoints.iter().enumerate().flat_map(|(index, endpoint)| {
            let path = move |place| format!("endpoints[{index}].addresses[{place}]");
            endpoint
                .addresses
                .iter()
                .enumerate()
                .filter_map(move |(place, text)| address::ip_warning(&path(place), text))
        });
        warnings.collect()
    }

    fn row(slice: &EndpointSlice, now: Timestamp) -> Vec<Value> {
        let port = |port: &EndpointPort| match port.port {
            Some(number) => number.to_string(),
            None => port.name.clone().unwrap_or_else(|| "*".to_owned()),
        };
        let addresses = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
        cells![
            slice.metadata.name,
            slice.address_type,
            first_few(slice.ports.iter().map(port), slice.ports.len(), "<unset>"),
            first_few(addresses.clone().cloned(), addresses.count(), "<unset>"),
            age(slice.metadata.creation_timestamp, now),
        ]
    }
}

fn validate_slice(slice: &EndpointSlice, endpoints: &[Endpoint], at: At<'_>) {
    if at.field("addressType").present(&slice.address_type) {
        at.field("addressType").one_of(&slice.address_type, &["FQDN", "IPv4", "IPv6"]);
    }
    at.field("endpoints").each_of_at_most(MAX_ENDPOINTS, endpoints, |endpoint, at| {
        validate_endpoint(endpoint, &slice.address_type, at);
    });
    let mut seen = HashSet::new();
    at.field("ports").each_of_at_most(MAX_PORTS, &slice.ports, |port, at| {
        let name = port.name.as_deref().unwrap_or_default();
        at.field("name").follows_if_set(name, names::dns_label);
        at.field("name").unique(name, &mut seen);
        at.field("protocol").one_of(port.protocol.as_deref().unwrap_or_default(), PROTOCOLS);
        port.app_protocol.iter().for_each(|name| at.field("appProtocol").follows(name, names::qualified_name));
    });
}

fn validate_endpoint(endpoint: &Endpoint, address_type: &str, at: At<'_>) {
    let addresses = at.field("addresses");
    if endpoint.addresses.is_empty() {
        addresses.required("needs an address");
    }
    addresses.at_most_items(endpoint.addresses.len(), MAX_ADDRESSES);
    addresses.each(&endpoint.addresses, |text, at| {
        let form = match address_type {
            "IPv4" => address::lenient_ip(text),
            "IPv6" => address::strict_ip(text),
            "FQDN" => return at.present_and_follows(text, address::full_domain),
            _ => return,
        };
        if let Err(complaint) = form {
            return at.invalid(text, &complaint);
        }
        if address::parse_ip(text).is_some_and(|address| address.is_ipv4() != (address_type == "IPv4")) {
            addresses.invalid(text, &format!("must be an {address_type} address"));
        }
        at.follows(text, address::routable_ip);
    });
    endpoint.node_name.iter().for_each(|name| at.field("nodeName").follows(name, names::dns_subdomain));
    endpoint.hostname.iter().for_each(|name| at.field("hostname").follows(name, names::dns_label));
    if let Some(hints) = &endpoint.hints {
        let zones: Vec<_> = hints.for_zones.iter().map(|zone| &*zone.name).collect();
        let nodes: Vec<_> = hints.for_nodes.iter().map(|node| &*node.name).collect();
        validate_hints(&zones, names::label_value, at.field("hints.forZones"));
        validate_hints(&nodes, names::dns_subdomain, at.field("hints.forNodes"));
    }
}

fn validate_hints(names: &[&str], rule: fn(&str) -> Verdict, at: At<'_>) {
    let mut seen = HashSet::new();
    at.each_of_at_most(MAX_HINTS, names, |name, at| {
        at.field("name").unique(name, &mut seen);
        at.field("name").follows(name, rule);
    });
}
