//! Validation of a pod's volumes.

use std::collections::{HashMap, HashSet};

use keelson_api::core::*;
use keelson_api::names;
use keelson_api::reflect::Struct;

use super::{chosen, environment, source};
use crate::storage::claim;
use crate::{At, metadata};

const FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
/// Of several sources, the first of these counts.
const SOURCES: &str = "emptyDir hostPath gitRepo gcePersistentDisk awsElasticBlockStore secret nfs iscsi glusterfs \
                       flocker persistentVolumeClaim rbd cinder cephfs quobyte downwardAPI fc flexVolume configMap \
                       azureFile vsphereVolume photonPersistentDisk portworxVolume azureDisk storageos projected \
                       scaleIO csi ephemeral image";

/// Returns those that are valid.
pub(super) fn validate_all<'a>(volumes: &'a [Volume], pod_name: &str, at: At<'_>) -> HashMap<&'a str, &'a Volume> {
    let claim_of = |volume: &Volume| {
        volume.ephemeral.as_ref().filter(|_| !pod_name.is_empty()).map(|_| format!("{pod_name}-{}", volume.name))
    };
    let (mut valid, own_claims) = (HashMap::new(), volumes.iter().filter_map(claim_of).collect::<HashSet<_>>());
    at.each(volumes, |volume, at| {
        let before = at.fault_count();
        source::validate_one(volume, SOURCES, at, |source, at| validate_source(source, &volume.name, at));
        at.field("name").present_and_follows(&volume.name, names::dns_label);
        claim_of(volume)
            .iter()
            .filter(|_| !volume.name.is_empty())
            .for_each(|claim| at.field("name").follows(claim, names::dns_subdomain));
        if valid.contains_key(volume.name.as_str()) {
            at.field("name").duplicate(&volume.name);
        }
        if at.fault_count() == before {
            valid.insert(volume.name.as_str(), volume);
        }
        if let Some(source) = volume.persistent_volume_claim.as_ref().filter(|one| own_claims.contains(&one.claim_name))
        {
            at.field("persistentVolumeClaim.claimName")
                .invalid(&source.claim_name, "is the claim of an ephemeral volume");
        }
    });
    valid
}

fn validate_source(source: &dyn Struct, volume: &str, at: At<'_>) {
    source::validate(source, volume, at);
    source::by_type! { source;
        folder: EmptyDirVolumeSource => {
            at.forbid_set(&[("sizeLimit", folder.size_limit.is_some_and(|limit| limit.is_negative()))], "may not be negative");
        },
        secret: SecretVolumeSource => _ = at.field("secretName").present(&secret.secret_name),
        map: ConfigMapVolumeSource => _ = at.field("name").present(&map.name),
        keyed: SecretVolumeSource | ConfigMapVolumeSource => validate_keys(&keyed.items, at),
        files: SecretVolumeSource | ConfigMapVolumeSource | DownwardAPIVolumeSource | ProjectedVolumeSource => {
            validate_mode(files.default_mode, at.field("defaultMode"));
        },
        downward: DownwardAPIVolumeSource => downward.items.iter().for_each(|file| validate_downward(file, at)),
        projected: ProjectedVolumeSource => {
            let mut paths = HashSet::new();
            at.field("sources").each(&projected.sources, |source, item| {
                validate_projection(source, at, item);
                for path in paths_of(source).filter(|path| !path.is_empty() && !paths.insert(*path)) {
                    at.invalid(path, "conflicting duplicate paths");
                }
            });
        },
        ephemeral: EphemeralVolumeSource => validate_claim(ephemeral.volume_claim_template.as_deref(), at.field("volumeClaimTemplate")),
    }
}

fn validate_claim(template: Option<&PersistentVolumeClaimTemplate>, at: At<'_>) {
    let Some(PersistentVolumeClaimTemplate { metadata: own, spec }) = template else { return at.required("") };
    claim::validate_spec(spec, at.field("spec"));
    metadata::only_labels_and_annotations(own, at.field("metadata"));
}

fn paths_of(source: &VolumeProjection) -> impl Iterator<Item = &String> {
    let keys =
        source.secret.iter().flat_map(|one| &one.items).chain(source.config_map.iter().flat_map(|one| &one.items));
    let files = source.downward_api.iter().flat_map(|one| &one.items);
    keys.map(|key| &key.path).chain(files.map(|file| &file.path))
}

fn validate_projection(source: &VolumeProjection, volume: At<'_>, at: At<'_>) {
    if chosen(source).count() > 1 {
        at.forbidden("may not specify more than 1 volume type per source");
    }
    let secrets = source.secret.iter().map(|secret| ("secret", &secret.name, &secret.items));
    for (field, name, items) in secrets.chain(source.config_map.iter().map(|map| ("configMap", &map.name, &map.items)))
    {
        at.field(field).field("name").present(name);
        validate_keys(items, at.field(field));
    }
    for file in source.downward_api.iter().flat_map(|files| &files.items) {
        validate_downward(file, at.field("downwardAPI"));
    }
    if let Some(token) = &source.service_account_token {
        at.field("serviceAccountToken.expirationSeconds").within(
            token.expiration_seconds.unwrap_or_default(),
            600,
            1 << 32,
        );
        volume.field("path").present_and_follows(&token.path, file_path);
    }
}

fn validate_keys(items: &[KeyToPath], at: At<'_>) {
    at.field("items").each(items, |item, at| {
        at.field("key").present(&item.key);
        at.field("path").present_and_follows(&item.path, file_path);
        validate_mode(item.mode, at.field("mode"));
    });
}

fn validate_downward(file: &DownwardAPIVolumeFile, at: At<'_>) {
    at.field("path").present_and_follows(&file.path, file_path);
    validate_mode(file.mode, at.field("mode"));
    match (&file.field_ref, &file.resource_field_ref) {
        (Some(field), None) => environment::validate_field(field, FIELDS, at.field("fieldRef")),
        (None, Some(resource)) => environment::validate_resource(resource, true, at.field("resourceFieldRef")),
        (Some(_), Some(_)) => at.invalid("resource", "fieldRef and resourceFieldRef exclude each other"),
        (None, None) => at.required("one of fieldRef and resourceFieldRef is required"),
    }
}

fn validate_mode(mode: Option<i32>, at: At<'_>) {
    if let Some(mode) = mode.filter(|mode| !(0..=0o777).contains(mode)) {
        at.invalid(mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

pub(super) fn never_climbs(path: &str) -> Result<(), String> {
    if path.split('/').any(|step| step == "..") { Err("must not contain '..'".to_owned()) } else { Ok(()) }
}

pub(super) fn stays_inside(path: &str) -> Result<(), String> {
    if path.starts_with('/') { Err("must be a relative path".to_owned()) } else { never_climbs(path) }
}

/// Names that start with two dots are the node's, for swapping a volume's files at once.
fn file_path(path: &str) -> Result<(), String> {
    stays_inside(path)?;
    if path.starts_with("..") { Err("must not start with '..'".to_owned()) } else { Ok(()) }
}
