//! Where the state lies: one ordered map of bytes, laid out as follows.
//!
//! | Key | Value |
//! | --- | --- |
//! | `applied` | the caller's place in its log |
//! | `h`, revision, ordinal | a `KeyValue`; version 0 marks a delete |
//! | `l`, lease | a `Lease` |
//! | `revisions`, `roster` | the messages of those names |
//!
//! Numbers are big-endian, so the history lies in the order in which watches read it.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;

use bytes::Bytes;

pub const APPLIED_KEY: &[u8] = b"applied";
pub(crate) const HISTORY_PREFIX: u8 = b'h';
pub(crate) const LEASE_PREFIX: u8 = b'l';
pub(crate) const REVISIONS_KEY: &[u8] = b"revisions";
pub(crate) const ROSTER_KEY: &[u8] = b"roster";

/// Records to put or, without a value, to delete.
pub type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

pub trait Disk {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// Visits the records from `start` on, in order.
    fn scan(&self, start: &[u8], visit: impl FnMut(&[u8], &[u8]) -> io::Result<ControlFlow<()>>) -> io::Result<()>;

    /// A crash may lose the latest writes, but never a part of one.
    fn write(&mut self, writes: Writes) -> io::Result<()>;
}

/// A state that is only looked at, or tested.
#[derive(Clone, Debug, Default)]
pub struct MemoryDisk(pub BTreeMap<Vec<u8>, Bytes>);

impl Disk for MemoryDisk {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.0.get(key).cloned())
    }

    fn scan(&self, start: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<ControlFlow<()>>) -> io::Result<()> {
        for (key, value) in self.0.range(start.to_vec()..) {
            if visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn write(&mut self, writes: Writes) -> io::Result<()> {
        for (key, value) in writes {
            match value {
                Some(value) => self.0.insert(key, value),
                None => self.0.remove(&key),
            };
        }
        Ok(())
    }
}

/// The place of one change in the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub revision: i64,
    /// Its order among the changes of its revision.
    pub ordinal: u32,
}

impl Position {
    pub fn key(self) -> Vec<u8> {
        [&[HISTORY_PREFIX][..], &self.revision.to_be_bytes(), &self.ordinal.to_be_bytes()].concat()
    }

    /// `None` for a key outside the history.
    pub fn from_key(key: &[u8]) -> Option<Self> {
        let (revision, ordinal) = key.strip_prefix(&[HISTORY_PREFIX])?.split_first_chunk()?;
        Some(Self { revision: i64::from_be_bytes(*revision), ordinal: u32::from_be_bytes(ordinal.try_into().ok()?) })
    }

    pub fn missing(self) -> io::Error {
        io::Error::new(io::ErrorKind::NotFound, format!("a record of revision {} is missing", self.revision))
    }
}

pub(crate) fn lease_key(id: i64) -> Vec<u8> {
    [&[LEASE_PREFIX][..], &id.to_be_bytes()].concat()
}
