//! The records of a state that is taken over from another store. Its keys keep their revisions, but bring no history.

use keelson_proto_etcd::mvccpb::KeyValue;
use keelson_proto_peer::{Lease, Record, Revisions};
use prost::Message;

use crate::disk::{Position, REVISIONS_KEY, lease_key};

fn record(key: Vec<u8>, value: &impl Message) -> Record {
    Record { key: key.into(), value: value.encode_to_vec().into() }
}

/// No two keys may have the same `number`.
pub fn key(kv: &KeyValue, number: u32) -> Record {
    record(Position { revision: kv.mod_revision, ordinal: number }.key(), kv)
}

pub fn lease(lease: Lease) -> Record {
    record(lease_key(lease.id), &lease)
}

pub fn revision(current: i64) -> Record {
    record(REVISIONS_KEY.into(), &Revisions { current, compacted: current })
}
