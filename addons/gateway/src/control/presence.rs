//! The LoadBalancer Service that leads to the proxies, and its EndpointSlices: one for each node's.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use keelson_api::core::{Node, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::{Message, Resource};
use keelson_client::{Client, Key, Patch, Result, ResultExt};
use serde_json::{Value, json};

use super::view::View;
use crate::plan::Lookup;

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub fn service() -> Key {
    Key::new("kube-system", crate::PROGRAM)
}

pub fn is_ready(node: &Node) -> bool {
    node.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
}

#[derive(Clone, Default)]
pub struct Presence {
    /// What only this instance can write.
    pub own: Vec<Write>,
    /// What any can.
    pub shared: Vec<Write>,
    /// How many instances on ready nodes come before this one.
    pub turn: u32,
}

#[derive(Clone)]
pub enum Write {
    CreateService(Value),
    PatchService(Value),
    CreateSlice(Value),
    PatchSlice(Key, Value),
}

impl Presence {
    /// `ports` gives the one that this instance listens on, for each that is served.
    pub fn of(view: &View, node: &str, address: Ipv4Addr, ports: &BTreeMap<u16, u16>) -> Self {
        let Some(rest) = &view.rest else { return Self::default() };
        let (key, nodes) = (service(), rest.nodes.all());
        // If none looks ready, it is the looking that has failed.
        let serves = |name: &str| {
            rest.nodes.get(&Key::cluster(name)).is_some_and(|it| is_ready(&it) || !nodes.iter().any(|it| is_ready(it)))
        };
        let slices = view.slices_of(&key);
        let on_nodes = Vec::from_iter(
            slices.iter().filter_map(|slice| Some((slice, slice.endpoints.first()?.node_name.as_deref()?))),
        );
        let turn = on_nodes.iter().filter(|(_, name)| *name < node && serves(name)).count() as u32;
        let mut presence = Self {
            turn,
            shared: Vec::from_iter(service_write(view.service(&key).map(|it| it.0).as_deref(), ports)),
            ..Self::default()
        };

        for (slice, name) in on_nodes
            .iter()
            .filter(|(slice, name)| *name != node && slice.endpoints[0].conditions.ready != Some(serves(name)))
        {
            let mut endpoint = slice.endpoints[0].clone();
            endpoint.conditions.ready = Some(serves(name));
            let patch = json!({"metadata": {"resourceVersion": slice.metadata.resource_version}, "endpoints": [endpoint.to_value()]});
            presence.shared.push(Write::PatchSlice(Key::of(&***slice), patch));
        }

        let Some(owner) = rest.nodes.get(&Key::cluster(node)) else { return presence };
        let name = format!("{}-{}", key.name, owner.metadata.uid);
        let mut wanted = json!({
            "endpoints": [{"addresses": [address], "nodeName": node, "conditions": {"ready": serves(node)}}],
            "ports": Vec::from_iter(ports.iter().map(|(port, own)| json!({"name": port_name(*port), "protocol": "TCP", "port": own}))),
        });
        match slices.iter().find(|slice| slice.metadata.name == name) {
            Some(slice)
                if EndpointSlice::from_value(&wanted)
                    .is_ok_and(|it| (&it.endpoints, &it.ports) == (&slice.endpoints, &slice.ports)) => {}
            Some(slice) => presence.own.push(Write::PatchSlice(Key::of(&**slice), wanted)),
            None => {
                let labels = json!({SERVICE_LABEL: key.name, "endpointslice.kubernetes.io/managed-by": crate::PROGRAM});
                let owner =
                    json!({"apiVersion": "v1", "kind": Node::TYPE.kind, "name": node, "uid": owner.metadata.uid});
                wanted["metadata"] =
                    json!({"namespace": key.namespace, "name": name, "labels": labels, "ownerReferences": [owner]});
                wanted["addressType"] = json!("IPv4");
                presence.own.push(Write::CreateSlice(wanted));
            }
        }
        presence
    }
}

fn port_name(port: u16) -> String {
    format!("port-{port}")
}

/// Once made, the Service stays, and so keeps its address. All of it but its ports is the user's to change.
fn service_write(existing: Option<&Service>, ports: &BTreeMap<u16, u16>) -> Option<Write> {
    let wanted = Vec::from_iter(ports.keys().map(|port| json!({"name": port_name(*port), "port": port})));
    let Some(existing) = existing else {
        let Key { namespace, name } = service();
        // With `Local`, a proxy sees the client's own address.
        let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": wanted});
        return (!ports.is_empty())
            .then(|| Write::CreateService(json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})));
    };
    let is_current = existing.spec.ports.iter().map(|it| it.port).eq(ports.keys().map(|port| i32::from(*port)));
    let patch = json!({"metadata": {"resourceVersion": existing.metadata.resource_version}, "spec": {"ports": wanted}});
    (!is_current && !ports.is_empty()).then_some(Write::PatchService(patch))
}

impl Write {
    pub async fn send(&self, client: &Client) -> Result<()> {
        let (services, slices) = (client.api::<Service>(), client.api::<EndpointSlice>());
        match self {
            Self::CreateService(value) => services.create(&Service::from_value(value)?).await.map(drop),
            Self::PatchService(patch) => {
                services.patch(&service(), &Patch::Merge(patch.clone())).await.optional().map(drop)
            }
            Self::CreateSlice(value) => slices.create(&EndpointSlice::from_value(value)?).await.map(drop),
            Self::PatchSlice(key, patch) => slices.patch(key, &Patch::Merge(patch.clone())).await.optional().map(drop),
        }
    }
}
