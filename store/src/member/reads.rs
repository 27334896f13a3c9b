//! Linearizable reads, which trust no clock.
//!
//! The leader names its commit index and has a quorum confirm that it still leads. One such round serves all reads
//! that arrived before it began, and none that arrived later.

use std::sync::Arc;

use keelson_proto_peer::{Empty, Index};
use openraft::{LogIdOptionExt, ReadPolicy};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::{Member, QUEUED_REQUESTS};
use crate::status::{not_leading, stopped};

pub type Read = oneshot::Sender<Result<Index, Status>>;

impl Member {
    /// Returns once this member has applied every write that anyone had acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), Status> {
        let (read, index) = oneshot::channel();
        let caught_up = async {
            self.reads.send(read).await.map_err(|_| stopped())?;
            self.applied(index.await.map_err(|_| stopped())??).await;
            Ok(())
        };
        self.in_time(caught_up).await
    }

    pub(super) async fn applied(&self, Index { index }: Index) {
        self.state.reached(|progress| progress.applied.index() >= Some(index)).await;
    }

    pub(super) async fn batch_reads(self: Arc<Self>, mut queue: mpsc::Receiver<Read>) -> anyhow::Result<()> {
        let mut reads = Vec::new();
        while queue.recv_many(&mut reads, QUEUED_REQUESTS).await > 0 {
            let there = |mut leader: crate::raft::PeerClient| async move { leader.read_index(Empty {}).await };
            let index = self.ask_leader(|| self.read_index(), there).await;
            reads.drain(..).for_each(|read| drop(read.send(index.clone())));
        }
        Ok(())
    }

    /// As the leader, the index that a read must wait for.
    pub async fn read_index(&self) -> Result<Index, Status> {
        let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.map_err(|_| not_leading())?;
        Ok(Index { index: confirmed.read_log_id().index() })
    }
}
