//! One driver, and the calls to it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use keelson_proto_csi::node_client::NodeClient;
use keelson_proto_csi::node_service_capability::{Type, rpc};
use keelson_proto_csi::{NodeGetCapabilitiesRequest, NodeGetInfoRequest, NodeGetInfoResponse};
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

const CALL_LIMIT: Duration = Duration::from_secs(120);

pub struct Driver {
    pub info: NodeGetInfoResponse,
    abilities: Vec<rpc::Type>,
    channel: Channel,
}

pub fn connect(socket: &str) -> Result<Channel> {
    Ok(Endpoint::from_shared(format!("unix://{}", socket.trim_start_matches("unix://")))?
        .timeout(CALL_LIMIT)
        .connect_lazy())
}

/// Keeps only the driver's own words of an error: users read them.
pub fn answer<T>(call: &str, outcome: Result<Response<T>, Status>) -> Result<T> {
    outcome.map(Response::into_inner).map_err(|status| anyhow!("{call} failed: {}", status.message()))
}

impl Driver {
    pub async fn meet(socket: &str) -> Result<Self> {
        let channel = connect(socket)?;
        let mut node = NodeClient::new(channel.clone());
        let info = answer("NodeGetInfo", node.node_get_info(NodeGetInfoRequest {}).await)?;
        let stated = answer("NodeGetCapabilities", node.node_get_capabilities(NodeGetCapabilitiesRequest {}).await)?;
        let abilities =
            stated.capabilities.iter().filter_map(|it| it.r#type).map(|Type::Rpc(it)| it.r#type()).collect();
        Ok(Self { info, abilities, channel })
    }

    pub fn can(&self, ability: rpc::Type) -> bool {
        self.abilities.contains(&ability)
    }

    pub fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel.clone())
    }
}
