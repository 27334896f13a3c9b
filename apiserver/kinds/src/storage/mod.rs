//! Persistent volumes, and what drives them.

mod attachment;
pub(crate) mod claim;
mod class;
mod csi;
mod volume;

use std::sync::Arc;

use keelson_api::Quantity;

use crate::{At, Kind, erase};

/// How a class was named before there was a field for it.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<volume::PersistentVolumes>(),
        erase::<claim::PersistentVolumeClaims>(),
        erase::<class::StorageClasses>(),
        erase::<class::VolumeAttributesClasses>(),
        erase::<attachment::VolumeAttachments>(),
        erase::<csi::CsiDrivers>(),
        erase::<csi::CsiNodes>(),
        erase::<csi::CsiStorageCapacities>(),
    ]
}

fn validate_access_modes(modes: &[String], at: At<'_>) {
    if modes.is_empty() {
        at.required("at least one access mode is needed");
    }
    modes.iter().for_each(|mode| at.one_of(mode, &ACCESS_MODES));
    let has = |mode: &&str| modes.iter().any(|listed| listed == mode);
    if has(&"ReadWriteOncePod") && ACCESS_MODES.into_iter().filter(has).count() > 1 {
        at.forbidden("ReadWriteOncePod excludes the other access modes");
    }
}

fn validate_size(size: Quantity, at: At<'_>) {
    if size <= Quantity::default() {
        at.invalid(size.to_string(), "must be greater than zero");
    }
}

fn access_modes_cell(modes: &[String]) -> String {
    let known = ACCESS_MODES.into_iter().zip(["RWO", "ROX", "RWX", "RWOP"]);
    let listed = known.filter(|(mode, _)| modes.iter().any(|listed| listed == mode));
    listed.map(|(_, short)| short).collect::<Vec<_>>().join(",")
}

fn or_unset(text: Option<&str>) -> &str {
    text.unwrap_or("<unset>")
}

#[cfg(test)]
mod tests;
