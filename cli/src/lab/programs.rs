//! Which programs a lab runs, where, and with which flags.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::lab::credentials::{
    FRONT_PROXY_CA, FRONT_PROXY_CLIENT, GATEWAY_USER, GITOPS_USER, PROXY_USER, STORAGE_USER,
};
use crate::lab::keyring::KEYRING;
use crate::lab::layout::{
    API_PORT, Host, Layout, Network, POD_RANGE, SERVICE_RANGE, STORE_PEER_PORT, STORE_PORT, Shape,
};
use crate::lab::{Lab, node, upstream};

/// A member's data may take this much. A full disk, as a fault, uses it up.
pub const STORE_QUOTA_BYTES: u64 = 8 << 30;
/// Of service accounts' tokens.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
pub const COMPONENTS: [Role; 8] = [
    Role::Store,
    Role::ApiServer,
    Role::Scheduler,
    Role::ControllerManager,
    Role::NodeAgent,
    Role::Gateway,
    Role::LocalStorage,
    Role::GitOps,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Store,
    ApiServer,
    Scheduler,
    #[serde(rename = "controller-manager")]
    ControllerManager,
    GitOps,
    Balancer,
    Init,
    Containerd,
    NodeAgent,
    Gateway,
    #[serde(rename = "local-storage")]
    LocalStorage,
    /// kube-proxy, which runs only beside a kubelet.
    Proxy,
    Supervisor,
    /// Runs only while a fault delays what its host receives.
    Delayer,
}

/// A role on a host. They sort in the order in which they must start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Program {
    pub role: Role,
    pub host: Host,
}

pub type Flags = Vec<(&'static str, String)>;

impl Role {
    /// One of the components, as the user calls it.
    pub fn named(word: &str) -> Option<Self> {
        COMPONENTS.into_iter().find(|role| role.executable().strip_prefix("keelson-") == Some(word))
    }

    /// Whether it runs in the namespaces of a node's init.
    pub fn needs_init(self) -> bool {
        matches!(self, Self::Containerd | Self::NodeAgent | Self::Gateway | Self::LocalStorage | Self::Proxy)
    }

    pub fn on(self, host: Host) -> Program {
        Program { role: self, host }
    }

    /// Where nothing is swapped for upstream's.
    pub fn executable(self) -> &'static str {
        match self {
            Self::Store => "keelson-store",
            Self::ApiServer => "keelson-apiserver",
            Self::Scheduler => "keelson-scheduler",
            Self::ControllerManager => "keelson-controller-manager",
            Self::NodeAgent => "keelson-nodeagent",
            Self::Gateway => "keelson-gateway",
            Self::GitOps => "keelson-gitops",
            Self::LocalStorage => "keelson-local-storage",
            Self::Balancer | Self::Init | Self::Supervisor | Self::Delayer => "keelson",
            Self::Containerd => "containerd",
            Self::Proxy => "kube-proxy",
        }
    }

    /// Where it serves probes. Only the components do.
    pub fn port(self) -> Option<u16> {
        match self {
            Self::Store => Some(STORE_PORT),
            Self::ApiServer => Some(API_PORT),
            Self::Scheduler => Some(10259),
            Self::ControllerManager => Some(10257),
            Self::NodeAgent => Some(10250),
            Self::Gateway => Some(10260),
            Self::LocalStorage => Some(10261),
            Self::GitOps => Some(10262),
            Self::Balancer | Self::Init | Self::Containerd | Self::Proxy | Self::Supervisor | Self::Delayer => None,
        }
    }
}

impl Host {
    /// Those that it has in every lab.
    pub fn programs(self) -> impl Iterator<Item = Program> {
        let roles: &[Role] = match self {
            Self::Store(_) => &[Role::Store],
            Self::Control(_) => &[Role::ApiServer, Role::Scheduler, Role::ControllerManager],
            Self::Node(_) => &[Role::Init, Role::Containerd, Role::NodeAgent],
            Self::Door => &[Role::Balancer],
        };
        roles.iter().map(move |role| role.on(self))
    }
}

impl Shape {
    /// All that runs in a healthy lab, in the order in which it starts.
    pub fn programs(&self) -> Vec<Program> {
        let others = self.hosts().filter(|host| !matches!(host, Host::Node(_)));
        let mut programs: Vec<_> = others.flat_map(|host| self.programs_on(host)).collect();
        programs.sort();
        programs.extend(self.node_hosts().flat_map(|host| self.programs_on(host)));
        programs.extend((self.network != Network::Compose).then_some(Program::SUPERVISOR));
        programs
    }

    pub fn programs_on(&self, host: Host) -> impl Iterator<Item = Program> + use<> {
        host.programs().chain(self.addons_on(host)).chain(self.has_kubelet(host).then_some(Role::Proxy.on(host)))
    }

    /// A kubelet does not answer for the gateway's address, and its registration of a driver is no valid HTTP/2.
    pub fn addons_on(&self, host: Host) -> impl Iterator<Item = Program> + use<> {
        let (is_node, is_control) =
            (matches!(host, Host::Node(_)) && !self.has_kubelet(host), matches!(host, Host::Control(_)));
        let all = [
            (Role::Gateway, self.gateway && is_node),
            (Role::LocalStorage, self.local_storage && is_node),
            (Role::GitOps, self.gitops && is_control),
        ];
        let has_any = self.has_own_api();
        all.into_iter().filter(move |(_, runs)| has_any && *runs).map(move |(role, _)| role.on(host))
    }

    /// kube-apiserver lacks the roles of our additions.
    pub fn has_own_api(&self) -> bool {
        self.control_hosts().any(|host| !self.is_upstream(Role::ApiServer.on(host)))
    }

    pub fn programs_of(&self, role: Role) -> impl Iterator<Item = Program> {
        self.programs().into_iter().filter(move |program| program.role == role)
    }
}

impl Program {
    pub const BALANCER: Self = Self { role: Role::Balancer, host: Host::Door };
    pub const SUPERVISOR: Self = Self { role: Role::Supervisor, host: Host::Door };

    pub fn name(self) -> String {
        let (host, number) = (self.host, self.host.number());
        match self.role {
            Role::Store => host.to_string(),
            Role::ApiServer => format!("apiserver-{number}"),
            Role::Scheduler => format!("scheduler-{number}"),
            Role::ControllerManager => format!("controller-manager-{number}"),
            Role::GitOps => format!("gitops-{number}"),
            Role::Balancer => "balancer".into(),
            Role::Supervisor => "supervisor".into(),
            Role::Delayer => format!("{host}.delayer"),
            Role::Init => format!("{host}.init"),
            Role::Containerd => format!("{host}.containerd"),
            Role::NodeAgent => format!("{host}.nodeagent"),
            Role::Gateway => format!("{host}.gateway"),
            Role::LocalStorage => format!("{host}.local-storage"),
            Role::Proxy => format!("{host}.proxy"),
        }
    }

    pub fn executable(self, shape: &Shape) -> &'static str {
        self.role.upstream_executable().filter(|_| shape.is_upstream(self)).unwrap_or(self.role.executable())
    }

    /// Where on its port it says whether it is ready.
    pub fn readiness_path(self, shape: &Shape) -> &'static str {
        let has_only_health = matches!(self.role, Role::ControllerManager | Role::NodeAgent) && shape.is_upstream(self);
        if has_only_health { "/healthz" } else { "/readyz" }
    }

    /// Its host's, but for the programs of a control plane that have containers of their own.
    pub fn address(self, layout: &Layout) -> Ipv4Addr {
        let offset = match (layout.shape.network, self.role) {
            (Network::Compose, Role::Scheduler) => 20,
            (Network::Compose, Role::ControllerManager) => 30,
            _ => 0,
        };
        Ipv4Addr::from_bits(layout.address(self.host).to_bits() + offset)
    }

    pub fn socket(self, lab: &Lab) -> Option<SocketAddr> {
        Some((self.address(&lab.layout), lab.layout.socket(self.host, self.role.port()?).port()).into())
    }

    pub fn arguments(self, lab: &Lab) -> Vec<String> {
        let (host, is_upstream) = (self.host.to_string(), lab.layout.shape.is_upstream(self));
        let internal = |words: &[&str]| ["internal"].iter().chain(words).map(|&word| word.into()).collect();
        // A lab of only a control plane has nothing to measure, and shows just what upstream's does.
        let is_measured = !lab.layout.shape.nodes.is_empty() && lab.layout.shape.has_own_api();
        let scaling = |flag| Vec::from_iter(is_measured.then(|| (flag, "true".to_owned())));
        let flags = match self.role {
            Role::Balancer => return internal(&["balance", "--name", &lab.name]),
            Role::Supervisor => return internal(&["supervise", "--name", &lab.name]),
            Role::Init => return internal(&["init", "--name", &lab.name, &host]),
            Role::Delayer => return internal(&["delay"]),
            Role::Containerd => vec![("config", node::containerd_config(lab, self.host))],
            Role::Proxy => upstream::flags(self, lab),
            _ if is_upstream => upstream::flags(self, lab),
            Role::Store => [self.member(lab), self.store(lab)].concat(),
            Role::ApiServer => [self.api_server(lab), scaling("serve-resource-metrics")].concat(),
            Role::Scheduler => [self.serving(lab, &self.name()), client(lab, "scheduler")].concat(),
            Role::ControllerManager => {
                let mut own = scaling("vertical-pod-autoscaler");
                own.push(("load-balancer-addresses", lab.layout.balancer_addresses()));
                [self.serving(lab, &self.name()), client(lab, "controller-manager"), controllers(lab), own].concat()
            }
            Role::NodeAgent => [self.serving(lab, &host), client(lab, &host), self.node(lab), self.agent(lab)].concat(),
            Role::Gateway => [self.serving(lab, &host), client(lab, GATEWAY_USER), self.node(lab)].concat(),
            // It has that one's address, and so can show its certificate.
            Role::GitOps => {
                [self.serving(lab, &Role::ControllerManager.on(self.host).name()), client(lab, GITOPS_USER)].concat()
            }
            Role::LocalStorage => {
                [self.serving(lab, &host), client(lab, STORAGE_USER), vec![("node-name", host.clone())]].concat()
            }
        };
        let extra = lab.extra_flags.iter().filter(|(role, _)| *role == self.role).map(|(_, flag)| flag.clone());
        let telemetry = lab.telemetry_flags.iter().filter(|_| COMPONENTS.contains(&self.role) && !is_upstream).cloned();
        flags.into_iter().map(|(flag, value)| format!("--{flag}={value}")).chain(telemetry).chain(extra).collect()
    }

    pub(super) fn serving(self, lab: &Lab, certificate: &str) -> Flags {
        let socket = self.socket(lab).expect("components have a port");
        vec![
            ("bind-address", socket.ip().to_string()),
            ("secure-port", socket.port().to_string()),
            ("tls-cert-file", lab.certificate(certificate)),
            ("tls-private-key-file", lab.key(certificate)),
            ("client-ca-file", lab.certificate("ca")),
        ]
    }

    /// The flags that our store and etcd share.
    pub(super) fn member(self, lab: &Lab) -> Flags {
        let (layout, name) = (&lab.layout, self.name());
        // Only `up` founds a cluster. Later, a member whose folder is empty waits to be added.
        let state = if lab.is_new { "new" } else { "existing" };
        vec![
            ("name", name.clone()),
            ("data-dir", lab.data_folder(self.host).display().to_string()),
            ("initial-cluster", initial_cluster(layout)),
            ("initial-cluster-state", state.into()),
            ("cert-file", lab.certificate(&name)),
            ("key-file", lab.key(&name)),
            ("trusted-ca-file", lab.certificate("store-ca")),
            ("quota-backend-bytes", STORE_QUOTA_BYTES.to_string()),
        ]
    }

    fn store(self, lab: &Lab) -> Flags {
        vec![
            ("listen-client", lab.layout.socket(self.host, STORE_PORT).to_string()),
            ("listen-peer", lab.layout.socket(self.host, STORE_PEER_PORT).to_string()),
            ("advertise-client-url", lab.layout.url(self.host, STORE_PORT)),
        ]
    }

    /// Upstream's takes these too.
    pub(super) fn api_server(self, lab: &Lab) -> Flags {
        let own = vec![
            ("advertise-address", self.address(&lab.layout).to_string()),
            ("etcd-servers", lab.layout.store_urls()),
            ("etcd-cafile", lab.certificate("store-ca")),
            ("etcd-certfile", lab.certificate("store-client")),
            ("etcd-keyfile", lab.key("store-client")),
            ("kubelet-certificate-authority", lab.certificate("ca")),
            ("kubelet-client-certificate", lab.certificate("agent-client")),
            ("kubelet-client-key", lab.key("agent-client")),
            ("service-account-signing-key-file", lab.key("service-accounts")),
            ("service-account-issuer", ISSUER.into()),
            ("service-cluster-ip-range", SERVICE_RANGE.into()),
            ("requestheader-client-ca-file", lab.certificate(FRONT_PROXY_CA)),
            ("requestheader-allowed-names", FRONT_PROXY_CLIENT.into()),
            ("proxy-client-cert-file", lab.certificate(FRONT_PROXY_CLIENT)),
            ("proxy-client-key-file", lab.key(FRONT_PROXY_CLIENT)),
            ("encryption-provider-config", lab.path(KEYRING)),
            ("encryption-provider-config-automatic-reload", "true".into()),
            ("enable-bootstrap-token-auth", "true".into()),
        ];
        [self.serving(lab, &self.name()), own].concat()
    }

    fn node(self, lab: &Lab) -> Flags {
        vec![("node-name", self.host.to_string()), ("node-ip", lab.layout.address(self.host).to_string())]
    }

    fn agent(self, lab: &Lab) -> Flags {
        vec![
            ("cluster-dns", lab.layout.address(self.host).to_string()),
            ("container-runtime-endpoint", format!("unix://{}", node::CONTAINERD_SOCKET)),
            ("network-kubeconfig", lab.kubeconfig(PROXY_USER)),
            ("cni-conf-dir", node::CNI_CONFIG.into()),
            ("cluster-cidr", POD_RANGE.into()),
            ("cgroup-root", lab.cgroup_root(self.host)),
            // An image that was imported could not be pulled again.
            ("image-gc-high-threshold", "100".into()),
        ]
    }
}

pub fn initial_cluster(layout: &Layout) -> String {
    let members = layout.shape.store_hosts().map(|host| format!("{host}={}", layout.url(host, STORE_PEER_PORT)));
    members.collect::<Vec<_>>().join(",")
}

/// Upstream's takes these too.
pub(super) fn controllers(lab: &Lab) -> Flags {
    vec![
        ("cluster-cidr", POD_RANGE.into()),
        ("root-ca-file", lab.certificate("ca")),
        ("cluster-signing-cert-file", lab.certificate("ca")),
        ("cluster-signing-key-file", lab.key("ca")),
    ]
}

fn client(lab: &Lab, user: &str) -> Flags {
    vec![("kubeconfig", lab.kubeconfig(user)), ("api-servers", lab.layout.api_urls())]
}
