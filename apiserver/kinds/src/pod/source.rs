//! Where a volume's data lies. Pods and PersistentVolumes share these rules.

use keelson_api::core::*;
use keelson_api::reflect::{Struct, View};
use keelson_api::{json, names};

use super::volume::{never_climbs, stays_inside};
use super::{chosen, enumerations};
use crate::At;

/// Runs the arm for the type that a `&dyn Struct` has, if there is one.
macro_rules! by_type {
    ($value:expr; $($name:ident: $($ty:ty)|+ => $then:expr,)*) => {{
        let any: &dyn std::any::Any = $value;
        $($(if let Some($name) = any.downcast_ref::<$ty>() { $then })+)*
    }};
}
pub(super) use by_type;

const GONE: &str = "awsElasticBlockStore azureDisk azureFile cephfs cinder flocker gcePersistentDisk gitRepo glusterfs \
                    photonPersistentDisk quobyte rbd scaleIO storageos vsphereVolume";

/// The alternatives that are set, in this order.
fn ranked<'a>(union: &'a dyn Struct, order: &str) -> Vec<(&'static str, &'a dyn Struct)> {
    let rank = |name: &str| order.split_whitespace().position(|listed| listed == name);
    let mut set: Vec<_> = chosen(union).filter(|(name, _)| rank(name).is_some()).collect();
    set.sort_by_key(|(name, _)| rank(name));
    set
}

pub(crate) fn first(union: &dyn Struct, order: &str) -> Option<&'static str> {
    ranked(union, order).first().map(|(name, _)| *name)
}

/// Judges the first alternative that is set, and forbids the others.
pub(super) fn exactly_one(
    union: &dyn Struct,
    order: &str,
    what: &str,
    at: At<'_>,
    judge: impl Fn(&dyn Struct, At<'_>),
) {
    let set = ranked(union, order);
    let Some(((name, first), others)) = set.split_first() else {
        return at.required(&format!("must specify a {what}"));
    };
    // The odd names here and below are those in upstream's paths.
    judge(*first, at.field(if *name == "gcePersistentDisk" { "persistentDisk" } else { name }));
    for (name, _) in others {
        let name = [("cephfs", "cephFS"), ("downwardAPI", "downwarAPI")]
            .iter()
            .find(|(ours, _)| ours == name)
            .map_or(*name, |pair| pair.1);
        at.field(name).forbidden(&format!("may not specify more than 1 {what}"));
    }
}

pub(crate) fn validate_one(union: &dyn Struct, order: &str, at: At<'_>, judge: impl Fn(&dyn Struct, At<'_>)) {
    exactly_one(union, order, "volume type", at, judge);
}

pub(crate) fn warning(union: &dyn Struct) -> Option<String> {
    first(union, GONE).map(|name| format!("{name}: this type of volume is deprecated; use a CSI driver"))
}

/// `volume` is the name of the volume that has this source.
pub(crate) fn validate(source: &dyn Struct, volume: &str, at: At<'_>) {
    for (index, field) in source.describe().fields.iter().enumerate() {
        let view = source.field(index).view();
        if field.required && matches!(view, View::String(_) | View::List(_)) && view.is_empty() {
            at.field(field.name).required("");
        }
    }
    enumerations(source, at);
    by_type! { source;
        host: HostPathVolumeSource | LocalVolumeSource => at.field("path").follows(&host.path, never_climbs),
        git: GitRepoVolumeSource => at.field("directory").follows(&git.directory, stays_inside),
        disk: GCEPersistentDiskVolumeSource | AWSElasticBlockStoreVolumeSource => at.field("partition").within(disk.partition, 0, 255),
        nfs: NFSVolumeSource => if !nfs.path.starts_with('/') {
            at.field("path").invalid(&nfs.path, "must be an absolute path");
        },
        _iscsi: ISCSIVolumeSource | ISCSIPersistentVolumeSource => validate_iscsi(source, volume, at),
        channel: FCVolumeSource => validate_fibre_channel(channel, at),
        flocker: FlockerVolumeSource => match (flocker.dataset_name.is_empty(), flocker.dataset_uuid.is_empty()) {
            (true, true) => at.required("one of datasetName and datasetUUID is required"),
            (false, false) => at.invalid("resource", "datasetName and datasetUUID exclude each other"),
            _ => {}
        },
        flex: FlexVolumeSource | FlexPersistentVolumeSource => for key in flex.options.keys() {
            let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
            if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
                at.field("options").key(key).invalid(key, "kubernetes.io and k8s.io are reserved");
            }
        },
        disk: AzureDiskVolumeSource => {
            let start = if disk.kind.as_deref() == Some("Managed") { "/subscriptions/" } else { "https://" };
            if !disk.disk_uri.starts_with(start) {
                at.field("diskURI").one_of(&disk.disk_uri, &[&format!("{start}...")]);
            }
        },
        named: ScaleIOVolumeSource | ScaleIOPersistentVolumeSource => _ = at.field("volumeName").present(&named.volume_name),
        named: StorageOSVolumeSource | StorageOSPersistentVolumeSource => {
            at.field("volumeName").present_and_follows(&named.volume_name, names::dns_label);
            at.field("volumeNamespace").follows_if_set(&named.volume_namespace, names::dns_label);
        },
        inline: CSIVolumeSource => {
            validate_driver_name(&inline.driver, at.field("driver"));
            if let Some(secret) = &inline.node_publish_secret_ref && at.field("nodePublishSecretRef.name").present(&secret.name) {
                at.field("name").follows(&secret.name, names::dns_subdomain);
            }
        },
        csi: CSIPersistentVolumeSource => validate_csi(csi, at),
    }
}

pub(crate) fn validate_driver_name(name: &str, at: At<'_>) {
    at.present(name);
    at.at_most_bytes(name.len(), 63);
    at.follows(&name.to_lowercase(), names::dns_subdomain);
}

fn validate_csi(csi: &CSIPersistentVolumeSource, at: At<'_>) {
    validate_driver_name(&csi.driver, at.field("driver"));
    for (field, secret) in [
        ("controllerPublishSecretRef", &csi.controller_publish_secret_ref),
        ("controllerExpandSecretRef", &csi.controller_expand_secret_ref),
        ("nodePublishSecretRef", &csi.node_publish_secret_ref),
        ("nodeExpandSecretRef", &csi.node_expand_secret_ref),
    ] {
        let (Some(secret), at) = (secret, at.field(field)) else { continue };
        at.field("name").present_and_follows(&secret.name, names::dns_subdomain);
        at.field("namespace").present_and_follows(&secret.namespace, names::dns_label);
    }
}

fn validate_iscsi(source: &dyn Struct, volume: &str, at: At<'_>) {
    let iscsi = json::to_value(source);
    for (field, name) in [("iqn", &iscsi["iqn"]), ("initiatorname", &iscsi["initiatorName"])] {
        at.field(field).follows_if_set(name.as_str().unwrap_or_default(), |name| {
            let is_hex = |digits: &str, length| {
                digits.len() == length && digits.bytes().all(|byte| byte.is_ascii_alphanumeric())
            };
            let is_valid = match name.split_once('.') {
                Some(("iqn", rest)) => {
                    rest.split_once('.').is_some_and(|(month, rest)| month.len() == 7 && rest.contains(':'))
                }
                Some(("eui", digits)) => is_hex(digits, 16),
                Some(("naa", digits)) => is_hex(digits, 32),
                _ => false,
            };
            if is_valid { Ok(()) } else { Err("must be an iSCSI name that starts with iqn, eui or naa".to_owned()) }
        });
    }
    at.field("lun").within(iscsi["lun"].as_i64().unwrap_or_default(), 0, 255);
    if (iscsi["chapAuthDiscovery"] == true || iscsi["chapAuthSession"] == true) && iscsi["secretRef"].is_null() {
        at.field("secretRef").required("");
    }
    let portal = iscsi["targetPortal"].as_str().unwrap_or_default();
    if iscsi["initiatorName"].is_string() && volume.len() + portal.len() >= 64 {
        at.field("targetportal").invalid(portal, "must have under 64 characters together with the volume's name");
    }
}

fn validate_fibre_channel(channel: &FCVolumeSource, at: At<'_>) {
    match (channel.target_wwns.is_empty(), channel.wwids.is_empty()) {
        (true, true) => return at.field("targetWWNs").required("must specify either targetWWNs or wwids"),
        (true, false) => return,
        (false, false) => at.field("targetWWNs").invalid(&channel.target_wwns, "cannot go with wwids"),
        (false, true) => {}
    }
    match channel.lun {
        None => at.field("lun").required("lun is required if targetWWNs is specified"),
        Some(lun) => at.field("lun").within(lun, 0, 255),
    }
}
