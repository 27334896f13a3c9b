//! What Services and EndpointSlices ask of a node, as addresses and numbers. No text of theirs gets past this file.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use ipnet::Ipv4Net;
use keelson_api::core::{Service, ServicePort};
use keelson_api::discovery::{Endpoint, EndpointHints, EndpointSlice};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// Leaves a Service to other software.
const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";
const DEFAULT_AFFINITY_SECONDS: i32 = 3 * 60 * 60;
const MAX_AFFINITY_SECONDS: i32 = 24 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

pub type Backends = BTreeSet<SocketAddrV4>;

/// One port of one Service.
#[derive(Debug)]
pub struct Port {
    pub protocol: Protocol,
    pub cluster: SocketAddrV4,
    pub node_port: Option<u16>,
    pub external_ips: Vec<Ipv4Addr>,
    pub balancer_ips: Vec<Ipv4Addr>,
    /// The one of those that a node answers for.
    pub own_balancer: Option<Ipv4Addr>,
    /// Who may use `balancer_ips`, if not everyone.
    pub balancer_clients: Option<Vec<Ipv4Net>>,
    pub internal_stays_local: bool,
    pub external_stays_local: bool,
    pub affinity_seconds: Option<i32>,
    /// Where new connections go.
    pub anywhere: Backends,
    /// Where they go if they must stay on this node.
    pub local: Backends,
}

/// This node.
#[derive(Clone, Copy)]
pub struct Here<'a> {
    pub node: &'a str,
    pub zone: Option<&'a str>,
}

/// The candidates for one list of backends.
#[derive(Default)]
struct Pool {
    ready: Backends,
    draining: Backends,
}

pub fn trim(slice: &mut EndpointSlice) {
    slice.metadata.annotations.clear();
    slice.endpoints.iter_mut().for_each(|endpoint| endpoint.target_ref = None);
}

pub fn of(service: &Service, slices: &[Arc<EndpointSlice>], here: Here<'_>) -> Vec<Port> {
    let ports = service.spec.ports.iter().filter(|_| !service.metadata.labels.contains_key(OTHER_PROXY_LABEL));
    ports.filter_map(|port| Port::new(service, port, slices, here)).collect()
}

/// The Service's `healthCheckNodePort`, and how many ready endpoints it has here.
pub fn health(service: &Service, slices: &[Arc<EndpointSlice>], here: Here<'_>) -> Option<(u16, usize)> {
    let port = number(service.spec.health_check_node_port)
        .filter(|_| !service.metadata.labels.contains_key(OTHER_PROXY_LABEL))?;
    let local =
        slices.iter().flat_map(|slice| &slice.endpoints).filter(|it| it.node_name.as_deref() == Some(here.node));
    Some((
        port,
        BTreeSet::from_iter(local.filter(|it| it.conditions.ready != Some(false)).map(|it| &it.addresses)).len(),
    ))
}

/// The ready endpoints that are meant for this node, or else for its zone. Hints count only if each endpoint has them.
fn hinted(all: &[(SocketAddrV4, &Endpoint)], here: Here<'_>) -> Option<Backends> {
    let ready = all.iter().filter(|(_, it)| it.conditions.ready != Some(false));
    let meant = |names: fn(&EndpointHints) -> Vec<&str>, own: Option<&str>| {
        let mut found = Backends::new();
        for (address, endpoint) in ready.clone() {
            let names = endpoint.hints.as_deref().map(names).filter(|names| !names.is_empty())?;
            found.extend(names.contains(&own?).then_some(address));
        }
        Some(found).filter(|found| !found.is_empty())
    };
    meant(|hints| hints.for_nodes.iter().map(|it| &*it.name).collect(), Some(here.node))
        .or_else(|| meant(|hints| hints.for_zones.iter().map(|it| &*it.name).collect(), here.zone))
}

impl Port {
    /// `None` without a cluster IP of IPv4.
    fn new(service: &Service, port: &ServicePort, slices: &[Arc<EndpointSlice>], here: Here<'_>) -> Option<Self> {
        let (spec, protocol) = (&service.spec, Protocol::named(&port.protocol)?);
        let cluster_ip = spec.cluster_ips.iter().chain([&spec.cluster_ip]).find_map(|ip| ip.parse().ok())?;
        let (mut anywhere, mut local) = (Pool::default(), Pool::default());
        let all = Vec::from_iter(slices.iter().flat_map(|slice| endpoints(slice, &port.name, protocol)));
        for &(address, endpoint) in &all {
            anywhere.add(address, endpoint);
            if endpoint.node_name.as_deref() == Some(here.node) {
                local.add(address, endpoint);
            }
        }
        // A balancer that is a proxy wants to see the traffic itself.
        let balancers = service.status.load_balancer.ingress.iter().filter(|it| it.ip_mode.as_deref() != Some("Proxy"));
        let ranges = &spec.load_balancer_source_ranges;
        let affinity = spec.session_affinity_config.as_ref().and_then(|it| it.client_ip.as_ref()?.timeout_seconds);
        Some(Self {
            protocol,
            cluster: SocketAddrV4::new(cluster_ip, number(port.port)?),
            node_port: number(port.node_port),
            external_ips: spec.external_ips.iter().filter_map(|ip| ip.parse().ok()).collect(),
            balancer_ips: balancers.filter_map(|it| it.ip.parse().ok()).collect(),
            own_balancer: service.own_balancer(),
            balancer_clients: (!ranges.is_empty())
                .then(|| ranges.iter().filter_map(|range| range.trim().parse().ok()).collect()),
            internal_stays_local: spec.internal_traffic_policy.as_deref() == Some("Local"),
            external_stays_local: spec.external_traffic_policy == "Local",
            affinity_seconds: (spec.session_affinity == "ClientIP")
                .then(|| affinity.unwrap_or(DEFAULT_AFFINITY_SECONDS).clamp(1, MAX_AFFINITY_SECONDS)),
            anywhere: hinted(&all, here).unwrap_or_else(|| anywhere.best()),
            local: local.best(),
        })
    }
}

fn endpoints<'a>(
    slice: &'a EndpointSlice,
    name: &str,
    protocol: Protocol,
) -> impl Iterator<Item = (SocketAddrV4, &'a Endpoint)> {
    let port = slice.ports.iter().find(|port| {
        port.name.as_deref().unwrap_or_default() == name
            && Protocol::named(port.protocol.as_deref().unwrap_or_default()) == Some(protocol)
    });
    let port = port.and_then(|port| number(port.port?)).filter(|_| slice.address_type == "IPv4");
    // An endpoint's further addresses have no meaning.
    let address = move |endpoint: &Endpoint| Some(SocketAddrV4::new(endpoint.addresses.first()?.parse().ok()?, port?));
    slice.endpoints.iter().filter_map(move |endpoint| Some((address(endpoint)?, endpoint)))
}

fn number(port: i32) -> Option<u16> {
    u16::try_from(port).ok().filter(|port| *port != 0)
}

impl Pool {
    fn add(&mut self, address: SocketAddrV4, Endpoint { conditions, .. }: &Endpoint) {
        if conditions.ready != Some(false) {
            self.ready.insert(address);
        } else if conditions.serving != Some(false) && conditions.terminating == Some(true) {
            self.draining.insert(address);
        }
    }

    fn best(self) -> Backends {
        if self.ready.is_empty() { self.draining } else { self.ready }
    }
}

impl Protocol {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "TCP" | "" => Some(Self::Tcp),
            "UDP" => Some(Self::Udp),
            "SCTP" => Some(Self::Sctp),
            _ => None,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

/// The ports of a Service at 10.96.0.9:80 with this `spec`, as the node `here` sees them.
/// Each endpoint is the last byte of its address, and its other fields.
#[cfg(test)]
pub fn example(mut spec: serde_json::Value, endpoints: &[(u8, serde_json::Value)]) -> Vec<Port> {
    use serde_json::json;

    use crate::testing::object;

    let fields = spec.as_object_mut().unwrap();
    fields.entry("clusterIP").or_insert(json!("10.96.0.9"));
    let protocol = fields.entry("ports").or_insert(json!([{"port": 80}]))[0]["protocol"].clone();
    let ingress = json!([{"ip": "192.0.2.1"}, {"ip": "192.0.2.2", "ipMode": "Proxy"}, {"hostname": "lb.test"}]);
    let status = if spec["type"] == "LoadBalancer" { json!({"loadBalancer": {"ingress": ingress}}) } else { json!({}) };
    let mut endpoints = endpoints.to_vec();
    endpoints.iter_mut().for_each(|(last, fields)| fields["addresses"] = json!([format!("10.244.0.{last}")]));
    let slice = json!({
        "metadata": {"labels": {SERVICE_LABEL: "web"}},
        "addressType": "IPv4",
        "ports": [{"name": "other", "port": 1}, {"port": 8080, "protocol": protocol}],
        "endpoints": Vec::from_iter(endpoints.into_iter().map(|(_, fields)| fields)),
    });
    let service = json!({"metadata": {"name": "web"}, "spec": spec, "status": status});
    of(&object(service), &[Arc::new(object(slice))], Here { node: "here", zone: Some("east") })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn terminating_endpoints_serve_only_where_none_is_ready() {
        let endpoint = |node, ready, serving, terminating| json!({"nodeName": node, "conditions": {"ready": ready, "serving": serving, "terminating": terminating}});
        let all = [
            (1, json!({})),
            (2, endpoint("there", true, true, false)),
            (3, endpoint("here", false, true, true)),
            (4, endpoint("here", false, false, true)),
            (5, endpoint("here", false, false, false)),
        ];
        for (from, anywhere, local) in [(0, &[1, 2][..], &[3][..]), (2, &[3], &[3]), (3, &[], &[])] {
            let port = &example(json!({}), &all[from..])[0];
            let hosts = |backends: &Backends| Vec::from_iter(backends.iter().map(|it| it.ip().octets()[3]));
            assert_eq!((&hosts(&port.anywhere)[..], &hosts(&port.local)[..]), (anywhere, local));
        }
    }

    #[test]
    fn hints_are_followed_if_all_have_them_and_some_are_for_here() {
        let zone = |name| json!({"hints": {"forZones": [{"name": name}]}});
        let node = |name| json!({"hints": {"forZones": [{"name": "east"}], "forNodes": [{"name": name}]}});
        for (first, second, expected) in [
            (zone("west"), zone("east"), 1),
            (zone("west"), zone("north"), 2),
            (json!({}), zone("east"), 2),
            (node("there"), node("here"), 1),
        ] {
            let backends = &example(json!({}), &[(1, first), (2, second)])[0].anywhere;
            assert!(backends.len() == expected && backends.contains(&"10.244.0.2:8080".parse().unwrap()));
        }
    }

    #[test]
    fn what_is_no_address_or_number_is_left_out() {
        for spec in [
            json!({"clusterIP": "None"}),
            json!({"clusterIP": "fd00::9"}),
            json!({"clusterIP": "10.96.0.9 }; flush ruleset"}),
            json!({"ports": [{"port": 65536}, {"port": 0}, {"port": 80, "protocol": "tcp accept"}]}),
        ] {
            assert!(example(spec.clone(), &[]).is_empty(), "{spec}");
        }
    }
}
