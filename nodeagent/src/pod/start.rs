//! The two actions that make something: starting a sandbox, and starting a container in it.

use std::fs;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelson_api::Resource;
use keelson_api::core::Container;
use keelson_api::node::RuntimeClass;
use keelson_client::Key;
use keelson_proto_cri as cri;

use super::execute::Executor;
use super::situation::{Problem, container_named, grace};
use super::unsupported::{self, Treatment};
use super::{backoff, image};
use crate::config::container::Parts;
use crate::config::resources::Limits;
use crate::config::sandbox::Surroundings;
use crate::config::{self, dns, env};
use crate::network::policy;
use crate::sources::Source;
use crate::static_pods::is_static;
use crate::{folders, volume};

impl Executor {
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

    pub async fn start_sandbox(&self, attempt: u32, limits: Limits) -> Result<()> {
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

    pub async fn start(&self, name: &str, attempt: u32, streak: u32) -> Result<(), Problem> {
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
}
