//! The store's state machine: keys with their history, transactions, leases and watches, as etcd v3 defines them.
//!
//! It is synchronous, reads no clock, and knows neither Raft nor Kubernetes. Its invariants:
//!
//! - The same commands in the same order give the same state and the same answers.
//! - A command takes effect whole or is refused. A [`Refusal`] is an answer; only a disk's failure is a fault.
//! - A command that changes keys raises the revision by exactly one.
//! - Nothing reaches the [`Disk`] but through [`Store::save`], in one atomic write with the caller's place in the log.
//! - A watch is only a cursor into the history, so a slow one holds no memory and cannot miss an event unawares.

pub mod adopt;
mod check;
mod disk;
mod error;
mod history;
mod index;
mod lease_clock;
mod range;
mod span;
mod store;
mod txn;
mod watch;

pub use check::{MAX_OPERATIONS, MAX_REQUEST_BYTES, check_range, check_txn, is_read_only, may_put};
pub use disk::{APPLIED_KEY, Disk, MemoryDisk, Writes};
pub use error::{Error, Refusal};
pub use lease_clock::LeaseClock;
pub use range::Selection;
pub use store::{LeaseChange, Store};
pub use watch::Watches;

/// A header that holds the one field which the state machine knows.
fn header(revision: i64) -> Option<keelson_proto_etcd::etcdserverpb::ResponseHeader> {
    Some(keelson_proto_etcd::etcdserverpb::ResponseHeader { revision, ..Default::default() })
}
