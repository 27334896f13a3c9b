//! The programs that run on a machine, with their flags and systemd units.

use anyhow::{Context, Result};

use super::charter::Charter;
use super::credentials::{MACHINE_KEY, NODE, PKI, SERVING, STORE, pki};
use super::{API_SERVERS, Machine, STORE_DATA, STORE_MEMBERS};
use crate::flags::{self, Flags, Pki};
use crate::lab::layout::{STORE_PEER_PORT, STORE_PORT};
use crate::lab::node;
use crate::lab::programs::{ADDONS, Role};
use crate::subjects::{GATEWAY_USER, GITOPS_USER, PROXY_USER, STORAGE_USER};
use crate::system::{systemd, tools};

/// keelson has a containerd of its own, so that one of Docker's can stay as it is.
pub const CONTAINERD_SOCKET: &str = "/run/keelson/containerd/containerd.sock";
pub const CONTAINERD_CONFIG: &str = "/etc/keelson/containerd.toml";
pub const CONTAINERD_DATA: &str = "/var/lib/keelson/containerd";
pub const CNI_CONFIG: &str = "/etc/cni/net.d";
pub const KEEPER_PORT: u16 = 10263;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Of(Role),
    Keeper,
}

/// In the order in which they start.
pub const ALL: [Unit; 10] = [
    Unit::Of(Role::Store),
    Unit::Of(Role::ApiServer),
    Unit::Of(Role::Scheduler),
    Unit::Of(Role::ControllerManager),
    Unit::Of(Role::GitOps),
    Unit::Of(Role::Containerd),
    Unit::Of(Role::NodeAgent),
    Unit::Of(Role::Gateway),
    Unit::Of(Role::LocalStorage),
    Unit::Keeper,
];

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Of(Role::Containerd) => "keelson-containerd",
            Self::Of(role) => role.executable(),
            Self::Keeper => "keelson-keeper",
        }
    }

    /// Whether the user's settings mean it by this word.
    pub fn goes_by(self, word: &str) -> bool {
        self.port().is_some() && (word == "all" || self.name().strip_prefix("keelson-") == Some(word))
    }

    pub fn port(self) -> Option<u16> {
        if let Self::Of(role) = self { role.port() } else { Some(KEEPER_PORT) }
    }

    /// The words before its flags.
    pub fn program(self) -> Result<Vec<String>> {
        let (name, verb) = if let Self::Of(role) = self {
            (role.executable(), &[][..])
        } else {
            ("keelson", &["internal", "keep"][..])
        };
        let path = tools::find(name).with_context(|| format!("{name} is not found beside keelson or in PATH"))?;
        Ok([&*path.to_string_lossy()].iter().chain(verb).map(|&word| word.to_owned()).collect())
    }

    pub fn text(self, command: &[String]) -> String {
        let own = match self {
            // Containers outlive it.
            Self::Of(Role::Containerd) => {
                "Type=notify\nExecStartPre=-/sbin/modprobe -a overlay br_netfilter\nDelegate=yes\nKillMode=process"
            }
            Self::Of(Role::NodeAgent | Role::LocalStorage | Role::GitOps) | Self::Keeper => "Type=exec",
            Self::Of(_) => "Type=exec\nNoNewPrivileges=yes\nProtectSystem=full",
        };
        format!(
            "\
# keelson writes this file. Its settings are in /etc/keelson/config.yaml.
[Unit]
Description={}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
{own}
ExecStart={}
Restart=always
RestartSec=1
OOMScoreAdjust=-900
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
",
            self.name(),
            systemd::command_line(command)
        )
    }
}

impl Machine {
    pub fn units(&self) -> impl Iterator<Item = Unit> {
        ALL.into_iter().filter(|unit| {
            let Unit::Of(role) = unit else { return true };
            (self.is_control_plane || role.is_node_service())
                && (!ADDONS.contains(role) || self.settings.addons.contains(role))
        })
    }

    pub fn command(&self, unit: Unit, charter: &Charter) -> Result<Vec<String>> {
        let (on, node) = (|flag| (flag, "true".to_owned()), ("node-name", self.name.clone()));
        let place = vec![node.clone(), ("node-ip", self.address.to_string())];
        let client = |user| {
            [self.serving(SERVING), vec![("kubeconfig", kubeconfig(user)), ("api-servers-file", API_SERVERS.into())]]
                .concat()
        };
        let flags = match unit {
            Unit::Of(Role::Store) => self.store(),
            Unit::Of(Role::ApiServer) => self.api_server(charter),
            Unit::Of(Role::Scheduler) => client("scheduler"),
            Unit::Of(Role::ControllerManager) => {
                let own = vec![
                    ("cluster-cidr", charter.pod_range.to_string()),
                    ("root-ca-file", pki("ca.crt")),
                    ("cluster-signing-cert-file", pki("signer.pem")),
                    ("cluster-signing-key-file", pki("signer.pem")),
                    ("load-balancer-addresses", charter.load_balancer_addresses.clone()),
                    on("vertical-pod-autoscaler"),
                ];
                [client("controller-manager"), own].concat()
            }
            Unit::Of(Role::GitOps) => client(GITOPS_USER),
            Unit::Of(Role::NodeAgent) => [client(NODE), place, self.agent(charter)].concat(),
            Unit::Of(Role::Gateway) => [client(GATEWAY_USER), place].concat(),
            Unit::Of(Role::LocalStorage) => [client(STORAGE_USER), vec![node]].concat(),
            Unit::Of(_) => vec![("config", CONTAINERD_CONFIG.into())],
            Unit::Keeper => {
                let settings = keelson_pki::sha256(&serde_json::to_vec(&self.settings)?);
                [self.serving(SERVING), vec![("settings-digest", settings)]].concat()
            }
        };
        Ok(unit.program()?.into_iter().chain(flags::words(flags)).chain(self.settings.flags_for(unit)).collect())
    }

    fn serving(&self, certificate: &str) -> Flags {
        [vec![("bind-address", self.address.to_string())], own_pki().serving(certificate)].concat()
    }

    /// Where its member belongs, which a restore takes too.
    pub fn store_place(&self) -> Flags {
        vec![
            ("name", self.name.clone()),
            ("data-dir", STORE_DATA.into()),
            ("initial-cluster", self.first_peers.clone()),
        ]
    }

    fn store(&self) -> Flags {
        let own = vec![
            // Later, a member that has lost its disk must not found an empty cluster.
            ("initial-cluster-state", if self.is_founding { "new" } else { "existing" }.into()),
            ("listen-client", format!("{}:{STORE_PORT}", self.address)),
            ("listen-peer", format!("{}:{STORE_PEER_PORT}", self.address)),
        ];
        [self.store_place(), own, own_pki().store(STORE)].concat()
    }

    fn api_server(&self, charter: &Charter) -> Flags {
        let own = vec![
            ("etcd-servers-file", STORE_MEMBERS.into()),
            ("service-account-key-file", pki("service-accounts.pub")),
            ("serve-resource-metrics", "true".into()),
        ];
        [self.serving("apiserver"), own, own_pki().api_server(STORE, &charter.service_range.to_string())].concat()
    }

    fn agent(&self, charter: &Charter) -> Flags {
        let mut flags = vec![
            ("container-runtime-endpoint", format!("unix://{CONTAINERD_SOCKET}")),
            ("cgroup-driver", "systemd".into()),
            ("network-kubeconfig", kubeconfig(PROXY_USER)),
            ("cluster-cidr", charter.pod_range.to_string()),
            ("cluster-dns", self.address.to_string()),
        ];
        flags.extend(node::resolver_file().map(|file| ("resolv-conf", file.into())));
        flags
    }
}

fn own_pki() -> Pki {
    Pki { folder: PKI.into(), only_key: Some(MACHINE_KEY) }
}

fn kubeconfig(user: &str) -> String {
    pki(&format!("{user}.kubeconfig"))
}

pub fn containerd_config() -> Result<String> {
    Ok(format!(
        r#"root = "{CONTAINERD_DATA}"
state = "/run/keelson/containerd"
{}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"

[grpc]
address = "{CONTAINERD_SOCKET}"
"#,
        node::containerd_settings(CNI_CONFIG)?
    ))
}
