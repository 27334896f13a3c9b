//! Chores that keep a member's disk bounded and its data honest.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Context;
use keelson_proto_etcd::etcdserverpb::{AlarmMember, AlarmType};
use keelson_proto_peer::HashKeysRequest;
use keelson_proto_peer::command::Kind;
use openraft::LogIdOptionExt;
use tokio::time::{Instant, sleep, timeout};

use super::Member;
use crate::blocking::blocking;
use crate::raft::Lane;

/// The log keeps between one and two stretches of this many entries, or bytes, for followers that lag.
const STRETCH_ENTRIES: u64 = 10_000;
const STRETCH_BYTES: u64 = 32 << 20;
/// The history grows past its retention by at most one part in so many.
const COMPACTIONS_PER_RETENTION: u32 = 10;

impl Member {
    /// Trims the log, sweeps out compacted history, and updates the gauges.
    pub(super) async fn tidy(self: Arc<Self>) -> anyhow::Result<()> {
        // Where the newest stretch began.
        let (mut start_index, mut start_bytes) = (self.inspect(|raft| raft.purged.index().unwrap_or(0)), 0);
        loop {
            let progress = self.state.progress();
            let (index, bytes) = (progress.applied.index().unwrap_or(0), self.log.appended_bytes());
            if index.saturating_sub(start_index) >= STRETCH_ENTRIES || bytes - start_bytes >= STRETCH_BYTES {
                // Raft purges only what a snapshot holds, which the one before this does.
                self.raft.trigger().purge_log(start_index).await?;
                self.raft.trigger().snapshot().await?;
                (start_index, start_bytes) = (index, bytes);
            }
            self.state.sweep().await.context("cannot remove compacted history")?;
            // After a crash, a member without a quorum can offer only the state that had reached its files.
            blocking(|| self.state.folder.flush()).await.context("cannot write to the disk")?;

            let entries = self.inspect(|raft| raft.last_log_index.unwrap_or(0) - raft.purged.index().unwrap_or(0));
            self.metrics.log_entries.set(entries as i64);
            self.metrics.revision.set(progress.revision);
            self.metrics.keys.set(self.state.read().await.key_count() as i64);
            self.metrics.state_bytes.set(self.state.folder.state_bytes() as i64);
            self.next_chores().await;
        }
    }

    /// Has the cluster refuse new values while this member's disk is nearly full, for a write that fails is fatal.
    pub(super) async fn guard_disk_space(self: Arc<Self>) -> anyhow::Result<()> {
        let alarm = AlarmMember { member_id: self.id(), alarm: AlarmType::Nospace.into() };
        let mut reclaimed = self.state.read().await.compacted();
        loop {
            let short = self.state.folder.room.review().context("cannot measure the disk")?;
            let store = self.state.read().await;
            let (raised, compacted, swept) = (store.alarms().contains(&alarm), store.compacted(), !store.needs_sweep());
            drop(store);
            // Without a leader these fail, and the next round tries again.
            if short && !raised && self.write(Kind::Raise(alarm)).await.is_ok() {
                tracing::error!("the disk or the quota is nearly full: new values are refused until there is room");
            }
            if !short && raised && self.write(Kind::Clear(alarm)).await.is_ok() {
                tracing::info!("there is room again");
            }
            // RocksDB gives space back as more is written, and now nothing is.
            if short && swept && compacted > reclaimed {
                blocking(|| self.state.folder.reclaim()).await;
                reclaimed = compacted;
            }
            self.next_chores().await;
        }
    }

    /// A backstop for clients that never compact. Every member takes notes, since any may come to lead.
    pub(super) async fn compact_old_history(self: Arc<Self>) -> anyhow::Result<()> {
        let retention = self.tuning.auto_compaction_retention;
        if retention.is_zero() {
            return std::future::pending().await;
        }
        let mut notes = VecDeque::new();
        loop {
            notes.push_back((Instant::now(), self.state.progress().revision));
            sleep(retention / COMPACTIONS_PER_RETENTION).await;
            let old = std::iter::from_fn(|| notes.pop_front_if(|(taken, _)| taken.elapsed() >= retention)).last();
            if let (Some((_, revision)), Some(office)) = (old, self.leading())
                && revision > self.state.read().await.compacted()
            {
                self.decree(office, [Kind::Compact(revision)]).await;
            }
        }
    }

    /// As the leader, stops all writes if the members' keys differ at the same revision.
    pub(super) async fn compare_hashes(self: Arc<Self>) -> anyhow::Result<()> {
        let interval = self.tuning.hash_check_interval;
        if interval.is_zero() {
            return std::future::pending().await;
        }
        loop {
            sleep(interval).await;
            let (followers, revision) = (self.followers(), self.state.progress().revision);
            let Some(office) = self.leading().filter(|_| !followers.is_empty()) else { continue };
            // A member that is slow, or has compacted the revision, is left for the next round.
            let mut hashes = Vec::from_iter(self.state.hash(revision).await.map(|hash| (self.id(), hash)));
            for (id, _) in followers {
                let ask = async { self.peers.client(id, Lane::Control)?.hash_keys(HashKeysRequest { revision }).await };
                if let Ok(Ok(answer)) = timeout(interval.max(self.request_timeout()), ask).await {
                    hashes.push((id, answer.into_inner().hash));
                }
            }
            for member_id in outvoted(&hashes) {
                tracing::error!(revision, "member {member_id:x} holds other keys than the rest: writes are refused");
                self.decree(office, [Kind::Raise(AlarmMember { member_id, alarm: AlarmType::Corrupt.into() })]).await;
            }
        }
    }
}

/// The members whose hash is not that of a majority: all of them, if there is none.
fn outvoted(hashes: &[(u64, u32)]) -> Vec<u64> {
    let in_majority = |hash| 2 * hashes.iter().filter(|(_, other)| *other == hash).count() > hashes.len();
    hashes.iter().filter(|(_, hash)| !in_majority(*hash)).map(|(id, _)| *id).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_minority_is_blamed_even_if_it_leads() {
        assert!(super::outvoted(&[(1, 7), (2, 7), (3, 7)]).is_empty());
        assert_eq!(super::outvoted(&[(1, 8), (2, 7), (3, 7)]), [1]);
        assert_eq!(super::outvoted(&[(1, 8), (2, 7)]), [1, 2]);
    }
}
