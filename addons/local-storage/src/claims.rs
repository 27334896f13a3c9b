//! Makes the volumes of the claims that were sent to this node, and starts their expansion.

use anyhow::{Context, Result, anyhow, ensure};
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimCondition};
use keelson_api::storage::StorageClass;
use keelson_api::volume::{PROVISIONED_BY, RESIZE_PENDING, SELECTED_NODE};
use keelson_api::{Message, Quantity, Resource, Time};
use keelson_client::Key;
use keelson_proto_csi as csi;
use keelson_proto_csi::volume_capability::access_mode::Mode;
use keelson_proto_csi::volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume};
use serde_json::json;

use crate::volumes::FINALIZER;
use crate::{DRIVER, Sidecar, TOPOLOGY};

impl Sidecar {
    pub async fn provide(&self, key: &Key) -> Result<()> {
        let Some(claim) = self.claims.get(key).filter(|claim| !claim.metadata.is_deleting()) else { return Ok(()) };
        let class = self.classes.get(&Key::cluster(claim.class())).filter(|class| class.provisioner == DRIVER);
        let volume = self
            .volumes
            .get(&Key::cluster(&claim.spec.volume_name))
            .filter(|it| self.is_ours(it) && it.is_held_for(&claim));
        let (reason, outcome) = match (volume, class) {
            (Some(volume), _) if claim.status.phase == "Bound" => {
                ("VolumeResizeFailed", self.expand(&claim, &volume).await)
            }
            (_, Some(class)) if claim.spec.volume_name.is_empty() => {
                ("ProvisioningFailed", self.make(&claim, &class).await)
            }
            _ => return Ok(()),
        };
        let is_race = |error: &&anyhow::Error| error.downcast_ref().is_some_and(keelson_client::Error::is_conflict);
        if let Some(error) = outcome.as_ref().err().filter(|error| !is_race(error)) {
            self.recorder.warning(claim.object_reference(), reason, format!("{error:#}"));
        }
        outcome
    }

    async fn make(&self, claim: &PersistentVolumeClaim, class: &StorageClass) -> Result<()> {
        let (name, selected) = (format!("pvc-{}", claim.metadata.uid), claim.metadata.annotation(SELECTED_NODE));
        ensure!(
            class.waits_for_consumer() || selected.is_some(),
            "the class needs volumeBindingMode: WaitForFirstConsumer"
        );
        if selected != Some(&self.node) || self.volumes.get(&Key::cluster(&name)).is_some() {
            return Ok(());
        }
        let made = self.driver.clone().create_volume(request(&name, claim, class)?).await.map_err(refusal)?;
        let made = made.into_inner().volume.context("the driver made no volume")?;
        let here = json!({"matchExpressions": [{"key": TOPOLOGY, "operator": "In", "values": [self.node]}]});
        let volume = PersistentVolume::from_value(&json!({
            "metadata": {"name": name, "annotations": {PROVISIONED_BY: DRIVER}, "finalizers": [FINALIZER]},
            "spec": {
                "capacity": {"storage": Quantity::from_bytes(made.capacity_bytes).to_string()},
                "accessModes": claim.spec.access_modes,
                "claimRef": claim.object_reference().to_value(),
                "storageClassName": class.metadata.name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy,
                "mountOptions": class.mount_options,
                "csi": {"driver": DRIVER, "volumeHandle": made.volume_id, "fsType": "ext4"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
            },
        }))?;
        self.volumes.settle(self.client.api().create(&volume).await).await?;
        self.recorder.normal(
            claim.object_reference(),
            "ProvisioningSucceeded",
            format!("Made {name} on {}", self.node),
        );
        Ok(())
    }

    /// First the volume, then the claim, whose condition has the agent grow the file system.
    async fn expand(&self, claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Result<()> {
        if claim.requested() > volume.size() {
            let volume_id = volume.spec.csi.as_ref().map(|it| it.volume_handle.clone()).unwrap_or_default();
            let request = csi::ControllerExpandVolumeRequest {
                volume_id,
                capacity_range: Some(range(claim)),
                ..Default::default()
            };
            let bytes =
                self.driver.clone().controller_expand_volume(request).await.map_err(refusal)?.get_ref().capacity_bytes;
            let mut volume = volume.clone();
            volume.spec.capacity.insert("storage".to_owned(), Quantity::from_bytes(bytes));
            self.volumes.settle(self.client.api().update(&volume).await).await?;
        } else if volume.size() > claim.size() && !claim.awaits_node_resize() {
            let mut claim = claim.clone();
            claim.status.allocated_resources.insert("storage".to_owned(), claim.requested());
            claim.status.allocated_resource_statuses.insert("storage".to_owned(), "NodeResizePending".to_owned());
            claim.status.conditions.push(PersistentVolumeClaimCondition {
                r#type: RESIZE_PENDING.to_owned(),
                status: "True".to_owned(),
                message: "The file system grows once a pod has it mounted".to_owned(),
                last_transition_time: Some(Time::now()),
                ..Default::default()
            });
            self.claims.settle(self.client.api().update_status(&claim).await).await?;
        }
        Ok(())
    }
}

pub fn refusal(status: tonic::Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}

fn range(claim: &PersistentVolumeClaim) -> csi::CapacityRange {
    let limit = claim.spec.resources.limits.get("storage").map_or(0, |limit| limit.value());
    csi::CapacityRange { required_bytes: claim.requested().value(), limit_bytes: limit }
}

fn request(name: &str, claim: &PersistentVolumeClaim, class: &StorageClass) -> Result<csi::CreateVolumeRequest> {
    let spec = &claim.spec;
    ensure!(
        spec.data_source.is_none() && spec.data_source_ref.is_none(),
        "a local volume starts empty: it takes no dataSource"
    );
    ensure!(spec.selector.is_none(), "a claim with a selector gets only a volume that exists");
    ensure!(spec.volume_attributes_class_name.iter().all(String::is_empty), "a local volume has no attributes class");
    let capability = |mode: &String| {
        let mode = if mode.ends_with("Many") { Mode::MultiNodeMultiWriter } else { Mode::SingleNodeWriter };
        let kind = if claim.is_block() {
            AccessType::Block(BlockVolume {})
        } else {
            AccessType::Mount(MountVolume::default())
        };
        csi::VolumeCapability { access_type: Some(kind), access_mode: Some(AccessMode { mode: mode.into() }) }
    };
    Ok(csi::CreateVolumeRequest {
        name: name.to_owned(),
        capacity_range: Some(range(claim)),
        volume_capabilities: spec.access_modes.iter().map(capability).collect(),
        parameters: class.parameters.clone(),
        ..Default::default()
    })
}
