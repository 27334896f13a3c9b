//! Erases this node's released volumes, if their policy says so.

use anyhow::Result;
use keelson_api::core::PersistentVolume;
use keelson_api::volume::PROVISIONED_BY;
use keelson_client::{Key, ResultExt, delete_exactly};
use keelson_proto_csi::DeleteVolumeRequest;

use crate::claims::refusal;
use crate::{DRIVER, Sidecar, TOPOLOGY};

/// Keeps a volume that is deleted before its claim until its data is erased too.
pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

#[derive(Debug, PartialEq)]
enum Fate {
    Keep,
    Erase,
    /// The object goes, and the data stays.
    Forget,
}

fn fate(PersistentVolume { metadata, spec, status }: &PersistentVolume) -> Fate {
    let is_for_erasing =
        spec.persistent_volume_reclaim_policy == "Delete" && metadata.annotation(PROVISIONED_BY) == Some(DRIVER);
    match status.phase.as_str() {
        "Released" if is_for_erasing && spec.claim_ref.as_ref().is_some_and(|held| !held.uid.is_empty()) => Fate::Erase,
        "Available" | "Released" | "Failed" if metadata.is_deleting() && metadata.has_finalizer(FINALIZER) => {
            Fate::Forget
        }
        _ => Fate::Keep,
    }
}

impl Sidecar {
    pub fn is_ours(&self, volume: &PersistentVolume) -> bool {
        volume.spec.csi.as_ref().is_some_and(|it| it.driver == DRIVER)
            && volume.spec.node_affinity.is_some()
            && volume.is_reachable_from(&self.node, &[(TOPOLOGY.to_owned(), self.node.clone())].into())
    }

    pub async fn reclaim(&self, key: &Key) -> Result<()> {
        if !self.volumes.get(key).is_some_and(|volume| self.is_ours(&volume) && fate(&volume) != Fate::Keep) {
            return Ok(());
        }
        let api = self.client.api::<PersistentVolume>();
        let Some(mut volume) = api.get(key).await.optional()?.filter(|volume| self.is_ours(volume)) else {
            return Ok(());
        };
        match fate(&volume) {
            Fate::Keep => return Ok(()),
            Fate::Erase => {
                let volume_id = volume.spec.csi.as_ref().map(|it| it.volume_handle.clone()).unwrap_or_default();
                self.driver
                    .clone()
                    .delete_volume(DeleteVolumeRequest { volume_id, ..Default::default() })
                    .await
                    .map_err(refusal)?;
            }
            Fate::Forget => {}
        }
        volume.metadata.finalizers.retain(|name| name != FINALIZER);
        api.update(&volume).await.optional()?;
        api.delete(key, &delete_exactly(&volume.metadata)).await.optional()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_released_volume_with_the_policy_delete_is_erased() {
        for (phase, policy, holder, is_deleting, expected) in [
            ("Released", "Delete", "c", false, Fate::Erase),
            ("Released", "Delete", "c", true, Fate::Erase),
            ("Released", "Delete", "", false, Fate::Keep),
            ("Released", "Retain", "c", false, Fate::Keep),
            ("Released", "Retain", "c", true, Fate::Forget),
            ("Bound", "Delete", "c", true, Fate::Keep),
            ("Available", "Delete", "", true, Fate::Forget),
        ] {
            let deleted = is_deleting.then_some("2026-01-01T00:00:00Z");
            let volume = json!({
                "metadata": {"annotations": {PROVISIONED_BY: DRIVER}, "finalizers": [FINALIZER], "deletionTimestamp": deleted},
                "spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": {"uid": holder}}, "status": {"phase": phase},
            });
            assert_eq!(fate(&PersistentVolume::from_value(&volume).unwrap()), expected, "{volume}");
        }
    }
}
