//! Upstream's programs in the place of ours: which, with which flags, and what a kubelet's node needs besides.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde_json::json;

use crate::flags::Flags;
use crate::lab::credentials::TOKEN_VERIFIER;
use crate::lab::layout::{Host, Network, POD_RANGE, SERVICE_RANGE, STORE_PEER_PORT, STORE_PORT, Shape};
use crate::lab::programs::{COMPONENTS, Program, Role};
use crate::lab::{Lab, arguments, node};
use crate::subjects::{FRONT_PROXY_CA, PROXY_USER};

impl Role {
    pub fn upstream_executable(self) -> Option<&'static str> {
        match self {
            Self::Store => Some("etcd"),
            Self::ApiServer => Some("kube-apiserver"),
            Self::Scheduler => Some("kube-scheduler"),
            Self::ControllerManager => Some("kube-controller-manager"),
            Self::NodeAgent => Some("kubelet"),
            Self::Proxy => Some("kube-proxy"),
            Self::Gateway
            | Self::GitOps
            | Self::LocalStorage
            | Self::Balancer
            | Self::Init
            | Self::Containerd
            | Self::Supervisor
            | Self::Delayer => None,
        }
    }
}

impl Shape {
    pub fn is_upstream(&self, program: Program) -> bool {
        program.role == Role::Proxy || self.upstream.iter().any(|word| means(word, program))
    }

    pub fn has_kubelet(&self, host: Host) -> bool {
        matches!(host, Host::Node(_)) && self.is_upstream(Role::NodeAgent.on(host))
    }

    pub fn has_etcd(&self) -> bool {
        self.programs_of(Role::Store).any(|member| self.is_upstream(member))
    }

    /// Refuses a choice that names nothing, or cannot work.
    pub fn check_upstream(&self) -> Result<()> {
        for word in &self.upstream {
            ensure!(
                Role::named(word).and_then(Role::upstream_executable).is_some()
                    || self.programs().into_iter().any(|program| means(word, program)),
                "--upstream takes store, apiserver, scheduler, controller-manager, nodeagent, or one of the lab's \
                 programs in these roles, such as apiserver-1 or node-1.nodeagent; {word:?} is none"
            );
        }
        let kinds = BTreeSet::from_iter(self.programs_of(Role::Store).map(|member| self.is_upstream(member)));
        ensure!(kinds.len() == 1, "etcd and keelson-store cannot be members of one store; use --upstream store");
        Ok(())
    }
}

fn means(word: &str, program: Program) -> bool {
    let has_twin = COMPONENTS.contains(&program.role) && program.role.upstream_executable().is_some();
    has_twin && (Role::named(word) == Some(program.role) || word == program.name())
}

pub(super) fn flags(program: Program, lab: &Lab) -> Flags {
    let host = program.host;
    match program.role {
        Role::Store => [program.member(lab), etcd(program, lab)].concat(),
        Role::ApiServer => [program.api_server(lab), api_server(lab)].concat(),
        Role::Scheduler => elected(program, lab, "scheduler"),
        Role::ControllerManager => {
            [elected(program, lab, "controller-manager"), arguments::controllers(lab), controllers(lab, host)].concat()
        }
        Role::NodeAgent => vec![
            ("config", kubelet_config(lab, host).display().to_string()),
            ("kubeconfig", lab.kubeconfig(&host.to_string())),
            ("node-ip", lab.layout.address(host).to_string()),
        ],
        Role::Proxy => vec![
            ("kubeconfig", lab.kubeconfig(PROXY_USER)),
            ("cluster-cidr", POD_RANGE.into()),
            ("oom-score-adj", "0".into()),
            // The size of the table of connections is the whole machine's.
            ("conntrack-max-per-core", "0".into()),
        ],
        Role::Gateway
        | Role::GitOps
        | Role::LocalStorage
        | Role::Balancer
        | Role::Init
        | Role::Containerd
        | Role::Supervisor
        | Role::Delayer => Vec::new(),
    }
}

fn etcd(member: Program, lab: &Lab) -> Flags {
    let (name, [clients, peers]) =
        (member.name(), [STORE_PORT, STORE_PEER_PORT].map(|port| lab.layout.url(member.host, port)));
    vec![
        ("listen-client-urls", clients.clone()),
        ("advertise-client-urls", clients),
        ("listen-peer-urls", peers.clone()),
        ("initial-advertise-peer-urls", peers),
        ("client-cert-auth", "true".into()),
        ("peer-client-cert-auth", "true".into()),
        ("peer-cert-file", lab.certificate(&name)),
        ("peer-key-file", lab.key(&name)),
        ("peer-trusted-ca-file", lab.certificate("store-ca")),
    ]
}

/// What ours does without being asked.
fn api_server(lab: &Lab) -> Flags {
    // It refuses to publish a loopback address.
    let reconciler = if lab.layout.shape.network == Network::Loopback { "none" } else { "lease" };
    vec![
        ("endpoint-reconciler-type", reconciler.into()),
        ("authorization-mode", "Node,RBAC".into()),
        ("enable-admission-plugins", "NodeRestriction".into()),
        ("allow-privileged", "true".into()),
        ("kubelet-preferred-address-types", "InternalIP".into()),
        ("service-account-key-file", lab.path(TOKEN_VERIFIER)),
        ("requestheader-username-headers", "X-Remote-User".into()),
        ("requestheader-group-headers", "X-Remote-Group".into()),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-".into()),
    ]
}

fn elected(program: Program, lab: &Lab, user: &str) -> Flags {
    let kubeconfigs = ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"];
    let mut flags = program.serving(lab, &program.name());
    flags.extend(kubeconfigs.map(|flag| (flag, lab.kubeconfig(user))));
    flags.push(("requestheader-client-ca-file", lab.certificate(FRONT_PROXY_CA)));
    flags
}

fn controllers(lab: &Lab, host: Host) -> Flags {
    vec![
        ("use-service-account-credentials", "true".into()),
        ("service-account-private-key-file", lab.key("service-accounts")),
        ("allocate-node-cidrs", "true".into()),
        ("service-cluster-ip-range", SERVICE_RANGE.into()),
        // It makes this folder, by default under /usr.
        ("flex-volume-plugin-dir", lab.data_folder(host).join("flexvolume").display().to_string()),
    ]
}

fn kubelet_config(lab: &Lab, node: Host) -> PathBuf {
    lab.data_folder(node).join("kubelet.json")
}

pub(super) fn configure_kubelet(lab: &Lab, node: Host) -> Result<()> {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}", node::CONTAINERD_SOCKET),
        "authentication": {"x509": {"clientCAFile": lab.certificate("ca")}},
        "tlsCertFile": lab.certificate(&node.to_string()),
        "tlsPrivateKeyFile": lab.key(&node.to_string()),
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": lab.cgroup_root(node),
        "clusterDomain": "cluster.local",
        "volumePluginDir": "/var/lib/kubelet/flexvolume",
        "failSwapOn": false,
        "oomScoreAdj": 0,
        // The disk is the machine's, and an imported image cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    });
    Ok(fs::write(kubelet_config(lab, node), format!("{config:#}\n"))?)
}

/// A kubelet is not ready until something else has told its runtime how to connect pods.
pub fn configure_cni(lab: &Lab, node: Host, range: IpNet) -> Result<()> {
    let ipam = json!({"type": "host-local", "ranges": [[{"subnet": range.to_string()}]]});
    let bridge = json!({
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam,
    });
    let ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let config = json!({"cniVersion": "1.0.0", "name": "keelson", "plugins": [bridge, ports]});
    // Written in place: containerd 1.6 overlooks a file that is renamed into its folder.
    let folder = node::reach(lab, node, node::CNI_CONFIG)?;
    Ok(fs::write(Path::new(&folder).join("10-keelson.conflist"), format!("{config:#}\n"))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::layout::Layout;

    fn swapped(words: &str) -> Result<String> {
        let mut shape = Layout::example(3, 2, 2, Network::Isolated).shape;
        shape.upstream = words.split(',').map(String::from).collect();
        shape.check_upstream()?;
        let programs = shape.programs().into_iter().filter(|program| shape.is_upstream(*program));
        Ok(Vec::from_iter(programs.map(Program::name)).join(" "))
    }

    #[test]
    fn a_word_is_a_role_or_a_program() {
        assert_eq!(swapped("store,apiserver-2").unwrap(), "store-1 store-2 store-3 apiserver-2");
        assert_eq!(
            swapped("scheduler,node-2.nodeagent").unwrap(),
            "scheduler-1 scheduler-2 node-2.nodeagent node-2.proxy"
        );
    }

    #[test]
    fn a_choice_that_cannot_work_is_refused() {
        for word in ["", "kubelet", "gateway", "apiserver-3", "balancer", "node-1", "node-1.containerd", "node-1.proxy"]
        {
            assert!(swapped(word).unwrap_err().to_string().ends_with(&format!("{word:?} is none")), "{word}");
        }
        assert!(swapped("store-2").unwrap_err().to_string().contains("cannot be members of one store"));
    }
}
