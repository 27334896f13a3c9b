//! Transactions. A plan first decides every comparison and finds any refusal, so that nothing is ever undone.

use std::cmp::Ordering;
use std::io;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::response_op::Response;
use keelson_proto_etcd::etcdserverpb::{
    AlarmType, Compare, DeleteRangeRequest, DeleteRangeResponse, PutRequest, PutResponse, RangeRequest, ResponseOp,
    TxnRequest, TxnResponse,
};
use keelson_proto_etcd::mvccpb::KeyValue;

use crate::index::Version;
use crate::span::Span;
use crate::{Disk, Error, Refusal, Store, header};

/// The branch that a transaction takes.
struct Plan<'a> {
    succeeded: bool,
    steps: Vec<Step<'a>>,
}

enum Step<'a> {
    Range(&'a RangeRequest),
    Put(&'a PutRequest),
    Delete(&'a DeleteRangeRequest),
    Nested(Plan<'a>),
}

impl<D: Disk> Store<D> {
    /// Runs a transaction for which [`crate::is_read_only`] holds.
    pub fn read_txn(&self, txn: &TxnRequest) -> Result<TxnResponse, Error> {
        let plan = self.plan(txn)?;
        self.check_ranges(&plan)?;
        self.read(plan)
    }

    pub(crate) fn write_txn(&mut self, txn: &TxnRequest) -> Result<TxnResponse, Error> {
        let plan = self.plan(txn)?;
        self.check_ranges(&plan)?;
        self.run(plan)
    }

    /// Apart from the plan, because etcd names a bad put before a bad range.
    fn check_ranges(&self, plan: &Plan<'_>) -> Result<(), Refusal> {
        plan.steps.iter().try_for_each(|step| match step {
            Step::Range(range) => self.readable(range.revision).map(drop),
            Step::Nested(nested) => self.check_ranges(nested),
            Step::Put(_) | Step::Delete(_) => Ok(()),
        })
    }

    fn plan<'a>(&self, txn: &'a TxnRequest) -> Result<Plan<'a>, Error> {
        let mut succeeded = true;
        for compare in &txn.compare {
            succeeded = succeeded && self.holds(compare)?;
        }
        let branch = if succeeded { &txn.success } else { &txn.failure };
        let mut steps = Vec::with_capacity(branch.len());
        for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
            steps.push(match request {
                Request::RequestRange(range) => Step::Range(range),
                Request::RequestPut(put) => self.admit(put).map(|()| Step::Put(put))?,
                Request::RequestDeleteRange(delete) => Step::Delete(delete),
                Request::RequestTxn(nested) => Step::Nested(self.plan(nested)?),
            });
        }
        Ok(Plan { succeeded, steps })
    }

    fn admit(&self, put: &PutRequest) -> Result<(), Refusal> {
        if self.has_alarm(AlarmType::Nospace) {
            Err(Refusal::NoSpace)
        } else if (put.ignore_value || put.ignore_lease) && self.index.get(&put.key, self.revision()).is_none() {
            Err(Refusal::KeyNotFound)
        } else if put.lease != 0 && self.lease_ttl(put.lease).is_none() {
            Err(Refusal::LeaseNotFound)
        } else {
            Ok(())
        }
    }

    fn holds(&self, compare: &Compare) -> io::Result<bool> {
        // An absent key has zeros for numbers, but no value to compare, not even an empty one.
        let absent = || Ok(compare.target() != CompareTarget::Value && self.holds_for(compare, Version::default())?);
        if compare.range_end.is_empty() {
            let found = self.index.get(&compare.key, self.revision());
            return found.map_or_else(absent, |version| self.holds_for(compare, version));
        }
        let span = Span::new(&compare.key, &compare.range_end);
        let mut versions = self.index.range(&span, self.revision()).peekable();
        if versions.peek().is_none() {
            return absent();
        }
        for (_, version) in versions {
            if !self.holds_for(compare, version)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn holds_for(&self, compare: &Compare, version: Version) -> io::Result<bool> {
        use {CompareTarget as Target, TargetUnion as Operand};
        let (number, value) = match (compare.target(), &compare.target_union) {
            (Target::Version, Some(Operand::Version(number)))
            | (Target::Create, Some(Operand::CreateRevision(number)))
            | (Target::Mod, Some(Operand::ModRevision(number)))
            | (Target::Lease, Some(Operand::Lease(number))) => (*number, &[][..]),
            (Target::Value, Some(Operand::Value(value))) => (0, &value[..]),
            _ => (0, &[][..]),
        };
        let ordering = match compare.target() {
            Target::Version => version.number.cmp(&number),
            Target::Create => version.created.cmp(&number),
            Target::Mod => version.modified.cmp(&number),
            Target::Lease => version.lease.cmp(&number),
            Target::Value => self.load(version.position())?.value[..].cmp(value),
        };
        Ok(match compare.result() {
            CompareResult::Equal => ordering == Ordering::Equal,
            CompareResult::NotEqual => ordering != Ordering::Equal,
            CompareResult::Greater => ordering == Ordering::Greater,
            CompareResult::Less => ordering == Ordering::Less,
        })
    }

    fn read(&self, plan: Plan<'_>) -> Result<TxnResponse, Error> {
        let responses = plan.steps.into_iter().map(|step| match step {
            Step::Range(range) => self.range(range).map(Response::ResponseRange),
            Step::Nested(nested) => self.read(nested).map(inner),
            Step::Put(_) | Step::Delete(_) => unreachable!("writes go through the log"),
        });
        Ok(self.answer(plan.succeeded, responses.collect::<Result<_, _>>()?))
    }

    fn run(&mut self, plan: Plan<'_>) -> Result<TxnResponse, Error> {
        let responses = plan.steps.into_iter().map(|step| match step {
            Step::Range(range) => self.range(range).map(Response::ResponseRange),
            Step::Put(put) => Ok(Response::ResponsePut(self.put(put)?)),
            Step::Delete(delete) => Ok(Response::ResponseDeleteRange(self.delete(delete)?)),
            Step::Nested(nested) => self.run(nested).map(inner),
        });
        let responses = responses.collect::<Result<_, _>>()?;
        Ok(self.answer(plan.succeeded, responses))
    }

    fn answer(&self, succeeded: bool, responses: Vec<Response>) -> TxnResponse {
        let responses = responses.into_iter().map(|response| ResponseOp { response: Some(response) }).collect();
        TxnResponse { header: header(self.revision()), succeeded, responses }
    }

    fn put(&mut self, put: &PutRequest) -> io::Result<PutResponse> {
        let previous = self.latest(&put.key)?;
        let revision = self.changing_revision();
        let old = previous.clone().unwrap_or(KeyValue { create_revision: revision, ..KeyValue::default() });
        let kv = KeyValue {
            key: put.key.clone(),
            create_revision: old.create_revision,
            mod_revision: revision,
            version: old.version + 1,
            value: if put.ignore_value { old.value } else { put.value.clone() },
            lease: if put.ignore_lease { old.lease } else { put.lease },
        };
        self.record(&kv, previous.clone())?;
        Ok(PutResponse { header: header(revision), prev_kv: previous.filter(|_| put.prev_kv) })
    }

    fn delete(&mut self, delete: &DeleteRangeRequest) -> io::Result<DeleteRangeResponse> {
        let span = Span::new(&delete.key, &delete.range_end);
        let keys: Vec<_> =
            self.index.range(&span, self.revision()).map(|(key, _)| Bytes::copy_from_slice(key)).collect();
        let deleted = keys.len() as i64;
        let mut prev_kvs = Vec::new();
        for key in keys {
            prev_kvs.extend(self.delete_key(key)?.filter(|_| delete.prev_kv));
        }
        Ok(DeleteRangeResponse { header: header(self.revision()), deleted, prev_kvs })
    }

    /// Deletes a key that exists, and returns what it was.
    pub(crate) fn delete_key(&mut self, key: Bytes) -> io::Result<Option<KeyValue>> {
        let previous = self.latest(&key)?;
        let tombstone = KeyValue { key, mod_revision: self.changing_revision(), ..KeyValue::default() };
        self.record(&tombstone, previous.clone())?;
        Ok(previous)
    }

    fn latest(&self, key: &[u8]) -> io::Result<Option<KeyValue>> {
        self.index.get(key, self.revision()).map(|version| self.load(version.position())).transpose()
    }
}

/// A nested transaction has no revision of its own.
fn inner(response: TxnResponse) -> Response {
    Response::ResponseTxn(TxnResponse { header: header(0), ..response })
}
