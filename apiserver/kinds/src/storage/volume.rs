//! PersistentVolumes.

use jiff::Timestamp;
use keelson_api::core::{PersistentVolume, PersistentVolumeSpec, PersistentVolumeStatus, VolumeNodeAffinity};
use keelson_api::{Time, names};
use serde_json::Value;

use super::{CLASS_ANNOTATION, access_modes_cell, or_unset, validate_access_modes, validate_size};
use crate::pod::{self, source};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

/// Of several sources, the first of these counts.
const SOURCES: &str = "hostPath gcePersistentDisk awsElasticBlockStore glusterfs flocker nfs rbd quobyte cephfs iscsi \
                       cinder fc flexVolume azureFile vsphereVolume photonPersistentDisk portworxVolume azureDisk \
                       scaleIO local storageos csi";

pub(super) struct PersistentVolumes;

impl Strategy for PersistentVolumes {
    type Object = PersistentVolume;
    const INFO: Info = Info { short_names: &["pv"], parts: &[Part::Status], returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Capacity", "The volume's size."),
        Column::text("Access Modes", "The ways in which it can be mounted."),
        Column::text("Reclaim Policy", "What becomes of it after its claim."),
        Column::text("Status", "Its phase."),
        Column::text("Claim", "The claim that it is bound to."),
        Column::text("StorageClass", "Its class."),
        Column::text("VolumeAttributesClass", "The class of its changeable attributes."),
        Column::text("Reason", "Why it has failed."),
        AGE,
        Column::text("VolumeMode", "Whether it is a file system or a block device.").wide(),
    ];

    fn fill_defaults(PersistentVolume { spec, status, .. }: &mut PersistentVolume) {
        or(&mut status.phase, "Pending");
        or(&mut spec.persistent_volume_reclaim_policy, "Retain");
        spec.volume_mode.get_or_insert_with(|| "Filesystem".to_owned());
        pod::fill_part_defaults(spec);
    }

    fn prepare_create(volume: &mut PersistentVolume) {
        let (phase, last_phase_transition_time) = ("Pending".to_owned(), Some(Time::now()));
        volume.status = PersistentVolumeStatus { phase, last_phase_transition_time, ..Default::default() };
    }

    fn prepare_update(PersistentVolume { spec, status, .. }: &mut PersistentVolume, old: &Self::Object, part: Part) {
        if part != Part::Status {
            return status.clone_from(&old.status);
        }
        spec.clone_from(&old.spec);
        let (time, before) = (&mut status.last_phase_transition_time, old.status.last_phase_transition_time);
        if time.is_none() || *time == before {
            *time = if status.phase == old.status.phase { before } else { Some(Time::now()) };
        }
    }

    fn validate(PersistentVolume { metadata, spec, .. }: &PersistentVolume, at: At<'_>) {
        let at = at.field("spec");
        validate_spec(spec, &metadata.name, at);
        let capacity = at.field("capacity");
        if spec.capacity.is_empty() {
            capacity.required("");
        }
        if spec.capacity.is_empty() || spec.capacity.keys().any(|name| name != "storage") {
            capacity.one_of(spec.capacity.keys().find(|name| *name != "storage").map_or("", |name| name), &["storage"]);
        }
        spec.capacity.iter().for_each(|(name, size)| validate_size(*size, capacity.key(name)));
        pod::enumerations(spec, at);
        at.field("storageClassName").follows_if_set(&spec.storage_class_name, names::dns_subdomain);

        let required = at.field("nodeAffinity.required");
        match spec.node_affinity.as_ref().map(|affinity| &affinity.required) {
            Some(Some(selector)) => pod::node_selector(selector, required),
            Some(None) => required.required("must say which nodes reach the volume"),
            None if spec.local.is_some() && source::first(spec, SOURCES) == Some("local") => {
                at.field("nodeAffinity").required("a local volume must say where it is")
            }
            None => {}
        }
        let is_root = |path: &str| path.starts_with('/') && path.split('/').all(|step| ["", ".", ".."].contains(&step));
        if spec.persistent_volume_reclaim_policy == "Recycle"
            && spec.host_path.as_ref().is_some_and(|source| is_root(&source.path))
        {
            at.field("persistentVolumeReclaimPolicy").forbidden("the host's root cannot be recycled");
        }
    }

    fn validate_update(PersistentVolume { spec, .. }: &PersistentVolume, old: &PersistentVolume, at: At<'_>) {
        let mut before = source_of(&old.spec);
        // A volume that is older than expansion may be given its secret.
        if let (Some(before), Some(after)) = (&mut before.csi, &spec.csi)
            && before.controller_expand_secret_ref.is_none()
        {
            before.controller_expand_secret_ref.clone_from(&after.controller_expand_secret_ref);
        }
        if source_of(spec) != before {
            at.field("spec.persistentvolumesource").forbidden("a volume's source is immutable");
        }
        at.field("volumeMode").immutable(&spec.volume_mode, &old.spec.volume_mode);
        if old.spec.node_affinity.as_deref().is_some_and(|old| !is_same_place(spec.node_affinity.as_deref(), old)) {
            at.field("nodeAffinity").invalid(&spec.node_affinity, "field is immutable");
        }
        if old.spec.volume_attributes_class_name.is_some() && spec.volume_attributes_class_name.is_none() {
            at.field("spec.volumeAttributesClassName").forbidden("may be changed, but not removed");
        }
    }

    fn warnings(PersistentVolume { metadata, spec, .. }: &PersistentVolume, _: Option<&Self::Object>) -> Vec<String> {
        let mut warnings = Vec::from_iter(source::warning(spec).map(|text| format!("spec.{text}")));
        let annotations =
            [(CLASS_ANNOTATION, "storageClassName"), ("volume.beta.kubernetes.io/mount-options", "mountOptions")];
        for (key, field) in annotations.iter().filter(|(key, _)| metadata.annotations.contains_key(*key)) {
            warnings.push(format!("metadata.annotations[{key}]: deprecated; use spec.{field}"));
        }
        if spec.persistent_volume_reclaim_policy == "Recycle" {
            warnings
                .push("spec.persistentVolumeReclaimPolicy: Recycle is deprecated; provision dynamically".to_owned());
        }
        let selector = spec.node_affinity.iter().flat_map(|affinity| &affinity.required);
        let rules =
            selector.flat_map(|selector| &selector.node_selector_terms).flat_map(|term| &term.match_expressions);
        warnings.extend(rules.filter_map(|rule| pod::label_warning("spec.nodeAffinity", &rule.key)));
        warnings
    }

    fn row(PersistentVolume { metadata, spec, status }: &PersistentVolume, now: Timestamp) -> Vec<Value> {
        cells![
            metadata.name,
            spec.capacity.get("storage").copied().unwrap_or_default().to_string(),
            access_modes_cell(&spec.access_modes),
            spec.persistent_volume_reclaim_policy,
            if metadata.is_deleting() { "Terminating" } else { &status.phase },
            spec.claim_ref.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name)).unwrap_or_default(),
            metadata.annotations.get(CLASS_ANNOTATION).unwrap_or(&spec.storage_class_name),
            or_unset(spec.volume_attributes_class_name.as_deref()),
            status.reason,
            age(metadata.creation_timestamp, now),
            or_unset(spec.volume_mode.as_deref()),
        ]
    }
}

/// What holds for a stored volume, and for one that is written into an attachment.
pub(super) fn validate_spec(spec: &PersistentVolumeSpec, name: &str, at: At<'_>) {
    validate_access_modes(&spec.access_modes, at.field("accessModes"));
    source::validate_one(spec, SOURCES, at, |source, at| source::validate(source, name, at));
    if let Some(class) = &spec.volume_attributes_class_name {
        at.field("volumeAttributesClassName").present_and_follows(class, names::dns_subdomain);
        if spec.csi.is_none() {
            at.field("csi").required("only a CSI volume has a volumeAttributesClassName");
        }
    }
}

fn source_of(spec: &PersistentVolumeSpec) -> PersistentVolumeSpec {
    PersistentVolumeSpec {
        capacity: Default::default(),
        access_modes: Vec::new(),
        claim_ref: None,
        persistent_volume_reclaim_policy: String::new(),
        storage_class_name: String::new(),
        mount_options: Vec::new(),
        volume_mode: None,
        node_affinity: None,
        volume_attributes_class_name: None,
        ..spec.clone()
    }
}

/// Whether the only change is from deprecated labels to their successors.
fn is_same_place(new: Option<&VolumeNodeAffinity>, old: &VolumeNodeAffinity) -> bool {
    let (Some(new), mut old) = (new, old.clone()) else { return false };
    let before = old.required.iter_mut().flat_map(|selector| &mut selector.node_selector_terms);
    let after = new.required.iter().flat_map(|selector| &selector.node_selector_terms);
    for (before, after) in before.zip(after).flat_map(|(a, b)| a.match_expressions.iter_mut().zip(&b.match_expressions))
    {
        if pod::label_successor(&before.key) == Some(&after.key) {
            before.key.clone_from(&after.key);
        }
    }
    *new == old
}
