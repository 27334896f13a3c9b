//! A pod's sandbox.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use keelson_api::core::Pod;
use keelson_proto_cri as cri;

use super::resources::Limits;
use super::sysctls::dotted;
use super::{dns, security};
use crate::runtime::keys;

/// What the node adds to a pod's spec.
pub struct Surroundings<'a> {
    pub cluster_domain: &'a str,
    pub resolver: cri::DnsConfig,
    pub log_directory: &'a Path,
    pub cgroup: String,
}

pub fn config(pod: &Pod, attempt: u32, around: Surroundings<'_>) -> Result<cri::PodSandboxConfig> {
    let Pod { metadata, spec, .. } = pod;
    let sysctls = spec.security_context.iter().flat_map(|context| &context.sysctls);
    Ok(cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            namespace: metadata.namespace.clone(),
            attempt,
        }),
        hostname: if spec.host_network { String::new() } else { dns::hostname(pod, around.cluster_domain)? },
        log_directory: around.log_directory.display().to_string(),
        dns_config: Some(around.resolver),
        port_mappings: host_ports(pod).collect(),
        labels: metadata.labels.clone().into_iter().chain(labels(pod)).collect(),
        annotations: metadata.annotations.clone(),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent: around.cgroup,
            security_context: Some(security::of_sandbox(pod)),
            sysctls: sysctls.map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone())).collect(),
            overhead: None,
            resources: Some(Limits::of_pod(pod).to_cri(false)),
        }),
    })
}

pub fn labels(pod: &Pod) -> BTreeMap<String, String> {
    let metadata = &pod.metadata;
    let labels =
        [(keys::POD_NAMESPACE, &metadata.namespace), (keys::POD_NAME, &metadata.name), (keys::POD_UID, &metadata.uid)];
    labels.map(|(key, value)| (key.to_owned(), value.clone())).into()
}

/// The node's ports that lead to the pod for as long as it runs.
pub fn host_ports(pod: &Pod) -> impl Iterator<Item = cri::PortMapping> {
    let lasting =
        pod.spec.init_containers.iter().filter(|container| container.is_sidecar()).chain(&pod.spec.containers);
    lasting.flat_map(|container| &container.ports).filter(|port| port.host_port != 0).map(|port| cri::PortMapping {
        protocol: cri::Protocol::from_str_name(&port.protocol).unwrap_or_default().into(),
        container_port: port.container_port,
        host_port: port.host_port,
        host_ip: port.host_ip.clone(),
    })
}
