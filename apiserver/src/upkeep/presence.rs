//! The `kubernetes` Service, through which pods reach the API servers that are alive.

use std::net::SocketAddr;
use std::time::Duration;

use keelson_api::core::{Endpoints, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::networking::ServiceCIDR;
use keelson_api::{Message, Resource, Time, wire};
use keelson_kinds::address::family_of;
use keelson_proto_etcd::etcdserverpb::RangeRequest;
use serde_json::{Value, json};

use crate::rest::amend;
use crate::server::Server;
use crate::status::{Error, Result};
use crate::storage::{bytes, end_of};

pub const RENEW_EVERY: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(15);
/// Each server keeps a key here that the store deletes when it is not renewed.
const FOLDER: &str = "/registry/masterleases/";
const NAME: &str = "kubernetes";

fn object<T: Message>(value: &Value) -> Result<T> {
    T::from_value(value).map_err(Error::internal)
}

pub async fn keep_service(server: &Server) -> Result<()> {
    let ranges = &server.services.service_cluster_ip_range;
    let cidrs: Vec<_> = ranges.iter().map(|range| range.trunc().to_string()).collect();
    let ready =
        json!({"type": "Ready", "status": "True", "reason": "", "message": "Kubernetes default Service CIDR is ready"});
    let mut range: ServiceCIDR = object(&json!({"spec": {"cidrs": cidrs}, "status": {"conditions": [ready]}}))?;
    range.status.conditions[0].last_transition_time = Some(Time::now());
    amend(server, "", NAME, |held| held.or_else(|| Some(range.clone()))).await?;

    let Some(address) = ranges.first().and_then(|range| range.hosts().find(|host| *host != range.network())) else {
        return Ok(());
    };
    let port = json!({"name": "https", "port": 443, "targetPort": server.advertised.map_or(crate::DEFAULT_PORT, |own| own.port())});
    let service: Service = object(&json!({
        "metadata": {"labels": {"component": "apiserver", "provider": NAME}},
        "spec": {
            "clusterIP": address, "clusterIPs": [address], "ipFamilies": [family_of(address)], "ipFamilyPolicy": "SingleStack",
            "ports": [port],
        },
    }))?;
    match amend(server, "default", NAME, |held| held.or_else(|| Some(service.clone()))).await {
        // The server must start, so that someone can delete the Service that has the address.
        Err(error) if error.code() == 409 => {
            tracing::error!(%address, "another Service has the address of the kubernetes Service");
            Ok(())
        }
        outcome => outcome,
    }
}

pub async fn announce(server: &Server) -> Result<()> {
    let Some(own) = server.advertised else { return Ok(()) };
    let lease: Endpoints = object(&json!({"subsets": [{"addresses": [{"ip": own.ip()}]}]}))?;
    set_lease(server, own, Some(wire::encode(&lease))).await
}

pub async fn withdraw(server: &Server) -> Result<()> {
    let Some(own) = server.advertised else { return Ok(()) };
    set_lease(server, own, None).await
}

async fn set_lease(server: &Server, own: SocketAddr, value: Option<Vec<u8>>) -> Result<()> {
    let request =
        RangeRequest { key: bytes(FOLDER), range_end: end_of(FOLDER).into(), keys_only: true, ..Default::default() };
    let (leases, key) = (server.store.range(request).await?.kvs, format!("{FOLDER}{}", own.ip()));
    let others = leases
        .iter()
        .filter(|lease| lease.key != key)
        .filter_map(|lease| str::from_utf8(&lease.key[FOLDER.len()..]).ok());
    let mut alive: Vec<_> = others.map(str::to_owned).chain(value.as_ref().map(|_| own.ip().to_string())).collect();
    alive.sort();

    let revision = leases.iter().find(|lease| lease.key == key).map_or(0, |lease| lease.mod_revision);
    server.store.swap(&key, revision, value.map(Into::into), Some(LIFETIME), &[]).await?;
    // The last server stays listed, for when it is back.
    if alive.is_empty() { Ok(()) } else { list(server, &alive, own).await }
}

/// All servers are taken to have the port of this one.
async fn list(server: &Server, alive: &[String], own: SocketAddr) -> Result<()> {
    let ports = json!([{"name": "https", "port": own.port(), "protocol": "TCP"}]);
    let addresses: Vec<_> = alive.iter().map(|address| json!({"ip": address})).collect();
    let older: Endpoints = object(&json!({
        "metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
        "subsets": [{"addresses": addresses, "ports": ports}],
    }))?;
    amend(server, "default", NAME, |held| Some(replacing(held, &older))).await?;

    let endpoints: Vec<_> =
        alive.iter().map(|address| json!({"addresses": [address], "conditions": {"ready": true}})).collect();
    let slice: EndpointSlice = object(&json!({
        "metadata": {"labels": {"kubernetes.io/service-name": NAME}},
        "addressType": family_of(own.ip()), "endpoints": endpoints, "ports": ports,
    }))?;
    amend(server, "default", NAME, |held| Some(replacing(held, &slice))).await
}

/// `wanted`, with the metadata of the object that is there.
fn replacing<T: Resource>(held: Option<T>, wanted: &T) -> T {
    let mut new = wanted.clone();
    held.iter().for_each(|held| new.metadata_mut().clone_from(held.metadata()));
    new
}
