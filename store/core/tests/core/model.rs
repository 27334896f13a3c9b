//! Random work on enough keys and bytes to split the index and to push watches out of memory, checked against a model
//! that keeps every revision whole.

use std::collections::BTreeMap;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{
    DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest, WatchCreateRequest,
};
use keelson_proto_etcd::mvccpb::{Event, KeyValue};
use keelson_proto_peer::command::Kind;
use keelson_store_core::{MAX_OPERATIONS, MAX_REQUEST_BYTES, MemoryDisk, Refusal, Store, Watches, check_txn};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const KEYS: u32 = 1500;

fn key(number: u32) -> Bytes {
    format!("{number:05}").into()
}

fn txn(requests: impl IntoIterator<Item = Request>) -> TxnRequest {
    let success = requests.into_iter().map(|request| RequestOp { request: Some(request) }).collect();
    TxnRequest { success, ..TxnRequest::default() }
}

fn put(key: Bytes, value: Bytes) -> Request {
    Request::RequestPut(PutRequest { key, value, ..PutRequest::default() })
}

fn watch_all(store: &Store<MemoryDisk>, start_revision: i64, fragment: bool) -> Watches {
    let mut watches = Watches::default();
    let all =
        WatchCreateRequest { range_end: "\0".into(), start_revision, prev_kv: true, fragment, ..Default::default() };
    assert_eq!(watches.request(RequestUnion::CreateRequest(all), store).len(), 1);
    watches
}

#[derive(Default)]
struct Model {
    /// The keys at revision 2, 3 and so on.
    states: Vec<BTreeMap<Bytes, KeyValue>>,
    events: Vec<Event>,
}

impl Model {
    fn apply(&mut self, txn: &TxnRequest) {
        let (mut state, revision) = (self.states.last().cloned().unwrap_or_default(), self.states.len() as i64 + 2);
        let events_before = self.events.len();
        for request in txn.success.iter().flat_map(|operation| operation.request.clone()) {
            match request {
                Request::RequestPut(PutRequest { key, value, .. }) => {
                    let (created, version) =
                        state.get(&key).map_or((revision, 1), |old| (old.create_revision, old.version + 1));
                    let kv =
                        KeyValue { key, value, create_revision: created, mod_revision: revision, version, lease: 0 };
                    self.events.push(Event {
                        r#type: 0,
                        prev_kv: state.insert(kv.key.clone(), kv.clone()),
                        kv: Some(kv),
                    });
                }
                Request::RequestDeleteRange(delete) => {
                    for (key, old) in state.extract_if(delete.key..delete.range_end, |_, _| true) {
                        let kv = Some(KeyValue { key, mod_revision: revision, ..KeyValue::default() });
                        self.events.push(Event { r#type: 1, kv, prev_kv: Some(old) });
                    }
                }
                _ => unreachable!(),
            }
        }
        if self.events.len() > events_before {
            self.states.push(state);
        }
    }
}

fn random_write(random: &mut StdRng, filler: &Bytes) -> TxnRequest {
    let first = random.random_range(0..KEYS);
    if random.random_ratio(1, 6) {
        let range_end = key(first + random.random_range(1..400));
        return txn([Request::RequestDeleteRange(DeleteRangeRequest { key: key(first), range_end, prev_kv: false })]);
    }
    txn((0..60).map(|step| put(key((first + step * 7) % KEYS), filler.slice(..random.random_range(0..filler.len())))))
}

fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let filler = Bytes::from(vec![b'x'; 4000]);
    let (mut store, mut model) = (Store::open(MemoryDisk::default()).unwrap(), Model::default());
    store.apply(&Kind::Txn(txn([put(key(0), Bytes::new())]))).unwrap();
    model.apply(&txn([put(key(0), Bytes::new())]));
    for step in 1..=200 {
        let write = random_write(&mut random, &filler);
        model.apply(&write);
        store.apply(&Kind::Txn(write)).unwrap();
        let oldest = store.compacted().max(2);
        if random.random_ratio(1, 40) && oldest < store.revision() {
            store.apply(&Kind::Compact(random.random_range(oldest + 1..=store.revision()))).unwrap();
        }
        store.save(Bytes::new()).unwrap();
        store.sweep().unwrap();
        if random.random_ratio(1, 60) {
            store = Store::open(store.disk().clone()).unwrap();
        }

        let revision = random.random_range(store.compacted().max(2)..=store.revision());
        let first = random.random_range(0..KEYS);
        let (from, to, limit) = (key(first), key(first + random.random_range(1..KEYS)), random.random_range(1..50));
        let expected: Vec<_> = model.states[revision as usize - 2].range(from.clone()..to.clone()).collect();
        let request = RangeRequest { key: from, range_end: to, revision, limit, ..RangeRequest::default() };
        let page = store.select(&request).unwrap().fetch(store.disk()).unwrap();
        assert_eq!((page.count, page.more), (expected.len() as i64, expected.len() as i64 > limit), "seed {seed}");
        assert!(page.kvs.iter().eq(expected.iter().map(|(_, kv)| *kv).take(limit as usize)), "seed {seed}");

        if step % 25 == 0 {
            let (mut watches, mut events) = (watch_all(&store, revision, false), Vec::new());
            while watches.is_behind(store.revision()) {
                events.extend(watches.poll(&store).unwrap().into_iter().flat_map(|response| response.events));
            }
            let expected = model.events.iter().filter(|event| event.kv.as_ref().unwrap().mod_revision >= revision);
            assert!(events.iter().eq(expected), "seed {seed}: the watch from {revision} differs");
        }
    }
}

#[test]
fn reads_and_watches_agree_with_the_model() {
    (0..4).for_each(run);
}

fn store_of_large_values(count: u32) -> Store<MemoryDisk> {
    let mut store = Store::open(MemoryDisk::default()).unwrap();
    for number in 0..count {
        store.apply(&Kind::Txn(txn([put(key(number), vec![0; 700_000].into())]))).unwrap();
    }
    store.save(Bytes::new()).unwrap();
    store
}

#[test]
fn a_watch_that_falls_behind_a_compaction_is_told() {
    let mut store = store_of_large_values(12);
    let mut watches = watch_all(&store, 2, false);
    let first: Vec<_> = watches.poll(&store).unwrap().into_iter().flat_map(|response| response.events).collect();
    assert_eq!(first.len(), 4, "one poll reads two pages");
    store.apply(&Kind::Compact(13)).unwrap();
    let responses = watches.poll(&store).unwrap();
    assert_eq!(Vec::from_iter(responses.iter().map(|each| (each.canceled, each.compact_revision))), [(true, 13)]);
}

#[test]
fn a_large_revision_is_split_only_on_request() {
    let mut store = store_of_large_values(5);
    let everything = DeleteRangeRequest { key: key(0), range_end: "\0".into(), prev_kv: false };
    store.apply(&Kind::Txn(txn([Request::RequestDeleteRange(everything)]))).unwrap();
    store.save(Bytes::new()).unwrap();
    let shape = |fragment| {
        let responses = watch_all(&store, 7, fragment).poll(&store).unwrap();
        Vec::from_iter(responses.iter().map(|response| (response.events.len(), response.fragment)))
    };
    assert_eq!(shape(false), [(5, false)]);
    assert_eq!(shape(true), [(2, true), (2, true), (1, false)]);
}

#[test]
fn requests_are_bounded() {
    let puts = |count: usize| (0..count as u32).map(|number| put(key(number), Bytes::new()));
    let nested = |inner| txn([Request::RequestTxn(inner)]);
    assert_eq!(check_txn(&txn(puts(MAX_OPERATIONS))), Ok(()));
    assert_eq!(check_txn(&txn(puts(MAX_OPERATIONS + 1))), Err(Refusal::TooManyOperations));
    assert_eq!(check_txn(&nested(txn(puts(MAX_OPERATIONS)))), Err(Refusal::TooManyOperations));
    assert_eq!(check_txn(&(0..49).fold(txn([]), |inner, _| nested(inner))), Err(Refusal::TooManyOperations));
    assert_eq!(check_txn(&txn([put(key(0), vec![0; MAX_REQUEST_BYTES - 100].into())])), Ok(()));
    assert_eq!(check_txn(&txn([put(key(0), vec![0; MAX_REQUEST_BYTES].into())])), Err(Refusal::TooLarge));
}
