//! What all parts of the agent share.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_api::Resource;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::ObjectMeta;
use keelson_api::pod::Resources;
use keelson_client::{Backoff, Cache, Client, ClientFlags, Key, Query, Recorder};
use keelson_process::Process;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::Options;
use crate::cgroup::{self, Cgroups};
use crate::config::dns::ClusterDns;
use crate::config::fields::Downward;
use crate::csi::Csi;
use crate::folders::Folders;
use crate::images::Images;
use crate::network::policy::Policies;
use crate::node::{Disk, Machine};
use crate::pod::Metrics;
use crate::pressure::{self, Pressure};
use crate::roster::Roster;
use crate::runtime::{Profile, Runtime};
use crate::services::Services;
use crate::sources::Sources;
use crate::usage::summary::Samples;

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
    /// What all pods together are held to.
    pub unreserved: Resources,
    /// What they are promised: less, so that a pod is evicted before the kernel has to kill.
    pub allocatable: Resources,
    pub pressure: watch::Sender<Pressure>,
    pub samples: Samples,
    pub cluster_dns: ClusterDns,
    pub folders: Folders,
    pub cgroups: Cgroups,
    pub metrics: Metrics,

    pub runtime: Runtime,
    profile: OnceLock<Profile>,
    pub images: Images,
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
    /// Cancelled once `nodes` has had the Node.
    pub registered: CancellationToken,
    pub pods: Cache<Pod>,
    pub static_pods: watch::Sender<Vec<Arc<Pod>>>,
    pub roster: Roster,
    pub services: Services,
    pub policies: Policies,
    pub sources: Sources,
    pub csi: Csi,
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
        let (high, low) = (options.image_gc_high_threshold, options.image_gc_low_threshold);
        ensure!(low <= high, "--image-gc-low-threshold, {low}, is above --image-gc-high-threshold, {high}");
        let folders = Folders::create(&options.root_dir, &options.pod_logs_dir)?;
        let csi = Csi::open(&folders)?;
        let machine = Machine::inspect(&options.root_dir, options.max_pods)?;
        let reserved = || options.kube_reserved.iter().chain(&options.system_reserved);
        let margins = pressure::margins(&options.eviction_hard, &machine.capacity);
        let (unreserved, allocatable) =
            (machine.capacity_less(reserved())?, machine.capacity_less(reserved().chain(&margins))?);
        Ok(Arc::new(Self {
            address: options.node_ip.to_string(),
            port,
            machine,
            unreserved,
            allocatable,
            pressure: watch::Sender::default(),
            samples: Samples::default(),
            cluster_dns: ClusterDns { servers: options.cluster_dns.clone(), domain: options.cluster_domain.clone() },
            folders,
            cgroups: Cgroups::new(cgroup::MOUNT.as_ref(), &options.cgroup_root),
            metrics: Metrics::register(process),
            runtime,
            profile: OnceLock::new(),
            images: Images::default(),
            pulls: Semaphore::new(MAX_PULLS),
            network_configured: watch::Sender::new(Err("the agent is starting".to_owned())),
            network_ready: watch::Sender::default(),
            // Dashboards and alerts select a node's Events by this name.
            events: Recorder::new(&client, "kubelet", &options.node_name),
            nodes: Cache::start(client.api(), Query::only(&Key::cluster(&options.node_name))),
            pods: Cache::start(client.api(), Query::all().field("spec.nodeName", &options.node_name)),
            registered: CancellationToken::new(),
            static_pods: watch::Sender::default(),
            roster: Roster::default(),
            services: Services::default(),
            policies: Policies::default(),
            csi,
            sources: Sources::new(client.clone()),
            client,
            network_client,
            options,
        }))
    }

    /// Waits for the runtime, and makes the cgroups in its way.
    pub async fn meet_runtime(&self) -> Result<()> {
        let profile = persist("reach the container runtime", || self.runtime.profile()).await;
        let driver = profile.driver.unwrap_or(self.options.cgroup_driver);
        tracing::info!(profile.name, ?driver, "found the container runtime");
        self.profile.get_or_init(|| profile);
        self.cgroups.set_up(driver, &self.unreserved)
    }

    pub fn profile(&self) -> &Profile {
        static UNKNOWN: LazyLock<Profile> = LazyLock::new(Profile::default);
        self.profile.get().unwrap_or(&UNKNOWN)
    }

    pub fn own_disk(&self) -> Result<Disk> {
        Disk::under(&self.options.root_dir)
    }

    pub fn image_disk(&self) -> Result<Disk> {
        Disk::under(self.profile().image_folder.as_ref().unwrap_or(&self.options.root_dir))
    }

    /// An Event about the Node, which may not be registered yet.
    pub fn warn(&self, reason: &str, message: impl Into<String>) {
        let unregistered =
            || Node { metadata: ObjectMeta::named("", &self.options.node_name), ..Node::default() }.into();
        self.events.warning(self.node().unwrap_or_else(unregistered).object_reference(), reason, message);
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

pub trait Set<T> {
    /// Wakes the receivers only if the value differs.
    fn set(&self, value: T);
}

impl<T: PartialEq> Set<T> for watch::Sender<T> {
    fn set(&self, value: T) {
        self.send_if_modified(|held| std::mem::replace(held, value) != *held);
    }
}
