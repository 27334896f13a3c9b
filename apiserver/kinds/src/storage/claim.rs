//! PersistentVolumeClaims.

use jiff::Timestamp;
use keelson_api::core::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimStatus, TypedLocalObjectReference,
    TypedObjectReference,
};
use keelson_api::names;
use serde_json::Value;

use super::{CLASS_ANNOTATION, access_modes_cell, or_unset, validate_access_modes, validate_size};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata, pod};

const RESIZE_STATES: &[&str] = &[
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizePending",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
];

pub(crate) struct PersistentVolumeClaims;

impl Strategy for PersistentVolumeClaims {
    type Object = PersistentVolumeClaim;
    const INFO: Info = Info { short_names: &["pvc"], parts: &[Part::Status], returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Status", "The claim's phase."),
        Column::text("Volume", "The volume that it is bound to."),
        Column::text("Capacity", "That volume's size."),
        Column::text("Access Modes", "The ways in which that volume can be mounted."),
        Column::text("StorageClass", "The class that it asks for."),
        Column::text("VolumeAttributesClass", "The class of the changeable attributes that it asks for."),
        AGE,
        Column::text("VolumeMode", "Whether it asks for a file system or a block device.").wide(),
    ];

    fn fill_defaults(claim: &mut PersistentVolumeClaim) {
        or(&mut claim.status.phase, "Pending");
        [&mut claim.status.capacity, &mut claim.status.allocated_resources]
            .into_iter()
            .for_each(crate::resources::round_up);
        pod::fill_part_defaults(claim);
    }

    fn prepare_create(claim: &mut PersistentVolumeClaim) {
        claim.status = PersistentVolumeClaimStatus { phase: "Pending".to_owned(), ..Default::default() };
        drop_unknown_source(&mut claim.spec);
        mirror_source(&mut claim.spec);
    }

    fn prepare_update(claim: &mut PersistentVolumeClaim, old: &PersistentVolumeClaim, part: Part) {
        if part == Part::Status {
            return claim.spec.clone_from(&old.spec);
        }
        claim.status = old.status.clone();
        if old.spec.data_source.is_none() && old.spec.data_source_ref.is_none() {
            drop_unknown_source(&mut claim.spec);
        }
        mirror_source(&mut claim.spec);
    }

    fn validate(claim: &PersistentVolumeClaim, at: At<'_>) {
        validate_spec(&claim.spec, at.field("spec"));
    }

    fn validate_update(claim: &PersistentVolumeClaim, old: &PersistentVolumeClaim, at: At<'_>) {
        let (spec, mut allowed) = (&claim.spec, old.spec.clone());
        mirror_source(&mut allowed);
        or(&mut allowed.volume_name, &spec.volume_name);

        // A class may be named once, and may move from the annotation to the field.
        let [annotated, was_annotated] = [claim, old].map(|claim| claim.metadata.annotations.get(CLASS_ANNOTATION));
        let class = spec.storage_class_name.as_ref();
        let names_class = allowed.storage_class_name.is_none() && was_annotated.is_none_or(|old| class == Some(old));
        if names_class {
            allowed.storage_class_name = class.cloned();
        }
        if !(names_class && annotated.is_none()) {
            let [new, old] = [annotated, was_annotated].map(|class| class.map_or("", String::as_str));
            at.field("metadata.annotations").field(CLASS_ANNOTATION).immutable(new, old);
        }

        let [size, old_size] = [claim, old].map(|claim| claim.spec.resources.requests.get("storage").copied());
        if old.status.phase == "Bound" {
            allowed.resources.requests.extend(size.map(|size| ("storage".to_owned(), size)));
            allowed.volume_attributes_class_name.clone_from(&spec.volume_attributes_class_name);
        }
        if allowed != *spec {
            at.field("spec").forbidden(
                "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound \
                 claims",
            );
        }
        // An expansion that has failed may be tried again with less.
        let capacity = old.status.capacity.get("storage").copied().unwrap_or_default();
        if size < old_size && size.unwrap_or_default() <= capacity {
            at.field("spec.resources.requests.storage").forbidden("field can not be less than status.capacity");
        }
        at.field("volumeMode").immutable(&spec.volume_mode, &old.spec.volume_mode);
        let attributes = &spec.volume_attributes_class_name;
        if *attributes != old.spec.volume_attributes_class_name
            && attributes.as_deref().is_none_or(str::is_empty)
            && old.status.current_volume_attributes_class_name.is_some()
        {
            at.field("spec.volumeAttributesClassName").forbidden("may not be removed once a class has been applied");
        }
    }

    fn validate_status(PersistentVolumeClaim { status, .. }: &Self::Object, _: &Self::Object, at: At<'_>) {
        for (name, size) in &status.capacity {
            at.field("status.capacity").key(name).not_negative(size.value());
        }
        let allocated = at.field("status.allocatedResources");
        for (name, size) in status.allocated_resources.iter().filter(|(name, _)| check_resource(name, allocated)) {
            allocated.key(name).not_negative(size.value());
        }
        let at = at.field("status.allocatedResourceStatuses");
        for (name, state) in &status.allocated_resource_statuses {
            check_resource(name, at);
            at.one_of(state, RESIZE_STATES);
        }
    }

    fn warnings(claim: &PersistentVolumeClaim, _: Option<&PersistentVolumeClaim>) -> Vec<String> {
        let is_annotated = claim.metadata.annotations.contains_key(CLASS_ANNOTATION);
        let annotation = is_annotated
            .then(|| format!("metadata.annotations[{CLASS_ANNOTATION}]: deprecated; use spec.storageClassName"));
        annotation.into_iter().chain(spec_warnings(&claim.spec)).collect()
    }

    fn row(PersistentVolumeClaim { metadata, spec, status }: &PersistentVolumeClaim, now: Timestamp) -> Vec<Value> {
        let bound = (!spec.volume_name.is_empty()).then_some(status);
        let class = metadata.annotations.get(CLASS_ANNOTATION).or(spec.storage_class_name.as_ref());
        cells![
            metadata.name,
            if metadata.is_deleting() { "Terminating" } else { &status.phase },
            spec.volume_name,
            bound.map(|to| to.capacity.get("storage").copied().unwrap_or_default().to_string()).unwrap_or_default(),
            bound.map(|to| access_modes_cell(&to.access_modes)).unwrap_or_default(),
            class.map_or("", String::as_str),
            or_unset(spec.volume_attributes_class_name.as_deref()),
            age(metadata.creation_timestamp, now),
            or_unset(spec.volume_mode.as_deref()),
        ]
    }
}

pub(crate) fn validate_spec(spec: &PersistentVolumeClaimSpec, at: At<'_>) {
    validate_access_modes(&spec.access_modes, at.field("accessModes"));
    spec.selector.iter().for_each(|selector| metadata::selector(selector, at.field("selector")));
    match spec.resources.requests.get("storage") {
        Some(size) => validate_size(*size, at.field("resources[storage]")),
        None => at.field("resources[storage]").required(""),
    }
    pod::enumerations(spec, at);
    let classes = [
        ("storageClassName", &spec.storage_class_name),
        ("volumeAttributesClassName", &spec.volume_attributes_class_name),
    ];
    for (field, class) in classes {
        at.field(field).follows_if_set(class.as_deref().unwrap_or_default(), names::dns_subdomain);
    }

    spec.data_source.iter().for_each(|source| validate_source(source, at.field("dataSource")));
    let Some(reference) = &spec.data_source_ref else { return };
    let (namespace, local) = (reference.namespace.as_deref().unwrap_or_default(), local(reference));
    validate_source(&local, at.field("dataSourceRef"));
    at.field("dataSourceRef.namespace").follows_if_set(namespace, names::dns_label);
    if spec.data_source.as_deref().is_some_and(|source| *source != local || !namespace.is_empty()) {
        at.invalid("dataSource", "must be the same as dataSourceRef");
    }
}

pub(crate) fn spec_warnings(spec: &PersistentVolumeClaimSpec) -> impl Iterator<Item = String> {
    [("requests", &spec.resources.requests), ("limits", &spec.resources.limits)].into_iter().filter_map(
        |(field, all)| {
            let size = all.get("storage").filter(|size| !size.is_whole())?;
            Some(format!("spec.resources.{field}[storage]: {size} is not a whole number of bytes"))
        },
    )
}

fn validate_source(source: &TypedLocalObjectReference, at: At<'_>) {
    at.field("name").present(&source.name);
    at.field("kind").present(&source.kind);
    match source.api_group.as_deref().unwrap_or_default() {
        "" if source.kind == "PersistentVolumeClaim" => {}
        "" => at.invalid(&source.kind, "the only source in the core group is a PersistentVolumeClaim"),
        group => at.field("apiGroup").follows(group, names::dns_subdomain),
    }
}

/// Says whether the name is `storage` or a driver's own.
fn check_resource(name: &str, at: At<'_>) -> bool {
    let before = at.fault_count();
    match names::qualified_name(name) {
        Err(complaint) => at.invalid(name, &complaint),
        Ok(()) if crate::resources::is_native(name) => at.one_of(name, &["storage"]),
        Ok(()) => {}
    }
    at.fault_count() == before
}

fn local(reference: &TypedObjectReference) -> TypedLocalObjectReference {
    let TypedObjectReference { api_group, kind, name, .. } = reference.clone();
    TypedLocalObjectReference { api_group, kind, name }
}

/// No source may lie in another namespace, and the older field by itself knows only claims and snapshots.
fn drop_unknown_source(spec: &mut PersistentVolumeClaimSpec) {
    spec.data_source_ref.take_if(|source| source.namespace.as_ref().is_some_and(|namespace| !namespace.is_empty()));
    let is_known = |source: &TypedLocalObjectReference| {
        let kind = (source.api_group.as_deref().unwrap_or_default(), source.kind.as_str());
        matches!(kind, ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot"))
    };
    spec.data_source.take_if(|source| spec.data_source_ref.is_none() && !is_known(source));
}

/// Each of the two fields for a source defaults to the other.
fn mirror_source(spec: &mut PersistentVolumeClaimSpec) {
    match (&spec.data_source, &spec.data_source_ref) {
        (Some(source), None) => {
            let TypedLocalObjectReference { api_group, kind, name } = (**source).clone();
            spec.data_source_ref = Some(Box::new(TypedObjectReference { api_group, kind, name, namespace: None }));
        }
        (None, Some(reference)) if reference.namespace.as_deref().is_none_or(str::is_empty) => {
            spec.data_source = Some(Box::new(local(reference)));
        }
        _ => {}
    }
}
