//! The pods behind a Service, as an EndpointSlice and as the older Endpoints state them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use keelson_api::core::{self, EndpointAddress, EndpointSubset, ObjectReference, Pod, Service, ServicePort};
use keelson_api::discovery::{Endpoint, EndpointConditions, EndpointHints, EndpointPort, ForNode, ForZone};
use keelson_api::{IntOrString, Resource};

/// Endpoints hold at most this many addresses.
pub const MAX_ADDRESSES: usize = 1000;

/// What the endpoints of one slice have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub family: &'static str,
    pub ports: Vec<EndpointPort>,
}

pub type Groups = Vec<(Shape, Vec<Endpoint>)>;

/// Whether pods are chosen for it.
pub fn has_selector(service: &Service) -> bool {
    !service.spec.selector.is_empty() && service.spec.r#type != "ExternalName"
}

pub fn selects(service: &Service, pod: &Pod) -> bool {
    has_selector(service)
        && service.spec.selector.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
}

/// The Service's own labels, and the mark of a headless one.
pub fn labels(service: &Service) -> BTreeMap<String, String> {
    const HEADLESS: &str = "service.kubernetes.io/headless";
    let mut labels = service.metadata.labels.clone();
    labels.remove(HEADLESS);
    labels.extend((service.spec.cluster_ip == "None").then(|| (HEADLESS.to_owned(), String::new())));
    labels
}

pub fn families(service: &Service) -> impl Iterator<Item = &'static str> {
    let stated = &service.spec.ip_families;
    let is_stated = |family: &&str| stated.iter().any(|it| it == family) || (stated.is_empty() && *family == "IPv4");
    ["IPv4", "IPv6"].into_iter().filter(is_stated)
}

fn family_of(address: &str) -> Option<&'static str> {
    Some(if address.parse::<IpAddr>().ok()?.is_ipv4() { "IPv4" } else { "IPv6" })
}

fn add(groups: &mut Groups, shape: Shape, endpoint: Endpoint) {
    match groups.iter_mut().find(|(known, _)| *known == shape) {
        Some((_, endpoints)) => endpoints.push(endpoint),
        None => groups.push((shape, vec![endpoint])),
    }
}

/// `None` if the port has a name that the pod does not know.
fn target(port: &ServicePort, pod: &Pod) -> Option<EndpointPort> {
    let number = match &port.target_port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let serving =
                pod.spec.containers.iter().chain(pod.spec.init_containers.iter().filter(|it| it.is_sidecar()));
            let mut ports = serving.flat_map(|container| &container.ports);
            ports.find(|own| own.name == *name && own.protocol == port.protocol)?.container_port
        }
    };
    let (name, protocol) = (Some(port.name.clone()), Some(port.protocol.clone()));
    Some(EndpointPort { name, protocol, port: Some(number), app_protocol: port.app_protocol.clone() })
}

fn hints(service: &Service, node: &str, zone: Option<&String>) -> Option<Box<EndpointHints>> {
    let preference = service.spec.traffic_distribution.as_deref()?;
    let for_zones = Vec::from_iter(zone.map(|zone| ForZone { name: zone.clone() }));
    let for_nodes = Vec::from_iter((preference == "PreferSameNode").then(|| ForNode { name: node.to_owned() }));
    (for_zones.len() + for_nodes.len() > 0).then(|| EndpointHints { for_zones, for_nodes }.into())
}

/// `pods` are of the Service's namespace. Those that it does not select are passed over.
pub fn of_pods(service: &Service, pods: &[Arc<Pod>], zone_of: impl Fn(&str) -> Option<String>) -> Groups {
    let mut groups = Groups::new();
    for pod in pods.iter().filter(|pod| selects(service, pod) && !pod.is_finished()) {
        let (spec, serving, terminating) = (&pod.spec, pod.is_ready(), pod.metadata.is_deleting());
        let (ready, zone) =
            (service.spec.publish_not_ready_addresses || (serving && !terminating), zone_of(&spec.node_name));
        for family in families(service) {
            let mut addresses = pod.status.pod_ips.iter().map(|one| &one.ip);
            let Some(address) = addresses.find(|address| family_of(address) == Some(family)) else { continue };
            let endpoint = Endpoint {
                addresses: vec![address.clone()],
                conditions: EndpointConditions {
                    ready: Some(ready),
                    serving: Some(serving),
                    terminating: Some(terminating),
                },
                hostname: (!spec.hostname.is_empty() && spec.subdomain == service.metadata.name)
                    .then(|| spec.hostname.clone()),
                target_ref: Some(Box::new(ObjectReference {
                    api_version: String::new(),
                    resource_version: String::new(),
                    ..pod.object_reference()
                })),
                node_name: Some(spec.node_name.clone()).filter(|node| !node.is_empty()),
                hints: hints(service, &spec.node_name, zone.as_ref()).filter(|_| ready),
                zone: zone.clone(),
                ..Endpoint::default()
            };
            let ports = service.spec.ports.iter().filter_map(|port| target(port, pod)).collect();
            add(&mut groups, Shape { family, ports }, endpoint);
        }
    }
    groups
}

/// The older form, which has one family and no stopping pods, and whether it had to leave addresses out.
pub fn to_subsets(service: &Service, groups: Groups) -> (Vec<EndpointSubset>, bool) {
    let family = service.spec.ip_families.first().map_or("IPv4", String::as_str);
    let (mut subsets, mut room, mut is_cut) = (Vec::new(), MAX_ADDRESSES, false);
    let is_usable =
        |shape: &Shape| shape.family == family && (!shape.ports.is_empty() || service.spec.ports.is_empty());
    for (shape, mut endpoints) in groups.into_iter().filter(|(shape, _)| is_usable(shape)) {
        endpoints.retain(|it| it.conditions.ready == Some(true) || it.conditions.terminating != Some(true));
        endpoints.sort_by_cached_key(|it| (it.conditions.ready != Some(true), it.addresses.clone()));
        is_cut |= endpoints.len() > room;
        endpoints.truncate(room);
        room -= endpoints.len();
        let port = |EndpointPort { name, protocol, port, app_protocol }| core::EndpointPort {
            name: name.unwrap_or_default(),
            port: port.unwrap_or_default(),
            protocol: protocol.unwrap_or_default(),
            app_protocol,
        };
        let mut subset = EndpointSubset { ports: shape.ports.into_iter().map(port).collect(), ..Default::default() };
        let is_empty = endpoints.is_empty();
        for Endpoint { addresses, conditions, hostname, target_ref, node_name, .. } in endpoints {
            let list =
                if conditions.ready == Some(true) { &mut subset.addresses } else { &mut subset.not_ready_addresses };
            list.push(EndpointAddress {
                ip: addresses.concat(),
                hostname: hostname.unwrap_or_default(),
                node_name,
                target_ref,
            });
        }
        subsets.extend((!is_empty).then_some(subset));
    }
    (subsets, is_cut)
}

/// What somebody wrote in the older form.
pub fn of_subsets(subsets: &[EndpointSubset]) -> Groups {
    let mut groups = Groups::new();
    for subset in subsets {
        let port = |it: &core::EndpointPort| EndpointPort {
            name: Some(it.name.clone()),
            protocol: Some(it.protocol.clone()),
            port: Some(it.port),
            app_protocol: it.app_protocol.clone(),
        };
        let stated = [(&subset.addresses, true), (&subset.not_ready_addresses, false)];
        let all =
            stated.into_iter().flat_map(|(addresses, ready)| addresses.iter().map(move |address| (address, ready)));
        for (EndpointAddress { ip, hostname, node_name, target_ref }, ready) in all.take(MAX_ADDRESSES) {
            let Some(family) = family_of(ip) else { continue };
            let endpoint = Endpoint {
                addresses: vec![ip.clone()],
                conditions: EndpointConditions { ready: Some(ready), ..EndpointConditions::default() },
                hostname: Some(hostname.clone()).filter(|name| !name.is_empty()),
                node_name: node_name.clone(),
                target_ref: target_ref.clone(),
                ..Endpoint::default()
            };
            add(&mut groups, Shape { family, ports: subset.ports.iter().map(port).collect() }, endpoint);
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, object};

    fn service(spec: Value) -> Arc<Service> {
        let stated = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "targetPort": "web"}]});
        object(json!({"metadata": {"name": "web"}, "spec": stated}), json!({"spec": spec}))
    }

    fn pods() -> Vec<Arc<Pod>> {
        let port = |number: u16| json!({"containers": [{"ports": [{"name": "web", "containerPort": number}]}]});
        let pod = |(number, changes): (usize, Value)| {
            let status = json!({"podIPs": [{"ip": format!("10.0.0.{number}")}], "conditions": [{"type": "Ready", "status": "True"}]});
            object(json!({"metadata": {"labels": {"app": "web"}}, "spec": port(80), "status": status}), changes)
        };
        let changes = [
            json!({"spec": {"hostname": "a", "subdomain": "web", "nodeName": "n"}}),
            json!({"status": {"conditions": null}}),
            json!({"metadata": {"deletionTimestamp": at(1).to_string()}}),
            json!({"spec": port(81)}),
            json!({"spec": {"containers": null}}),
            json!({"status": {"phase": "Succeeded"}}),
            json!({"status": {"podIPs": null}}),
            json!({"metadata": {"labels": null}}),
        ];
        changes.into_iter().enumerate().map(pod).collect()
    }

    /// `PORTS:ENDPOINTS` of each group, with `?` after one that is not ready.
    fn summary(groups: &Groups) -> String {
        let group = |(shape, endpoints): &(Shape, Vec<Endpoint>)| {
            let one = |it: &Endpoint| {
                format!("{}{}", &it.addresses[0][7..], if it.conditions.ready == Some(true) { "" } else { "?" })
            };
            let ports: String = shape.ports.iter().map(|port| port.port.unwrap().to_string()).collect();
            format!("{ports}:{}", endpoints.iter().map(one).collect::<String>())
        };
        groups.iter().map(group).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn pods_are_grouped_by_their_ports_in_both_forms() {
        for (spec, slices, older) in [
            (json!({}), "80:01?2? 81:3 :4", "80:01? 81:3"),
            (json!({"publishNotReadyAddresses": true}), "80:012 81:3 :4", "80:012 81:3"),
            (json!({"ports": null}), ":01?2?34", ":0341?"),
            (json!({"selector": null}), "", ""),
            (json!({"ipFamilies": ["IPv6"]}), "", ""),
        ] {
            let service = service(spec);
            let groups = of_pods(&service, &pods(), |_| None);
            assert_eq!(summary(&groups), slices);
            assert_eq!(summary(&of_subsets(&to_subsets(&service, groups).0)), older);
        }
    }

    #[test]
    fn an_endpoint_has_its_name_its_zone_and_the_hints_that_were_asked_for() {
        let groups = of_pods(&service(json!({"trafficDistribution": "PreferSameNode"})), &pods(), |_| Some("z".into()));
        let Endpoint { hostname, zone, hints, .. } = groups[0].1[0].clone();
        let hints = hints.unwrap();
        assert_eq!(
            [hostname.unwrap(), zone.unwrap(), hints.for_zones[0].name.clone(), hints.for_nodes[0].name.clone()],
            ["a", "z", "z", "n"]
        );
    }

    #[test]
    fn the_older_form_is_cut_at_its_limit() {
        let (service, many) = (service(json!({})), vec![pods()[0].clone(); MAX_ADDRESSES + 1]);
        let (subsets, is_cut) = to_subsets(&service, of_pods(&service, &many, |_| None));
        assert_eq!((subsets[0].addresses.len(), is_cut), (MAX_ADDRESSES, true));
    }
}
