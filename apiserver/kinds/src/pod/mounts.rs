//! Validation of the volumes that a container mounts, or takes as devices.

use std::collections::HashSet;

use keelson_api::core::{Container, VolumeMount};

use super::container::Setting;
use super::enumerations;
use super::volume::{never_climbs, stays_inside};
use crate::At;

pub(super) fn validate(container: &Container, setting: Setting<'_>, at: At<'_>) {
    let (mounts, devices) = (&container.volume_mounts, &container.volume_devices);
    let mounted: Vec<_> = mounts.iter().map(|mount| (&mount.name, &mount.mount_path)).collect();
    let attached: Vec<_> = devices.iter().map(|device| (&device.name, &device.device_path)).collect();
    validate_places(&mounted, &attached, "mountPath", setting, at.field("volumeMounts"));
    validate_places(&attached, &mounted, "devicePath", setting, at.field("volumeDevices"));

    let privileged = container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true));
    at.field("volumeMounts").each(mounts, |mount, item| {
        validate_options(mount, privileged, at.field("volumeMounts"));
        if !mount.sub_path.is_empty() && !mount.sub_path_expr.is_empty() {
            item.field("subPathExpr").invalid(&mount.sub_path_expr, "subPathExpr and subPath are mutually exclusive");
        }
    });
    let mut names = HashSet::new();
    at.field("volumeDevices").each(devices, |device, at| {
        let volume = setting.volumes.get(device.name.as_str());
        let is_claimed =
            volume.is_none_or(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
        if !names.insert(&device.name) || !is_claimed {
            at.field("name")
                .invalid(&device.name, "must be unique, and name a persistentVolumeClaim or ephemeral volume");
        }
        at.field("devicePath").follows(&device.device_path, never_climbs);
    });
    let has_own_users = setting.pod.host_users == Some(false);
    at.forbid_set(&[("volumeDevices", has_own_users && !devices.is_empty())], "not allowed when hostUsers is false");
}

/// Volumes' names and their paths in the container. A volume is either mounted or a device.
fn validate_places(
    own: &[(&String, &String)],
    others: &[(&String, &String)],
    field: &str,
    setting: Setting<'_>,
    at: At<'_>,
) {
    let (other_names, mut paths): (HashSet<_>, HashSet<_>) = others.iter().copied().unzip();
    at.each(own, |&(name, path), at| {
        at.field("name").present(name);
        if !setting.volumes.contains_key(name.as_str()) {
            at.field("name").not_found(name);
        }
        if other_names.contains(name) {
            at.field("name").invalid(name, "must not be in both volumeMounts and volumeDevices");
        }
        at.field(field).present(path);
        if !paths.insert(path) {
            at.field(field).invalid(path, "must be unique");
        }
    });
}

fn validate_options(mount: &VolumeMount, privileged: bool, at: At<'_>) {
    at.field("subPath").follows(&mount.sub_path, stays_inside);
    at.field("subPathExpr").follows(&mount.sub_path_expr, stays_inside);
    enumerations(mount, at);
    let propagation = mount.mount_propagation.as_deref().unwrap_or("None");
    if propagation == "Bidirectional" && !privileged {
        at.field("mountPropagation").forbidden("Bidirectional is available only to privileged containers");
    }
    let at = at.field("recursiveReadOnly");
    match mount.recursive_read_only.as_deref() {
        Some("Enabled" | "IfPossible") if !mount.read_only || propagation != "None" => {
            at.forbidden("needs readOnly, and no mountPropagation");
        }
        mode => at.one_of(mode.unwrap_or("Disabled"), &["Disabled", "Enabled", "IfPossible"]),
    }
}
