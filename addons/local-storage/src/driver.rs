//! The gRPC services: CSI's three, and the registration with the node's agent.

use std::sync::Arc;

use keelson_proto_csi::registration::{self, registration_server::Registration};
use keelson_proto_csi::volume_capability::AccessType;
use keelson_proto_csi::volume_capability::access_mode::Mode;
use keelson_proto_csi::*;
use tonic::{Request, Response, Status};

use crate::disks::{self, Disks};
use crate::{DRIVER, TOPOLOGY};

/// A smaller file system would be mostly journal.
const SMALLEST_BYTES: u64 = 16 << 20;

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Driver {
    pub disks: Arc<Disks>,
    pub node: String,
    pub socket: String,
}

impl Driver {
    /// The work ends in its turn even if the caller has hung up.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disks) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let disks = self.disks.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _turn = disks.turn.lock();
            work(&disks)
        });
        done.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| Status::internal(format!("{error:#}")))
    }

    fn topology(&self) -> Topology {
        Topology { segments: [(TOPOLOGY.to_owned(), self.node.clone())].into() }
    }
}

fn answer<T>(message: T) -> Answer<T> {
    Ok(Response::new(message))
}

/// Gives the mount options.
fn check(capability: &VolumeCapability) -> Result<Vec<String>, Status> {
    let mode = capability.access_mode.unwrap_or_default().mode();
    let why = match &capability.access_type {
        _ if matches!(mode, Mode::MultiNodeMultiWriter | Mode::MultiNodeSingleWriter | Mode::MultiNodeReaderOnly) => {
            "a local volume serves one node: use ReadWriteOnce or ReadWriteOncePod"
        }
        Some(AccessType::Mount(mount)) if matches!(mount.fs_type.as_str(), "" | "ext4") => {
            return Ok(mount.mount_flags.clone());
        }
        _ => "a local volume is an ext4 file system, and no block device",
    };
    Err(Status::invalid_argument(why))
}

/// In whole MiB.
fn size_for(range: Option<CapacityRange>) -> Result<u64, Status> {
    let CapacityRange { required_bytes, limit_bytes } = range.unwrap_or_default();
    let bytes = required_bytes.unsigned_abs().max(SMALLEST_BYTES).next_multiple_of(1 << 20);
    if limit_bytes > 0 && bytes > limit_bytes.unsigned_abs() {
        return Err(Status::out_of_range(format!(
            "the volume would have {} MiB, which is over its limit",
            bytes >> 20
        )));
    }
    Ok(bytes)
}

#[tonic::async_trait]
impl Registration for Driver {
    async fn get_info(&self, _: Request<registration::InfoRequest>) -> Answer<registration::PluginInfo> {
        let [r#type, name, endpoint, version] = ["CSIPlugin", DRIVER, &self.socket, "1.0.0"].map(str::to_owned);
        answer(registration::PluginInfo { r#type, name, endpoint, supported_versions: vec![version] })
    }

    async fn notify_registration_status(
        &self,
        request: Request<registration::RegistrationStatus>,
    ) -> Answer<registration::RegistrationStatusResponse> {
        if !request.get_ref().plugin_registered {
            tracing::warn!(error = request.get_ref().error, "the node's agent has refused the driver");
        }
        answer(Default::default())
    }
}

#[tonic::async_trait]
impl identity_server::Identity for Driver {
    async fn get_plugin_info(&self, _: Request<GetPluginInfoRequest>) -> Answer<GetPluginInfoResponse> {
        let (name, vendor_version) = (DRIVER.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        answer(GetPluginInfoResponse { name, vendor_version, ..Default::default() })
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> Answer<GetPluginCapabilitiesResponse> {
        use plugin_capability::{Service, Type, VolumeExpansion, service, volume_expansion};
        let all = [
            Type::Service(Service { r#type: service::Type::ControllerService.into() }),
            Type::Service(Service { r#type: service::Type::VolumeAccessibilityConstraints.into() }),
            Type::VolumeExpansion(VolumeExpansion { r#type: volume_expansion::Type::Online.into() }),
        ];
        answer(GetPluginCapabilitiesResponse {
            capabilities: all.map(|it| PluginCapability { r#type: Some(it) }).into(),
        })
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        answer(ProbeResponse {})
    }
}

#[tonic::async_trait]
impl controller_server::Controller for Driver {
    async fn create_volume(&self, request: Request<CreateVolumeRequest>) -> Answer<CreateVolumeResponse> {
        let CreateVolumeRequest {
            name, capacity_range, volume_capabilities, parameters, volume_content_source, ..
        } = request.into_inner();
        volume_capabilities.iter().try_for_each(|it| check(it).map(drop))?;
        if !parameters.is_empty() || volume_content_source.is_some() {
            return Err(Status::invalid_argument("a local volume takes no parameters, and starts empty"));
        }
        let (volume_id, bytes) = (name.clone(), size_for(capacity_range)?);
        let capacity_bytes = self.on_disk(move |disks| disks.create(&name, bytes)).await?.cast_signed();
        let volume =
            Volume { capacity_bytes, volume_id, accessible_topology: vec![self.topology()], ..Default::default() };
        answer(CreateVolumeResponse { volume: Some(volume) })
    }

    async fn delete_volume(&self, request: Request<DeleteVolumeRequest>) -> Answer<DeleteVolumeResponse> {
        self.on_disk(move |disks| disks.erase(&request.get_ref().volume_id)).await?;
        answer(DeleteVolumeResponse {})
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Answer<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities, .. } = request.into_inner();
        self.disks.size(&volume_id).map_err(|error| Status::not_found(error.to_string()))?;
        let fault = volume_capabilities.iter().find_map(|it| check(it).err()).map(|it| it.message().to_owned());
        let confirmed = validate_volume_capabilities_response::Confirmed { volume_capabilities, ..Default::default() };
        answer(ValidateVolumeCapabilitiesResponse {
            confirmed: fault.is_none().then_some(confirmed),
            message: fault.unwrap_or_default(),
        })
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Answer<ControllerGetCapabilitiesResponse> {
        use controller_service_capability::{Rpc, Type, rpc};
        let state = |it: rpc::Type| ControllerServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: it.into() })) };
        answer(ControllerGetCapabilitiesResponse {
            capabilities: [rpc::Type::CreateDeleteVolume, rpc::Type::ExpandVolume].map(state).into(),
        })
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Answer<ControllerExpandVolumeResponse> {
        let bytes = size_for(request.get_ref().capacity_range)?;
        let bytes = self.on_disk(move |disks| disks.enlarge(&request.get_ref().volume_id, bytes)).await?;
        answer(ControllerExpandVolumeResponse { capacity_bytes: bytes.cast_signed(), node_expansion_required: true })
    }
}

#[tonic::async_trait]
impl node_server::Node for Driver {
    async fn node_stage_volume(&self, request: Request<NodeStageVolumeRequest>) -> Answer<NodeStageVolumeResponse> {
        let NodeStageVolumeRequest { volume_id, staging_target_path, volume_capability, .. } = request.into_inner();
        let options = check(&volume_capability.unwrap_or_default())?;
        self.on_disk(move |disks| disks.stage(&volume_id, staging_target_path.as_ref(), &options)).await?;
        answer(NodeStageVolumeResponse {})
    }

    async fn node_unstage_volume(
        &self,
        request: Request<NodeUnstageVolumeRequest>,
    ) -> Answer<NodeUnstageVolumeResponse> {
        self.on_disk(move |_| disks::unmount(request.get_ref().staging_target_path.as_ref())).await?;
        answer(NodeUnstageVolumeResponse {})
    }

    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let NodePublishVolumeRequest { staging_target_path, target_path, readonly, .. } = request.into_inner();
        self.on_disk(move |_| disks::publish(staging_target_path.as_ref(), target_path.as_ref(), readonly)).await?;
        answer(NodePublishVolumeResponse {})
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        self.on_disk(move |_| disks::unmount(request.get_ref().target_path.as_ref())).await?;
        answer(NodeUnpublishVolumeResponse {})
    }

    async fn node_expand_volume(&self, request: Request<NodeExpandVolumeRequest>) -> Answer<NodeExpandVolumeResponse> {
        let NodeExpandVolumeRequest { volume_id, staging_target_path, .. } = request.into_inner();
        let bytes = self.on_disk(move |disks| disks.grow_mounted(&volume_id, staging_target_path.as_ref())).await?;
        answer(NodeExpandVolumeResponse { capacity_bytes: bytes.cast_signed() })
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        use node_service_capability::{Rpc, Type, rpc};
        let state = |it: rpc::Type| NodeServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: it.into() })) };
        answer(NodeGetCapabilitiesResponse {
            capabilities: [rpc::Type::StageUnstageVolume, rpc::Type::ExpandVolume].map(state).into(),
        })
    }

    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        answer(NodeGetInfoResponse {
            node_id: self.node.clone(),
            max_volumes_per_node: 0,
            accessible_topology: Some(self.topology()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_rounded_up_within_its_limit() {
        let size = |required_bytes, limit_bytes| size_for(Some(CapacityRange { required_bytes, limit_bytes })).ok();
        assert_eq!([size(1, 0), size(100_000_000, 0), size(1 << 30, 1 << 30)], [16 << 20, 96 << 20, 1 << 30].map(Some));
        assert_eq!(size(1, 1 << 20), None);
    }
}
