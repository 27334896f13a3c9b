//! Which volume suits a claim, and the names by which the programs that handle volumes understand one another.

use std::collections::BTreeMap;

use crate::core::{CSIPersistentVolumeSource, ObjectReference, PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use crate::placement::NodeTerm;
use crate::storage::{CSIDriver, StorageClass};
use crate::{Quantity, Resource, Selector};

/// On a claim: the node that the scheduler wants its volume made for.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim: who is to make its volume.
pub const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// On a volume: who made it, and so is to delete it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// On either: no user chose its partner.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a StatefulSet: the sizes in its claim templates may be raised.
pub const GROW_CLAIMS: &str = "keelson.dev/grow-claims";
/// A claim's condition while only its node's part of an expansion is left.
pub const RESIZE_PENDING: &str = "FileSystemResizePending";
const CSI_PREFIX: &str = "kubernetes.io/csi/";
const OLD_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

impl Pod {
    pub fn claim_name(&self, volume: &Volume) -> Option<String> {
        let own = volume.ephemeral.as_ref().map(|_| format!("{}-{}", self.metadata.name, volume.name));
        own.or_else(|| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()))
    }

    pub fn claim_names(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| self.claim_name(volume))
    }
}

impl PersistentVolumeClaim {
    pub fn class(&self) -> &str {
        self.metadata.annotation(OLD_CLASS).or(self.spec.storage_class_name.as_deref()).unwrap_or_default()
    }

    /// Whether it leaves its class to the cluster.
    pub fn lacks_class(&self) -> bool {
        self.spec.storage_class_name.is_none() && self.metadata.annotation(OLD_CLASS).is_none()
    }

    pub fn requested(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    /// What its pods can use now.
    pub fn size(&self) -> Quantity {
        self.status.capacity.get("storage").copied().unwrap_or_default()
    }

    pub fn is_block(&self) -> bool {
        self.spec.volume_mode.as_deref() == Some("Block")
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.contains_key(BIND_COMPLETED)
    }

    pub fn awaits_node_resize(&self) -> bool {
        self.status.conditions.iter().any(|it| it.r#type == RESIZE_PENDING && it.status == "True")
    }

    /// An ephemeral volume must not be given a stranger's claim that happens to have its name.
    pub fn is_made_for(&self, pod: &Pod) -> bool {
        self.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
    }
}

impl PersistentVolume {
    pub fn class(&self) -> &str {
        self.metadata.annotation(OLD_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }

    pub fn is_block(&self) -> bool {
        self.spec.volume_mode.as_deref() == Some("Block")
    }

    pub fn has_mode(&self, mode: &str) -> bool {
        self.spec.access_modes.iter().any(|it| it == mode)
    }

    pub fn is_free(&self) -> bool {
        self.spec.claim_ref.is_none() && self.status.phase == "Available" && !self.metadata.is_deleting()
    }

    /// A reference without a UID is a user's, and holds the volume for whichever claim has that name.
    pub fn is_held_for(&self, PersistentVolumeClaim { metadata, .. }: &PersistentVolumeClaim) -> bool {
        self.spec.claim_ref.as_deref().is_some_and(|ObjectReference { namespace, name, uid, .. }| {
            (namespace, name) == (&metadata.namespace, &metadata.name) && (uid.is_empty() || *uid == metadata.uid)
        })
    }

    pub fn hold_for(&mut self, claim: &PersistentVolumeClaim) {
        if self.spec.claim_ref.is_none() {
            self.metadata.annotations.insert(BOUND_BY_CONTROLLER.to_owned(), "yes".to_owned());
        }
        self.spec.claim_ref = Some(Box::new(claim.object_reference()));
    }

    pub fn is_reachable_from(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        self.spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()).is_none_or(|any| {
            any.node_selector_terms.iter().filter_map(NodeTerm::new).any(|term| term.matches(node, labels))
        })
    }

    /// Why it cannot serve the claim. A volume that a user holds for the claim may be of any class.
    pub fn mismatch(&self, claim: &PersistentVolumeClaim) -> Option<&'static str> {
        let [ours, theirs] = [&self.spec.volume_attributes_class_name, &claim.spec.volume_attributes_class_name]
            .map(|name| name.as_deref().unwrap_or_default());
        let faults = [
            (self.metadata.is_deleting(), "it is being deleted"),
            (self.size() < claim.requested(), "it is too small"),
            (self.class() != claim.class() && !self.is_held_for(claim), "its storageClassName differs"),
            (ours != theirs, "its volumeAttributesClassName differs"),
            (self.is_block() != claim.is_block(), "its volumeMode differs"),
            (!claim.spec.access_modes.iter().all(|mode| self.has_mode(mode)), "it lacks an access mode"),
        ];
        faults.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }
}

/// The volume that is held for the claim, or else the free one that wastes the fewest access modes and the least room.
pub fn best_for<'a>(
    claim: &PersistentVolumeClaim,
    volumes: impl IntoIterator<Item = &'a PersistentVolume>,
) -> Option<&'a PersistentVolume> {
    let selector = claim.spec.selector.as_deref().map_or(Ok(Selector::default()), Selector::try_from).ok()?;
    let is_on_offer =
        |it: &PersistentVolume| it.is_held_for(claim) || it.is_free() && selector.matches(&it.metadata.labels);
    let suited = volumes.into_iter().filter(|volume| is_on_offer(volume) && volume.mismatch(claim).is_none());
    suited.min_by_key(|it| (!it.is_held_for(claim), it.spec.access_modes.len(), it.size(), &it.metadata.name))
}

impl StorageClass {
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
    }

    /// The provisioners that were once built in have all moved to CSI drivers.
    pub fn provisions(&self) -> bool {
        !self.provisioner.starts_with("kubernetes.io/")
    }

    pub fn is_default(&self) -> bool {
        let marked = |stage| self.metadata.annotation(&format!("storageclass.{stage}kubernetes.io/is-default-class"));
        ["", "beta."].into_iter().any(|stage| marked(stage) == Some("true"))
    }
}

/// A driver without a CSIDriver has to be attached.
pub fn needs_attaching(driver: Option<&CSIDriver>) -> bool {
    driver.is_none_or(|driver| driver.spec.attach_required != Some(false))
}

pub fn sha256(parts: &[&str]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, parts.concat().as_bytes()))
}

impl CSIPersistentVolumeSource {
    /// As a Node's `volumesInUse` and `volumesAttached` have it.
    pub fn unique_name(&self) -> String {
        format!("{CSI_PREFIX}{}^{}", self.driver, self.volume_handle)
    }
}

pub fn attachment_name(unique_name: &str, node: &str) -> String {
    let (driver, handle) = unique_name.trim_start_matches(CSI_PREFIX).split_once('^').unwrap_or_default();
    format!("csi-{}", sha256(&[handle, driver, node]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Message;

    #[test]
    fn a_claim_gets_the_volume_that_wastes_least() {
        let (once, many) = ("ReadWriteOnce", "ReadWriteMany");
        let volumes = [
            ("small", "1Gi", json!({"accessModes": [once]})),
            ("large", "9Gi", json!({"accessModes": [once]})),
            ("shared", "2Gi", json!({"accessModes": [once, many]})),
            ("block", "2Gi", json!({"accessModes": [once], "volumeMode": "Block"})),
            ("fast", "2Gi", json!({"accessModes": [once], "storageClassName": "fast"})),
            ("held", "20Gi", json!({"accessModes": [once], "claimRef": {"name": "heir"}})),
            ("spent", "2Gi", json!({"accessModes": [once], "claimRef": {"name": "data", "uid": "earlier"}})),
        ];
        let volumes = volumes.map(|(name, size, mut spec)| {
            spec["capacity"] = json!({"storage": size});
            let metadata = json!({"name": name, "labels": {"name": name}});
            PersistentVolume::from_value(&json!({"metadata": metadata, "spec": spec, "status": {"phase": "Available"}}))
                .unwrap()
        });
        for (name, size, mut spec, expected) in [
            ("data", "1Gi", json!({}), Some("small")),
            ("data", "2Gi", json!({}), Some("large")),
            ("data", "10Gi", json!({}), None),
            ("data", "1Gi", json!({"accessModes": [many]}), Some("shared")),
            ("data", "1Gi", json!({"volumeMode": "Block"}), Some("block")),
            ("data", "1Gi", json!({"storageClassName": "fast"}), Some("fast")),
            ("data", "1Gi", json!({"selector": {"matchLabels": {"name": "large"}}}), Some("large")),
            ("heir", "1Gi", json!({}), Some("held")),
        ] {
            spec["resources"] = json!({"requests": {"storage": size}});
            let claim = json!({"metadata": {"name": name, "uid": "new"}, "spec": spec});
            let found = best_for(&PersistentVolumeClaim::from_value(&claim).unwrap(), &volumes);
            assert_eq!(found.map(|it| it.metadata.name.as_str()), expected, "{claim}");
        }
    }
}
