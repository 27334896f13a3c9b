//! A Service's line in `kubectl get`.

use jiff::Timestamp;
use keelson_api::core::{Service, ServicePort};
use serde_json::Value;

use super::{is_alias, is_balancer};
use crate::table::{AGE, Column, NAME, age, cells, labels_cell, or_none};

pub(super) const COLUMNS: &[Column] = &[
    NAME,
    Column::text("Type", "How it is reached."),
    Column::text("Cluster-IP", "Its address within the cluster."),
    Column::text("External-IP", "Its addresses outside the cluster."),
    Column::text("Port(s)", "Its ports, each with its node port and its protocol."),
    AGE,
    Column::text("Selector", "The labels of its pods.").wide(),
];

pub(super) fn row(Service { metadata, spec, status }: &Service, now: Timestamp) -> Vec<Value> {
    let ingress = status.load_balancer.ingress.iter().filter(|_| is_balancer(spec));
    let mut outside: Vec<_> =
        ingress.map(|one| if one.ip.is_empty() { &one.hostname } else { &one.ip }.as_str()).collect();
    outside.sort_unstable();
    outside.dedup();
    outside.extend(spec.external_ips.iter().map(String::as_str));
    let outside = match outside.join(",") {
        _ if is_alias(spec) => spec.external_name.clone(),
        none if none.is_empty() && is_balancer(spec) => "<pending>".to_owned(),
        all => all,
    };
    let port = |ServicePort { port, node_port, protocol, .. }: &ServicePort| match node_port {
        0 => format!("{port}/{protocol}"),
        _ => format!("{port}:{node_port}/{protocol}"),
    };
    cells![
        metadata.name,
        spec.r#type,
        or_none(&spec.cluster_ip),
        or_none(&outside),
        or_none(&spec.ports.iter().map(port).collect::<Vec<_>>().join(",")),
        age(metadata.creation_timestamp, now),
        labels_cell(&spec.selector),
    ]
}
