//! The volumes whose data is not the pod's: claims, and what a CSI driver provides inline.
//!
//! Each stands in the pod's folder as a link, so that erasing the pod cannot reach the data.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_api::Resource;
use keelson_api::core::{
    CSIPersistentVolumeSource, CSIVolumeSource, PersistentVolume, PersistentVolumeClaim, Pod, SecretReference, Volume,
};
use keelson_api::volume::{RESIZE_PENDING, sha256};
use keelson_client::Key;
use tokio::time::Instant;

use super::{Tokens, host_path, ownership};
use crate::agent::{Agent, blocking};
use crate::csi::Publication;

/// A node may not watch claims, so it asks this often whether one has grown.
const GROWTH_CHECK: Duration = Duration::from_secs(10);
const REPUBLISH: Duration = Duration::from_secs(60);

pub fn is_persistent(volume: &Volume) -> bool {
    volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some() || volume.csi.is_some()
}

/// One pod's, by the volume's name, once they are set up.
#[derive(Default)]
pub struct Persistent(HashMap<String, Option<Upkeep>>);

struct Upkeep {
    publication: Publication,
    tokens: Tokens,
    republish_at: Option<Instant>,
    check_at: Option<Instant>,
}

impl Persistent {
    pub fn next_due(&self) -> Option<Instant> {
        self.0.values().flatten().flat_map(|it| [it.republish_at, it.check_at]).flatten().min()
    }

    /// Only a failure to set the volume up holds the pod back.
    pub async fn sync(&mut self, agent: &Arc<Agent>, pod: &Pod, volume: &Volume) -> Result<()> {
        if !self.0.contains_key(&volume.name) {
            self.0.insert(volume.name.clone(), set_up(agent, pod, volume).await?);
        }
        let Some(Some(upkeep)) = self.0.get_mut(&volume.name) else { return Ok(()) };
        let is_due = |at: &mut Option<Instant>, period| {
            at.as_mut().filter(|at| **at <= Instant::now()).map(|at| *at = Instant::now() + period).is_some()
        };
        let warn = |reason, error: anyhow::Error| {
            agent.events.warning(pod.object_reference(), reason, format!("The volume {:?}: {error:#}", volume.name));
        };
        if is_due(&mut upkeep.republish_at, REPUBLISH) {
            let outcome = upkeep.publication.publish(agent, pod, &volume.name, &mut upkeep.tokens).await;
            outcome.unwrap_or_else(|error| warn("FailedMount", error));
        }
        // While the API server is away there is nothing to tell.
        if is_due(&mut upkeep.check_at, GROWTH_CHECK)
            && let Ok(claim) = claim(agent, pod, volume).await
            && claim.awaits_node_resize()
        {
            grow(agent, claim, &upkeep.publication).await.unwrap_or_else(|error| warn("FileSystemResizeFailed", error));
        }
        Ok(())
    }
}

async fn claim(agent: &Agent, pod: &Pod, volume: &Volume) -> Result<PersistentVolumeClaim> {
    let key = Key::new(&pod.metadata.namespace, &pod.claim_name(volume).unwrap_or_default());
    let claim = agent.client.api::<PersistentVolumeClaim>().get(&key).await?;
    ensure!(volume.ephemeral.is_none() || claim.is_made_for(pod), "the claim {} was not made for this pod", key.name);
    ensure!(claim.status.phase == "Bound", "the claim {} is not bound", key.name);
    Ok(claim)
}

async fn bound_volume(agent: &Agent, claim: &PersistentVolumeClaim) -> Result<PersistentVolume> {
    let bound = agent.client.api::<PersistentVolume>().get(&Key::cluster(&claim.spec.volume_name)).await?;
    ensure!(bound.is_held_for(claim), "{} belongs to another claim", bound.metadata.name);
    Ok(bound)
}

async fn set_up(agent: &Arc<Agent>, pod: &Pod, volume: &Volume) -> Result<Option<Upkeep>> {
    let is_read_only = volume.persistent_volume_claim.as_ref().is_some_and(|it| it.read_only);
    let (mut source, bound) = match &volume.csi {
        Some(source) => (inline(pod, &volume.name, source), None),
        None => {
            let bound = bound_volume(agent, &claim(agent, pod, volume).await?).await?;
            check_use(agent, pod, &volume.name, &bound)?;
            let Some(source) = bound.spec.csi.as_deref().cloned() else {
                let needs_owner = bound.spec.local.is_some() && !bound.is_block() && !is_read_only;
                return link(agent, pod, volume, blocking(move || on_node(&bound)).await?, needs_owner)
                    .await
                    .map(|()| None);
            };
            (source, Some(bound))
        }
    };
    source.read_only |= is_read_only;
    let (publication, mut tokens) =
        (Publication::plan(agent, pod, &volume.name, source, bound.as_ref()).await?, Tokens::default());
    publication.publish(agent, pod, &volume.name, &mut tokens).await?;
    link(agent, pod, volume, publication.target().to_owned(), publication.needs_owner).await?;
    let republish_at = publication.must_repeat().then(|| Instant::now() + REPUBLISH);
    let check_at = (publication.can_expand && bound.is_some() && !is_read_only).then(Instant::now);
    Ok(Some(Upkeep { publication, tokens, republish_at, check_at }))
}

fn inline(pod: &Pod, name: &str, source: &CSIVolumeSource) -> CSIPersistentVolumeSource {
    let secret =
        |name: &String| Box::new(SecretReference { name: name.clone(), namespace: pod.metadata.namespace.clone() });
    CSIPersistentVolumeSource {
        driver: source.driver.clone(),
        volume_handle: format!("csi-{}", sha256(&[&pod.metadata.uid, name])),
        read_only: source.read_only == Some(true),
        fs_type: source.fs_type.clone().unwrap_or_default(),
        volume_attributes: source.volume_attributes.clone(),
        node_publish_secret_ref: source.node_publish_secret_ref.as_ref().map(|it| secret(&it.name)),
        ..CSIPersistentVolumeSource::default()
    }
}

/// A pod that names its node has passed no scheduler.
fn check_use(agent: &Agent, pod: &Pod, name: &str, bound: &PersistentVolume) -> Result<()> {
    let (node, volume) = (agent.node().context("the Node is gone")?, &bound.metadata.name);
    ensure!(bound.is_reachable_from(&node.metadata.name, &node.metadata.labels), "{volume} is not for this node");
    let is_mounted = pod.spec.all_containers().flat_map(|it| &it.volume_mounts).any(|it| it.name == name);
    let is_mapped = pod.spec.all_containers().flat_map(|it| &it.volume_devices).any(|it| it.name == name);
    ensure!(!(is_mounted && bound.is_block()), "{volume} is a block device, and belongs in volumeDevices");
    ensure!(!is_mapped || bound.is_block(), "{volume} is a file system, and belongs in volumeMounts");
    Ok(())
}

/// The path of a volume that needs no driver.
fn on_node(bound @ PersistentVolume { spec, .. }: &PersistentVolume) -> Result<PathBuf> {
    ensure!(spec.mount_options.is_empty(), "mountOptions need a CSI driver");
    match (&spec.host_path, &spec.local) {
        (Some(source), _) => host_path::prepare(source).map(|()| source.path.clone().into()),
        (_, Some(source)) => {
            let (path, wanted) = (&source.path, if bound.is_block() { "block device" } else { "directory" });
            let found = fs::metadata(path).with_context(|| format!("the local path {path}"))?.file_type();
            ensure!(
                if bound.is_block() { found.is_block_device() } else { found.is_dir() },
                "{path} is not a {wanted}"
            );
            Ok(path.into())
        }
        _ => bail!("this node mounts local, hostPath and csi volumes; {} needs a CSI driver", bound.metadata.name),
    }
}

/// The link comes last, so an agent that finds one knows that the files have been given to the pod.
async fn link(agent: &Agent, pod: &Pod, volume: &Volume, to: PathBuf, needs_owner: bool) -> Result<()> {
    let (folder, context) = (agent.folders.volumes(pod), pod.spec.security_context.clone().filter(|_| needs_owner));
    let link = folder.join(&volume.name);
    blocking(move || {
        if !link.is_symlink() {
            context.iter().try_for_each(|context| ownership::give(&to, context))?;
            fs::create_dir_all(folder).and_then(|()| symlink(to, link))?;
        }
        Ok(())
    })
    .await
}

async fn grow(agent: &Agent, mut claim: PersistentVolumeClaim, publication: &Publication) -> Result<()> {
    let size = bound_volume(agent, &claim).await?.size();
    publication.expand(agent, size.value()).await?;
    claim.status.capacity.insert("storage".to_owned(), size);
    claim.status.allocated_resource_statuses.remove("storage");
    claim.status.conditions.retain(|it| ![RESIZE_PENDING, "Resizing", "NodeResizeError"].contains(&it.r#type.as_str()));
    match agent.client.api().update_status(&claim).await {
        // Another pod of the claim was quicker.
        Err(error) if error.is_conflict() => return Ok(()),
        outcome => outcome?,
    };
    agent.events.normal(claim.object_reference(), "FileSystemResizeSuccessful", format!("The volume now holds {size}"));
    Ok(())
}
