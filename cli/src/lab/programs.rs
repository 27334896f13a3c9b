//! Which programs a lab runs, where, and with which flags.

use std::net::SocketAddr;

use crate::lab::layout::{API_PORT, HUB, Host, POD_RANGE, STORE_PEER_PORT, STORE_PORT, Shape};
use crate::lab::{Lab, node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Store,
    ApiServer,
    Scheduler,
    ControllerManager,
    Balancer,
    Init,
    Containerd,
    NodeAgent,
}

/// A role on a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program {
    pub role: Role,
    pub host: Host,
}

type Flags = Vec<(&'static str, String)>;

impl Role {
    pub fn executable(self) -> &'static str {
        match self {
            Self::Store => "keelson-store",
            Self::ApiServer => "keelson-apiserver",
            Self::Scheduler => "keelson-scheduler",
            Self::ControllerManager => "keelson-controller-manager",
            Self::NodeAgent => "keelson-nodeagent",
            Self::Balancer | Self::Init => "keelson",
            Self::Containerd => "containerd",
        }
    }

    /// Where it serves probes. Only the cluster's five components do.
    pub fn port(self) -> Option<u16> {
        match self {
            Self::Store => Some(STORE_PORT),
            Self::ApiServer => Some(API_PORT),
            Self::Scheduler => Some(10259),
            Self::ControllerManager => Some(10257),
            Self::NodeAgent => Some(10250),
            Self::Balancer | Self::Init | Self::Containerd => None,
        }
    }
}

impl Shape {
    pub fn programs(self) -> Vec<Program> {
        let place = |role| move |host| Program { role, host };
        let mut programs: Vec<_> = self.store_hosts().map(place(Role::Store)).collect();
        for role in [Role::ApiServer, Role::Scheduler, Role::ControllerManager] {
            programs.extend(self.control_hosts().map(place(role)));
        }
        programs.push(Program::BALANCER);
        for host in self.node_hosts() {
            programs.extend([Role::Init, Role::Containerd, Role::NodeAgent].map(|role| Program { role, host }));
        }
        programs
    }
}

impl Program {
    pub const BALANCER: Self = Self { role: Role::Balancer, host: HUB };

    pub fn name(self) -> String {
        let (host, number) = (self.host, self.host.number());
        match self.role {
            Role::Store => host.to_string(),
            Role::ApiServer => format!("apiserver-{number}"),
            Role::Scheduler => format!("scheduler-{number}"),
            Role::ControllerManager => format!("controller-manager-{number}"),
            Role::Balancer => "balancer".into(),
            Role::Init => format!("{host}.init"),
            Role::Containerd => format!("{host}.containerd"),
            Role::NodeAgent => format!("{host}.nodeagent"),
        }
    }

    pub fn socket(self, lab: &Lab) -> Option<SocketAddr> {
        Some(lab.layout.socket(self.host, self.role.port()?))
    }

    pub fn arguments(self, lab: &Lab) -> Vec<String> {
        let host = self.host.to_string();
        let flags = match self.role {
            Role::Balancer => return ["internal", "balance", "--name", &lab.name].map(Into::into).into(),
            Role::Init => return ["internal", "init", "--name", &lab.name, &host].map(Into::into).into(),
            Role::Containerd => vec![("config", node::containerd_config(lab, self.host))],
            Role::Store => self.store(lab),
            Role::ApiServer => [self.serving(lab, &self.name()), api_server(lab)].concat(),
            Role::Scheduler => [self.serving(lab, &host), client(lab, "scheduler")].concat(),
            Role::ControllerManager => {
                let own = vec![("cluster-cidr", POD_RANGE.into()), ("root-ca-file", lab.certificate("ca"))];
                [self.serving(lab, &host), client(lab, "controller-manager"), own].concat()
            }
            Role::NodeAgent => [self.serving(lab, &host), client(lab, &host), self.agent(lab)].concat(),
        };
        flags.into_iter().map(|(flag, value)| format!("--{flag}={value}")).collect()
    }

    fn serving(self, lab: &Lab, certificate: &str) -> Flags {
        let socket = self.socket(lab).expect("components have a port");
        vec![
            ("bind-address", socket.ip().to_string()),
            ("secure-port", socket.port().to_string()),
            ("tls-cert-file", lab.certificate(certificate)),
            ("tls-private-key-file", lab.key(certificate)),
            ("client-ca-file", lab.certificate("ca")),
        ]
    }

    fn store(self, lab: &Lab) -> Flags {
        let (layout, name) = (&lab.layout, self.name());
        let members = layout.shape.store_hosts().map(|host| format!("{host}={}", layout.url(host, STORE_PEER_PORT)));
        vec![
            ("name", name.clone()),
            ("data-dir", lab.path(format!("hosts/{name}"))),
            ("listen-client", layout.socket(self.host, STORE_PORT).to_string()),
            ("listen-peer", layout.socket(self.host, STORE_PEER_PORT).to_string()),
            ("initial-cluster", members.collect::<Vec<_>>().join(",")),
            ("advertise-client-url", layout.url(self.host, STORE_PORT)),
            ("cert-file", lab.certificate(&name)),
            ("key-file", lab.key(&name)),
            ("trusted-ca-file", lab.certificate("store-ca")),
        ]
    }

    fn agent(self, lab: &Lab) -> Flags {
        vec![
            ("node-name", self.host.to_string()),
            ("node-ip", lab.layout.address(self.host).to_string()),
            ("container-runtime-endpoint", format!("unix://{}", node::CONTAINERD_SOCKET)),
            ("cni-conf-dir", node::CNI_CONFIG.into()),
            ("cluster-cidr", POD_RANGE.into()),
            ("cgroup-root", format!("/{}", lab.system_name(self.host))),
        ]
    }
}

fn api_server(lab: &Lab) -> Flags {
    vec![
        ("etcd-servers", lab.layout.store_urls()),
        ("etcd-cafile", lab.certificate("store-ca")),
        ("etcd-certfile", lab.certificate("store-client")),
        ("etcd-keyfile", lab.key("store-client")),
        ("kubelet-certificate-authority", lab.certificate("ca")),
        ("kubelet-client-certificate", lab.certificate("agent-client")),
        ("kubelet-client-key", lab.key("agent-client")),
        ("service-account-signing-key-file", lab.key("service-accounts")),
        ("service-account-issuer", "https://kubernetes.default.svc.cluster.local".into()),
    ]
}

fn client(lab: &Lab, user: &str) -> Flags {
    vec![("kubeconfig", lab.kubeconfig(user)), ("api-servers", lab.layout.api_urls())]
}
