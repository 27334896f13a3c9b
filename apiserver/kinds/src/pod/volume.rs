//! Validation of a pod's volumes.

use keelson_api::core::{DownwardAPIVolumeFile, KeyToPath, Volume, VolumeProjection};

use super::{chosen, enumerations, environment, exactly_one};
use crate::At;

const FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];

pub(super) fn validate(volume: &Volume, at: At<'_>) {
    exactly_one(volume, "volume type", at);
    if volume.empty_dir.as_ref().and_then(|folder| folder.size_limit).is_some_and(|limit| limit.is_negative()) {
        at.field("emptyDir.sizeLimit").forbidden("may not be negative");
    }
    if let (Some(source), at) = (&volume.host_path, at.field("hostPath")) {
        at.field("path").present_and_follows(&source.path, never_climbs);
        enumerations(&**source, at);
    }
    if let (Some(source), at) = (&volume.secret, at.field("secret")) {
        at.field("secretName").present(&source.secret_name);
        validate_mode(source.default_mode, at.field("defaultMode"));
        validate_keys(&source.items, at);
    }
    if let (Some(source), at) = (&volume.config_map, at.field("configMap")) {
        at.field("name").present(&source.name);
        validate_mode(source.default_mode, at.field("defaultMode"));
        validate_keys(&source.items, at);
    }
    if let (Some(source), at) = (&volume.downward_api, at.field("downwardAPI")) {
        validate_mode(source.default_mode, at.field("defaultMode"));
        source.items.iter().for_each(|file| validate_downward(file, at));
    }
    if let (Some(source), at) = (&volume.projected, at.field("projected")) {
        validate_mode(source.default_mode, at.field("defaultMode"));
        at.field("sources").each(&source.sources, validate_projection);
    }
    if let Some(source) = &volume.persistent_volume_claim {
        at.field("persistentVolumeClaim.claimName").present(&source.claim_name);
    }
    if let Some(source) = &volume.csi {
        at.field("csi.driver").present(&source.driver);
    }
    if let Some(source) = &volume.nfs {
        at.field("nfs.server").present(&source.server);
        at.field("nfs.path").present(&source.path);
    }
}

fn validate_projection(source: &VolumeProjection, at: At<'_>) {
    if chosen(source).len() > 1 {
        at.forbidden("may not specify more than 1 volume type per source");
    }
    let secrets = source.secret.iter().map(|secret| ("secret", &secret.name, &secret.items));
    for (field, name, items) in secrets.chain(source.config_map.iter().map(|map| ("configMap", &map.name, &map.items)))
    {
        at.field(field).field("name").present(name);
        validate_keys(items, at.field(field));
    }
    source
        .downward_api
        .iter()
        .flat_map(|files| &files.items)
        .for_each(|file| validate_downward(file, at.field("downwardAPI")));
    if let (Some(token), at) = (&source.service_account_token, at.field("serviceAccountToken")) {
        at.field("expirationSeconds").within(token.expiration_seconds.unwrap_or_default(), 600, 1 << 32);
        at.field("path").present_and_follows(&token.path, file_path);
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
        (None, Some(resource)) => {
            at.field("resourceFieldRef.containerName").present(&resource.container_name);
            environment::validate_resource(resource, at.field("resourceFieldRef"));
        }
        (Some(_), Some(_)) => at.invalid("resource", "fieldRef and resourceFieldRef exclude each other"),
        (None, None) => at.required("one of fieldRef and resourceFieldRef is required"),
    }
}

fn validate_mode(mode: Option<i32>, at: At<'_>) {
    if let Some(mode) = mode.filter(|mode| !(0..=0o777).contains(mode)) {
        at.invalid(mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

fn never_climbs(path: &str) -> Result<(), String> {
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
