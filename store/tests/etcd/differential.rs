//! The same seeded requests go to both stores, and the answers must be the same.

use std::fmt::Debug;
use std::time::Duration;

use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{WatchCreateRequest, WatchProgressRequest};
use tokio::time::timeout;
use tonic::{Response, Status};

use crate::client::{Client, everything};
use crate::cluster::Cluster;
use crate::etcd;
use crate::questions::{Question, Questions};

const QUESTIONS: usize = 3000;

/// The answer as text, without the fields of its headers that tell clusters apart.
fn shown(answer: Result<Response<impl Debug>, Status>) -> String {
    let text = match answer {
        Ok(response) => format!("{:#?}", response.into_inner()),
        Err(status) => format!("{:?}: {}", status.code(), status.message()),
    };
    let is_shared =
        |line: &&str| !["cluster_id:", "member_id:", "raft_term:"].iter().any(|name| line.starts_with(name));
    text.lines().map(str::trim).filter(is_shared).collect::<Vec<_>>().join(" ")
}

async fn answer(client: &Client, question: Question) -> String {
    match question {
        Question::Range(request) => shown(client.kv().range(request).await),
        Question::Put(request) => shown(client.kv().put(request).await),
        Question::Delete(request) => shown(client.kv().delete_range(request).await),
        Question::Txn(request) => shown(client.kv().txn(request).await),
        Question::Compact(request) => shown(client.kv().compact(request).await),
        Question::Grant(request) => shown(client.leases().lease_grant(request).await),
        Question::Revoke(request) => shown(client.leases().lease_revoke(request).await),
        Question::TimeToLive(request) => shown(client.leases().lease_time_to_live(request).await.map(|time| {
            time.map(|mut time| {
                time.keys.sort();
                (time.ttl.signum(), time.granted_ttl, time.keys)
            })
        })),
        Question::Watch(request) => replay(client, request).await,
    }
}

/// All that a watch is told until it has caught up, however that is split into responses.
async fn replay(client: &Client, request: WatchCreateRequest) -> String {
    let mut watch = client.watch_stream(false).await;
    watch.send(RequestUnion::CreateRequest(request)).await;
    let (mut response, mut events) = (watch.next().await.unwrap(), Vec::new());
    let id = response.watch_id;
    while !response.canceled && response.watch_id == id {
        // etcd drops a request for progress while the watch is behind.
        watch.send(RequestUnion::ProgressRequest(WatchProgressRequest {})).await;
        if let Ok(next) = timeout(Duration::from_millis(30), watch.next()).await {
            response = next.unwrap();
            events.append(&mut response.events);
        }
    }
    format!("watch {id}: {events:?}, then {}", shown(Ok(Response::new(response))))
}

#[tokio::test]
async fn answers_are_those_of_etcd() {
    let seed = std::env::var("KEELSON_DIFFERENTIAL_SEED").map_or(1, |seed| seed.parse().expect("a seed is a number"));
    let clusters = [Cluster::start(1, &[]).await, etcd::start(1).await];
    let [ours, theirs] = clusters.each_ref().map(|cluster| cluster.client(0));
    let (mut questions, mut differences) = (Questions::new(seed), Vec::new());
    for number in 0..QUESTIONS {
        let question = questions.ask();
        let (our, their) = tokio::join!(answer(&ours, question.clone()), answer(&theirs, question.clone()));
        if our != their {
            differences.push(format!("{number}: {question:?}\nours: {our}\netcd: {their}"));
        }
        let (our, their) = tokio::try_join!(ours.range(everything()), theirs.range(everything())).unwrap();
        questions.revision = our.header.unwrap().revision;
        if (questions.revision, our.kvs) != (their.header.unwrap().revision, their.kvs) {
            differences.push(format!("the keys differ after {number}: {question:?}"));
            break;
        }
    }
    assert!(differences.is_empty(), "seed {seed}:\n{}", differences.join("\n\n"));
}
