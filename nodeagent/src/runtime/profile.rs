//! What a runtime says of itself, which is taken to hold for as long as the agent runs.

use std::path::PathBuf;

use anyhow::Result;
use keelson_api::core::{NodeFeatures, NodeRuntimeHandler, NodeRuntimeHandlerFeatures};
use keelson_proto_cri as cri;
use serde_json::Value;
use tonic::Code;

use super::{Runtime, ask};
use crate::cgroup::Driver;

#[derive(Debug, Default)]
pub struct Profile {
    /// Such as `containerd`.
    pub name: String,
    pub driver: Option<Driver>,
    pub sandbox_image: Option<String>,
    pub image_folder: Option<PathBuf>,
    handlers: Vec<cri::RuntimeHandler>,
    features: Option<cri::RuntimeFeatures>,
}

/// What not every runtime can do. One that cannot would ignore the request in silence.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    pub strict_groups: bool,
    pub recursive_read_only: bool,
}

impl Runtime {
    pub async fn profile(&self) -> Result<Profile> {
        let status = ask(self.pods().status(cri::StatusRequest { verbose: true })).await?;
        // containerd 1.x tells its driver, and which image it must keep, only in its settings.
        let settings =
            status.info.get("config").and_then(|text| serde_json::from_str(text).ok()).unwrap_or(Value::Null);
        let is_systemd = match self.pods().runtime_config(cri::RuntimeConfigRequest {}).await {
            Ok(answer) => answer.into_inner().linux.map(|linux| linux.cgroup_driver() == cri::CgroupDriver::Systemd),
            Err(status) if status.code() == Code::Unimplemented => {
                let usual = settings["containerd"]["defaultRuntimeName"].as_str().unwrap_or_default();
                settings["containerd"]["runtimes"][usual]["options"]["SystemdCgroup"].as_bool()
            }
            Err(status) => return Err(status.into()),
        };
        let disks = ask(self.images().image_fs_info(cri::ImageFsInfoRequest {})).await?.image_filesystems;
        Ok(Profile {
            name: self.version().await?.runtime_name,
            driver: is_systemd.map(|is_systemd| if is_systemd { Driver::Systemd } else { Driver::Cgroupfs }),
            sandbox_image: settings["sandboxImage"].as_str().map(str::to_owned),
            // An agent in a container of its own may not see it.
            image_folder: disks
                .into_iter()
                .find_map(|disk| Some(PathBuf::from(disk.fs_id?.mountpoint)).filter(|it| it.exists())),
            handlers: status.runtime_handlers,
            features: status.features,
        })
    }
}

impl Profile {
    pub fn abilities(&self, handler: &str) -> Abilities {
        let own = self.handlers.iter().find(|it| it.name == handler).and_then(|it| it.features);
        Abilities {
            strict_groups: self.features.is_some_and(|it| it.supplemental_groups_policy),
            recursive_read_only: own.is_some_and(|it| it.recursive_read_only_mounts),
        }
    }

    /// For the Node's status.
    pub fn advertised(&self) -> (Vec<NodeRuntimeHandler>, Option<Box<NodeFeatures>>) {
        let handler = |cri::RuntimeHandler { name, .. }: &cri::RuntimeHandler| {
            let recursive_read_only_mounts = Some(self.abilities(name).recursive_read_only);
            let features = NodeRuntimeHandlerFeatures { recursive_read_only_mounts, user_namespaces: Some(false) };
            NodeRuntimeHandler { name: name.clone(), features: Some(features.into()) }
        };
        let features =
            self.features.map(|it| NodeFeatures { supplemental_groups_policy: Some(it.supplemental_groups_policy) });
        (self.handlers.iter().map(handler).collect(), features.map(Box::new))
    }
}
