//! What all parts of the agent share.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_api::core::{Node, Pod, PodStatus};
use keelson_api::pod::Resources;
use keelson_client::{Backoff, Cache, Client, ClientFlags, Key, Query, Recorder};
use keelson_process::Process;
use keelson_proto_cri as cri;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::Options;
use crate::cgroup::{self, Cgroups};
use crate::config::dns::ClusterDns;
use crate::config::fields::Downward;
use crate::folders::Folders;
use crate::node::Machine;
use crate::pod::Metrics;
use crate::runtime::Runtime;
use crate::services::Services;
use crate::sources::Sources;

/// For whatever the agent cannot do without.
pub const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };
/// Further pulls wait their turn.
const MAX_PULLS: usize = 8;

pub struct Agent {
    pub options: Options,
    /// The node's address, as text.
    pub address: String,
    pub port: u16,
    pub machine: Machine,
    pub allocatable: Resources,
    pub cluster_dns: ClusterDns,
    pub folders: Folders,
    pub cgroups: Cgroups,
    pub metrics: Metrics,

    pub runtime: Runtime,
    runtime_name: OnceLock<String>,
    pub pulls: Semaphore,
    /// What keeps the agent's own part of the network from being in place.
    pub network_configured: watch::Sender<Result<(), String>>,
    /// Whether the runtime, too, is ready to connect pods.
    pub network_ready: watch::Sender<bool>,

    pub client: Client,
    /// For what a node may not list by its own right.
    pub network_client: Client,
    pub events: Recorder,
    /// Holds this node alone.
    pub nodes: Cache<Node>,
    pub pods: Cache<Pod>,
    /// By UID. They are ahead of those in `pods`.
    pub statuses: Mutex<HashMap<String, Arc<PodStatus>>>,
    pub services: Services,
    pub sources: Sources,
}

impl Agent {
    pub fn new(options: Options, port: u16, process: &Process) -> Result<Arc<Self>> {
        let client = options.client.client(crate::PROGRAM)?;
        let network_client = match options.network_kubeconfig.clone() {
            Some(kubeconfig) => ClientFlags { kubeconfig, ..options.client.clone() }.client(crate::PROGRAM)?,
            None => client.clone(),
        };
        let runtime = Runtime::new(&options.container_runtime_endpoint)?;
        ensure!(nix::unistd::geteuid().is_root(), "the node agent needs root: it makes mounts, cgroups and routes");
        let folders = Folders::create(&options.root_dir, &options.pod_logs_dir)?;
        let machine = Machine::inspect(&options.root_dir, options.max_pods)?;
        let allocatable = machine.allocatable(options.kube_reserved.iter().chain(&options.system_reserved))?;
        let cgroups = Cgroups::new(cgroup::MOUNT.as_ref(), &options.cgroup_root);
        cgroups.set_up(&allocatable)?;
        Ok(Arc::new(Self {
            address: options.node_ip.to_string(),
            port,
            machine,
            allocatable,
            cluster_dns: ClusterDns { servers: options.cluster_dns.clone(), domain: options.cluster_domain.clone() },
            folders,
            cgroups,
            metrics: Metrics::register(process),
            runtime,
            runtime_name: OnceLock::new(),
            pulls: Semaphore::new(MAX_PULLS),
            network_configured: watch::Sender::new(Err("the agent is starting".to_owned())),
            network_ready: watch::Sender::default(),
            // Dashboards and alerts select a node's Events by this name.
            events: Recorder::new(&client, "kubelet", &options.node_name),
            nodes: Cache::start(client.api(), Query::only(&Key::cluster(&options.node_name))),
            pods: Cache::start(client.api(), Query::all().field("spec.nodeName", &options.node_name)),
            statuses: Mutex::default(),
            services: Services::default(),
            sources: Sources::new(client.clone()),
            client,
            network_client,
            options,
        }))
    }

    /// Waits for the runtime, and checks that we can work with it.
    pub async fn meet_runtime(&self) -> Result<()> {
        let version = persist("reach the container runtime", || self.runtime.version()).await;
        tracing::info!(version.runtime_name, version.runtime_version, "found the container runtime");
        self.runtime_name.get_or_init(|| version.runtime_name);
        ensure!(
            self.runtime.cgroup_driver().await? != Some(cri::CgroupDriver::Systemd),
            "the runtime uses the systemd cgroup driver, which is not supported: set SystemdCgroup = false for containerd"
        );
        Ok(())
    }

    pub fn runtime_name(&self) -> &str {
        self.runtime_name.get().map_or("", String::as_str)
    }

    pub fn node_key(&self) -> Key {
        Key::cluster(&self.options.node_name)
    }

    /// `None` once someone has deleted the Node.
    pub fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&self.node_key())
    }

    pub fn downward<'a>(&'a self, pod: &'a Pod, pod_addresses: &'a [String]) -> Downward<'a> {
        Downward { pod, pod_addresses, host_address: &self.address, allocatable: &self.allocatable }
    }
}

/// Tries until it succeeds, and complains ever more rarely.
pub async fn persist<T, F: Future<Output = Result<T>>>(what: &str, attempt: impl Fn() -> F) -> T {
    let mut failures = 0_u32;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => pause(what, &error, &mut failures).await,
        }
    }
}

/// Waits after one more failure in a row.
pub async fn pause(what: &str, error: &anyhow::Error, failures: &mut u32) {
    *failures = failures.saturating_add(1);
    if *failures >= 4 && failures.is_power_of_two() {
        tracing::warn!("cannot {what}: {error:#}");
    } else {
        tracing::debug!("cannot {what}: {error:#}");
    }
    tokio::time::sleep(RETRY.spread_after(*failures)).await;
}

/// Runs file work off the threads that serve other pods.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
