//! The data folder: the Raft log and the state, in one RocksDB.
//!
//! Both go through one write-ahead log, so whatever is on disk after a crash is a prefix of what was written. Only the
//! Raft log asks for a sync: state that a crash loses is applied again.

mod backup;
mod folder;
mod generation;
mod log;
mod room;

pub use backup::{read_backup, write_backup};
pub use folder::Folder;
pub use generation::{Dump, Generation, load};
pub use log::Log;
