//! Connections to the other members, and Raft's messages over them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use keelson_process::Connector;
use keelson_proto_peer::{self as wire, Seat, peer_client};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;
use tonic::{Request, Response, Status};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::{Image, Types, Vote, Wire};
use crate::status::explain;
use crate::url::Url;

/// Above the largest batch of entries, and the largest chunk.
pub const MAX_PEER_MESSAGE_BYTES: usize = 16 << 20;
/// The metadata that says whom a call is meant for. An address may have passed to another member, or cluster.
pub const ADDRESSEE: &str = "keelson-to";
/// A connection is given up when it takes this long to open, or to answer a ping.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);

/// Carries gRPC calls to one address.
pub type Transport = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;
pub type Dial = Arc<dyn Fn(&Url) -> Transport + Send + Sync>;
pub type PeerClient = peer_client::PeerClient<InterceptedService<Transport, Addressee>>;

#[derive(Clone)]
pub struct Addressee(AsciiMetadataValue);

impl Interceptor for Addressee {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(ADDRESSEE, self.0.clone());
        Ok(request)
    }
}

pub fn addressee(cluster: u64, member: u64) -> AsciiMetadataValue {
    format!("{cluster:x}/{member:x}").parse().expect("hexadecimal digits are valid metadata")
}

/// Each transport connects when it is first used, and again after a failure.
pub fn dial_with(connector: Connector) -> Dial {
    Arc::new(move |url| {
        let channel = Endpoint::from(url.for_connector())
            .connect_timeout(SILENCE_LIMIT)
            .http2_keep_alive_interval(SILENCE_LIMIT)
            .keep_alive_timeout(SILENCE_LIMIT)
            .connect_with_connector_lazy(connector.clone());
        Transport::new(channel.map_err(|error| Status::from_error(error.into())))
    })
}

/// Each lane has a connection of its own, so that a heartbeat never queues behind data.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Data,
}

#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    cluster: u64,
    dial: Dial,
    urls: Mutex<HashMap<u64, String>>,
    clients: Mutex<HashMap<(u64, Lane), PeerClient>>,
    unreachable: Mutex<HashSet<u64>>,
}

impl Peers {
    pub fn new(cluster: u64, dial: Dial) -> Self {
        let (urls, clients, unreachable) = Default::default();
        Self(Arc::new(Shared { cluster, dial, urls, clients, unreachable }))
    }

    /// Notes where a member is, and leaves its old address.
    pub fn locate(&self, member: u64, seat: &Seat) {
        if self.0.urls.lock().insert(member, seat.peer_url.clone()).is_some_and(|old| old != seat.peer_url) {
            self.0.clients.lock().retain(|(id, _), _| *id != member);
        }
    }

    pub fn client(&self, member: u64, lane: Lane) -> Result<PeerClient, Status> {
        if let Some(client) = self.0.clients.lock().get(&(member, lane)) {
            return Ok(client.clone());
        }
        let urls = self.0.urls.lock();
        let url = urls.get(&member).and_then(|url| url.parse().ok());
        let url = url.ok_or_else(|| Status::aborted(format!("member {member:x} has no known address")))?;
        let channel = (self.0.dial)(&url);
        let client = peer_client::PeerClient::with_interceptor(channel, Addressee(addressee(self.0.cluster, member)));
        let client = client.max_decoding_message_size(MAX_PEER_MESSAGE_BYTES);
        Ok(self.0.clients.lock().entry((member, lane)).or_insert(client).clone())
    }

    /// Logs when a member stops answering, and when it answers again.
    fn note(&self, member: u64, failure: Option<&Status>) {
        let mut unreachable = self.0.unreachable.lock();
        match failure {
            Some(status) if unreachable.insert(member) => {
                tracing::warn!("cannot reach member {member:x}: {}", explain(status));
            }
            None if unreachable.remove(&member) => tracing::info!("member {member:x} answers again"),
            _ => {}
        }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Link;

    async fn new_client(&mut self, member: u64, seat: &Seat) -> Link {
        self.locate(member, seat);
        Link { peers: self.clone(), member }
    }
}

/// Raft's way to one member. openraft bounds the wait for heartbeats and votes; pings bound the others.
pub struct Link {
    peers: Peers,
    member: u64,
}

impl Link {
    async fn call<T: Wire, F>(&self, lane: Lane, call: impl FnOnce(PeerClient) -> F) -> Result<T, Unreachable<Types>>
    where
        F: Future<Output = Result<Response<T::Message>, Status>>,
    {
        let answer = async { Ok(T::from_wire(call(self.peers.client(self.member, lane)?).await?.into_inner())?) };
        let answer = answer.await;
        self.peers.note(self.member, answer.as_ref().err());
        answer.map_err(|status| Unreachable::new(&io::Error::other(status.message())))
    }

    async fn ask_for_vote(&self, request: wire::VoteRequest) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Lane::Control, |mut peer| async move { peer.request_vote(request).await }).await?)
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let lane = if request.entries.is_empty() { Lane::Control } else { Lane::Data };
        Ok(self.call(lane, |mut peer| async move { peer.append(request.to_wire()).await }).await?)
    }

    async fn vote(&mut self, ask: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(ask.to_wire()).await
    }

    async fn pre_vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(wire::VoteRequest { pre_vote: true, ..ask.to_wire() }).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let sent = async { self.peers.client(self.member, Lane::Control)?.transfer_leader(request.to_wire()).await };
        sent.await.map_err(|status| Unreachable::new(&status))?;
        Ok(Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Image>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Image::Outgoing(dump) = snapshot.snapshot else {
            return Err(ReplicationClosed::new("a received snapshot is installed, not sent on").into());
        };
        // After a failed read the stream lacks its last chunk, and the receiver refuses it.
        let parts = ReceiverStream::new(dump.chunks).map(move |chunk| wire::SnapshotPart {
            vote: Some(vote.to_wire()),
            chunk: chunk.inspect_err(|error| tracing::error!(%error, "cannot read the state for a snapshot")).ok(),
        });
        let sent = self.call(Lane::Data, |mut peer| async move { peer.install_snapshot(parts).await });
        tokio::select! {
            vote = sent => Ok(SnapshotResponse::new(vote?)),
            closed = cancel => Err(closed.into()),
        }
    }
}
