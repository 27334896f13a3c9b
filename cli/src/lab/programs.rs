//! Which programs a lab runs, and where.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::lab::Lab;
use crate::lab::layout::{API_PORT, Host, Layout, Network, STORE_PORT, Shape};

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
/// The components that a cluster can do without.
pub const ADDONS: [Role; 3] = [Role::Gateway, Role::LocalStorage, Role::GitOps];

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

impl Role {
    /// One of the components, as the user calls it.
    pub fn named(word: &str) -> Option<Self> {
        COMPONENTS.into_iter().find(|role| role.executable().strip_prefix("keelson-") == Some(word))
    }

    /// Whether each node runs its own. In a lab, that is in the namespaces of the node's init.
    pub fn is_node_service(self) -> bool {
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

    /// Those that it has if the lab's shape says so.
    pub fn optional_programs(self) -> impl Iterator<Item = Program> {
        let fits = move |role: &Role| match self {
            Self::Node(_) => role.is_node_service(),
            Self::Control(_) => !role.is_node_service(),
            Self::Store(_) | Self::Door => false,
        };
        ADDONS.into_iter().chain([Role::Proxy]).filter(fits).map(move |role| role.on(self))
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
}
