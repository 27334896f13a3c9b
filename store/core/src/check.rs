//! What can be refused without looking at the state, and so before it enters the log.

use std::collections::BTreeSet;

use keelson_proto_etcd::etcdserverpb::compare::{CompareResult, CompareTarget};
use keelson_proto_etcd::etcdserverpb::range_request::{SortOrder, SortTarget};
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::{RangeRequest, RequestOp, TxnRequest};
use prost::Message;

use crate::Refusal;
use crate::span::Span;

pub const MAX_REQUEST_BYTES: usize = 1536 * 1024;
/// Bounds each list of a transaction. A nested transaction gets what its parent's longest list leaves.
pub const MAX_OPERATIONS: usize = 128;
/// A request lies a few messages deeper in the log than on the wire, and must decode there too.
const MAX_NESTING: usize = 32;

fn refuse_if(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Err(refusal) } else { Ok(()) }
}

pub fn check_range(range: &RangeRequest) -> Result<(), Refusal> {
    refuse_if(range.key.is_empty(), Refusal::EmptyKey)?;
    let known = SortOrder::try_from(range.sort_order).is_ok() && SortTarget::try_from(range.sort_target).is_ok();
    refuse_if(!known, Refusal::InvalidSort)
}

pub fn check_txn(txn: &TxnRequest) -> Result<(), Refusal> {
    refuse_if(txn.encoded_len() > MAX_REQUEST_BYTES, Refusal::TooLarge)?;
    check_shape(txn, MAX_OPERATIONS, 0)?;
    Footprint::of_txn(txn).map(drop)
}

/// Whether neither branch can change anything.
pub fn is_read_only(txn: &TxnRequest) -> bool {
    txn.success.iter().chain(&txn.failure).all(|operation| match &operation.request {
        Some(Request::RequestRange(_)) => true,
        Some(Request::RequestTxn(nested)) => is_read_only(nested),
        _ => false,
    })
}

/// Whether either branch can store a value.
pub fn may_put(txn: &TxnRequest) -> bool {
    txn.success.iter().chain(&txn.failure).any(|operation| match &operation.request {
        Some(Request::RequestPut(_)) => true,
        Some(Request::RequestTxn(nested)) => may_put(nested),
        _ => false,
    })
}

fn check_shape(txn: &TxnRequest, allowed: usize, depth: usize) -> Result<(), Refusal> {
    let longest = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    refuse_if(longest > allowed || depth > MAX_NESTING, Refusal::TooManyOperations)?;
    for compare in &txn.compare {
        refuse_if(compare.key.is_empty(), Refusal::EmptyKey)?;
        let known = CompareResult::try_from(compare.result).is_ok() && CompareTarget::try_from(compare.target).is_ok();
        refuse_if(!known, Refusal::InvalidCompare)?;
    }
    for operation in txn.success.iter().chain(&txn.failure) {
        match operation.request.as_ref().ok_or(Refusal::KeyNotFound)? {
            Request::RequestRange(range) => check_range(range)?,
            Request::RequestPut(put) => {
                refuse_if(put.key.is_empty(), Refusal::EmptyKey)?;
                refuse_if(put.ignore_value && !put.value.is_empty(), Refusal::ValueProvided)?;
                refuse_if(put.ignore_lease && put.lease != 0, Refusal::LeaseProvided)?;
            }
            Request::RequestDeleteRange(delete) => refuse_if(delete.key.is_empty(), Refusal::EmptyKey)?,
            Request::RequestTxn(nested) => check_shape(nested, allowed - longest, depth + 1)?,
        }
    }
    Ok(())
}

/// What some operations may write. No key may change twice in a revision.
#[derive(Default)]
struct Footprint<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Vec<Span>,
}

impl<'a> Footprint<'a> {
    fn of_txn(txn: &'a TxnRequest) -> Result<Self, Refusal> {
        // Only one branch runs, so the two may overlap.
        let mut either = Self::of_branch(&txn.success)?;
        either.add(Self::of_branch(&txn.failure)?);
        Ok(either)
    }

    fn of_branch(operations: &'a [RequestOp]) -> Result<Self, Refusal> {
        let mut all = Self::default();
        for request in operations.iter().filter_map(|operation| operation.request.as_ref()) {
            let mut one = Self::default();
            match request {
                Request::RequestRange(_) => continue,
                Request::RequestPut(put) => one.puts.extend([&put.key[..]]),
                Request::RequestDeleteRange(delete) => one.deletes.push(Span::new(&delete.key, &delete.range_end)),
                Request::RequestTxn(nested) => one = Self::of_txn(nested)?,
            }
            let overlaps = !one.puts.is_disjoint(&all.puts) || one.deletes_put_of(&all) || all.deletes_put_of(&one);
            refuse_if(overlaps, Refusal::DuplicateKey)?;
            all.add(one);
        }
        Ok(all)
    }

    fn deletes_put_of(&self, other: &Footprint<'_>) -> bool {
        let first_put = |span: &Span| other.puts.range(&span.start[..]..).next().is_some_and(|key| span.contains(key));
        self.deletes.iter().any(first_put)
    }

    fn add(&mut self, other: Self) {
        self.puts.extend(other.puts);
        self.deletes.extend(other.deletes);
    }
}
