//! The programs that run on a machine, with their flags and systemd units.

use anyhow::{Context, Result};

use super::charter::Charter;
use super::credentials::{MACHINE_KEY, NODE, SERVING, pki};
use super::settings::ADDONS;
use super::{API_SERVERS, Machine, STORE_DATA, STORE_MEMBERS};
use crate::lab::credentials::{FRONT_PROXY_CLIENT, GATEWAY_USER, GITOPS_USER, PROXY_USER, STORAGE_USER};
use crate::lab::layout::{STORE_PEER_PORT, STORE_PORT};
use crate::lab::node;
use crate::lab::programs::{Flags, ISSUER, Role, STORE_QUOTA_BYTES};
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
            let is_on_nodes = matches!(role, Role::Containerd | Role::NodeAgent | Role::Gateway | Role::LocalStorage);
            (self.is_control_plane || is_on_nodes) && (!ADDONS.contains(role) || self.settings.addons.contains(role))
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
        let flags = flags.into_iter().map(|(flag, value)| format!("--{flag}={value}"));
        Ok(unit.program()?.into_iter().chain(flags).chain(self.settings.flags_for(unit)).collect())
    }

    fn serving(&self, certificate: &str) -> Flags {
        vec![
            ("bind-address", self.address.to_string()),
            ("tls-cert-file", pki(&format!("{certificate}.crt"))),
            ("tls-private-key-file", MACHINE_KEY.into()),
            ("client-ca-file", pki("ca.crt")),
        ]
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
            ("cert-file", pki("store.crt")),
            ("key-file", MACHINE_KEY.into()),
            ("trusted-ca-file", pki("store-ca.crt")),
            ("quota-backend-bytes", STORE_QUOTA_BYTES.to_string()),
        ];
        [self.store_place(), own].concat()
    }

    fn api_server(&self, charter: &Charter) -> Flags {
        let files = [
            ("etcd-cafile", "store-ca.crt"),
            ("etcd-certfile", "store.crt"),
            ("kubelet-certificate-authority", "ca.crt"),
            ("kubelet-client-certificate", "agent-client.crt"),
            ("service-account-signing-key-file", "service-accounts.key"),
            ("service-account-key-file", "service-accounts.pub"),
            ("requestheader-client-ca-file", "front-proxy-ca.crt"),
            ("proxy-client-cert-file", "front-proxy-client.crt"),
            ("encryption-provider-config", "encryption.yaml"),
        ];
        let mut flags = self.serving("apiserver");
        flags.extend(files.map(|(flag, file)| (flag, pki(file))));
        flags.extend(
            ["etcd-keyfile", "kubelet-client-key", "proxy-client-key-file"].map(|flag| (flag, MACHINE_KEY.into())),
        );
        let switches =
            ["encryption-provider-config-automatic-reload", "enable-bootstrap-token-auth", "serve-resource-metrics"];
        flags.extend(switches.map(|flag| (flag, "true".into())));
        flags.extend([
            ("etcd-servers-file", STORE_MEMBERS.into()),
            ("service-account-issuer", ISSUER.into()),
            ("service-cluster-ip-range", charter.service_range.to_string()),
            ("requestheader-allowed-names", FRONT_PROXY_CLIENT.into()),
        ]);
        flags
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

fn kubeconfig(user: &str) -> String {
    pki(&format!("{user}.kubeconfig"))
}

pub fn containerd_config() -> Result<String> {
    let own = format!(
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
    );
    Ok(own)
}
