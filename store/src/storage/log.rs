//! The Raft log and the vote.
//!
//! One task makes every write, in order, and syncs once for all that were waiting. Raft hears of a write only after
//! that sync, and a write that fails stops Raft. New entries are read from memory meanwhile.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use keelson_proto_peer as wire;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use prost::Message;
use rocksdb::{DBRawIterator, ReadOptions, WriteBatch};
use tokio::sync::{mpsc, oneshot};

use super::Folder;
use super::folder::{PURGED, VOTE};
use crate::blocking::{blocking, offloaded};
use crate::raft::{Entry, LogId, Types, Vote, Wire};

/// Synced entries leave memory beyond this.
const TAIL_BYTES: usize = 2 << 20;
/// A message to a follower ends with the entry that takes it past this.
const REPLICATION_BYTES: usize = 2 << 20;
/// Beyond this, Raft waits for the disk.
const WAITING_WRITES: usize = 256;

enum Write {
    Append(Vec<Entry>, IOFlushed<Types>),
    Other(WriteBatch, oneshot::Sender<io::Result<()>>),
}

/// The newest entries, among them all that are not on disk yet.
#[derive(Default)]
struct Tail {
    entries: VecDeque<Entry>,
    bytes: usize,
}

#[derive(Default)]
struct Shared {
    tail: Mutex<Tail>,
    vote: Mutex<Option<Vote>>,
    appended_bytes: AtomicU64,
}

#[derive(Clone)]
pub struct Log {
    folder: Folder,
    shared: Arc<Shared>,
    writes: mpsc::Sender<Write>,
}

impl Log {
    pub fn open(folder: Folder, sync_seconds: Histogram) -> io::Result<Self> {
        let vote = folder.record(VOTE)?.map(Vote::from_wire).transpose()?;
        let shared = Arc::new(Shared { vote: Mutex::new(vote), ..Shared::default() });
        let (writes, waiting) = mpsc::channel(WAITING_WRITES);
        let writer = Writer { folder: folder.clone(), shared: shared.clone(), sync_seconds };
        tokio::spawn(Arc::new(writer).run(waiting));
        Ok(Self { folder, shared, writes })
    }

    /// Since this process started.
    pub fn appended_bytes(&self) -> u64 {
        self.shared.appended_bytes.load(Ordering::Relaxed)
    }

    async fn write(&self, batch: WriteBatch) -> io::Result<()> {
        let (sender, synced) = oneshot::channel();
        self.writes.send(Write::Other(batch, sender)).await.map_err(|_| stopped())?;
        synced.await.map_err(|_| stopped())?
    }

    /// Removes entries from the disk, after all earlier writes, and then from memory.
    async fn remove(&self, indexes: Range<u64>, mut batch: WriteBatch) -> io::Result<()> {
        batch.delete_range_cf(self.folder.log_family(), indexes.start.to_be_bytes(), indexes.end.to_be_bytes());
        self.write(batch).await?;
        let mut tail = self.shared.tail.lock();
        tail.entries.retain(|entry| !indexes.contains(&entry.log_id.index));
        tail.bytes = tail.entries.iter().map(size).sum();
        Ok(())
    }

    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (recent, tail_start) = {
            let tail = self.shared.tail.lock();
            let start = tail.entries.front().map_or(u64::MAX, |entry| entry.log_id.index);
            let place = |index: u64| (index.saturating_sub(start) as usize).min(tail.entries.len());
            let wanted = tail.entries.range(place(indexes.start)..place(indexes.end.max(indexes.start)));
            (wanted.cloned().collect::<Vec<_>>(), start)
        };
        let older = indexes.start..indexes.end.min(tail_start);
        let mut entries = if older.is_empty() {
            Vec::new()
        } else {
            blocking(|| read_from_disk(&self.folder, older, max_bytes)).await?
        };
        let mut bytes: usize = entries.iter().map(size).sum();
        for entry in recent {
            if bytes >= max_bytes {
                break;
            }
            bytes += size(&entry);
            entries.push(entry);
        }
        Ok(entries)
    }
}

fn stopped() -> io::Error {
    io::Error::other("the log's writer has stopped")
}

fn size(entry: &Entry) -> usize {
    size_of::<Entry>() + if let EntryPayload::Normal(batch) = &entry.payload { batch.0.len() } else { 0 }
}

fn entries_before(folder: &Folder, end: u64) -> DBRawIterator<'_> {
    let mut options = ReadOptions::default();
    options.set_iterate_upper_bound(end.to_be_bytes());
    options.fill_cache(false);
    folder.db.raw_iterator_cf_opt(folder.log_family(), options)
}

fn decode(record: &[u8]) -> io::Result<Entry> {
    Entry::from_wire(wire::Entry::decode(record)?)
}

fn read_from_disk(folder: &Folder, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let mut records = entries_before(folder, indexes.end);
    records.seek(indexes.start.to_be_bytes());
    while bytes < max_bytes
        && let Some(record) = records.value()
    {
        let entry = decode(record)?;
        bytes += size(&entry);
        entries.push(entry);
        records.next();
    }
    records.status().map_err(io::Error::other)?;
    Ok(entries)
}

struct Writer {
    folder: Folder,
    shared: Arc<Shared>,
    sync_seconds: Histogram,
}

impl Writer {
    async fn run(self: Arc<Self>, mut waiting: mpsc::Receiver<Write>) {
        loop {
            let (this, mut group) = (self.clone(), Vec::new());
            // After a failed sync, a later one that succeeds proves nothing.
            if waiting.recv_many(&mut group, WAITING_WRITES).await == 0
                || offloaded(move || this.complete(group)).await.is_err()
            {
                return;
            }
        }
    }

    fn complete(&self, mut group: Vec<Write>) -> io::Result<()> {
        let outcome = self.persist(&mut group);
        for write in group {
            let outcome = outcome.as_ref().copied().map_err(|error| io::Error::other(error.to_string()));
            match write {
                Write::Append(entries, callback) => {
                    if let (Ok(()), Some(last)) = (&outcome, entries.last()) {
                        self.trim_tail(last.log_id.index);
                    }
                    callback.io_completed(outcome);
                }
                Write::Other(_, sender) => drop(sender.send(outcome)),
            }
        }
        outcome
    }

    fn persist(&self, group: &mut [Write]) -> io::Result<()> {
        self.folder.room.check_disk()?;
        for write in group {
            self.folder.write(match write {
                Write::Append(entries, _) => self.batch_of(entries),
                Write::Other(batch, _) => std::mem::take(batch),
            })?;
        }
        let started = Instant::now();
        self.folder.sync()?;
        self.sync_seconds.observe(started.elapsed().as_secs_f64());
        Ok(())
    }

    fn batch_of(&self, entries: &[Entry]) -> WriteBatch {
        let mut batch = WriteBatch::default();
        for entry in entries {
            batch.put_cf(self.folder.log_family(), entry.log_id.index.to_be_bytes(), entry.to_wire().encode_to_vec());
        }
        batch
    }

    fn trim_tail(&self, synced: u64) {
        let mut tail = self.shared.tail.lock();
        while tail.bytes > TAIL_BYTES
            && let Some(oldest) = tail.entries.pop_front_if(|entry| entry.log_id.index < synced)
        {
            tail.bytes -= size(&oldest);
        }
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index + 1,
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, REPLICATION_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(*self.shared.vote.lock())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.folder.record(PURGED)?.map(LogId::from_wire).transpose()?;
        let in_memory = self.shared.tail.lock().entries.back().map(|entry| entry.log_id);
        let mut records = entries_before(&self.folder, u64::MAX);
        records.seek_to_last();
        records.status().map_err(io::Error::other)?;
        let on_disk = records.value().map(decode).transpose()?.map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id, last_log_id: in_memory.or(on_disk).or(last_purged_log_id) })
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(VOTE, vote.to_wire().encode_to_vec());
        self.write(batch).await?;
        *self.shared.vote.lock() = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let bytes: usize = entries.iter().map(size).sum();
        self.shared.appended_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        {
            let mut tail = self.shared.tail.lock();
            // After a snapshot, the log goes on from a later index; what came before is about to be purged.
            let next = tail.entries.back().map(|entry| entry.log_id.index + 1);
            if entries.first().is_some_and(|first| Some(first.log_id.index) != next) {
                *tail = Tail::default();
            }
            tail.bytes += bytes;
            tail.entries.extend(entries.iter().cloned());
        }
        self.writes.send(Write::Append(entries, callback)).await.map_err(|_| stopped())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.remove(last.next_index()..u64::MAX, WriteBatch::default()).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(PURGED, last.to_wire().encode_to_vec());
        self.remove(0..last.index + 1, batch).await
    }
}
