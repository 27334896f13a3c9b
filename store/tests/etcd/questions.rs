//! Random requests on few keys, so that they meet, with a share of wrong ones.
//!
//! They leave out the few cases in which we differ from etcd on purpose, which `docs/store.md` lists.

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::compare::TargetUnion;
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::{
    CompactionRequest, Compare, DeleteRangeRequest, LeaseGrantRequest, LeaseRevokeRequest, LeaseTimeToLiveRequest,
    PutRequest, RangeRequest, RequestOp, TxnRequest, WatchCreateRequest,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Debug)]
pub enum Question {
    Range(RangeRequest),
    Put(PutRequest),
    Delete(DeleteRangeRequest),
    Txn(TxnRequest),
    Compact(CompactionRequest),
    Grant(LeaseGrantRequest),
    Revoke(LeaseRevokeRequest),
    TimeToLive(LeaseTimeToLiveRequest),
    Watch(WatchCreateRequest),
}

pub struct Questions {
    random: StdRng,
    /// The stores' revision, near which the revisions in requests lie.
    pub revision: i64,
    /// Every revision at which a compaction was asked for.
    compactions: Vec<i64>,
}

impl Questions {
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), revision: 1, compactions: Vec::new() }
    }

    pub fn ask(&mut self) -> Question {
        match self.random.random_range(0..100) {
            0..28 => Question::Range(self.range()),
            28..52 => Question::Put(self.put()),
            52..56 => Question::Delete(self.delete()),
            56..88 => Question::Txn(self.txn(2)),
            88..90 => {
                let revision = self.recent();
                self.compactions.push(revision);
                Question::Compact(CompactionRequest { revision, physical: true })
            }
            90..93 => Question::Grant(LeaseGrantRequest { id: self.lease(), ttl: 3600 }),
            93..94 => Question::Revoke(LeaseRevokeRequest { id: self.lease() }),
            94..97 => Question::TimeToLive(LeaseTimeToLiveRequest { id: self.lease(), keys: self.one_in(2) }),
            _ => Question::Watch(self.watch()),
        }
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.random.random_ratio(1, times)
    }

    /// The default, but for one in so many times.
    fn rarely<T: Default>(&mut self, times: u32, make: impl FnOnce(&mut Self) -> T) -> T {
        if self.one_in(times) { make(self) } else { T::default() }
    }

    fn pick(&mut self, choices: &[&'static str]) -> Bytes {
        choices[self.random.random_range(0..choices.len())].into()
    }

    fn key(&mut self) -> Bytes {
        if self.one_in(100) { Bytes::new() } else { self.pick(&["\0", "a", "a\0", "a/1", "a/2", "b", "c", "ü"]) }
    }

    fn range_end(&mut self) -> Bytes {
        self.pick(&["", "", "\0", "\0", "a0", "b", "d"])
    }

    fn value(&mut self) -> Bytes {
        self.pick(&["", "1", "2", "10"])
    }

    fn lease(&mut self) -> i64 {
        self.random.random_range(1..4)
    }

    fn recent(&mut self) -> i64 {
        (self.revision - self.random.random_range(-1..15)).max(1)
    }

    fn range(&mut self) -> RangeRequest {
        let sort_target = self.rarely(2, |this| this.random.random_range(0..5));
        let sort_order = self.rarely(2, |this| this.random.random_range(0..3));
        // Given a target but no order, etcd cuts the list to its limit first, and sorts only what is left.
        let may_limit = sort_target == 0 || sort_order != 0;
        RangeRequest {
            key: self.key(),
            range_end: self.range_end(),
            limit: self.rarely(2, |this| if may_limit { this.random.random_range(-1..4) } else { 0 }),
            revision: self.rarely(4, Self::recent),
            sort_order,
            sort_target,
            serializable: self.one_in(4),
            keys_only: self.one_in(5),
            count_only: self.one_in(8),
            min_mod_revision: self.rarely(8, Self::recent),
            max_mod_revision: self.rarely(8, Self::recent),
            min_create_revision: self.rarely(8, Self::recent),
            max_create_revision: self.rarely(8, Self::recent),
        }
    }

    fn put(&mut self) -> PutRequest {
        let (ignore_value, ignore_lease) = (self.one_in(12), self.one_in(12));
        // Which of two faults is named is left open.
        let lease = if ignore_value { 0 } else { self.rarely(4, Self::lease) };
        PutRequest { key: self.key(), value: self.value(), lease, prev_kv: self.one_in(2), ignore_value, ignore_lease }
    }

    fn delete(&mut self) -> DeleteRangeRequest {
        DeleteRangeRequest { key: self.key(), range_end: self.rarely(3, Self::range_end), prev_kv: self.one_in(2) }
    }

    fn compare(&mut self) -> Compare {
        let target = self.random.random_range(0..5);
        let operand = match target {
            0 => TargetUnion::Version(self.random.random_range(0..4)),
            1 => TargetUnion::CreateRevision(self.rarely(2, Self::recent)),
            2 => TargetUnion::ModRevision(self.rarely(2, Self::recent)),
            3 => TargetUnion::Value(self.value()),
            _ => TargetUnion::Lease(self.rarely(2, Self::lease)),
        };
        let (key, range_end, result) = (self.key(), self.rarely(3, Self::range_end), self.random.random_range(0..4));
        Compare { key, range_end, result, target, target_union: Some(operand) }
    }

    fn branch(&mut self, depth: usize) -> Vec<RequestOp> {
        let length = self.random.random_range(0..4);
        let operation = |place| match self.random.random_range(0..8) {
            // etcd overlooks a key that is written twice by two nested transactions, or by a delete without an end.
            0..3 if depth > 0 && place == 1 => Request::RequestTxn(self.txn(depth - 1)),
            0..4 => Request::RequestRange(self.range()),
            4..7 => Request::RequestPut(self.put()),
            _ => Request::RequestDeleteRange(DeleteRangeRequest {
                range_end: self.pick(&["", "", "b"]),
                ..self.delete()
            }),
        };
        (0..length).map(operation).map(|request| RequestOp { request: Some(request) }).collect()
    }

    fn txn(&mut self, depth: usize) -> TxnRequest {
        let compare = (0..self.random.random_range(0..3)).map(|_| self.compare()).collect();
        TxnRequest { compare, success: self.branch(depth), failure: self.branch(depth) }
    }

    fn watch(&mut self) -> WatchCreateRequest {
        let start_revision = self.recent().min(self.revision);
        WatchCreateRequest {
            key: self.key(),
            range_end: self.range_end(),
            start_revision,
            // At the compacted revision itself, etcd has lost the previous values.
            prev_kv: self.one_in(2) && !self.compactions.contains(&start_revision),
            filters: self.rarely(3, |this| vec![this.random.random_range(0..2)]),
            watch_id: self.rarely(3, Self::lease),
            ..WatchCreateRequest::default()
        }
    }
}
