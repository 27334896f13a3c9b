//! The command line.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Component, PathBuf};

use ipnet::Ipv4Net;
use keelson_api::{Quantity, names};
use keelson_client::ClientFlags;
use keelson_process::{ServingArgs, TelemetryArgs};

use crate::cgroup::Driver;
use crate::config::sysctls;
use crate::pressure::Threshold;

/// Runs a node's pods in a container runtime, and connects them to the cluster's network.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = crate::PROGRAM, version, args_override_self = true)]
pub struct Options {
    #[command(flatten)]
    pub client: ClientFlags,
    /// The Node's name, as in the kubeconfig's user system:node:NAME
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    pub node_name: String,
    /// The address at which the API server and the other nodes reach this one
    #[arg(long, value_name = "IP", value_parser = ipv4::<Ipv4Addr>)]
    pub node_ip: Ipv4Addr,
    /// Labels to put on the Node
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = label)]
    pub node_labels: Vec<(String, String)>,
    /// How long the node may be silent before it counts as lost. It renews its Lease four times as often
    #[arg(long, value_name = "SECONDS", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    pub node_lease_duration_seconds: u16,
    /// Remove every pod, with its mounts, and the pods' network from this machine, and exit. No agent may be running
    #[arg(long)]
    pub clean_up: bool,
    /// The runtime's CRI socket
    #[arg(long, value_name = "unix:///PATH", default_value = "unix:///run/containerd/containerd.sock")]
    pub container_runtime_endpoint: String,
    /// Holds pods' volumes, and seccomp profiles in seccomp/
    #[arg(long, value_name = "DIR", default_value = "/var/lib/keelson/node")]
    pub root_dir: PathBuf,
    /// Where CSI drivers register and mount their volumes. Their manifests expect the default
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet", value_parser = |text: &str| std::path::absolute(text))]
    pub csi_dir: PathBuf,
    /// Holds the manifests of static pods
    #[arg(long, value_name = "DIR")]
    pub pod_manifest_path: Option<PathBuf>,
    /// Sysctls that pods may set besides the safe ones, such as kernel.msg*,net.core.somaxconn
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',', value_parser = sysctl_pattern)]
    pub allowed_unsafe_sysctls: Vec<String>,
    /// Holds containers' logs
    #[arg(long, value_name = "DIR", default_value = "/var/log/pods")]
    pub pod_logs_dir: PathBuf,
    /// The size at which a container's log is rotated
    #[arg(long, value_name = "QUANTITY", default_value = "10Mi", value_parser = log_size)]
    pub container_log_max_size: Quantity,

    /// The cgroup in which that of all pods is made
    #[arg(long, value_name = "PATH", default_value = "/", value_parser = cgroup_path, help_heading = "Resources")]
    pub cgroup_root: PathBuf,
    /// Who makes cgroups, if the runtime does not say
    #[arg(long, value_name = "DRIVER", default_value = "cgroupfs", help_heading = "Resources")]
    pub cgroup_driver: Driver,
    /// How many pods fit on the node
    #[arg(long, value_name = "COUNT", default_value_t = 110, help_heading = "Resources")]
    pub max_pods: u16,
    /// What is kept from pods for the agent and the runtime, such as cpu=100m,memory=200Mi
    #[arg(long, value_name = "RESOURCE=QUANTITY,...", value_delimiter = ',', value_parser = reservation, help_heading = "Resources")]
    pub kube_reserved: Vec<(String, Quantity)>,
    /// What is kept from pods for the rest of the machine
    #[arg(long, value_name = "RESOURCE=QUANTITY,...", value_delimiter = ',', value_parser = reservation, help_heading = "Resources")]
    pub system_reserved: Vec<(String, Quantity)>,
    /// When pods are evicted. Unless they are named, these hold: memory.available<100Mi, nodefs.available<256Mi,
    /// imagefs.available<256Mi, pid.available<256
    #[arg(long, value_name = "SIGNAL<AMOUNT,...", value_delimiter = ',', help_heading = "Resources")]
    pub eviction_hard: Vec<Threshold>,
    /// How long the node stays under pressure after a shortage has ended
    #[arg(long, value_name = "SECONDS", default_value_t = 300, help_heading = "Resources")]
    pub eviction_pressure_transition_seconds: u32,
    /// How full the images' disk gets before unused ones are removed. With 100, none is removed for room
    #[arg(long, value_name = "PERCENT", default_value_t = 85, value_parser = clap::value_parser!(u8).range(..=100), help_heading = "Resources")]
    pub image_gc_high_threshold: u8,
    /// How full it is when that stops
    #[arg(long, value_name = "PERCENT", default_value_t = 80, value_parser = clap::value_parser!(u8).range(..=100), help_heading = "Resources")]
    pub image_gc_low_threshold: u8,
    /// How long an unused image is kept even if there is room [default: for ever]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Resources")]
    pub image_maximum_gc_age_seconds: Option<u32>,

    /// The range that holds every node's pod range
    #[arg(long, value_name = "CIDR", default_value = "10.244.0.0/16", value_parser = ipv4::<Ipv4Net>, help_heading = "Network")]
    pub cluster_cidr: Ipv4Net,
    /// Where the runtime looks for CNI configuration
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d", help_heading = "Network")]
    pub cni_conf_dir: PathBuf,
    /// Parts of the network to leave to other software
    #[arg(long, value_name = "PART,...", value_delimiter = ',', help_heading = "Network")]
    pub disable: Vec<NetworkPart>,
    /// The credential with which the rest of the cluster's network is followed, such as kube-proxy's [default: --kubeconfig]
    #[arg(long, value_name = "FILE", help_heading = "Network")]
    pub network_kubeconfig: Option<PathBuf>,
    /// The name servers of pods that use the cluster's DNS. If --node-ip is among them, the agent answers there
    #[arg(long, value_name = "IP,...", value_delimiter = ',', help_heading = "Network")]
    pub cluster_dns: Vec<IpAddr>,
    /// The domain of the cluster's DNS names
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local", help_heading = "Network")]
    pub cluster_domain: String,
    /// The resolver settings of pods that use the node's DNS
    #[arg(long, value_name = "FILE", default_value = "/etc/resolv.conf", help_heading = "Network")]
    pub resolv_conf: PathBuf,

    #[command(flatten)]
    pub serving: ServingArgs,
    #[command(flatten)]
    pub telemetry: TelemetryArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum NetworkPart {
    /// The bridge and the addresses of this node's pods
    Cni,
    /// Routes to other nodes' pods
    Routes,
    /// The node's address on pods' traffic that leaves the cluster
    Masquerade,
    /// The rules that carry Services' traffic
    Services,
    /// The answers to ARP for load balancers' addresses
    LoadBalancers,
    /// The cluster's DNS
    Dns,
    /// The rules that enforce NetworkPolicies
    NetworkPolicy,
}

fn ipv4<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().or(Err("give exactly one, of IPv4: neither IPv6 nor dual stack is supported"))
}

fn node_name(text: &str) -> Result<String, String> {
    names::dns_subdomain(text).map(|()| text.to_owned()).map_err(|fault| fault.to_string())
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    names::qualified_name(key).and(names::label_value(value)).map_err(|fault| fault.to_string())?;
    Ok((key.to_owned(), value.to_owned()))
}

fn amount(text: &str) -> Result<Quantity, String> {
    let amount = text.parse::<Quantity>().map_err(|fault| fault.to_string())?;
    if amount.is_negative() { Err("must not be negative".to_owned()) } else { Ok(amount) }
}

/// Guards against `10m`, which is ten thousandths of a byte.
fn log_size(text: &str) -> Result<Quantity, String> {
    Some(amount(text)?).filter(|size| size.value() >= 1 << 10).ok_or_else(|| "must be 1Ki or more".to_owned())
}

fn cgroup_path(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    if path.components().any(|part| part == Component::ParentDir) {
        Err("must have no '..'".to_owned())
    } else {
        Ok(path)
    }
}

fn sysctl_pattern(text: &str) -> Result<String, String> {
    let pattern = sysctls::dotted(text);
    sysctls::namespace(&pattern).map(|_| pattern.clone()).ok_or_else(|| "it would change the whole node".to_owned())
}

fn reservation(text: &str) -> Result<(String, Quantity), String> {
    match text.split_once('=') {
        Some((name @ ("cpu" | "memory" | "ephemeral-storage"), value)) => Ok((name.to_owned(), amount(value)?)),
        _ => Err("expected cpu=, memory= or ephemeral-storage=, and a quantity".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_bad_value_is_refused_with_its_cause() {
        for (flag, cause) in [
            ("--node-name=Node_1", "--node-name"),
            ("--node-labels=disk", "expected KEY=VALUE"),
            ("--kube-reserved=gpu=1", "expected cpu="),
            ("--system-reserved=cpu=-1", "must not be negative"),
            ("--container-log-max-size=10m", "must be 1Ki or more"),
            ("--eviction-hard=memory.available=1Gi", "expected SIGNAL<AMOUNT"),
            ("--eviction-hard=memory<1Gi", "the signals are memory.available, nodefs.available"),
            ("--eviction-hard=nodefs.available<100%", "a percentage below 100"),
            ("--eviction-hard=pid.available<-1", "not negative"),
            ("--allowed-unsafe-sysctls=vm.*", "the whole node"),
            ("--cluster-cidr=10.244.0.0/16,fd00::/48", "dual stack"),
            ("--cgroup-root=/a/../b", "must have no '..'"),
        ] {
            let error = Options::try_parse_from([crate::PROGRAM, flag]).unwrap_err().to_string();
            assert!(error.contains("invalid value") && error.contains(cause), "{error}");
        }
    }
}
