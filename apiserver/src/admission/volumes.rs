//! Storage that is in use does not vanish, and only storage that can grow is asked to.

use keelson_api::Object;
use keelson_api::core::PersistentVolumeClaim;
use keelson_api::storage::StorageClass;
use keelson_kinds::downcast;

use super::Attempt;

/// The controller manager takes the finalizer off once nothing uses the object.
pub fn protect(object: &mut dyn Object) {
    let finalizer = match object.describe().name {
        "PersistentVolumeClaim" => "kubernetes.io/pvc-protection",
        "PersistentVolume" => "kubernetes.io/pv-protection",
        "VolumeAttributesClass" => "kubernetes.io/vac-protection",
        _ => return,
    };
    if !object.metadata().has_finalizer(finalizer) {
        object.metadata_mut().finalizers.push(finalizer.to_owned());
    }
}

pub fn check_growth(attempt: Attempt<'_>, object: &dyn Object) -> Result<(), &'static str> {
    let Some((new, old)) =
        downcast::<PersistentVolumeClaim>(object).zip(attempt.old.and_then(downcast::<PersistentVolumeClaim>))
    else {
        return Ok(());
    };
    if new.spec.resources.requests.get("storage") <= old.spec.resources.requests.get("storage") {
        return Ok(());
    }
    let class =
        old.spec.storage_class_name.as_ref().and_then(|name| attempt.server.cache.of::<StorageClass>().get("", name));
    match class.is_some_and(|class| class.shared::<StorageClass>().allow_volume_expansion == Some(true)) {
        true => Ok(()),
        false => Err(
            "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize",
        ),
    }
}
