//! The client of the store, which speaks etcd v3.

mod compactor;
mod leases;
mod members;
mod monitor;

use std::time::Duration;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_proto_etcd::etcdserverpb::kv_client::KvClient;
use keelson_proto_etcd::etcdserverpb::request_op::Request as Op;
use keelson_proto_etcd::etcdserverpb::response_op::Response as Reply;
use keelson_proto_etcd::etcdserverpb::*;
use keelson_proto_etcd::mvccpb::KeyValue;

pub use compactor::compact_regularly;
pub use members::{Channel, Members};
pub use monitor::monitor;

use crate::status::{Error, Result};

/// Every object's key starts with this.
pub const ROOT: &str = "/registry/";

pub struct Store {
    pub members: Members,
    leases: leases::Leases,
}

pub enum Swap {
    /// The revision of the write.
    Done(i64),
    /// What the key holds instead.
    Lost(Option<KeyValue>),
    /// The key is as expected, but a guard is not. Holds what each guard's key holds.
    Stopped(Vec<Option<KeyValue>>),
}

/// Another key, which must have last changed at this revision, and which may change in the same step.
#[derive(Clone)]
pub struct Guard {
    pub key: String,
    pub revision: i64,
    pub then: Then,
}

#[derive(Clone)]
pub enum Then {
    Keep,
    Put(Bytes),
    Delete,
}

impl Store {
    pub fn new(members: Members) -> Self {
        Self { members, leases: leases::Leases::default() }
    }

    pub async fn range(&self, request: RangeRequest) -> Result<RangeResponse> {
        let call = |channel| {
            let request = request.clone();
            async move { kv(channel).range(request).await }
        };
        Ok(self.members.call(call).await?.value)
    }

    pub async fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        Ok(self.range(RangeRequest { key: bytes(key), ..Default::default() }).await?.kvs.pop())
    }

    /// The store's present revision, read linearizably.
    pub async fn revision(&self) -> Result<i64> {
        let request = RangeRequest { key: bytes(ROOT), count_only: true, ..Default::default() };
        Ok(self.range(request).await?.header.unwrap_or_default().revision)
    }

    /// Writes `value`, or deletes the key, if the key last changed at `expected`. A key that is absent changed at 0.
    pub async fn swap(
        &self,
        key: &str,
        expected: i64,
        value: Option<Bytes>,
        lifetime: Option<Duration>,
        guards: &[Guard],
    ) -> Result<Swap> {
        let key = bytes(key);
        let change = match value.clone() {
            Some(value) => {
                let lease = self.leases.lasting(lifetime, &self.members).await?;
                Op::RequestPut(PutRequest { key: key.clone(), value, lease, ..Default::default() })
            }
            None => Op::RequestDeleteRange(DeleteRangeRequest { key: key.clone(), ..Default::default() }),
        };
        let mut request = guarded(&key, CompareTarget::Mod, TargetUnion::ModRevision(expected), change);
        for Guard { key, revision, then } in guards {
            let key = bytes(key);
            require(&mut request, &key, CompareTarget::Mod, TargetUnion::ModRevision(*revision));
            let change = match then.clone() {
                Then::Keep => continue,
                Then::Put(value) => Op::RequestPut(PutRequest { key, value, ..Default::default() }),
                Then::Delete => Op::RequestDeleteRange(DeleteRangeRequest { key, ..Default::default() }),
            };
            request.success.push(RequestOp { request: Some(change) });
        }
        let answer = self.txn(request).await.inspect_err(|_| self.leases.forget())?;
        let revision = answer.value.header.unwrap_or_default().revision;
        if answer.value.succeeded {
            return Ok(Swap::Done(revision));
        }
        let mut reads = found_instead(answer.value);
        let found = reads.next().flatten();
        if !guards.is_empty() && found.as_ref().map_or(0, |found| found.mod_revision) == expected {
            return Ok(Swap::Stopped(reads.collect()));
        }
        if !answer.repeated {
            return Ok(Swap::Lost(found));
        }
        // The attempt whose answer was lost may be what beat this one.
        let landed = match (found, value) {
            (None, None) => Some(revision),
            (Some(found), Some(value)) if found.value == value => Some(found.mod_revision),
            // A controller may have changed a new object already.
            (Some(found), Some(value)) if expected == 0 => {
                let first =
                    self.range(RangeRequest { key, revision: found.create_revision, ..Default::default() }).await;
                first
                    .is_ok_and(|first| first.kvs.iter().any(|first| first.value == value))
                    .then_some(found.create_revision)
            }
            _ => None,
        };
        let unknown = || Error::timeout("the store's answer was lost, so the change may or may not have been made");
        landed.map(Swap::Done).ok_or_else(unknown)
    }

    async fn txn(&self, request: TxnRequest) -> Result<members::Answer<TxnResponse>> {
        let call = |channel| {
            let request = request.clone();
            async move { kv(channel).txn(request).await }
        };
        self.members.call(call).await
    }
}

/// Does `change` if the key's `target` equals `expected`, and otherwise reads the key.
fn guarded(key: &Bytes, target: CompareTarget, expected: TargetUnion, change: Op) -> TxnRequest {
    let mut request = TxnRequest { success: vec![RequestOp { request: Some(change) }], ..Default::default() };
    require(&mut request, key, target, expected);
    request
}

fn require(request: &mut TxnRequest, key: &Bytes, target: CompareTarget, expected: TargetUnion) {
    request.compare.push(Compare {
        result: CompareResult::Equal.into(),
        target: target.into(),
        key: key.clone(),
        target_union: Some(expected),
        range_end: Bytes::new(),
    });
    let read = Op::RequestRange(RangeRequest { key: key.clone(), ..Default::default() });
    request.failure.push(RequestOp { request: Some(read) });
}

/// What each compared key holds, in the order of the comparisons.
fn found_instead(response: TxnResponse) -> impl Iterator<Item = Option<KeyValue>> {
    response.responses.into_iter().map(|reply| match reply.response? {
        Reply::ResponseRange(mut range) => range.kvs.pop(),
        _ => None,
    })
}

fn kv(channel: Channel) -> KvClient<Channel> {
    KvClient::new(channel).max_decoding_message_size(usize::MAX)
}

pub fn bytes(key: &str) -> Bytes {
    Bytes::copy_from_slice(key.as_bytes())
}

/// The first key after all those in `folder`, which ends in a slash.
pub fn end_of(folder: &str) -> String {
    format!("{}0", folder.trim_end_matches('/'))
}
