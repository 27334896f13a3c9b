//! Drives three of our members and then three of etcd's with one client, and prints a table. `etcd` must be in `PATH`.

#[expect(dead_code)]
#[path = "../tests/store/client.rs"]
mod client;
#[expect(dead_code)]
#[path = "../tests/store/cluster.rs"]
mod cluster;
#[path = "../tests/etcd/etcd.rs"]
mod etcd;
#[path = "parts/usage.rs"]
mod usage;

use std::time::{Duration, Instant};

use futures::future::join_all;
use keelson_proto_etcd::etcdserverpb::compare::{CompareTarget, TargetUnion};
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{Compare, PutRequest, RequestOp, TxnRequest, WatchCreateRequest};
use tokio::time::timeout;

use crate::client::{Client, bytes};
use crate::cluster::Cluster;

const WATCHERS: usize = 1000;

/// Writes 1 KiB to a new key, as an API server creates an object.
async fn create(client: &Client, key: String) {
    let absent = Compare {
        key: bytes(&key),
        target: CompareTarget::Mod.into(),
        target_union: Some(TargetUnion::ModRevision(0)),
        ..Compare::default()
    };
    let put = PutRequest { key: key.into(), value: vec![b'x'; 1024].into(), ..PutRequest::default() };
    let success = vec![RequestOp { request: Some(Request::RequestPut(put)) }];
    let done = client.kv().txn(TxnRequest { compare: vec![absent], success, failure: Vec::new() }).await;
    assert!(done.unwrap().into_inner().succeeded);
}

/// Calls a second, when each of `callers` makes `calls` one after another. They are spread over the members.
async fn rate(members: &[Client], callers: usize, calls: usize, call: impl AsyncFn(&Client, usize)) -> f64 {
    let started = Instant::now();
    let caller = async |caller: usize| {
        for number in caller * calls..(caller + 1) * calls {
            call(&members[number % members.len()], number).await;
        }
    };
    join_all((0..callers).map(caller)).await;
    (callers * calls) as f64 / started.elapsed().as_secs_f64()
}

/// Events a second, when every watcher wants every write.
async fn fan_out(members: &[Client], writes: usize) -> f64 {
    let (key, range_end) = (bytes("watched/"), bytes("watched0"));
    let request = RequestUnion::CreateRequest(WatchCreateRequest { key, range_end, ..WatchCreateRequest::default() });
    let mut watches = Vec::new();
    for member in members.iter().cycle().take(WATCHERS) {
        let mut watch = member.watch_stream(false).await;
        watch.send(request.clone()).await;
        assert!(watch.next().await.unwrap().created);
        watches.push(watch);
    }
    let started = Instant::now();
    let watched = watches.into_iter().map(async |mut watch| {
        let mut events = 0;
        while events < writes {
            events += watch.next().await.unwrap().events.len();
        }
    });
    let written = rate(members, 1, writes, async |member, number| create(member, format!("watched/{number}")).await);
    tokio::join!(join_all(watched), written);
    (WATCHERS * writes) as f64 / started.elapsed().as_secs_f64()
}

/// Milliseconds from the leader's death to the next write, for a client that tries again every 100 ms.
async fn failover(cluster: &mut Cluster) -> f64 {
    let ranked = cluster.by_rank().await;
    let survivor = cluster.client(ranked[1]);
    survivor.put("before", "").await;
    let started = Instant::now();
    cluster.kill(ranked[0]).await;
    while !matches!(timeout(Duration::from_millis(100), survivor.try_put("after", "")).await, Ok(Ok(_))) {}
    started.elapsed().as_secs_f64() * 1e3
}

async fn measure(mut cluster: Cluster) -> [(&'static str, f64); 7] {
    let members = [0, 1, 2].map(|member| cluster.client(member));
    let alone = rate(&members, 1, 1500, async |member, number| create(member, format!("alone/{number}")).await).await;
    let (callers, calls, cpu_before) = (256, 200, cluster.cpu_microseconds());
    let crowd = rate(&members, callers, calls, async |member, number| create(member, format!("{number}")).await).await;
    let cpu = (cluster.cpu_microseconds() - cpu_before) / (callers * calls) as f64;
    let read = async |member: &Client, number: usize| assert!(member.get(&number.to_string()).await.is_some());
    [
        ("writes a second, 1 client", alone),
        ("writes a second, 256 clients", crowd),
        ("CPU for a write, µs", cpu),
        ("linearizable reads a second, 256 clients", rate(&members, callers, calls, read).await),
        ("events a second, 1,000 watchers", fan_out(&members, 200).await),
        ("peak memory, MiB", cluster.peak_mebibytes()),
        ("no writes after the leader is killed, ms", failover(&mut cluster).await),
    ]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let theirs = measure(etcd::start(3).await).await;
    let ours = measure(Cluster::start(3, &[]).await).await;
    println!("| Three members | keelson-store | etcd | Ratio |\n| --- | --- | --- | --- |");
    for ((name, ours), (_, theirs)) in ours.into_iter().zip(theirs) {
        println!("| {name} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
    }
}
