//! Whom the components' certificates name, in a lab and on machines alike. The API server's roles go by these names.

use keelson_pki::Subject;

/// With its certificate an API server calls the node agents.
pub const AGENT_CLIENT: &str = "agent-client";
/// With these an API server vouches for its users to the API servers that extend it.
pub const FRONT_PROXY_CA: &str = "front-proxy-ca";
pub const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
/// Whom a node follows the cluster's network as.
pub const PROXY_USER: &str = "kube-proxy";
pub const GATEWAY_USER: &str = "keelson-gateway";
pub const GITOPS_USER: &str = "keelson-gitops";
pub const STORAGE_USER: &str = "keelson-local-storage";

/// The names by which pods know the API.
const API_NAMES: [&str; 4] =
    ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];

/// One who may do anything.
pub fn master(name: &str) -> Subject {
    Subject::client(name).in_group("system:masters")
}

/// For one of the `_USER` names.
pub fn user(name: &str) -> Subject {
    Subject::client(&format!("system:{name}"))
}

pub fn node(name: &str) -> Subject {
    user(&format!("node:{name}")).in_group("system:nodes")
}

pub fn agent_client() -> Subject {
    master("kube-apiserver-kubelet-client")
}

/// The scheduler and the controller manager, each with the name of its kubeconfig.
pub fn elected() -> [(&'static str, Subject); 2] {
    ["scheduler", "controller-manager"].map(|name| (name, user(&format!("kube-{name}"))))
}

/// `hosts` are its addresses, and its names outside the cluster.
pub fn api_server(hosts: impl IntoIterator<Item = String>) -> Subject {
    Subject::server("kube-apiserver", API_NAMES.map(String::from).into_iter().chain(hosts))
}
