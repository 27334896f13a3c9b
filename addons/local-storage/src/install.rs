//! Makes what is absent of the CSIDriver and the class. It changes nothing that exists.

use std::time::Duration;

use anyhow::Result;
use keelson_api::Resource;
use keelson_api::storage::{CSIDriver, StorageClass};
use serde_json::{Value, json};

use crate::{DRIVER, Sidecar};

const CLASS: &str = "local";
const RETRY: Duration = Duration::from_secs(1);

pub async fn install(sidecar: &Sidecar) {
    while let Err(error) = try_install(sidecar).await {
        tracing::warn!("cannot make the storage class: {error:#}");
        tokio::time::sleep(RETRY).await;
    }
}

async fn try_install(sidecar: &Sidecar) -> Result<()> {
    let driver = json!({"metadata": {"name": DRIVER}, "spec": {"attachRequired": false, "fsGroupPolicy": "File"}});
    create::<CSIDriver>(sidecar, driver).await?;
    let is_default = !sidecar.classes.all().iter().any(|class| class.is_default());
    let class = json!({
        "metadata": {"name": CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": is_default.to_string()}},
        "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true,
    });
    create::<StorageClass>(sidecar, class).await
}

async fn create<K: Resource>(sidecar: &Sidecar, object: Value) -> Result<()> {
    Ok(sidecar.client.api().ensure(&K::from_value(&object)?).await?)
}
