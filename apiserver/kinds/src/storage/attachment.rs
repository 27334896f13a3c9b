//! VolumeAttachments: a request that a driver connect a volume to a node.

use jiff::Timestamp;
use keelson_api::core::PersistentVolumeSpec;
use keelson_api::meta::ObjectMeta;
use keelson_api::names;
use keelson_api::storage::VolumeAttachment;
use serde_json::Value;

use super::volume;
use crate::pod::{self, source};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

const MAX_METADATA_BYTES: usize = 256 << 10;
const MAX_MESSAGE_BYTES: usize = 1024;

pub(super) struct VolumeAttachments;

impl Strategy for VolumeAttachments {
    type Object = VolumeAttachment;
    const INFO: Info =
        Info { parts: &[Part::Status], update_needs_version: true, returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Attacher", "The driver that attaches the volume.").typed("string", "name"),
        Column::text("PV", "The volume."),
        Column::text("Node", "Where it is attached."),
        Column::flag("Attached", "Whether that is done."),
        AGE,
    ];

    fn fill_defaults(attachment: &mut VolumeAttachment) {
        pod::fill_part_defaults(&mut attachment.spec);
    }

    fn prepare_create(attachment: &mut VolumeAttachment) {
        attachment.status = Default::default();
    }

    fn prepare_update(VolumeAttachment { metadata, spec, status }: &mut Self::Object, old: &Self::Object, part: Part) {
        if part != Part::Status {
            return status.clone_from(&old.status);
        }
        spec.clone_from(&old.spec);
        *metadata = ObjectMeta { managed_fields: std::mem::take(&mut metadata.managed_fields), ..old.metadata.clone() };
        // Its feature gate is off.
        status.attach_error.iter_mut().chain(&mut status.detach_error).for_each(|error| error.error_code = None);
    }

    fn validate(VolumeAttachment { spec, .. }: &VolumeAttachment, at: At<'_>) {
        let at = at.field("spec");
        source::validate_driver_name(&spec.attacher, at.field("attacher"));
        at.field("nodeName").follows(&spec.node_name, names::dns_subdomain);
        let (at, volume) = (at.field("source"), &spec.source.persistent_volume_name);
        volume.iter().for_each(|name| at.field("persistentVolumeName").follows(name, names::dns_subdomain));
        match (volume, &spec.source.inline_volume_spec) {
            (Some(name), None) => _ = at.field("persistentVolumeName").present(name),
            (None, Some(inline)) => validate_inline(inline, at.field("inlineVolumeSpec")),
            (None, None) => at.required("one of persistentVolumeName and inlineVolumeSpec is needed"),
            (Some(_), Some(_)) => at.forbidden("persistentVolumeName and inlineVolumeSpec exclude each other"),
        }
    }

    fn validate_update(attachment: &VolumeAttachment, old: &VolumeAttachment, at: At<'_>) {
        at.field("spec").immutable(&attachment.spec, &old.spec);
    }

    fn validate_status(VolumeAttachment { status, .. }: &VolumeAttachment, _: &VolumeAttachment, at: At<'_>) {
        let size = status.attachment_metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        at.field("status.attachmentMetadata").at_most_bytes(size, MAX_METADATA_BYTES);
        for (field, error) in
            [("status.attachError", &status.attach_error), ("status.detachError", &status.detach_error)]
        {
            let length = error.as_ref().map_or(0, |error| error.message.len());
            at.field(field).field("message").at_most_bytes(length, MAX_MESSAGE_BYTES);
        }
    }

    fn row(VolumeAttachment { metadata, spec, status }: &VolumeAttachment, now: Timestamp) -> Vec<Value> {
        let volume = spec.source.persistent_volume_name.as_deref().unwrap_or_default();
        let age = age(metadata.creation_timestamp, now);
        cells![metadata.name, spec.attacher, volume, spec.node_name, status.attached, age]
    }
}

fn validate_inline(spec: &PersistentVolumeSpec, at: At<'_>) {
    volume::validate_spec(spec, "", at);
    if spec.csi.is_none() {
        at.field("csi").required("an inline volume is a CSI volume");
    }
    let for_stored = [
        ("claimRef", spec.claim_ref.is_some()),
        ("capacity", !spec.capacity.is_empty()),
        ("persistentVolumeReclaimPolicy", !["", "Retain"].contains(&spec.persistent_volume_reclaim_policy.as_str())),
        ("nodeAffinity", spec.node_affinity.is_some()),
        ("storageClassName", !spec.storage_class_name.is_empty()),
        ("volumeMode", spec.volume_mode.as_ref().is_some_and(|mode| mode != "Filesystem")),
    ];
    at.forbid_set(&for_stored, "may not be set in an inline volume");
}
