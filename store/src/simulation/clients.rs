//! Clients that read, write and watch through whichever member runs, and keep a [`History`].

use std::sync::Arc;

use futures::StreamExt;
use keelson_process::CancellationToken;
use keelson_proto_etcd::etcdserverpb::compare::{CompareTarget, TargetUnion};
use keelson_proto_etcd::etcdserverpb::kv_client::KvClient;
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::response_op::Response;
use keelson_proto_etcd::etcdserverpb::watch_client::WatchClient;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{
    CompactionRequest, Compare, PutRequest, RangeRequest, RequestOp, TxnRequest, WatchCreateRequest,
    WatchProgressRequest, WatchRequest, WatchResponse,
};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::{Code, Status};

use super::history::{Answer, Call, History};
use super::network::Network;
use super::pause;
use crate::raft::Transport;

const CALLERS: usize = 4;
const WATCHERS: usize = 2;
const KEYS: usize = 3;

#[derive(Clone)]
struct Shared {
    network: Network,
    history: Arc<Mutex<History>>,
    finishing: CancellationToken,
}

pub struct Clients {
    shared: Shared,
    callers: JoinSet<()>,
}

impl Clients {
    pub fn start(network: &Network) -> Self {
        let shared = Shared { network: network.clone(), history: Arc::default(), finishing: CancellationToken::new() };
        (0..WATCHERS).for_each(|_| drop(tokio::spawn(shared.clone().keep_watching())));
        Self { callers: (0..CALLERS).map(|caller| shared.clone().keep_calling(caller)).collect(), shared }
    }

    /// Compacts all that the history has, which may be more than the slower watcher has.
    pub fn compact(&self) {
        let (network, revision) = (self.shared.network.clone(), self.shared.history.lock().watched());
        let request = CompactionRequest { revision, physical: true };
        tokio::spawn(async move { KvClient::new(network.connect().await.0).compact(request).await });
    }

    /// Waits until each caller has written once more and a watch has seen it all, and checks the history.
    pub async fn finish(self) -> String {
        self.shared.finishing.cancel();
        self.callers.join_all().await;
        let history = || self.shared.history.lock();
        let last = history().floor();
        while history().watched() < last {
            pause(10..50).await;
        }
        history().check()
    }
}

impl Shared {
    async fn keep_calling(self, caller: usize) {
        let mut seen = [0; KEYS];
        for number in 0.. {
            let (transport, _) = self.network.connect().await;
            let (key, is_last) = (rand::random_range(0..KEYS), self.finishing.is_cancelled());
            let call = Call {
                key: format!("key-{key}").into(),
                value: rand::random_ratio(2, 3).then(|| format!("{caller}/{number}").into()),
                guard: rand::random::<bool>().then_some(seen[key]),
                floor: self.history.lock().floor(),
            };
            let answer = match perform(transport, &call).await {
                Ok(answer) => answer,
                Err(status) if status.message() == "etcdserver: no leader" => Answer::Refused,
                Err(status) if matches!(status.code(), Code::Unavailable | Code::Unknown) => Answer::Unknown,
                Err(status) => panic!("{call:?} failed: {status}"),
            };
            let wrote = matches!(answer, Answer::Done { wrote: true, .. });
            if let Answer::Done { revision, found, .. } = &answer {
                seen[key] = if wrote { *revision } else { found.as_ref().map_or(0, |kv| kv.mod_revision) };
            }
            self.history.lock().note_answer(call, answer);
            if is_last && wrote {
                return;
            }
            pause(0..150).await;
        }
    }

    /// Moves from member to member, and goes on where it was.
    async fn keep_watching(self) {
        let mut due = 2;
        loop {
            let (transport, life) = self.network.connect().await;
            tokio::select! {
                biased;
                () = life.cancelled() => {}
                () = pause(0..4000) => {}
                () = self.watch(transport, &mut due) => {}
            }
        }
    }

    async fn watch(&self, transport: Transport, due: &mut i64) {
        let create = WatchCreateRequest {
            range_end: vec![0].into(),
            start_revision: *due,
            prev_kv: true,
            progress_notify: true,
            ..WatchCreateRequest::default()
        };
        let ask_for_progress = futures::stream::repeat(()).then(async |()| {
            pause(0..500).await;
            RequestUnion::ProgressRequest(WatchProgressRequest {})
        });
        let requests = futures::stream::iter([RequestUnion::CreateRequest(create)]).chain(ask_for_progress);
        let requests = requests.map(|request| WatchRequest { request_union: Some(request) });
        let mut responses = WatchClient::new(transport).watch(requests).await.unwrap().into_inner();
        assert!(responses.message().await.unwrap().unwrap().created);
        loop {
            let WatchResponse { header, events, compact_revision, .. } = responses.message().await.unwrap().unwrap();
            if compact_revision > 0 {
                assert!(compact_revision > *due, "a watch was cancelled, though its history is there");
                return *due = compact_revision;
            }
            for event in events {
                self.history.lock().note_event(*due, event);
                *due += 1;
            }
            assert_eq!(header.unwrap().revision, *due - 1, "a watch was told of the wrong progress");
        }
    }
}

async fn perform(transport: Transport, call: &Call) -> Result<Answer, Status> {
    let (mut client, key) = (KvClient::new(transport), || call.key.clone());
    let range = RangeRequest { key: key(), ..RangeRequest::default() };
    let Some(value) = call.value.clone() else {
        let mut read = client.range(range).await?.into_inner();
        return Ok(Answer::Done { revision: read.header.unwrap().revision, wrote: false, found: read.kvs.pop() });
    };
    let compare = call.guard.map(|revision| Compare {
        key: key(),
        target: CompareTarget::Mod.into(),
        target_union: Some(TargetUnion::ModRevision(revision)),
        ..Compare::default()
    });
    let [get, put] =
        [Request::RequestRange(range), Request::RequestPut(PutRequest { key: key(), value, ..Default::default() })]
            .map(|request| RequestOp { request: Some(request) });
    let txn = TxnRequest { compare: Vec::from_iter(compare), success: vec![get.clone(), put], failure: vec![get] };
    let mut done = client.txn(txn).await?.into_inner();
    let Some(Response::ResponseRange(mut read)) = done.responses.remove(0).response else { panic!("{done:?}") };
    Ok(Answer::Done { revision: done.header.unwrap().revision, wrote: done.succeeded, found: read.kvs.pop() })
}
