//! The state, and the commands that change it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::{AlarmMember, AlarmType, TxnResponse};
use keelson_proto_etcd::mvccpb::KeyValue;
use keelson_proto_peer::command::Kind;
use keelson_proto_peer::{Lease, Profile, Revisions, Roster};
use prost::Message;

use crate::disk::{APPLIED_KEY, LEASE_PREFIX, Position, REVISIONS_KEY, ROSTER_KEY, lease_key};
use crate::history::{Change, Recent};
use crate::index::{Index, Version};
use crate::span::Span;
use crate::{Disk, Error, Refusal, Writes, header};

/// For whoever keeps the leases' time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseChange {
    Granted { id: i64, ttl: i64 },
    Revoked { id: i64 },
}

struct Leased {
    ttl: i64,
    keys: BTreeSet<Bytes>,
}

/// What the index needs of a stored [`KeyValue`]. Decoding this skips the value.
#[derive(Message)]
struct Outline {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(int64, tag = 2)]
    created: i64,
    #[prost(int64, tag = 4)]
    number: i64,
    #[prost(int64, tag = 6)]
    lease: i64,
}

/// Call [`Store::save`] after applying commands, and before anything reads.
pub struct Store<D> {
    disk: D,
    pub(crate) index: Index,
    pub(crate) recent: Recent,
    revisions: Revisions,
    leases: BTreeMap<i64, Leased>,
    roster: Roster,
    /// How many keys the present command has changed.
    changed: u32,
    unsaved: Writes,
    lease_changes: Vec<LeaseChange>,
    /// Where the removal of compacted versions goes on.
    sweep_from: Option<Box<[u8]>>,
}

impl<D: Disk> Store<D> {
    /// Reads the whole disk once, to build the index.
    pub fn open(disk: D) -> io::Result<Self> {
        let mut versions = Vec::new();
        let mut leases = BTreeMap::new();
        let mut revisions = Revisions { current: 1, compacted: -1 };
        let mut roster = Roster::default();
        disk.scan(&[], |key, value| {
            if let Some(position) = Position::from_key(key) {
                let Outline { key, created, number, lease } = Outline::decode(value)?;
                let version =
                    Version { modified: position.revision, ordinal: position.ordinal, created, number, lease };
                versions.push((key.into_boxed_slice(), version));
            } else if key.first() == Some(&LEASE_PREFIX) {
                let lease = Lease::decode(value)?;
                leases.insert(lease.id, Leased { ttl: lease.ttl, keys: BTreeSet::new() });
            } else if key == REVISIONS_KEY {
                revisions = Revisions::decode(value)?;
            } else if key == ROSTER_KEY {
                roster = Roster::decode(value)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let index = Index::of(versions);
        for (key, version) in index.range(&Span::new(&[], &[0]), revisions.current) {
            if let Some(lease) = leases.get_mut(&version.lease) {
                lease.keys.insert(Bytes::copy_from_slice(key));
            }
        }
        Ok(Self {
            disk,
            index,
            recent: Recent::after(revisions.current),
            revisions,
            leases,
            roster,
            changed: 0,
            unsaved: Writes::new(),
            lease_changes: Vec::new(),
            // A crash may have cut a sweep short.
            sweep_from: Some(Box::default()),
        })
    }

    pub fn disk(&self) -> &D {
        &self.disk
    }

    pub fn revision(&self) -> i64 {
        self.revisions.current
    }

    /// The oldest revision that can be read, or -1 if none was ever compacted.
    pub fn compacted(&self) -> i64 {
        self.revisions.compacted
    }

    pub fn key_count(&self) -> usize {
        self.index.count(&Span::new(&[], &[0]), self.revision())
    }

    /// Each lease's ID and time to live.
    pub fn leases(&self) -> impl Iterator<Item = (i64, i64)> {
        self.leases.iter().map(|(id, lease)| (*id, lease.ttl))
    }

    pub fn lease_ttl(&self, id: i64) -> Option<i64> {
        self.leases.get(&id).map(|lease| lease.ttl)
    }

    pub fn lease_keys(&self, id: i64) -> Vec<Bytes> {
        self.leases.get(&id).into_iter().flat_map(|lease| lease.keys.iter().cloned()).collect()
    }

    pub fn profiles(&self) -> &[Profile] {
        &self.roster.profiles
    }

    pub fn alarms(&self) -> &[AlarmMember] {
        &self.roster.alarms
    }

    pub fn has_alarm(&self, kind: AlarmType) -> bool {
        self.alarms().iter().any(|alarm| alarm.alarm() == kind)
    }

    /// Carries out a command. A transaction must have passed [`crate::check_txn`]; other commands are answered with a
    /// header alone.
    pub fn apply(&mut self, command: &Kind) -> Result<TxnResponse, Error> {
        self.changed = 0;
        match command {
            Kind::Publish(profile) => self.change_roster(|roster| {
                roster.profiles.retain(|other| other.member != profile.member);
                roster.profiles.push(profile.clone());
            }),
            Kind::Raise(alarm) if self.alarms().contains(alarm) => {}
            Kind::Raise(alarm) => self.change_roster(|roster| roster.alarms.push(*alarm)),
            Kind::Clear(alarm) => self.change_roster(|roster| roster.alarms.retain(|other| other != alarm)),
            _ if self.has_alarm(AlarmType::Corrupt) => return Err(Refusal::Corrupt.into()),
            Kind::Txn(txn) => return self.write_txn(txn),
            Kind::Compact(revision) => self.compact(*revision)?,
            Kind::Grant(lease) => self.grant(lease)?,
            Kind::Revoke(id) => self.revoke(*id)?,
        }
        Ok(TxnResponse { header: header(self.revision()), ..TxnResponse::default() })
    }

    /// Forgets the profiles and alarms of all other members.
    pub fn keep_members(&mut self, is_member: impl Fn(u64) -> bool) {
        self.change_roster(|roster| {
            roster.profiles.retain(|profile| is_member(profile.member));
            roster.alarms.retain(|alarm| is_member(alarm.member_id));
        });
    }

    /// Raises the revision and compacts all before it, so that no client takes restored data for what it has cached.
    pub fn skip_revisions(&mut self, count: i64) {
        let current = self.revision() + count;
        self.revisions = Revisions { current, compacted: current };
        self.recent = Recent::after(current);
        self.sweep_from = Some(Box::default());
    }

    /// Writes all that was applied since the last call, and `applied` under [`APPLIED_KEY`], as one.
    pub fn save(&mut self, applied: Bytes) -> io::Result<Vec<LeaseChange>> {
        self.unsaved.insert(APPLIED_KEY.into(), Some(applied));
        self.unsaved.insert(REVISIONS_KEY.into(), Some(self.revisions.encode_to_vec().into()));
        self.disk.write(std::mem::take(&mut self.unsaved))?;
        Ok(std::mem::take(&mut self.lease_changes))
    }

    pub fn needs_sweep(&self) -> bool {
        self.sweep_from.is_some()
    }

    /// Removes the compacted versions of a few hundred keys. No answer depends on how far the sweep has come, so each
    /// member runs it at its own pace.
    pub fn sweep(&mut self) -> io::Result<()> {
        let Some(from) = self.sweep_from.take() else { return Ok(()) };
        let mut deletes = Writes::new();
        // One short, because a watch may start at the compacted revision, and needs its deletes and previous values.
        self.sweep_from = self.index.prune_block(&from, self.revisions.compacted - 1, |position| {
            deletes.insert(position.key(), None);
        });
        if deletes.is_empty() { Ok(()) } else { self.disk.write(deletes) }
    }

    pub(crate) fn load(&self, position: Position) -> io::Result<KeyValue> {
        let key = position.key();
        let record = match self.unsaved.get(&key) {
            Some(record) => record.clone(),
            None => self.disk.get(&key)?,
        };
        Ok(KeyValue::decode(record.ok_or_else(|| position.missing())?)?)
    }

    /// The revision of the present command's changes.
    pub(crate) fn changing_revision(&self) -> i64 {
        self.revision() + i64::from(self.changed == 0)
    }

    /// Adds a version of a key to the history.
    pub(crate) fn record(&mut self, kv: &KeyValue, previous: Option<KeyValue>) -> io::Result<()> {
        assert_eq!(kv.mod_revision, self.changing_revision());
        let position = Position { revision: kv.mod_revision, ordinal: self.changed };
        self.revisions.current = position.revision;
        self.changed += 1;
        self.index.push(&kv.key, version_of(kv, position));
        if let Some(lease) = previous.as_ref().and_then(|previous| self.leases.get_mut(&previous.lease)) {
            lease.keys.remove(&kv.key);
        }
        if let Some(lease) = self.leases.get_mut(&kv.lease) {
            lease.keys.insert(Bytes::copy_from_slice(&kv.key));
        }
        let record = Bytes::from(kv.encode_to_vec());
        // A clone of `kv` would keep the whole request's buffer alive.
        self.recent.push(Change { kv: KeyValue::decode(record.clone())?, previous });
        self.unsaved.insert(position.key(), Some(record));
        Ok(())
    }

    fn compact(&mut self, revision: i64) -> Result<(), Refusal> {
        if revision <= self.compacted() {
            return Err(Refusal::Compacted);
        }
        if revision > self.revision() {
            return Err(Refusal::FutureRevision);
        }
        self.revisions.compacted = revision;
        self.sweep_from = Some(Box::default());
        Ok(())
    }

    fn grant(&mut self, lease: &Lease) -> Result<(), Refusal> {
        if self.has_alarm(AlarmType::Nospace) {
            return Err(Refusal::NoSpace);
        }
        if lease.id == 0 {
            return Err(Refusal::LeaseNotFound);
        }
        if self.leases.contains_key(&lease.id) {
            return Err(Refusal::LeaseExists);
        }
        self.leases.insert(lease.id, Leased { ttl: lease.ttl, keys: BTreeSet::new() });
        self.unsaved.insert(lease_key(lease.id), Some(lease.encode_to_vec().into()));
        self.lease_changes.push(LeaseChange::Granted { id: lease.id, ttl: lease.ttl });
        Ok(())
    }

    fn revoke(&mut self, id: i64) -> Result<(), Error> {
        for key in self.leases.remove(&id).ok_or(Refusal::LeaseNotFound)?.keys {
            self.delete_key(key)?;
        }
        self.unsaved.insert(lease_key(id), None);
        self.lease_changes.push(LeaseChange::Revoked { id });
        Ok(())
    }

    fn change_roster(&mut self, change: impl FnOnce(&mut Roster)) {
        change(&mut self.roster);
        self.unsaved.insert(ROSTER_KEY.into(), Some(self.roster.encode_to_vec().into()));
    }
}

fn version_of(kv: &KeyValue, position: Position) -> Version {
    Version {
        modified: position.revision,
        ordinal: position.ordinal,
        created: kv.create_revision,
        number: kv.version,
        lease: kv.lease,
    }
}
