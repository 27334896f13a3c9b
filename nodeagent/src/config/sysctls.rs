//! Which kernel settings a pod may have of its own.

use keelson_api::core::PodSpec;

/// Each affects only its own pod, and cannot starve the node.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namespace {
    Network,
    Ipc,
}

/// `None` for a setting of the whole machine.
pub fn namespace(name: &str) -> Option<Namespace> {
    let is_ipc = ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."].iter().any(|start| name.starts_with(start));
    if name.starts_with("net.") { Some(Namespace::Network) } else { is_ipc.then_some(Namespace::Ipc) }
}

/// Why the pod may not have its sysctls. A pattern in `allowed` may end in `*`.
pub fn objection(spec: &PodSpec, allowed: &[String]) -> Option<String> {
    let mut names = spec.security_context.iter().flat_map(|context| &context.sysctls).map(|it| dotted(&it.name));
    names.find_map(|name| {
        let fits = |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
        if !SAFE.into_iter().chain(allowed.iter().map(String::as_str)).any(fits) {
            return Some(format!("the sysctl {name:?} is neither safe nor in the node's --allowed-unsafe-sysctls"));
        }
        let is_shared = if namespace(&name) == Some(Namespace::Network) { spec.host_network } else { spec.host_ipc };
        is_shared.then(|| format!("the sysctl {name:?} would change the node's own namespace"))
    })
}

/// A sysctl may be written with slashes, and then a dot is part of a name.
pub fn dotted(name: &str) -> String {
    if name.matches(['.', '/']).next() != Some("/") {
        return name.to_owned();
    }
    name.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join(".")
}
