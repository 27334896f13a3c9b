//! Takes all that an agent has made off the machine.

use anyhow::Result;
use keelson_api::core::Pod;
use keelson_api::meta::ObjectMeta;

use crate::cgroup::{self, Cgroups};
use crate::folders::Folders;
use crate::runtime::Runtime;
use crate::{Options, network, volume};

/// It needs no API server, and is safe to repeat. What volumes hold stays.
pub async fn clean_up(options: &Options) -> Result<()> {
    let runtime = Runtime::new(&options.container_runtime_endpoint)?;
    let driver = runtime.profile().await?.driver.unwrap_or(options.cgroup_driver);
    runtime.remove_all().await?;
    let folders = Folders::create(&options.root_dir, &options.pod_logs_dir)?;
    let cgroups = Cgroups::new(cgroup::MOUNT.as_ref(), &options.cgroup_root);
    cgroups.drive_with(driver);
    for uid in folders.pods()? {
        cgroups.remove(&uid)?;
        folders.erase_pod(&Pod { metadata: ObjectMeta { uid, ..ObjectMeta::default() }, ..Pod::default() })?;
    }
    volume::unmount_all(&options.csi_dir.join("plugins"))?;
    network::withdraw(&options.cni_conf_dir).await
}
