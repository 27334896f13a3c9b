//! The container runtime, over CRI.

pub mod changes;
pub mod keys;
mod observed;
mod profile;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use keelson_proto_cri as cri;
use keelson_proto_cri::containerd::DeleteTaskRequest;
use keelson_proto_cri::containerd::tasks_client::TasksClient;
use keelson_proto_cri::image_service_client::ImageServiceClient;
use keelson_proto_cri::runtime_service_client::RuntimeServiceClient;
pub use observed::{Observed, Run, Sandbox, State};
pub use profile::{Abilities, Profile};
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::timeout;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

/// How long a call may take, beyond any time that it is asked to wait.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long an agent that is told to stop waits for the starts under way.
const LAST_STARTS_LIMIT: Duration = Duration::from_secs(5);
/// Enough for the output of an exec, which containerd cuts at 16 MiB.
const MAX_ANSWER_BYTES: usize = 17 << 20;

#[derive(Clone)]
pub struct Runtime {
    channel: Channel,
    /// Shared by the starts that are under way.
    starts: Arc<RwLock<()>>,
}

/// Keeps only the runtime's own words of an error: users read them.
pub fn explain(status: &Status) -> String {
    match status.code() {
        Code::Unavailable => format!("the container runtime is unavailable: {}", status.message()),
        _ => status.message().to_owned(),
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    match timeout(limit, call).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(anyhow!(explain(&status))),
        Err(_) => Err(anyhow!("the container runtime did not answer within {} s", limit.as_secs())),
    }
}

async fn ask<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    within(PATIENCE, call).await
}

impl Runtime {
    /// Connects at the first call, and again whenever the connection is lost.
    pub fn new(endpoint: &str) -> Result<Self> {
        let path = endpoint.strip_prefix("unix://").unwrap_or(endpoint);
        ensure!(path.starts_with('/'), "the runtime's endpoint {endpoint:?} is not of the form unix:///PATH");
        let channel = Endpoint::from_shared(format!("unix://{path}"))?.connect_lazy();
        Ok(Self { channel, starts: Arc::default() })
    }

    /// Lets the starts under way end, and holds back new ones. containerd aborts a start whose caller hangs up, and
    /// does not always clean up after it.
    pub async fn finish_starts(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        timeout(LAST_STARTS_LIMIT, self.starts.write()).await.ok()
    }

    fn pods(&self) -> RuntimeServiceClient<Channel> {
        RuntimeServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES)
    }

    fn images(&self) -> ImageServiceClient<Channel> {
        ImageServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES)
    }

    pub async fn version(&self) -> Result<cri::VersionResponse> {
        ask(self.pods().version(cri::VersionRequest::default())).await
    }

    pub async fn conditions(&self, limit: Duration) -> Result<Vec<cri::RuntimeCondition>> {
        let response = within(limit, self.pods().status(cri::StatusRequest::default())).await?;
        Ok(response.status.unwrap_or_default().conditions)
    }

    async fn list(&self, labels: BTreeMap<String, String>) -> Result<(Vec<cri::PodSandbox>, Vec<cri::Container>)> {
        let filter = Some(cri::PodSandboxFilter { label_selector: labels.clone(), ..Default::default() });
        let sandboxes = ask(self.pods().list_pod_sandbox(cri::ListPodSandboxRequest { filter })).await?;
        let filter = Some(cri::ContainerFilter { label_selector: labels, ..Default::default() });
        let containers = ask(self.pods().list_containers(cri::ListContainersRequest { filter })).await?;
        Ok((sandboxes.items, containers.containers))
    }

    /// Asks for details only of what has changed since `before`.
    pub async fn observe(&self, uid: &str, before: &Observed) -> Result<Observed> {
        let (sandboxes, containers) = self.list([(keys::POD_UID.to_owned(), uid.to_owned())].into()).await?;
        let mut observed = Observed::default();
        for listed in sandboxes {
            let ready = listed.state() == cri::PodSandboxState::SandboxReady;
            observed.sandboxes.push(match before.sandboxes.iter().find(|known| known.id == listed.id) {
                Some(known) if known.ready || !ready => Sandbox { ready, ..known.clone() },
                _ => Sandbox {
                    addresses: if ready { self.addresses(&listed.id).await? } else { Vec::new() },
                    attempt: listed.metadata.unwrap_or_default().attempt,
                    id: listed.id,
                    handler: listed.runtime_handler,
                    ready,
                    released: false,
                },
            });
        }
        for listed in containers {
            let known = before.runs.iter().find(|known| known.id == listed.id && known.state == listed.state().into());
            observed.runs.push(match known {
                Some(known) => known.clone(),
                None => Run::new(listed.pod_sandbox_id, self.container_status(&listed.id).await?),
            });
        }
        observed.sandboxes.sort_by_key(|sandbox| Reverse(sandbox.attempt));
        observed.runs.sort_by_key(|run| Reverse((run.attempt, run.created)));
        Ok(observed)
    }

    async fn addresses(&self, sandbox: &str) -> Result<Vec<String>> {
        let request = cri::PodSandboxStatusRequest { pod_sandbox_id: sandbox.to_owned(), verbose: false };
        let status = ask(self.pods().pod_sandbox_status(request)).await?.status;
        let network = status.and_then(|status| status.network).unwrap_or_default();
        let others = network.additional_ips.into_iter().map(|other| other.ip);
        Ok(std::iter::once(network.ip).chain(others).filter(|address| !address.is_empty()).collect())
    }

    pub async fn container_status(&self, id: &str) -> Result<cri::ContainerStatus> {
        let request = cri::ContainerStatusRequest { container_id: id.to_owned(), verbose: false };
        ask(self.pods().container_status(request)).await?.status.context("the runtime sent no status")
    }

    pub async fn run_sandbox(&self, config: cri::PodSandboxConfig, runtime_handler: String) -> Result<()> {
        let _starting = self.starts.read().await;
        let request = cri::RunPodSandboxRequest { config: Some(config), runtime_handler };
        ask(self.pods().run_pod_sandbox(request)).await.map(drop)
    }

    pub async fn stop_sandbox(&self, id: &str) -> Result<()> {
        ask(self.pods().stop_pod_sandbox(cri::StopPodSandboxRequest { pod_sandbox_id: id.to_owned() })).await.map(drop)
    }

    pub async fn remove_sandbox(&self, id: &str) -> Result<()> {
        let request = cri::RemovePodSandboxRequest { pod_sandbox_id: id.to_owned() };
        ask(self.pods().remove_pod_sandbox(request)).await.map(drop)
    }

    /// Every sandbox, with its containers and its network.
    pub async fn remove_all(&self) -> Result<()> {
        for sandbox in self.list(BTreeMap::new()).await?.0 {
            self.stop_sandbox(&sandbox.id).await?;
            self.remove_sandbox(&sandbox.id).await?;
        }
        Ok(())
    }

    pub async fn create_container(&self, request: cri::CreateContainerRequest) -> Result<String> {
        Ok(ask(self.pods().create_container(request)).await?.container_id)
    }

    pub async fn start_container(&self, id: &str) -> Result<()> {
        let _starting = self.starts.read().await;
        ask(self.pods().start_container(cri::StartContainerRequest { container_id: id.to_owned() })).await.map(drop)
    }

    pub async fn resize_container(&self, id: &str, linux: cri::LinuxContainerResources) -> Result<()> {
        let request = cri::UpdateContainerResourcesRequest {
            container_id: id.to_owned(),
            linux: Some(linux),
            ..Default::default()
        };
        ask(self.pods().update_container_resources(request)).await.map(drop)
    }

    /// Of one container, or of all.
    pub async fn container_stats(&self, id: Option<&str>) -> Result<Vec<cri::ContainerStats>> {
        let filter = id.map(|id| cri::ContainerStatsFilter { id: id.to_owned(), ..Default::default() });
        Ok(ask(self.pods().list_container_stats(cri::ListContainerStatsRequest { filter })).await?.stats)
    }

    pub async fn stop_container(&self, id: &str, grace_seconds: u32) -> Result<()> {
        let request = cri::StopContainerRequest { container_id: id.to_owned(), timeout: grace_seconds.into() };
        let limit = PATIENCE + Duration::from_secs(grace_seconds.into());
        within(limit, self.pods().stop_container(request)).await.map(drop)
    }

    pub async fn remove_container(&self, id: &str) -> Result<()> {
        let request = cri::RemoveContainerRequest { container_id: id.to_owned() };
        let remove = async || ask(self.pods().remove_container(request.clone())).await.map(drop);
        match remove().await {
            Err(_) if self.delete_task(id).await.is_ok() => remove().await,
            outcome => outcome,
        }
    }

    /// After an aborted start containerd may hold a task that its CRI knows nothing of, and that blocks removal.
    async fn delete_task(&self, id: &str) -> Result<()> {
        let mut request = Request::new(DeleteTaskRequest { container_id: id.to_owned() });
        request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
        ask(TasksClient::new(self.channel.clone()).delete(request)).await.map(drop)
    }

    pub async fn reopen_log(&self, id: &str) -> Result<()> {
        let request = cri::ReopenContainerLogRequest { container_id: id.to_owned() };
        ask(self.pods().reopen_container_log(request)).await.map(drop)
    }

    /// Runs a command to its end. The status tells a command that took too long from a runtime that is away.
    pub async fn exec(&self, id: &str, command: Vec<String>, seconds: i64) -> Result<cri::ExecSyncResponse, Status> {
        let request = cri::ExecSyncRequest { container_id: id.to_owned(), cmd: command, timeout: seconds };
        self.pods().exec_sync(request).await.map(Response::into_inner)
    }

    pub async fn exec_url(&self, request: cri::ExecRequest) -> Result<String> {
        Ok(ask(self.pods().exec(request)).await?.url)
    }

    pub async fn attach_url(&self, request: cri::AttachRequest) -> Result<String> {
        Ok(ask(self.pods().attach(request)).await?.url)
    }

    pub async fn port_forward_url(&self, request: cri::PortForwardRequest) -> Result<String> {
        Ok(ask(self.pods().port_forward(request)).await?.url)
    }

    pub async fn image(&self, name: &str) -> Result<Option<cri::Image>> {
        let request = cri::ImageStatusRequest { image: Some(image_spec(name)), verbose: false };
        Ok(ask(self.images().image_status(request)).await?.image)
    }

    pub async fn list_images(&self) -> Result<Vec<cri::Image>> {
        Ok(ask(self.images().list_images(cri::ListImagesRequest::default())).await?.images)
    }

    /// Ids and digests.
    pub async fn images_of_containers(&self) -> Result<HashSet<String>> {
        Ok(self.list(BTreeMap::new()).await?.1.into_iter().flat_map(|it| [it.image_ref, it.image_id]).collect())
    }

    pub async fn remove_image(&self, id: &str) -> Result<()> {
        ask(self.images().remove_image(cri::RemoveImageRequest { image: Some(image_spec(id)) })).await.map(drop)
    }

    pub async fn pull(&self, name: &str, auth: Option<cri::AuthConfig>, limit: Duration) -> Result<()> {
        let request = cri::PullImageRequest { image: Some(image_spec(name)), auth, sandbox_config: None };
        within(limit, self.images().pull_image(request)).await.map(drop)
    }
}

fn image_spec(name: &str) -> cri::ImageSpec {
    cri::ImageSpec { image: name.to_owned(), ..Default::default() }
}
