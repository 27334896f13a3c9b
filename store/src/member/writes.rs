//! Writes. Those that arrive while others are under way form a batch, which goes to the leader as one log entry.
//!
//! The answers come from applying that entry here. A batch counts only under the leader that it was sent to. So once
//! this member has applied a later leader's entry, it knows that the batch is void, and sends it again: a change of
//! leader delays a write, but neither fails nor repeats it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::TxnResponse;
use keelson_proto_peer::command::Kind;
use keelson_proto_peer::{Batch, Command, Proposal};
use keelson_store_core::{Refusal, may_put};
use openraft::errors::{ClientWriteError, RaftError};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Status};

use super::{Leadership, Member, RETRY_PAUSE};
use crate::raft::{EncodedBatch, Lane, LeaderId, Wire};
use crate::state::{Fate, Outcome};
use crate::status::{never_connected, no_leader, not_leading, refused, stopped, timed_out};

/// One can gather on the disks while the other is answered. More would only make batches smaller.
const BATCHES_UNDER_WAY: usize = 2;
/// A batch ends with the command that takes it past this.
const BATCH_BYTES: usize = 1 << 20;
/// A batch costs far more than a write in it. So it waits, for this long at most, for as many writes as were unanswered
/// when the last batch left. A writer that is alone never waits.
const LINGER: Duration = Duration::from_millis(5);
/// A batch of so many is not worth holding back.
const ENOUGH_WRITES: usize = 8;

pub struct Write {
    command: Command,
    reply: oneshot::Sender<Result<TxnResponse, Status>>,
}

impl Member {
    /// Returns once a quorum has synced the command and this member has applied it.
    #[tracing::instrument(name = "raft", level = "debug", skip_all)]
    pub async fn write(&self, kind: Kind) -> Result<TxnResponse, Status> {
        // The state would refuse it too, but only after it had taken room in the log.
        let is_full = self.state.progress().no_space || self.state.folder.room.is_short();
        if is_full && matches!(&kind, Kind::Txn(txn) if may_put(txn)) {
            return Err(refused(Refusal::NoSpace));
        }
        let (started, _counted) = (Instant::now(), self.writers.clone());
        let (reply, answer) = oneshot::channel();
        let write = async {
            self.writes.send(Write { command: Command { kind: Some(kind) }, reply }).await.map_err(|_| stopped())?;
            answer.await.map_err(|_| stopped())?
        };
        let response = self.in_time(write).await?;
        self.metrics.write_seconds.observe(started.elapsed().as_secs_f64());
        Ok(TxnResponse { header: self.header(response.header.unwrap_or_default().revision), ..response })
    }

    pub(super) async fn batch_writes(self: Arc<Self>, mut queue: mpsc::Receiver<Write>) -> anyhow::Result<()> {
        let turns = Arc::new(Semaphore::new(BATCHES_UNDER_WAY));
        let mut expected = 1;
        while let Some(first) = queue.recv().await {
            let patience = Instant::now() + LINGER;
            let turn = tokio::select! {
                biased;
                turn = turns.clone().acquire_owned() => turn?,
                () = self.until(|now| *now == Leadership::Lost) => {
                    first.reply.send(Err(no_leader())).ok();
                    continue;
                }
            };
            let mut writes = gather(first, &mut queue, expected, patience).await;
            expected = (Arc::strong_count(&self.writers) - 1).min(ENOUGH_WRITES);
            // Their clients have given up.
            writes.retain(|write| !write.reply.is_closed());
            if !writes.is_empty() {
                tokio::spawn(self.clone().answer(writes, turn));
            }
        }
        Ok(())
    }

    #[tracing::instrument(name = "propose", level = "debug", skip_all, fields(commands = writes.len()))]
    async fn answer(self: Arc<Self>, writes: Vec<Write>, turn: OwnedSemaphorePermit) {
        let (commands, replies): (Vec<_>, Vec<_>) =
            writes.into_iter().map(|write| (write.command, write.reply)).unzip();
        match self.in_time(self.commit(commands, turn)).await {
            Ok(outcomes) => {
                for (reply, outcome) in replies.into_iter().zip(outcomes) {
                    reply.send(outcome.map_err(refused)).ok();
                }
            }
            Err(status) => replies.into_iter().for_each(|reply| drop(reply.send(Err(status.clone())))),
        }
    }

    async fn commit(&self, commands: Vec<Command>, turn: OwnedSemaphorePermit) -> Result<Vec<Outcome>, Status> {
        let give_up = Instant::now() + self.leader_wait() + self.tuning.election_timeout;
        let mut batch = Batch { commands, ..Batch::default() };
        let mut turn = Some(turn);
        // At the top of this loop, every earlier attempt is known to have had no effect.
        while let Some(leader) = self.leader().await {
            (batch.id, batch.leader) = (rand::random(), Some(leader.to_wire()));
            let mut fate = self.state.await_fate(batch.id, leader);
            let fate = tokio::select! {
                biased;
                fate = &mut fate => fate,
                sent = self.send(leader, batch.encode_to_vec().into()) => match sent {
                    Err(status) if status.code() == Code::Aborted || never_connected(&status) => Ok(Fate::Void),
                    Ok(()) | Err(_) => {
                        drop(turn.take());
                        fate.await
                    }
                },
            };
            match fate.map_err(|_| timed_out())? {
                Fate::Applied(outcomes) => return Ok(outcomes),
                Fate::Void if Instant::now() < give_up => sleep(RETRY_PAUSE).await,
                Fate::Void => break,
            }
        }
        Err(no_leader())
    }

    async fn send(&self, leader: LeaderId, batch: Bytes) -> Result<(), Status> {
        self.metrics.batches.inc();
        if leader.node_id == self.id() {
            self.append(batch).await
        } else {
            self.peers.client(leader.node_id, Lane::Data)?.propose(Proposal { batch }).await.map(drop)
        }
    }

    /// As the leader, puts an encoded batch in the log, and waits until it is applied.
    pub async fn append(&self, batch: Bytes) -> Result<(), Status> {
        match self.raft.client_write(EncodedBatch(batch)).await {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => Err(not_leading()),
            Err(error) => Err(Status::unavailable(error.to_string())),
        }
    }

    /// Carries out a leader's own decisions, unless its time in office has ended.
    pub(super) async fn decree(&self, leader: LeaderId, kinds: impl IntoIterator<Item = Kind>) {
        let commands = kinds.into_iter().map(|kind| Command { kind: Some(kind) }).collect();
        let batch = Batch { id: rand::random(), leader: Some(leader.to_wire()), commands };
        if let Err(status) = self.in_time(self.append(batch.encode_to_vec().into())).await {
            tracing::debug!(%status, "the next leader will have to decide this again");
        }
    }
}

/// Takes what is queued. While that is fewer than `expected`, it waits for more until `patience` ends.
async fn gather(first: Write, queue: &mut mpsc::Receiver<Write>, expected: usize, patience: Instant) -> Vec<Write> {
    let mut bytes = first.command.encoded_len();
    let mut writes = vec![first];
    while bytes < BATCH_BYTES {
        let next = match writes.len() < expected {
            true => timeout_at(patience, queue.recv()).await.ok().flatten(),
            false => queue.try_recv().ok(),
        };
        let Some(write) = next else { break };
        bytes += write.command.encoded_len();
        writes.push(write);
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write() -> Write {
        Write { command: Command::default(), reply: oneshot::channel().0 }
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_waits_only_for_the_company_that_it_expects() {
        // The first write is there, and others come after so many milliseconds.
        for (arrivals, expected, size, waited) in
            [(&[1][..], 1, 1, 0), (&[0, 0, 1], 1, 3, 0), (&[1, 2], 2, 2, 1), (&[1, 9], 3, 2, 3)]
        {
            let ((sender, mut queue), start) = (mpsc::channel(8), Instant::now());
            for &after in arrivals {
                let sender = sender.clone();
                tokio::spawn(async move {
                    tokio::time::sleep_until(start + Duration::from_millis(after)).await;
                    sender.send(write()).await.ok()
                });
            }
            tokio::task::yield_now().await;
            let batch = gather(write(), &mut queue, expected, start + Duration::from_millis(3)).await;
            assert_eq!((batch.len(), start.elapsed().as_millis()), (size, waited), "{arrivals:?}");
        }
    }
}
