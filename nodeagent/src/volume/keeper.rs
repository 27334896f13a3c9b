//! The task that makes one pod's volumes and keeps them current.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keelson_api::Resource;
use keelson_api::core::{EmptyDirVolumeSource, Pod, ProjectedVolumeSource, Volume};
use keelson_client::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::content::Files;
use super::persistent::{Persistent, is_persistent};
use super::token::Tokens;
use super::{atomic, content, host_path, kernel};
use crate::agent::{Agent, blocking};
use crate::config::resources::Limits;
use crate::sources::PodSources;
use crate::usage::Space;

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(30) };
/// The API server may learn that a node runs a pod a moment after the node does, and refuse it a token until then.
const FAILURES_UNREPORTED: u32 = 2;
const SIZE_CHECK: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeState {
    /// Stays true: a volume whose source is deleted keeps its last files.
    pub ready: bool,
    /// Tells of an emptyDir that has outgrown its limit.
    pub overfull: Option<String>,
}

pub struct Keeper {
    pub agent: Arc<Agent>,
    pub pod: watch::Receiver<Arc<Pod>>,
    pub sources: Arc<PodSources>,
    pub state: watch::Sender<VolumeState>,
    pub stop: CancellationToken,
}

impl Keeper {
    /// Once it has returned, nothing is still being written.
    pub async fn run(mut self) {
        let (mut tokens, mut persistent, mut failures) = (Tokens::default(), Persistent::default(), 0);
        loop {
            let pod = self.pod.borrow_and_update().clone();
            let mut complete = true;
            for volume in &pod.spec.volumes {
                let outcome = match is_persistent(volume) {
                    true => persistent.sync(&self.agent, &pod, volume).await,
                    false => self.sync(&pod, volume, &mut tokens).await,
                };
                let Err(error) = outcome else { continue };
                complete = false;
                if failures >= FAILURES_UNREPORTED && !pod.metadata.is_deleting() {
                    let message = format!("Cannot set up volume {:?}: {error:#}", volume.name);
                    self.agent.events.warning(pod.object_reference(), "FailedMount", message);
                }
            }
            failures = if complete { 0 } else { failures + 1 };
            self.state.send_if_modified(|state| complete && !std::mem::replace(&mut state.ready, true));

            let retry = (!complete).then(|| Instant::now() + RETRY.after(failures));
            let size_check = pod.spec.volumes.iter().find_map(disk_limit).map(|_| Instant::now() + SIZE_CHECK);
            let due = retry.or(tokens.next_renewal()).into_iter().chain(size_check).chain(persistent.next_due()).min();
            // What the downward API shows.
            let looks_new = |now: &Arc<Pod>| {
                (&now.metadata.labels, &now.metadata.annotations) != (&pod.metadata.labels, &pod.metadata.annotations)
                    || now.spec != pod.spec
            };
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return,
                () = self.sources.changed() => {}
                true = async { self.pod.wait_for(looks_new).await.is_ok() } => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    async fn sync(&self, pod: &Pod, volume: &Volume, tokens: &mut Tokens) -> Result<()> {
        let folder = self.agent.folders.volumes(pod).join(&volume.name);
        if let Some(host_path) = volume.host_path.clone() {
            blocking(move || host_path::prepare(&host_path)).await
        } else if let Some(projection) = content::projection(volume) {
            let Some(files) = self.stop.run_until_cancelled(self.files(pod, &projection, tokens)).await else {
                return Ok(());
            };
            // Secrets and tokens never reach the disk. The pod cannot write here, so its own limit is no bound.
            let memory = volume.config_map.is_none().then(|| self.node_memory());
            let (files, group) = (files?, content::fs_group(pod));
            blocking(move || kernel::make_folder(&folder, memory, group).and_then(|()| atomic::write(&folder, &files)))
                .await
        } else {
            self.sync_empty_dir(pod, volume, folder).await
        }
    }

    async fn files(&self, pod: &Pod, projection: &ProjectedVolumeSource, tokens: &mut Tokens) -> Result<Files> {
        let sources = content::sources(projection);
        self.sources.prefetch(&sources);
        for asked in projection.sources.iter().flat_map(|it| &it.service_account_token) {
            tokens.renew(&self.agent.client, pod, asked).await?;
        }
        let contents = self.sources.read(sources).await;
        content::files(projection, self.agent.downward(pod, &[]), &contents, |asked| tokens.get(asked))
    }

    async fn sync_empty_dir(&self, pod: &Pod, volume: &Volume, folder: PathBuf) -> Result<()> {
        let in_memory = volume.empty_dir.as_deref().filter(|it| it.medium == "Memory");
        let bounds = |it| size_limit(it).into_iter().chain(Limits::of_pod(pod).memory_bytes);
        let memory = in_memory.map(|it| bounds(it).fold(self.node_memory(), i64::min));
        let (group, path) = (content::fs_group(pod), folder.clone());
        blocking(move || kernel::make_folder(&path, memory, group)).await?;

        let Some(limit) = disk_limit(volume) else { return Ok(()) };
        let used = blocking(move || Ok(Space::of_tree(&folder).bytes)).await?;
        if used > limit.unsigned_abs() {
            let message =
                format!("The emptyDir volume {:?} holds {used} bytes, over its limit of {limit}", volume.name);
            self.state.send_modify(|state| state.overfull = Some(message));
        }
        Ok(())
    }

    fn node_memory(&self) -> i64 {
        self.agent.allocatable["memory"].value()
    }
}

fn size_limit(volume: &EmptyDirVolumeSource) -> Option<i64> {
    volume.size_limit.map(|limit| limit.value()).filter(|bytes| *bytes > 0)
}

fn disk_limit(volume: &Volume) -> Option<i64> {
    size_limit(volume.empty_dir.as_deref().filter(|it| it.medium != "Memory")?)
}
