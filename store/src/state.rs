//! The state machine in its shell: a lock, the log entries that change it, and those who wait for them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use keelson_proto_etcd::etcdserverpb::{AlarmType, RangeRequest, RangeResponse, TxnResponse};
use keelson_proto_peer::{Applied, Batch};
use keelson_store_core::{Error, LeaseClock, Refusal, Store};
use openraft::EntryPayload;
use parking_lot::Mutex;
use prost::Message;
use ring::digest;
use tokio::sync::{RwLock, RwLockReadGuard, oneshot, watch};
use tokio::task::spawn_blocking;

use crate::raft::{Entry, LeaderId, LogId, Wire};
use crate::storage::{Dump, Folder, Generation};

/// How many keys a hash reads under one lock.
const HASH_PAGE_KEYS: i64 = 256;

pub type Outcome = Result<TxnResponse, Refusal>;

/// What became of a batch that was sent to a leader.
pub enum Fate {
    Applied(Vec<Outcome>),
    /// It has had no effect and never will, so it may be sent again.
    Void,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub applied: Option<LogId>,
    pub revision: i64,
    pub no_space: bool,
}

impl Progress {
    fn new(store: &Store<Generation>, applied: Option<LogId>) -> Self {
        Self { applied, revision: store.revision(), no_space: store.has_alarm(AlarmType::Nospace) }
    }
}

pub struct State {
    pub folder: Folder,
    store: RwLock<Store<Generation>>,
    progress: watch::Sender<Progress>,
    /// By batch, with the leader that it was sent to.
    waiting: Mutex<HashMap<u64, (LeaderId, oneshot::Sender<Fate>)>>,
    pub lease_clock: Mutex<LeaseClock>,
}

impl State {
    pub fn open(folder: Folder) -> io::Result<Arc<Self>> {
        let store = Store::open(folder.current()?)?;
        Ok(Arc::new(Self {
            folder,
            progress: watch::Sender::new(progress_of(&store)?),
            waiting: Mutex::default(),
            lease_clock: Mutex::new(LeaseClock::new(store.leases(), Instant::now())),
            store: RwLock::new(store),
        }))
    }

    pub async fn read(&self) -> RwLockReadGuard<'_, Store<Generation>> {
        self.store.read().await
    }

    /// For work that may take long, and so must not hold up the runtime's threads.
    pub async fn read_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store<Generation>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let this = self.clone();
        spawn_blocking(move || work(&this.store.blocking_read())).await.map_err(io::Error::from)?
    }

    pub fn progress(&self) -> Progress {
        *self.progress.borrow()
    }

    pub fn watch_progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub async fn reached(&self, condition: impl FnMut(&Progress) -> bool) {
        self.watch_progress().wait_for(condition).await.expect("the sender is part of this state");
    }

    pub async fn range(self: &Arc<Self>, request: RangeRequest) -> Result<RangeResponse, Error> {
        if request.range_end.is_empty() {
            return self.read().await.range(&request);
        }
        let this = self.clone();
        let list = move || {
            let store = this.store.blocking_read();
            let (selection, disk) = (store.select(&request)?, store.disk().clone());
            drop(store);
            match selection.fetch(&disk) {
                // A compaction or a snapshot came between. Neither can while the lock is held.
                Err(error) if error.kind() == io::ErrorKind::NotFound => this.store.blocking_read().range(&request),
                fetched => Ok(fetched?),
            }
        };
        spawn_blocking(list).await.map_err(io::Error::from)?
    }

    /// A digest of the keys as they were at a revision. It does not depend on what has been compacted.
    pub async fn hash(self: &Arc<Self>, revision: i64) -> Result<u32, Error> {
        let mut hash = digest::Context::new(&digest::SHA256);
        let mut key = vec![0];
        loop {
            let (range_end, limit) = (vec![0].into(), HASH_PAGE_KEYS);
            let page = RangeRequest { key: key.into(), range_end, revision, limit, ..RangeRequest::default() };
            let page = self.range(page).await?;
            page.kvs.iter().for_each(|kv| hash.update(&kv.encode_length_delimited_to_vec()));
            match page.kvs.last() {
                Some(last) if page.more => key = [&last.key[..], &[0]].concat(),
                _ => return Ok(u32::from_be_bytes(std::array::from_fn(|i| hash.clone().finish().as_ref()[i]))),
            }
        }
    }

    pub async fn dump(&self) -> io::Result<Dump> {
        // The lock keeps the generation from being discarded before the dump has its view.
        self.read().await.disk().dump().await
    }

    /// Call this before sending a batch. The sender is dropped if a snapshot hides what became of it.
    pub fn await_fate(&self, batch: u64, leader: LeaderId) -> oneshot::Receiver<Fate> {
        let (sender, fate) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        waiting.retain(|_, (_, sender)| !sender.is_closed());
        if self.progress().applied.is_some_and(|applied| leader < applied.leader_id) {
            sender.send(Fate::Void).ok();
        } else {
            waiting.insert(batch, (leader, sender));
        }
        fate
    }

    pub async fn apply(self: &Arc<Self>, entries: Vec<Entry>) -> io::Result<()> {
        let this = self.clone();
        spawn_blocking(move || this.apply_blocking(&entries)).await?
    }

    fn apply_blocking(&self, entries: &[Entry]) -> io::Result<()> {
        let _span = tracing::debug_span!("apply", entries = entries.len()).entered();
        let Some(last) = entries.last().map(|entry| entry.log_id) else { return Ok(()) };
        let mut store = self.store.blocking_write();
        let mut applied = store.disk().applied()?;
        let batches = entries.iter().map(|entry| apply_entry(&mut store, &mut applied, entry));
        let batches = batches.collect::<io::Result<Vec<_>>>()?;
        for change in store.save(applied.encode_to_vec().into())? {
            self.lease_clock.lock().note(change, Instant::now());
        }
        self.progress.send_replace(Progress::new(&store, Some(last)));
        drop(store);

        let mut waiting = self.waiting.lock();
        for (batch, outcomes) in batches.into_iter().flatten() {
            if let Some((_, sender)) = waiting.remove(&batch) {
                sender.send(Fate::Applied(outcomes)).ok();
            }
        }
        // No entry of an earlier leader can follow one of a later.
        for (_, (_, sender)) in waiting.extract_if(|_, (leader, _)| *leader < last.leader_id) {
            sender.send(Fate::Void).ok();
        }
        Ok(())
    }

    /// Takes a snapshot into use.
    pub async fn replace(self: &Arc<Self>, generation: Generation) -> io::Result<()> {
        let this = self.clone();
        let replace = move || {
            let new = Store::open(generation)?;
            let mut store = this.store.blocking_write();
            this.folder.switch_to(new.disk())?;
            *this.lease_clock.lock() = LeaseClock::new(new.leases(), Instant::now());
            this.progress.send_replace(progress_of(&new)?);
            this.waiting.lock().clear();
            *store = new;
            Ok(())
        };
        spawn_blocking(replace).await?
    }

    /// Removes what has been compacted, in steps short enough for requests to pass between them.
    pub async fn sweep(self: &Arc<Self>) -> io::Result<()> {
        while self.read().await.needs_sweep() {
            let this = self.clone();
            spawn_blocking(move || this.store.blocking_write().sweep()).await??;
        }
        Ok(())
    }
}

fn progress_of(store: &Store<Generation>) -> io::Result<Progress> {
    Ok(Progress::new(store, Wire::from_wire(store.disk().applied()?.last)?))
}

/// Returns the ID and the outcomes of the entry's batch, if it has one that takes effect.
pub fn apply_entry(
    store: &mut Store<Generation>,
    applied: &mut Applied,
    entry: &Entry,
) -> io::Result<Option<(u64, Vec<Outcome>)>> {
    applied.last = Some(entry.log_id.to_wire());
    let batch = match &entry.payload {
        EntryPayload::Blank => return Ok(None),
        EntryPayload::Normal(batch) => Batch::decode(batch.0.clone())?,
        EntryPayload::Membership(membership) => {
            (applied.membership_id, applied.membership) = (applied.last, Some(membership.to_wire()));
            store.keep_members(|member| membership.get_node(&member).is_some());
            return Ok(None);
        }
    };
    // It reached a later leader than it was meant for. Its proposer takes it for void, and may have sent it again.
    if batch.leader != Some(entry.log_id.leader_id.to_wire()) {
        return Ok(None);
    }
    let unknown = || io::Error::other("the log holds a command of a newer keelson-store; upgrade this member");
    let outcomes = batch.commands.iter().map(|command| match store.apply(command.kind.as_ref().ok_or_else(unknown)?) {
        Ok(response) => Ok(Ok(response)),
        Err(Error::Refused(refusal)) => Ok(Err(refusal)),
        Err(Error::Disk(error)) => Err(error),
    });
    Ok(Some((batch.id, outcomes.collect::<io::Result<_>>()?)))
}
