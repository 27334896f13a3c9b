//! What a member answers its peers.

use std::sync::Arc;

use keelson_proto_peer::peer_server::Peer;
use keelson_proto_peer::{
    AppendRequest, AppendResponse, Batch, Description, Empty, HashKeysRequest, HashKeysResponse, Index,
    LeaseTimeRequest, LeaseTimeResponse, MemberChange, Membership, Proposal, SnapshotPart, TransferRequest, Vote,
    VoteRequest, VoteResponse,
};
use openraft::raft::AppendEntriesRequest;
use prost::Message;
use tokio::sync::Mutex;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::Answer;
use crate::blocking::blocking;
use crate::member::Member;
use crate::raft::{ADDRESSEE, Image, Wire, addressee, required, snapshot_of};
use crate::status::{failed, stopped};
use crate::storage::{Generation, load};

pub struct Service {
    member: Arc<Member>,
    addressee: AsciiMetadataValue,
    /// Held while a snapshot arrives, since there is room for one.
    receiving: Arc<Mutex<()>>,
}

impl Service {
    pub fn new(member: Arc<Member>) -> Self {
        Self { addressee: addressee(member.identity.cluster, member.id()), member, receiving: Arc::default() }
    }

    fn accept<T>(&self, request: Request<T>) -> Result<T, Status> {
        if request.metadata().get(ADDRESSEE) != Some(&self.addressee) {
            return Err(Status::aborted(format!("this is {:?}, another cluster or member", self.addressee)));
        }
        Ok(request.into_inner())
    }
}

#[tonic::async_trait]
impl Peer for Service {
    async fn append(&self, request: Request<AppendRequest>) -> Answer<AppendResponse> {
        let request = AppendEntriesRequest::from_wire(self.accept(request)?)?;
        // Before the answer, which waits for the disk: a slow follower still has a leader.
        self.member.heard_from(request.vote.leader_id);
        let response = self.member.raft.append_entries(request).await.map_err(|_| stopped())?;
        Ok(Response::new(response.to_wire()))
    }

    async fn request_vote(&self, request: Request<VoteRequest>) -> Answer<VoteResponse> {
        let (raft, request) = (&self.member.raft, self.accept(request)?);
        let ask = Wire::from_wire(request)?;
        let response = if request.pre_vote { raft.pre_vote(ask).await } else { raft.vote(ask).await };
        Ok(Response::new(response.map_err(|_| stopped())?.to_wire()))
    }

    async fn install_snapshot(&self, request: Request<Streaming<SnapshotPart>>) -> Answer<Vote> {
        let (member, parts) = (self.member.clone(), self.accept(request)?);
        let turn = self.receiving.clone().lock_owned().await;
        // A task, so that the turn is kept to the end even if the leader hangs up.
        let install = tokio::spawn(async move {
            let staged = member.state.read().await.disk().successor()?;
            let vote = receive_snapshot(&member, staged, parts).await;
            // It may have been cut short, or too old to install.
            member.state.read().await.disk().discard_others()?;
            drop(turn);
            vote
        });
        install.await.map_err(|_| stopped())?.map(Response::new)
    }

    async fn transfer_leader(&self, request: Request<TransferRequest>) -> Answer<Empty> {
        let request = Wire::from_wire(self.accept(request)?)?;
        let outcome = self.member.raft.handle_transfer_leader(request).await.map_err(|_| stopped())?;
        outcome.map_err(|error| Status::failed_precondition(error.to_string()))?;
        Ok(Response::new(Empty {}))
    }

    async fn propose(&self, request: Request<Proposal>) -> Answer<Empty> {
        let batch = self.accept(request)?.batch;
        // An entry that cannot be applied would stop every member.
        if !Batch::decode(batch.clone()).is_ok_and(|batch| batch.commands.iter().all(|command| command.kind.is_some()))
        {
            return Err(Status::aborted("the leader cannot read this batch"));
        }
        self.member.append(batch).await.map(|()| Response::new(Empty {}))
    }

    async fn read_index(&self, request: Request<Empty>) -> Answer<Index> {
        self.accept(request)?;
        self.member.read_index().await.map(Response::new)
    }

    async fn lease_time(&self, request: Request<LeaseTimeRequest>) -> Answer<LeaseTimeResponse> {
        self.member.lease_time_as_leader(self.accept(request)?).await.map(Response::new)
    }

    async fn change_members(&self, request: Request<MemberChange>) -> Answer<Membership> {
        self.member.change_members_as_leader(self.accept(request)?).await.map(Response::new)
    }

    async fn describe(&self, _: Request<Empty>) -> Answer<Description> {
        self.member.describe().await.map(Response::new)
    }

    async fn hash_keys(&self, request: Request<HashKeysRequest>) -> Answer<HashKeysResponse> {
        let revision = self.accept(request)?.revision;
        self.member.state.reached(|progress| progress.revision >= revision).await;
        Ok(Response::new(HashKeysResponse { hash: self.member.state.hash(revision).await.map_err(failed)? }))
    }
}

async fn receive_snapshot(
    member: &Member,
    mut staged: Generation,
    mut parts: Streaming<SnapshotPart>,
) -> Result<Vote, Status> {
    while let Some(SnapshotPart { vote, chunk: Some(chunk) }) = parts.message().await? {
        let last = chunk.last;
        blocking(|| load(&mut staged, chunk)).await?;
        if last {
            let snapshot = snapshot_of(Image::Received(staged))?;
            tracing::info!(index = snapshot.meta.last_log_id.map(|id| id.index), "received a snapshot");
            member.metrics.snapshots_received.inc();
            let response = member.raft.install_full_snapshot(required(vote)?, snapshot).await.map_err(|_| stopped())?;
            // Raft may answer before the state machine is done with it. This queues up behind.
            member.raft.with_state_machine(|_| Box::pin(async {})).await.map_err(|_| stopped())?;
            return Ok(response.vote.to_wire());
        }
    }
    Err(Status::data_loss("the snapshot was cut short"))
}
