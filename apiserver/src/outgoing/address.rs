//! Where a Service or a node's agent can be reached, as `HOST:PORT`.

use keelson_api::IntOrString;
use keelson_api::core::{Node, Service};
use keelson_api::discovery::EndpointSlice;
use rand::seq::IteratorRandom;

use crate::cache::Cache;

const AGENT_PORT: i32 = 10250;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Unreachable {
    /// As an APIService's condition gives it.
    pub reason: &'static str,
    message: String,
}

pub fn host_and_port(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// One of its ready endpoints. The control plane may have no route to cluster IPs.
pub fn service_address(cache: &Cache, namespace: &str, name: &str, port: &IntOrString) -> Result<String, Unreachable> {
    let fails = |reason, what: &str| Unreachable { reason, message: format!("the service {namespace}/{name} {what}") };
    let service =
        cache.of::<Service>().get(namespace, name).ok_or_else(|| fails("ServiceNotFound", "does not exist"))?;
    let spec = service.owned::<Service>().spec;
    if let (IntOrString::Int(number), "ExternalName") = (port, spec.r#type.as_str()) {
        return Ok(host_and_port(&spec.external_name, *number));
    }
    let is_meant =
        |name: &String, number| *port == IntOrString::Int(number) || *port == IntOrString::String(name.clone());
    let stated = spec.ports.iter().find(|stated| is_meant(&stated.name, stated.port));
    let stated = stated.ok_or_else(|| fails("ServicePortError", "has no such port"))?;

    let slices = cache.of::<EndpointSlice>().all(namespace);
    let own = slices.iter().filter(|slice| slice.label("kubernetes.io/service-name") == Some(name));
    let addresses = own.map(|slice| slice.owned::<EndpointSlice>()).flat_map(|slice| {
        let number = slice
            .ports
            .iter()
            .find(|port| port.name.as_deref().unwrap_or_default() == stated.name)
            .and_then(|port| port.port);
        let ready = slice.endpoints.into_iter().filter(|endpoint| endpoint.conditions.ready != Some(false));
        ready.filter_map(move |endpoint| Some(host_and_port(endpoint.addresses.first()?, number?)))
    });
    addresses.choose(&mut rand::rng()).ok_or_else(|| fails("MissingEndpoints", "has no endpoints available"))
}

pub fn agent_address(Node { status, .. }: &Node, port: Option<i32>) -> Option<String> {
    let of_type = |wanted: &str| status.addresses.iter().find(|address| address.r#type == wanted);
    let found = ["InternalIP", "InternalDNS", "Hostname", "ExternalIP", "ExternalDNS"].into_iter().find_map(of_type)?;
    let stated = Some(status.daemon_endpoints.kubelet_endpoint.port).filter(|port| *port > 0);
    Some(host_and_port(&found.address, port.or(stated).unwrap_or(AGENT_PORT)))
}
