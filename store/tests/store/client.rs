//! An etcd client for one member.

use std::net::SocketAddr;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use http_body_util::BodyExt;
use keelson_pki::{KeyPair, Pem, Protocol, client_config};
use keelson_process::Connector;
use keelson_proto_etcd::etcdserverpb::cluster_client::ClusterClient;
use keelson_proto_etcd::etcdserverpb::kv_client::KvClient;
use keelson_proto_etcd::etcdserverpb::lease_client::LeaseClient;
use keelson_proto_etcd::etcdserverpb::maintenance_client::MaintenanceClient;
use keelson_proto_etcd::etcdserverpb::watch_client::WatchClient;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{
    Member, MemberListRequest, PutRequest, RangeRequest, RangeResponse, StatusRequest, StatusResponse,
    WatchCreateRequest, WatchProgressRequest, WatchRequest, WatchResponse,
};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tower::ServiceExt;

use crate::cluster::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
}

pub fn bytes(text: &str) -> Bytes {
    text.to_owned().into()
}

pub fn everything() -> RangeRequest {
    RangeRequest { key: bytes("\0"), range_end: bytes("\0"), ..RangeRequest::default() }
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, Status>, code: Code, message: &str) {
    let status = outcome.err().expect("it should have failed");
    assert_eq!((status.code(), status.message()), (code, message));
}

/// Repeats a call for as long as the cluster is unavailable, as it may be on a busy machine.
pub async fn patiently<T>(mut call: impl AsyncFnMut() -> Result<T, Status>) -> Result<T, Status> {
    let available = |outcome: &Result<T, Status>| !matches!(outcome, Err(status) if status.code() == Code::Unavailable);
    eventually("an answer", async || Some(call().await).filter(available)).await
}

impl Client {
    pub fn new(address: SocketAddr, authority: Pem, credential: Option<KeyPair>) -> Self {
        let connector = Connector::new(client_config(authority, credential, Protocol::Http2).unwrap());
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap().timeout(PATIENCE);
        Self { channel: endpoint.connect_with_connector_lazy(connector) }
    }

    pub fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn leases(&self) -> LeaseClient<Channel> {
        LeaseClient::new(self.channel.clone())
    }

    pub fn cluster(&self) -> ClusterClient<Channel> {
        ClusterClient::new(self.channel.clone())
    }

    pub fn maintenance(&self) -> MaintenanceClient<Channel> {
        MaintenanceClient::new(self.channel.clone())
    }

    pub async fn http(&self, path: &str) -> Option<(u16, String)> {
        let request = http::Request::get(path).body(tonic::body::Body::empty()).unwrap();
        let (head, body) = self.channel.clone().oneshot(request).await.ok()?.into_parts();
        Some((head.status.as_u16(), String::from_utf8(body.collect().await.ok()?.to_bytes().into()).unwrap()))
    }

    pub async fn metric(&self, name: &str) -> u64 {
        let (_, text) = self.http("/metrics").await.unwrap();
        let prefix = format!("keelson_store_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    pub async fn status(&self) -> StatusResponse {
        self.maintenance().status(StatusRequest {}).await.unwrap().into_inner()
    }

    pub async fn id(&self) -> u64 {
        self.status().await.header.unwrap().member_id
    }

    pub async fn leads(&self) -> bool {
        let status = self.status().await;
        status.leader == status.header.unwrap().member_id
    }

    pub async fn members(&self) -> Vec<Member> {
        let list = patiently(async || self.cluster().member_list(MemberListRequest { linearizable: true }).await);
        list.await.unwrap().into_inner().members
    }

    /// Returns the revision.
    pub async fn try_put(&self, key: &str, value: &str) -> Result<i64, Status> {
        let request = PutRequest { key: bytes(key), value: bytes(value), ..PutRequest::default() };
        Ok(self.kv().put(request).await?.into_inner().header.unwrap().revision)
    }

    pub async fn put(&self, key: &str, value: &str) -> i64 {
        patiently(async || self.try_put(key, value).await).await.unwrap()
    }

    pub async fn range(&self, request: RangeRequest) -> Result<RangeResponse, Status> {
        Ok(patiently(async || self.kv().range(request.clone()).await).await?.into_inner())
    }

    pub async fn get(&self, key: &str) -> Option<Bytes> {
        let request = RangeRequest { key: bytes(key), ..RangeRequest::default() };
        self.range(request).await.unwrap().kvs.pop().map(|kv| kv.value)
    }

    /// A stream without any watch yet.
    pub async fn watch_stream(&self, require_leader: bool) -> Watch {
        let (requests, receiver) = mpsc::channel(4);
        let mut request = Request::new(ReceiverStream::new(receiver));
        if require_leader {
            request.metadata_mut().insert("hasleader", "true".parse().unwrap());
        }
        let mut client = WatchClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        // etcd sends the head of its response only with the first message.
        let call = tokio::spawn(async move { client.watch(request).await.unwrap().into_inner() });
        Watch { requests, responses: call.map(Result::unwrap).flatten_stream().boxed() }
    }

    /// Watches all keys, with their previous values.
    pub async fn watch(&self, start_revision: i64, require_leader: bool) -> Watch {
        let mut watch = self.watch_stream(require_leader).await;
        let all = WatchCreateRequest { range_end: bytes("\0"), start_revision, prev_kv: true, ..Default::default() };
        watch.send(RequestUnion::CreateRequest(all)).await;
        assert!(watch.next().await.unwrap().created);
        watch
    }
}

pub struct Watch {
    requests: mpsc::Sender<WatchRequest>,
    responses: BoxStream<'static, Result<WatchResponse, Status>>,
}

impl Watch {
    pub async fn send(&self, request: RequestUnion) {
        self.requests.send(WatchRequest { request_union: Some(request) }).await.unwrap();
    }

    pub async fn next(&mut self) -> Result<WatchResponse, Status> {
        timeout(PATIENCE, self.responses.next()).await.unwrap().expect("the stream ended")
    }

    /// The revisions of all events that come before the answer to a progress request, and that answer's.
    pub async fn drain(&mut self) -> (Vec<i64>, i64) {
        self.send(RequestUnion::ProgressRequest(WatchProgressRequest {})).await;
        let mut revisions = Vec::new();
        loop {
            let response = self.next().await.unwrap();
            if response.watch_id == -1 {
                return (revisions, response.header.unwrap().revision);
            }
            revisions.extend(response.events.iter().map(|event| event.kv.as_ref().unwrap().mod_revision));
        }
    }
}
