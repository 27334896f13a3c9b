//! Carries out one action. It chooses nothing, and each action is safe to repeat.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use keelson_api::core::{Container, Pod};
use keelson_api::node::RuntimeClass;
use keelson_api::{Quantity, Resource};
use keelson_client::Key;
use keelson_proto_cri as cri;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug_span};

use super::handler::Target;
use super::notices::container_reference;
use super::plan::Action;
use super::situation::{Problem, container_named, grace};
use super::unsupported::{self, Treatment};
use super::{backoff, image};
use crate::agent::{Agent, blocking};
use crate::config::container::Parts;
use crate::config::resources::Limits;
use crate::config::sandbox::Surroundings;
use crate::config::{self, dns, env};
use crate::network::policy;
use crate::runtime::Observed;
use crate::sources::{PodSources, Source};
use crate::static_pods::is_static;
use crate::usage::Usage;
use crate::{csi, folders, logs, volume};

/// A container has this long after its stop signal, even if the grace period is over.
const MIN_GRACE_SECONDS: u32 = 2;

/// The pod as it was when the action was chosen.
#[derive(Clone)]
pub struct Executor {
    pub agent: Arc<Agent>,
    pub pod: Arc<Pod>,
    pub observed: Arc<Observed>,
    pub sources: Arc<PodSources>,
    /// Heeded only while waiting for others, never amid a change in the runtime.
    pub interrupt: CancellationToken,
}

impl Executor {
    /// A failure is also told in a Warning Event.
    pub async fn execute(&self, action: Action) -> Result<(), Problem> {
        let runtime = &self.agent.runtime;
        let (reason, outcome) = match action {
            Action::Start { name, attempt, streak, .. } => {
                let outcome = self.start(&name, attempt, streak).instrument(debug_span!("start container", name)).await;
                return outcome
                    .inspect_err(|problem| self.warn(&name, "Failed", format!("Error: {}", problem.message)));
            }
            Action::Interrupt { .. } => return Ok(()),
            Action::StartSandbox { attempt, limits } => (
                "FailedCreatePodSandBox",
                self.start_sandbox(attempt, limits).instrument(debug_span!("start sandbox")).await,
            ),
            Action::ResizePod { to } => ("ResizeError", self.resize_pod(to).await),
            Action::Resize { name, id, to } => ("ResizeError", self.resize(&name, &id, to).await),
            Action::StopSandbox { id } => ("FailedKillPod", runtime.stop_sandbox(&id).await),
            Action::Stop { name, id, by, hook, why } => ("FailedKillPod", self.stop(&name, &id, by, hook, why).await),
            Action::RemoveSandbox { id } => ("FailedCleanup", runtime.remove_sandbox(&id).await),
            Action::Remove { name, id, attempt } => ("FailedCleanup", self.remove(name, &id, attempt).await),
            Action::Release => ("FailedCleanup", self.release().await),
            Action::Erase => ("FailedCleanup", self.erase().await),
        };
        let outcome = outcome.map_err(|error| Problem::new(reason, error));
        // A pod that is known only by what it left behind has no name.
        if let Some(problem) = outcome.as_ref().err().filter(|_| !self.pod.metadata.name.is_empty()) {
            self.agent.events.warning(self.pod.object_reference(), reason, &problem.message);
        }
        outcome
    }

    pub fn tell(&self, container: &str, reason: &str, message: String) {
        self.agent.events.normal(container_reference(&self.pod, container), reason, message);
    }

    pub fn warn(&self, container: &str, reason: &str, message: String) {
        self.agent.events.warning(container_reference(&self.pod, container), reason, message);
    }

    fn addresses(&self) -> Vec<String> {
        match self.observed.sandboxes.first() {
            Some(sandbox) if !self.pod.spec.host_network => sandbox.addresses.clone(),
            _ => vec![self.agent.address.clone()],
        }
    }

    pub fn target(&self, container: Container, id: &str) -> Target {
        Target {
            runtime: self.agent.runtime.clone(),
            container,
            id: id.to_owned(),
            address: self.addresses().first().cloned(),
        }
    }

    async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let this = self.clone();
        blocking(move || work(&this)).await
    }

    /// The pod's resolver settings, and the entries for which they have no room.
    fn resolver(&self) -> Result<(cri::DnsConfig, Vec<String>)> {
        let file = &self.agent.options.resolv_conf;
        let text = fs::read(file).with_context(|| format!("read --resolv-conf {}", file.display()))?;
        Ok(dns::resolver(&self.pod, &self.agent.cluster_dns, dns::parse_resolv_conf(&String::from_utf8_lossy(&text))))
    }

    fn sandbox_config(&self, attempt: u32, resolver: cri::DnsConfig) -> Result<cri::PodSandboxConfig> {
        let Self { agent, pod, .. } = self;
        let around = Surroundings {
            cluster_domain: &agent.cluster_dns.domain,
            resolver,
            log_directory: &agent.folders.pod_logs(pod),
            cgroup: agent.cgroups.parent(pod),
        };
        config::sandbox::config(pod, attempt, around)
    }

    async fn start_sandbox(&self, attempt: u32, limits: Limits) -> Result<()> {
        if self.observed.runs.iter().any(|run| self.observed.is_current(run)) {
            let message = "The pod's sandbox has died, and is made again";
            self.agent.events.normal(self.pod.object_reference(), "SandboxChanged", message);
        }
        let handler = self.handler().await?;
        let config = self.on_disk(move |this| {
            this.agent.folders.create_pod(&this.pod)?;
            this.agent.cgroups.limit(&this.pod, limits)?;
            let (resolver, left_out) = this.resolver()?;
            if !left_out.is_empty() {
                let message = format!("The pod's resolv.conf has no room for: {}", left_out.join(" "));
                this.agent.events.warning(this.pod.object_reference(), "DNSConfigForming", message);
            }
            this.sandbox_config(attempt, resolver)
        });
        self.agent.runtime.run_sandbox(config.await?, handler).await.context("Failed to create pod sandbox")
    }

    /// An earlier sandbox knows it too, so a pod recovers without the API server.
    async fn handler(&self) -> Result<String> {
        let (None, Some(class)) = (self.observed.handler(), &self.pod.spec.runtime_class_name) else {
            return Ok(self.observed.handler().unwrap_or_default().to_owned());
        };
        let found = self.agent.client.api::<RuntimeClass>().get(&Key::cluster(class)).await;
        Ok(found.with_context(|| format!("read the RuntimeClass {class:?}"))?.handler)
    }

    async fn resize_pod(&self, to: Limits) -> Result<()> {
        self.on_disk(move |Self { agent, pod, .. }| {
            agent.cgroups.usage(Some(pod)).map_or(Ok(()), |usage| has_room(to, usage, "the pod"))?;
            agent.cgroups.limit(pod, to)
        })
        .await
    }

    async fn resize(&self, name: &str, id: &str, to: Limits) -> Result<()> {
        let Agent { runtime, cgroups, .. } = &*self.agent;
        if self.observed.latest(name).and_then(|run| run.limits).is_some_and(|has| has.differs_in("memory", to)) {
            for stats in runtime.container_stats(Some(id)).await? {
                has_room(to, Usage::from(&stats), &format!("the container {name}"))?;
            }
        }
        runtime.resize_container(id, to.to_cri(cgroups.accounts_swap())).await?;
        self.tell(name, "ResizeCompleted", format!("Resized container {name}"));
        Ok(())
    }

    async fn start(&self, name: &str, attempt: u32, streak: u32) -> Result<(), Problem> {
        let Self { agent, pod, interrupt, .. } = self;
        let Some(container) = container_named(pod, name) else { return Ok(()) };
        let Some(request) = interrupt.run_until_cancelled(self.gather(&container)).await else { return Ok(()) };
        let (image, env) = request?;
        let spec = container.clone();
        let request = self.on_disk(move |this| this.prepare(&spec, attempt, streak, &image, env)).await;
        let request = request.map_err(|error| Problem::new("CreateContainerConfigError", error))?;

        let created = agent.runtime.create_container(request).await;
        let id = created.map_err(|error| Problem::new("CreateContainerError", error))?;
        self.tell(name, "Created", format!("Created container: {name}"));
        agent.runtime.start_container(&id).await.map_err(|error| Problem::new("RunContainerError", error))?;
        self.tell(name, "Started", format!("Started container {name}"));
        agent.metrics.containers_started.inc();
        interrupt.run_until_cancelled(self.post_start(container, &id)).await.unwrap_or(Ok(()))
    }

    /// What a start needs from elsewhere, and may wait long for.
    async fn gather(&self, container: &Container) -> Result<(cri::Image, env::Env), Problem> {
        let misconfigured = |error| Problem::new("CreateContainerConfigError", error);
        self.admit_ephemeral(&container.name).map_err(misconfigured)?;
        let addresses = self.addresses();
        let (image, covered) =
            tokio::join!(image::ensure(self, container), policy::cover(&self.agent, &self.pod, &addresses));
        let (image, ()) = (image?, covered.map_err(misconfigured)?);
        let contents = self.sources.read(Source::of_environment(container)).await;
        let links = env::service_links(&self.pod, &self.agent.services.all(!is_static(&self.pod)).await);
        let env = env::environment(container, self.agent.downward(&self.pod, &addresses), &contents, links);
        Ok((image, env.map_err(misconfigured)?))
    }

    /// An ephemeral container comes after its pod's admission.
    fn admit_ephemeral(&self, name: &str) -> Result<()> {
        let Some(index) = self.pod.spec.ephemeral_containers.iter().position(|it| it.name == name) else {
            return Ok(());
        };
        let own = format!("spec.ephemeralContainers[{index}]");
        let mut findings = unsupported::findings(&self.pod).into_iter();
        match findings.find(|it| it.treatment == Treatment::Refuse && it.path.starts_with(&own)) {
            Some(finding) => bail!(finding.message()),
            None => Ok(()),
        }
    }

    /// The id of the container whose processes an ephemeral one is to see.
    fn debug_target(&self, name: &str) -> Result<Option<String>> {
        let debugger = self.pod.spec.ephemeral_containers.iter().find(|it| it.name == name);
        let Some(target) = debugger.map(|it| &it.target_container_name).filter(|target| !target.is_empty()) else {
            return Ok(None);
        };
        let run = self.observed.alive().find(|run| run.name == *target);
        Ok(Some(run.with_context(|| format!("the target container {target} is not running"))?.id.clone()))
    }

    fn write_hosts_file(&self, addresses: &[String]) -> Result<()> {
        let Self { agent, pod, .. } = self;
        let of_node = match pod.spec.host_network {
            true => fs::read_to_string("/etc/hosts").context("read /etc/hosts")?,
            false => String::new(),
        };
        let hosts = dns::hosts_file(pod, &agent.cluster_dns.domain, addresses, &of_node);
        folders::update(&agent.folders.hosts_file(pod), hosts.as_bytes())
    }

    fn prepare(
        &self,
        container: &Container,
        attempt: u32,
        streak: u32,
        image: &cri::Image,
        env: env::Env,
    ) -> Result<cri::CreateContainerRequest> {
        let Self { agent, pod, observed, .. } = self;
        let sandbox = observed.ready_sandbox().context("the pod has no sandbox")?;
        fs::create_dir_all(agent.folders.pod_logs(pod).join(&container.name))?;
        self.write_hosts_file(&sandbox.addresses)?;
        let abilities = agent.profile().abilities(&sandbox.handler);
        let parts = Parts {
            abilities,
            attempt,
            streak,
            image,
            mounts: volume::mounts(&agent.folders, pod, container, attempt, &env, abilities)?,
            devices: volume::devices(&agent.folders, pod, container),
            env,
            target: self.debug_target(&container.name)?,
            node_memory_bytes: agent.machine.capacity["memory"].value(),
            accounts_swap: agent.cgroups.accounts_swap(),
            seccomp_profiles: &agent.folders.seccomp_profiles(),
        };
        Ok(cri::CreateContainerRequest {
            pod_sandbox_id: sandbox.id.clone(),
            config: Some(config::container::config(pod, container, parts)?),
            sandbox_config: Some(self.sandbox_config(sandbox.attempt, self.resolver()?.0)?),
        })
    }

    /// A container whose hook fails is stopped, and its restart policy takes it from there.
    async fn post_start(&self, container: Container, id: &str) -> Result<(), Problem> {
        let Some(hook) = container.lifecycle.as_ref().and_then(|it| it.post_start.clone()) else { return Ok(()) };
        let name = container.name.clone();
        let Err(why) = self.target(container, id).run_hook(&hook).await else { return Ok(()) };
        self.warn(&name, "FailedPostStartHook", format!("PostStartHook failed: {why:#}"));
        let by = backoff::after(Timestamp::now(), grace(&self.pod));
        let stopped = self.stop(&name, id, by, true, "FailedPostStartHook".to_owned()).await;
        stopped.map_err(|error| Problem::new("PostStartHookError", error))
    }

    async fn stop(&self, name: &str, id: &str, by: Timestamp, hook: bool, why: String) -> Result<()> {
        let left = || Duration::try_from(by.duration_since(Timestamp::now())).unwrap_or_default();
        if let Some(container) = container_named(&self.pod, name).filter(|_| hook) {
            self.tell(name, "Killing", why);
            let hook = container.lifecycle.as_ref().and_then(|it| it.pre_stop.clone());
            if let Some(hook) = hook.filter(|_| !left().is_zero()) {
                let outcome = timeout(left(), self.target(container, id).run_hook(&hook)).await;
                if let Err(why) = outcome.unwrap_or_else(|_| Err(anyhow!("the grace period ran out"))) {
                    self.warn(name, "FailedPreStopHook", format!("PreStopHook failed: {why:#}"));
                }
            }
        }
        self.agent.runtime.stop_container(id, (left().as_secs_f64().ceil() as u32).max(MIN_GRACE_SECONDS)).await
    }

    /// The files go first, while the container is still there to lead to them.
    async fn remove(&self, name: String, id: &str, attempt: u32) -> Result<()> {
        self.on_disk(move |Self { agent, pod, .. }| {
            let log = agent.folders.container_log(pod, &name, attempt);
            let message = agent.folders.termination_message(pod, &name, attempt);
            [logs::rotated(&log), log, message].iter().try_for_each(|file| folders::remove(file))
        })
        .await?;
        self.agent.runtime.remove_container(id).await
    }

    async fn release(&self) -> Result<()> {
        self.sources.release();
        self.on_disk(|Self { agent, pod, .. }| {
            volume::unmount_all(&agent.folders.pod(pod))?;
            folders::remove(&agent.folders.volumes(pod))?;
            agent.cgroups.remove(&pod.metadata.uid)
        })
        .await?;
        csi::release(&self.agent, &self.pod).await
    }

    async fn erase(&self) -> Result<()> {
        for run in &self.observed.runs {
            self.agent.runtime.remove_container(&run.id).await?;
        }
        for sandbox in &self.observed.sandboxes {
            self.agent.runtime.remove_sandbox(&sandbox.id).await?;
        }
        self.on_disk(|this| this.agent.folders.erase_pod(&this.pod)).await
    }
}

/// On cgroup v2, a limit below what is in use would be met by killing.
fn has_room(limits: Limits, usage: Usage, who: &str) -> Result<()> {
    match limits.memory_bytes.filter(|limit| limit.unsigned_abs() < usage.working_set) {
        Some(limit) => bail!("{who} uses more memory than its new limit of {}", Quantity::from_bytes(limit)),
        None => Ok(()),
    }
}
