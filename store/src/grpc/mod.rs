//! The gRPC services: etcd's on the client port, and ours on the peer port.

mod cluster;
mod kv;
mod lease;
mod maintenance;
mod peer;
mod watch;

use std::sync::Arc;

use axum::Router;
use futures::stream::BoxStream;
use keelson_process::Peer;
use keelson_proto_etcd::etcdserverpb::cluster_server::ClusterServer;
use keelson_proto_etcd::etcdserverpb::kv_server::KvServer;
use keelson_proto_etcd::etcdserverpb::lease_server::LeaseServer;
use keelson_proto_etcd::etcdserverpb::maintenance_server::MaintenanceServer;
use keelson_proto_etcd::etcdserverpb::watch_server::WatchServer;
use keelson_proto_peer::peer_server::PeerServer;
use tonic::service::{InterceptorLayer, Routes};
use tonic::{Request, Response, Status};

use crate::member::{Leadership, Member};
use crate::raft::MAX_PEER_MESSAGE_BYTES;
use crate::status::{no_leader, stopped};

/// Well above what is accepted, so that a request which is too large gets the error that etcd's clients know.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Etcd(Arc<Member>);

pub fn client_routes(member: &Arc<Member>) -> Router {
    let etcd = Etcd(member.clone());
    let routes = Routes::new(KvServer::new(etcd.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(WatchServer::new(etcd.clone()))
        .add_service(LeaseServer::new(etcd.clone()))
        .add_service(ClusterServer::new(etcd.clone()))
        .add_service(MaintenanceServer::new(etcd));
    guarded(routes)
}

pub fn peer_routes(member: &Arc<Member>) -> Router {
    let service = PeerServer::new(peer::Service::new(member.clone()));
    guarded(Routes::new(service.max_decoding_message_size(MAX_PEER_MESSAGE_BYTES)))
}

fn guarded(routes: Routes) -> Router {
    let authenticate = |request: Request<()>| match request.extensions().get::<Peer>().and_then(Peer::identity) {
        Some(_) => Ok(request),
        None => Err(Status::unauthenticated("a valid client certificate from the store's authority is required")),
    };
    routes.prepare().into_axum_router().layer(InterceptorLayer::new(authenticate))
}

/// Whether the client asks to be sent away by a member without a leader.
fn requires_leader<T>(request: &Request<T>) -> bool {
    request.metadata().get("hasleader").is_some_and(|value| value == "true")
}

/// Waits for a reason to end a stream.
async fn dismissal(member: &Member, requires_leader: bool) -> Status {
    tokio::select! {
        () = member.closing.cancelled() => stopped(),
        () = member.until(|now| *now == Leadership::Lost), if requires_leader => no_leader(),
    }
}
