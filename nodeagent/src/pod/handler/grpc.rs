//! The client of gRPC's health service.

use anyhow::{Result, anyhow, ensure};
use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::transport::Endpoint;

const SERVING: i32 = 1;

#[derive(Clone, prost::Message)]
struct HealthCheckRequest {
    #[prost(string, tag = 1)]
    service: String,
}

#[derive(Clone, prost::Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = 1)]
    status: i32,
}

pub async fn check(host: &str, port: u16, service: String) -> Result<()> {
    let channel = Endpoint::from_shared(format!("http://{}", super::http::authority(host, port)))?.connect().await?;
    let mut client = Grpc::new(channel);
    client.ready().await?;
    let (request, path) = (HealthCheckRequest { service }, PathAndQuery::from_static("/grpc.health.v1.Health/Check"));
    let answer = client.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await;
    let HealthCheckResponse { status } =
        answer.map_err(|status| anyhow!("{}: {}", status.code(), status.message()))?.into_inner();
    ensure!(status == SERVING, "the service is not serving: its status is {status}");
    Ok(())
}
