//! The scripts' notation for requests.
//!
//! Keys are `KEY`, `FROM..TO` or `FROM..`, and `''` is empty. Options are `NAME` or `NAME=VALUE`. A transaction is
//! `if TARGET KEYS OPERATOR VALUE , ... then OPERATION , ... else OPERATION , ... end`.

use std::collections::VecDeque;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_proto_etcd::etcdserverpb::range_request::{SortOrder, SortTarget};
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::watch_create_request::FilterType;
use keelson_proto_etcd::etcdserverpb::{
    Compare, DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest, WatchCreateRequest,
};

const PUNCTUATION: [&str; 4] = [",", "then", "else", "end"];

pub struct Words<'a>(VecDeque<&'a str>);

impl<'a> Words<'a> {
    pub fn new(line: &'a str) -> Self {
        Self(line.split_whitespace().collect())
    }

    pub fn word(&mut self) -> &'a str {
        self.0.pop_front().expect("the line ends too soon")
    }

    pub fn number(&mut self) -> i64 {
        self.word().parse().unwrap()
    }

    pub fn finish(self) {
        assert!(self.0.is_empty(), "not understood: {:?}", self.0);
    }

    fn bytes(&mut self) -> Bytes {
        self.word().replace("''", "").into()
    }

    fn keys(&mut self) -> (Bytes, Bytes) {
        let word = self.word().replace("''", "");
        match word.split_once("..") {
            None => (word.into(), Bytes::new()),
            Some((from, to)) => (from.to_owned().into(), if to.is_empty() { "\0" } else { to }.to_owned().into()),
        }
    }

    fn skip(&mut self, word: &str) -> bool {
        self.0.pop_front_if(|first| *first == word).is_some()
    }

    /// Takes an option of the present operation, wherever it stands.
    fn option(&mut self, name: &str) -> Option<&'a str> {
        let mut own = self.0.iter().take_while(|word| !PUNCTUATION.contains(word));
        let place = own.position(|word| word.split('=').next() == Some(name))?;
        self.0.remove(place).map(|word| word[name.len()..].trim_start_matches('='))
    }

    fn flag(&mut self, name: &str) -> bool {
        self.option(name).is_some()
    }

    fn amount(&mut self, name: &str) -> i64 {
        self.option(name).map_or(0, |value| value.parse().unwrap())
    }

    pub fn operation(&mut self, verb: &str) -> RequestOp {
        let request = match verb {
            "get" => Request::RequestRange(self.range()),
            "put" => Request::RequestPut(PutRequest {
                key: self.bytes(),
                value: self.bytes(),
                lease: self.amount("lease"),
                prev_kv: self.flag("prev"),
                ignore_value: self.flag("keep-value"),
                ignore_lease: self.flag("keep-lease"),
            }),
            "delete" => {
                let (key, range_end) = self.keys();
                Request::RequestDeleteRange(DeleteRangeRequest { key, range_end, prev_kv: self.flag("prev") })
            }
            "if" => Request::RequestTxn(self.txn()),
            other => panic!("unknown command {other}"),
        };
        RequestOp { request: Some(request) }
    }

    fn range(&mut self) -> RangeRequest {
        let (key, range_end) = self.keys();
        let order = |name: &str| SortOrder::from_str_name(&name.to_uppercase()).unwrap().into();
        let target = |name: &str| SortTarget::from_str_name(&name.to_uppercase()).unwrap().into();
        RangeRequest {
            key,
            range_end,
            limit: self.amount("limit"),
            revision: self.amount("at"),
            sort_order: self.option("order").map_or(0, order),
            sort_target: self.option("by").map_or(0, target),
            serializable: false,
            keys_only: self.flag("keys"),
            count_only: self.flag("count"),
            min_mod_revision: self.amount("min-mod"),
            max_mod_revision: self.amount("max-mod"),
            min_create_revision: self.amount("min-create"),
            max_create_revision: self.amount("max-create"),
        }
    }

    fn txn(&mut self) -> TxnRequest {
        let operation = |words: &mut Self| {
            let verb = words.word();
            words.operation(verb)
        };
        let compare = self.list(Self::compare);
        let success = if self.skip("then") { self.list(operation) } else { Vec::new() };
        let failure = if self.skip("else") { self.list(operation) } else { Vec::new() };
        assert!(self.skip("end"));
        TxnRequest { compare, success, failure }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !PUNCTUATION.contains(&self.0[0]) {
            items.push(item(self));
            self.skip(",");
        }
        items
    }

    fn compare(&mut self) -> Compare {
        let target = CompareTarget::from_str_name(&self.word().to_uppercase()).unwrap();
        let (key, range_end) = self.keys();
        let result = match self.word() {
            "=" => CompareResult::Equal,
            "!=" => CompareResult::NotEqual,
            "<" => CompareResult::Less,
            ">" => CompareResult::Greater,
            other => panic!("unknown operator {other}"),
        };
        let operand = match target {
            CompareTarget::Version => TargetUnion::Version(self.number()),
            CompareTarget::Create => TargetUnion::CreateRevision(self.number()),
            CompareTarget::Mod => TargetUnion::ModRevision(self.number()),
            CompareTarget::Lease => TargetUnion::Lease(self.number()),
            CompareTarget::Value => TargetUnion::Value(self.bytes()),
        };
        Compare { result: result.into(), target: target.into(), key, range_end, target_union: Some(operand) }
    }

    pub fn watch(&mut self) -> WatchCreateRequest {
        let (key, range_end) = self.keys();
        let filters = [("no-put", FilterType::Noput), ("no-delete", FilterType::Nodelete)];
        WatchCreateRequest {
            key,
            range_end,
            start_revision: self.amount("from"),
            progress_notify: self.flag("notify"),
            filters: filters.into_iter().filter(|(name, _)| self.flag(name)).map(|(_, kind)| kind.into()).collect(),
            prev_kv: self.flag("prev"),
            watch_id: self.amount("id"),
            fragment: false,
        }
    }
}
