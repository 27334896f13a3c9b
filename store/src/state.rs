//! The state machine in its shell: a lock, the log entries that change it, and those who wait for them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use keelson_proto_etcd::etcdserverpb::{AlarmType, RangeRequest, RangeResponse, TxnResponse};
use keelson_proto_peer::{Applied, Batch};
use keelson_store_core::{Error, LeaseClock, Refusal, Store};
use openraft::EntryPayload;
use parking_lot::Mutex;
use prost::Message;
use ring::digest;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard, oneshot, watch};

use crate::blocking::{blocking, offloaded};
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
    store: Arc<RwLock<Store<Generation>>>,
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
            lease_clock: Mutex::new(LeaseClock::new(store.leases(), now())),
            store: RwLock::new(store).into(),
        }))
    }

    pub async fn read(&self) -> RwLockReadGuard<'_, Store<Generation>> {
        self.store.read().await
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

    pub async fn range(&self, request: RangeRequest) -> Result<RangeResponse, Error> {
        let store = self.read().await;
        if request.range_end.is_empty() {
            return store.range(&request);
        }
        let list = || {
            let (selection, disk) = (store.select(&request)?, store.disk().clone());
            drop(store);
            Ok(selection.fetch(&disk)?)
        };
        match blocking(list).await {
            // A compaction or a snapshot came between. Neither can while the lock is held.
            Err(Error::Disk(error)) if error.kind() == io::ErrorKind::NotFound => {
                let store = self.read().await;
                blocking(|| store.range(&request)).await
            }
            listed => listed,
        }
    }

    /// A digest of the keys as they were at a revision. It does not depend on what has been compacted.
    pub async fn hash(&self, revision: i64) -> Result<u32, Error> {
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
        let (this, span, store) = (self.clone(), tracing::Span::current(), self.store.clone().write_owned().await);
        offloaded(move || span.in_scope(|| this.apply_to(store, &entries))).await
    }

    #[tracing::instrument(name = "apply", level = "debug", skip_all, fields(entries = entries.len()))]
    fn apply_to(&self, mut store: OwnedRwLockWriteGuard<Store<Generation>>, entries: &[Entry]) -> io::Result<()> {
        let Some(last) = entries.last().map(|entry| entry.log_id) else { return Ok(()) };
        let mut applied = store.disk().applied()?;
        let batches = entries.iter().map(|entry| apply_entry(&mut store, &mut applied, entry));
        let batches = batches.collect::<io::Result<Vec<_>>>()?;
        for change in store.save(applied.encode_to_vec().into())? {
            self.lease_clock.lock().note(change, now());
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
    pub async fn replace(&self, generation: Generation) -> io::Result<()> {
        let new = blocking(|| Store::open(generation)).await?;
        let mut store = self.store.write().await;
        blocking(|| self.folder.switch_to(new.disk())).await?;
        *self.lease_clock.lock() = LeaseClock::new(new.leases(), now());
        self.progress.send_replace(progress_of(&new)?);
        self.waiting.lock().clear();
        *store = new;
        Ok(())
    }

    /// Removes what has been compacted, in steps short enough for requests to pass between them.
    pub async fn sweep(&self) -> io::Result<()> {
        while self.read().await.needs_sweep() {
            let mut store = self.store.clone().write_owned().await;
            offloaded(move || store.sweep()).await?;
        }
        Ok(())
    }
}

/// The runtime's time, in the form that the lease clock takes.
pub fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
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
