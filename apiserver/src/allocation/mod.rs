//! Gives Services their addresses and node ports.
//!
//! Who has which is recorded as upstream records it: in IPAddress objects, and in one bitmap of ports. Those change in
//! the same transaction as the Service, so that nothing is given twice, and nothing is lost in a crash.

mod ports;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use keelson_api::core::Service;
use keelson_api::meta::ObjectMeta;
use keelson_api::networking::{IPAddress, IPAddressSpec, ParentReference, ServiceCIDR};
use keelson_api::{Object, Time};
use keelson_kinds::address::{family_of, parse_ip};
use keelson_kinds::service::{self, Pool};
use keelson_kinds::{Fault, Part, downcast, downcast_mut};

use crate::rest::stamp_new;
use crate::server::Server;
use crate::status::Result;
use crate::storage::{Guard, Then};
use ports::Ports;

pub const MANAGED_BY: (&str, &str) = ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");

/// Chooses for a Service what seems to be free. Any other object stays as it is.
pub async fn assign(
    server: &Server,
    object: &mut dyn Object,
    old: Option<&dyn Object>,
    part: Part,
) -> Result<Vec<Fault>> {
    let Some(new) = downcast_mut::<Service>(object).filter(|_| part == Part::Main) else { return Ok(Vec::new()) };
    // An address that was just given back, and a range that was just added, can be asked for.
    server.cache.catch_up(&server.store).await?;
    let ports = if service::is_on_nodes(&new.spec) { Some(Ports::read(server).await?) } else { None };
    let families: Vec<_> =
        server.services.service_cluster_ip_range.iter().map(|range| family_of(range.addr())).collect();
    let addresses = server.cache.of::<IPAddress>();
    let pool = Pool {
        families: &families,
        ranges: &ranges(server),
        is_address_taken: &|address| addresses.get("", &address.to_string()).is_some(),
        ports: server.services.service_node_port_range.clone(),
        is_port_taken: &|port| ports.as_ref().is_some_and(|ports| ports.taken.contains(&port.into())),
        luck: rand::random(),
    };
    Ok(service::assign(new, old.and_then(downcast), &pool))
}

fn ranges(server: &Server) -> Vec<IpNet> {
    let all = server.cache.of::<ServiceCIDR>().all("").into_iter().map(|entry| entry.owned::<ServiceCIDR>());
    let is_barred =
        |one: &ServiceCIDR| one.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status != "True");
    let usable = all.filter(|one| !one.metadata.is_deleting() && !is_barred(one));
    usable.flat_map(|one| one.spec.cidrs).filter_map(|text| text.parse().ok()).collect()
}

pub fn addresses_of(service: &Service) -> impl Iterator<Item = IpAddr> {
    service.spec.cluster_ips.iter().filter_map(|text| parse_ip(text))
}

/// The record that `service` has this address.
pub fn record(address: IpAddr, Service { metadata, .. }: &Service) -> IPAddress {
    let labels = [MANAGED_BY, ("ipaddress.kubernetes.io/ip-family", family_of(address))];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    let (namespace, name) = (metadata.namespace.clone(), metadata.name.clone());
    let parent = ParentReference { group: String::new(), resource: "services".to_owned(), namespace, name };
    let metadata = ObjectMeta { labels, ..ObjectMeta::named("", &address.to_string()) };
    IPAddress { metadata, spec: IPAddressSpec { parent_ref: Some(parent.into()) } }
}

/// The writes that must go with a change to a Service. `None` if something that was chosen for it is no longer free.
pub async fn claims(server: &Server, old: Option<&dyn Object>, new: Option<&dyn Object>) -> Result<Option<Vec<Guard>>> {
    let [old, new] = [old, new].map(|object| object.and_then(downcast::<Service>));
    let (Some(service), mut guards) = (new.or(old), Vec::new()) else { return Ok(Some(Vec::new())) };

    let shelf = server.cache.of::<IPAddress>();
    let [before, after] = [old, new].map(|one| one.into_iter().flat_map(addresses_of).collect::<BTreeSet<_>>());
    for &address in before.symmetric_difference(&after) {
        let mut record = record(address, service);
        let key = shelf.key("", &record.metadata.name);
        if after.contains(&address) {
            stamp_new(&mut record.metadata, Time::now());
            // A kube-apiserver may have left the record of an earlier try.
            let left =
                shelf.get("", &record.metadata.name).filter(|held| held.owned::<IPAddress>().spec == record.spec);
            let then = Then::Put(server.cache.encode(shelf, &key, &mut record)?);
            guards.push(Guard { key, revision: left.map_or(0, |held| held.revision), then });
        } else if let Some(held) = server.read(shelf, "", &record.metadata.name).await?
            && held.owned::<IPAddress>().spec == record.spec
        {
            guards.push(Guard { key, revision: held.revision, then: Then::Delete });
        }
    }

    let [before, after] =
        [old, new].map(|one| one.iter().flat_map(|one| service::node_ports(&one.spec)).collect::<BTreeSet<_>>());
    if before != after {
        let mut ports = Ports::read(server).await?;
        ports.taken.retain(|port| !before.contains(port));
        if !ports.taken.is_disjoint(&(&after - &before)) {
            return Ok(None);
        }
        ports.taken.extend(after);
        guards.push(ports.write());
    }
    Ok(Some(guards))
}
