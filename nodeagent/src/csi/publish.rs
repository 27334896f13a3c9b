//! One volume of one pod: attached, staged, published and expanded, and at the end let go.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use keelson_api::core::{
    CSIPersistentVolumeSource, Node, PersistentVolume, Pod, Secret, SecretReference, ServiceAccountTokenProjection,
};
use keelson_api::storage::{CSIDriver, CSIDriverSpec, VolumeAttachment};
use keelson_api::volume::{attachment_name, needs_attaching, sha256};
use keelson_client::{Key, ResultExt};
use keelson_proto_csi as csi;
use keelson_proto_csi::node_service_capability::rpc::Type as Ability;
use keelson_proto_csi::volume_capability::access_mode::Mode;
use keelson_proto_csi::volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume};
use serde_json::{Map, json};
use tokio::time::timeout;

use super::driver::answer;
use super::ledger::Record;
use super::{Driver, WAIT_LIMIT};
use crate::agent::{Agent, blocking};
use crate::volume::{Tokens, fs_group};

type Strings = BTreeMap<String, String>;

pub struct Publication {
    source: CSIPersistentVolumeSource,
    rules: CSIDriverSpec,
    record: Record,
    capability: csi::VolumeCapability,
    is_inline: bool,
    /// Whether the agent is to give the files to the pod's `fsGroup`.
    pub needs_owner: bool,
    pub can_expand: bool,
}

impl Publication {
    /// Without `volume`, the source is in the pod's own spec. The paths are a kubelet's, which drivers are set up for.
    pub async fn plan(
        agent: &Agent,
        pod: &Pod,
        name: &str,
        source: CSIPersistentVolumeSource,
        volume: Option<&PersistentVolume>,
    ) -> Result<Self> {
        let driver = agent.csi.driver(&source.driver).await?;
        let described = agent.client.api::<CSIDriver>().get(&Key::cluster(&source.driver)).await.optional()?;
        let rules = described.as_ref().map(|it| it.spec.clone()).unwrap_or_default();
        let mode = if volume.is_some() { "Persistent" } else { "Ephemeral" };
        let is_served =
            rules.volume_lifecycle_modes.iter().any(|it| it == mode) || described.is_none() && volume.is_some();
        ensure!(is_served, "the CSIDriver {} lacks {mode} in its volumeLifecycleModes", source.driver);

        let (top, uid, is_block) = (&agent.options.csi_dir, &pod.metadata.uid, volume.is_some_and(|it| it.is_block()));
        let target = top.join(match is_block {
            true => format!("plugins/kubernetes.io/csi/volumeDevices/publish/{uid}/{name}/device"),
            false => format!("pods/{uid}/volumes/kubernetes.io~csi/{name}/mount"),
        });
        let staging =
            format!("plugins/kubernetes.io/csi/{}/{}/globalmount", source.driver, sha256(&[&source.volume_handle]));
        let is_staged = volume.is_some() && driver.can(Ability::StageUnstageVolume);
        let record = Record {
            driver: source.driver.clone(),
            handle: source.volume_handle.clone(),
            target: target.display().to_string(),
            staging: if is_staged { top.join(staging).display().to_string() } else { String::new() },
            attached_as: (volume.is_some() && needs_attaching(described.as_ref())).then(|| source.unique_name()),
        };
        let sets_group = driver.can(Ability::VolumeMountGroup);
        let mount = MountVolume {
            fs_type: source.fs_type.clone(),
            mount_flags: volume.map(|it| it.spec.mount_options.clone()).unwrap_or_default(),
            volume_mount_group: fs_group(pod).filter(|_| sets_group).map(|it| it.to_string()).unwrap_or_default(),
        };
        let mode =
            access_mode(volume.map_or(&[], |it| &it.spec.access_modes), driver.can(Ability::SingleNodeMultiWriter));
        let capability = csi::VolumeCapability {
            access_type: Some(if is_block { AccessType::Block(BlockVolume {}) } else { AccessType::Mount(mount) }),
            access_mode: Some(AccessMode { mode: mode.into() }),
        };
        let is_owned = match rules.fs_group_policy.as_deref() {
            Some("File") => true,
            Some("None") => false,
            _ => !source.fs_type.is_empty() && !matches!(mode, Mode::MultiNodeMultiWriter | Mode::MultiNodeReaderOnly),
        };
        let (needs_owner, can_expand) =
            (is_owned && !sets_group && !is_block && !source.read_only, driver.can(Ability::ExpandVolume));
        Ok(Self { source, rules, record, capability, is_inline: volume.is_none(), needs_owner, can_expand })
    }

    pub fn target(&self) -> &Path {
        self.record.target.as_ref()
    }

    pub fn must_repeat(&self) -> bool {
        self.rules.requires_republish == Some(true)
    }

    pub async fn publish(&self, agent: &Arc<Agent>, pod: &Pod, name: &str, tokens: &mut Tokens) -> Result<()> {
        let (Self { source, record, .. }, driver) = (self, agent.csi.driver(&self.source.driver).await?);
        let _turn = agent.csi.turn(&record.handle).await;
        let (shared, uid, name, noted) = (agent.clone(), pod.metadata.uid.clone(), name.to_owned(), record.clone());
        blocking(move || {
            shared.csi.ledger.write(&shared.folders, &uid, &name, &noted)?;
            let folders = [Path::new(&noted.target).parent().unwrap_or("".as_ref()), noted.staging.as_ref()];
            Ok(folders.into_iter().try_for_each(fs::create_dir_all)?)
        })
        .await?;
        let publish_context = self.attachment(agent).await?;
        if !record.staging.is_empty() {
            let request = csi::NodeStageVolumeRequest {
                volume_id: record.handle.clone(),
                publish_context: publish_context.clone(),
                staging_target_path: record.staging.clone(),
                volume_capability: Some(self.capability.clone()),
                secrets: secrets(agent, &source.node_stage_secret_ref).await?,
                volume_context: source.volume_attributes.clone(),
            };
            answer("NodeStageVolume", driver.node().node_stage_volume(request).await)?;
        }
        let request = csi::NodePublishVolumeRequest {
            volume_id: record.handle.clone(),
            publish_context,
            staging_target_path: record.staging.clone(),
            target_path: record.target.clone(),
            volume_capability: Some(self.capability.clone()),
            readonly: source.read_only,
            secrets: secrets(agent, &source.node_publish_secret_ref).await?,
            volume_context: self.context(agent, pod, tokens).await?,
        };
        answer("NodePublishVolume", driver.node().node_publish_volume(request).await).map(drop)
    }

    pub async fn expand(&self, agent: &Agent, bytes: i64) -> Result<()> {
        let (record, driver) = (&self.record, agent.csi.driver(&self.source.driver).await?);
        let _turn = agent.csi.turn(&record.handle).await;
        let request = csi::NodeExpandVolumeRequest {
            volume_id: record.handle.clone(),
            volume_path: record.target.clone(),
            capacity_range: Some(csi::CapacityRange { required_bytes: bytes, limit_bytes: 0 }),
            staging_target_path: record.staging.clone(),
            volume_capability: Some(self.capability.clone()),
            secrets: secrets(agent, &self.source.node_expand_secret_ref).await?,
        };
        answer("NodeExpandVolume", driver.node().node_expand_volume(request).await).map(drop)
    }

    /// A Node that lists the volume both as used and as attached will keep it until we let go.
    async fn attachment(&self, agent: &Agent) -> Result<Strings> {
        let Some(name) = &self.record.attached_as else { return Ok(Strings::new()) };
        let is_ours = |node: Option<&Node>| {
            node.is_some_and(|Node { status, .. }| {
                status.volumes_in_use.contains(name) && status.volumes_attached.iter().any(|it| it.name == *name)
            })
        };
        timeout(WAIT_LIMIT, agent.nodes.until(&agent.node_key(), is_ours))
            .await
            .ok()
            .context("it is not attached yet")?;
        let key = Key::cluster(&attachment_name(name, &agent.options.node_name));
        Ok(agent.client.api::<VolumeAttachment>().get(&key).await?.status.attachment_metadata)
    }

    async fn context(&self, agent: &Agent, pod: &Pod, tokens: &mut Tokens) -> Result<Strings> {
        let (mut context, mut issued) = (self.source.volume_attributes.clone(), Map::new());
        let mut tell = |key: &str, value: &str| context.insert(format!("csi.storage.k8s.io/{key}"), value.to_owned());
        if self.rules.pod_info_on_mount == Some(true) {
            tell("pod.name", &pod.metadata.name);
            tell("pod.namespace", &pod.metadata.namespace);
            tell("pod.uid", &pod.metadata.uid);
            tell("serviceAccount.name", &pod.spec.service_account_name);
            tell("ephemeral", &self.is_inline.to_string());
        }
        for request in &self.rules.token_requests {
            let (audience, expiration_seconds) = (request.audience.clone(), request.expiration_seconds);
            let asked = ServiceAccountTokenProjection { audience, expiration_seconds, path: String::new() };
            let status = tokens.renew(&agent.client, pod, &asked).await?;
            let expiry = status.expiration_timestamp.unwrap_or_default().to_string();
            issued.insert(asked.audience, json!({"token": status.token, "expirationTimestamp": expiry}));
        }
        if !issued.is_empty() {
            tell("serviceAccount.tokens", &json!(issued).to_string());
        }
        Ok(context)
    }
}

/// The first of a volume's modes counts.
fn access_mode(modes: &[String], tells_writers_apart: bool) -> Mode {
    match modes.first().map(String::as_str) {
        Some("ReadOnlyMany") => Mode::MultiNodeReaderOnly,
        Some("ReadWriteMany") => Mode::MultiNodeMultiWriter,
        _ if !tells_writers_apart => Mode::SingleNodeWriter,
        Some("ReadWriteOncePod") => Mode::SingleNodeSingleWriter,
        _ => Mode::SingleNodeMultiWriter,
    }
}

async fn secrets(agent: &Agent, named: &Option<Box<SecretReference>>) -> Result<Strings> {
    let Some(key) = named.as_ref().map(|it| Key::new(&it.namespace, &it.name)) else { return Ok(Strings::new()) };
    let secret = agent.client.api::<Secret>().get(&key).await.with_context(|| format!("read the Secret {key}"))?;
    Ok(secret.data.into_iter().map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())).collect())
}

/// Has the drivers let go of all that they hold for the pod.
pub async fn release(agent: &Arc<Agent>, pod: &Pod) -> Result<()> {
    for (file, record) in agent.csi.ledger.of_pod(&agent.folders, &pod.metadata.uid) {
        let driver = agent.csi.driver(&record.driver).await?;
        let _turn = agent.csi.turn(&record.handle).await;
        let_go(agent, &driver, &record).await?;
        let shared = agent.clone();
        blocking(move || shared.csi.ledger.strike(&file)).await?;
    }
    Ok(())
}

async fn let_go(agent: &Agent, driver: &Driver, record: &Record) -> Result<()> {
    let Record { handle, target, staging, .. } = record.clone();
    let request = csi::NodeUnpublishVolumeRequest { volume_id: handle.clone(), target_path: target.clone() };
    answer("NodeUnpublishVolume", driver.node().node_unpublish_volume(request).await)?;
    remove_empty(&target, &agent.options.csi_dir);
    if !staging.is_empty() && !agent.csi.ledger.shares_staging(record) {
        let request = csi::NodeUnstageVolumeRequest { volume_id: handle, staging_target_path: staging.clone() };
        answer("NodeUnstageVolume", driver.node().node_unstage_volume(request).await)?;
        remove_empty(&staging, &agent.options.csi_dir.join("plugins/kubernetes.io/csi"));
    }
    Ok(())
}

/// Goes upwards, and spares what is directly in `top`. Only empty folders go, so a driver's fault costs no data.
fn remove_empty(path: &str, top: &Path) {
    let below = Path::new(path).ancestors().take_while(|it| it.starts_with(top) && it.parent() != Some(top));
    below.for_each(|folder| _ = fs::remove_dir(folder));
}
