//! The records of the cluster's domain, from Services and their endpoints.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use keelson_api::core::Service;
use keelson_api::discovery::EndpointSlice;
use keelson_client::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    Address(IpAddr),
    Alias(String),
    /// A port, and the host that has it.
    Port(u16, String),
    /// The name of an address.
    Pointer(String),
    Text(&'static str),
    /// The start of the zone.
    Authority,
}

/// Finds a Service and its slices by namespace and name.
pub type Find<'a> = &'a dyn Fn(&str, &str) -> Option<(Arc<Service>, Vec<Arc<EndpointSlice>>)>;

/// `labels` are those before the domain, in lower case. `None` if there is no such name.
pub fn records(labels: &[&str], domain: &str, find: Find<'_>) -> Option<Vec<Record>> {
    let (within, name, namespace) = match labels {
        [address, _, "pod"] => return Some(vec![Record::Address(undashed(address)?)]),
        [within @ .., name, namespace, "svc"] => (within, name, namespace),
        [] => return Some(vec![Record::Authority]),
        // Of Kubernetes' DNS specification.
        ["dns-version"] => return Some(vec![Record::Text("1.1.0")]),
        ["svc" | "pod"] | [_, "svc" | "pod"] => return Some(Vec::new()),
        _ => return None,
    };
    let (service, slices) = find(namespace, name)?;
    let (spec, own) = (&service.spec, format!("{name}.{namespace}.svc.{domain}"));
    let is_named = |port: &str, protocol: &str| within == [format!("_{port}"), format!("_{}", protocol.to_lowercase())];

    let mut found = Vec::new();
    if spec.r#type == "ExternalName" && within.is_empty() {
        found.push(Record::Alias(spec.external_name.clone()));
    }
    let addresses: Vec<_> = spec.cluster_ips.iter().filter_map(|text| text.parse().ok()).map(Record::Address).collect();
    if !addresses.is_empty() {
        let ports = spec.ports.iter().filter(|port| is_named(&port.name, &port.protocol));
        found.extend(ports.map(|port| Record::Port(port.port as u16, own.clone())));
        found.extend(addresses.into_iter().filter(|_| within.is_empty()));
    }
    let is_headless = spec.cluster_ip == "None";
    for slice in &slices {
        let ports = slice.ports.iter().filter(|port| {
            is_headless && is_named(port.name.as_deref().unwrap_or_default(), port.protocol.as_deref().unwrap_or("TCP"))
        });
        for (host, address) in hosts(slice) {
            found.extend(
                ports.clone().filter_map(|port| Some(Record::Port(port.port? as u16, format!("{host}.{own}")))),
            );
            found.extend(
                address
                    .parse()
                    .ok()
                    .filter(|_| (is_headless && within.is_empty()) || within == [&host])
                    .map(Record::Address),
            );
        }
    }
    found.sort();
    found.dedup();
    Some(found).filter(|found| !found.is_empty())
}

/// The names of an address: those of the `services` that have it, or of its endpoint in each Service's slice.
pub fn pointers(
    address: &str,
    domain: &str,
    services: impl Iterator<Item = Key>,
    slices: &[(Key, &EndpointSlice)],
) -> Vec<Record> {
    let name = |Key { namespace, name }: &Key| format!("{name}.{namespace}.svc.{domain}");
    let endpoints = slices.iter().flat_map(|(service, slice)| {
        hosts(slice).filter(|(_, own)| *own == address).map(move |(host, _)| format!("{host}.{}", name(service)))
    });
    let mut names = Vec::from_iter(services.map(|service| name(&service)).chain(endpoints));
    // Programs take the first, and want the one that somebody chose.
    let is_made_up = |name: &String| name.starts_with(&format!("{}.", dashed(address)));
    if !names.iter().all(is_made_up) {
        names.retain(|name| !is_made_up(name));
    }
    BTreeSet::from_iter(names).into_iter().map(Record::Pointer).collect()
}

/// The name and the address of each ready endpoint.
fn hosts(slice: &EndpointSlice) -> impl Iterator<Item = (String, &String)> {
    let ready = slice.endpoints.iter().filter(|endpoint| endpoint.conditions.ready != Some(false));
    ready.filter_map(|it| {
        it.addresses.first().map(|address| (it.hostname.clone().unwrap_or_else(|| dashed(address)), address))
    })
}

fn dashed(address: &str) -> String {
    address.replace(['.', ':'], "-")
}

fn undashed(label: &str) -> Option<IpAddr> {
    [".", ":"].into_iter().find_map(|separator| label.replace('-', separator).parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn an_address_has_the_name_that_was_chosen_for_it_if_there_is_one() {
        let [named, plain] = [json!("db-0"), json!(null)]
            .map(|host| object(json!({"endpoints": [{"addresses": ["10.0.0.2"], "hostname": host}]})));
        let slices = [(Key::new("ns", "web"), &plain), (Key::new("ns", "db"), &named)];
        let names = |count: usize| pointers("10.0.0.2", "c", [].into_iter(), &slices[..count]);
        assert_eq!(
            [names(1), names(2)],
            ["10-0-0-2.web.ns.svc.c", "db-0.db.ns.svc.c"].map(|name| [Record::Pointer(name.into())])
        );
    }

    #[test]
    fn each_sort_of_service_has_its_records() {
        let find = |namespace: &str, name: &str| {
            let spec = match (namespace, name) {
                ("ns", "web") => {
                    json!({"clusterIPs": ["10.96.0.7"], "ports": [{"name": "http", "protocol": "TCP", "port": 80}]})
                }
                ("ns", "db") => json!({"clusterIP": "None", "clusterIPs": ["None"]}),
                ("ns", "far") => json!({"type": "ExternalName", "externalName": "far.example"}),
                _ => return None,
            };
            let endpoints = json!([{"addresses": ["10.244.0.2"], "hostname": "db-0"}, {"addresses": ["10.244.0.3"], "conditions": {"ready": false}}]);
            let slice = object(json!({"endpoints": endpoints, "ports": [{"name": "sql", "port": 5432}]}));
            Some((Arc::new(object(json!({"spec": spec}))), vec![Arc::new(slice)]))
        };
        for (name, expected) in [
            ("web.ns.svc", "Some([Address(10.96.0.7)])"),
            ("_http._tcp.web.ns.svc", r#"Some([Port(80, "web.ns.svc.c")])"#),
            ("db.ns.svc", "Some([Address(10.244.0.2)])"),
            ("db-0.db.ns.svc", "Some([Address(10.244.0.2)])"),
            ("_sql._tcp.db.ns.svc", r#"Some([Port(5432, "db-0.db.ns.svc.c")])"#),
            ("far.ns.svc", r#"Some([Alias("far.example")])"#),
            ("10-244-0-9.ns.pod", "Some([Address(10.244.0.9)])"),
            ("ns.svc", "Some([])"),
            ("db-1.db.ns.svc", "None"),
            ("web.other.svc", "None"),
        ] {
            assert_eq!(format!("{:?}", records(&name.split('.').collect::<Vec<_>>(), "c", &find)), expected, "{name}");
        }
    }
}
