//! The command line of each of a lab's programs.

use crate::flags::{self, Flags};
use crate::lab::layout::{Layout, POD_RANGE, SERVICE_RANGE, STORE_PEER_PORT, STORE_PORT};
use crate::lab::programs::{COMPONENTS, Program, Role};
use crate::lab::{Lab, node, upstream};
use crate::subjects::{GATEWAY_USER, GITOPS_USER, PROXY_USER, STORAGE_USER};

impl Program {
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
        flags::words(flags).chain(telemetry).chain(extra).collect()
    }

    pub(super) fn serving(self, lab: &Lab, certificate: &str) -> Flags {
        let socket = self.socket(lab).expect("components have a port");
        let place = vec![("bind-address", socket.ip().to_string()), ("secure-port", socket.port().to_string())];
        [place, lab.pki().serving(certificate)].concat()
    }

    /// The flags that our store and etcd share.
    pub(super) fn member(self, lab: &Lab) -> Flags {
        let (layout, name) = (&lab.layout, self.name());
        // Only `up` founds a cluster. Later, a member whose folder is empty waits to be added.
        let state = if lab.is_new { "new" } else { "existing" };
        let own = vec![
            ("name", name.clone()),
            ("data-dir", lab.data_folder(self.host).display().to_string()),
            ("initial-cluster", initial_cluster(layout)),
            ("initial-cluster-state", state.into()),
        ];
        [own, lab.pki().store(&name)].concat()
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
        ];
        [self.serving(lab, &self.name()), own, lab.pki().api_server("store-client", SERVICE_RANGE)].concat()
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
