//! What one member costs with 100,000 keys, and with ten times as many.

#[expect(dead_code)]
#[path = "../tests/store/client.rs"]
mod client;
#[expect(dead_code)]
#[path = "../tests/store/cluster.rs"]
mod cluster;
#[expect(dead_code)]
#[path = "parts/usage.rs"]
mod usage;

use std::time::Instant;

use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::{PutRequest, RangeRequest, RequestOp, TxnRequest};

use crate::client::{Client, bytes};
use crate::cluster::Cluster;

const KEYS_AT_ONCE: usize = 100;
const PAGE_KEYS: usize = 500;
const PAGES: usize = 150;

fn key(number: usize) -> String {
    format!("/registry/pods/default/web-{number:08}")
}

/// In no order of their names, as a cluster's objects are written.
async fn fill(client: &Client, keys: usize) {
    for first in (0..keys).step_by(KEYS_AT_ONCE) {
        let put = |number| PutRequest {
            key: key(number * 7919 % keys).into(),
            value: vec![b'x'; 1024].into(),
            ..PutRequest::default()
        };
        let operation = |number| RequestOp { request: Some(Request::RequestPut(put(number))) };
        let success = (first..first + KEYS_AT_ONCE).map(operation).collect();
        client.kv().txn(TxnRequest { success, ..TxnRequest::default() }).await.unwrap();
    }
}

async fn measure(keys: usize) -> [(&'static str, f64); 3] {
    let mut cluster = Cluster::start(1, &[]).await;
    let client = cluster.client(0);
    fill(&client, keys).await;
    cluster.kill(0).await;
    let started = Instant::now();
    cluster.run_all([0]).await;
    let restart = started.elapsed();

    let started = Instant::now();
    for page in 0..PAGES {
        let (key, range_end, limit) = (key(page * PAGE_KEYS).into(), bytes("/registry/pods0"), PAGE_KEYS as i64);
        let found = client.range(RangeRequest { key, range_end, limit, ..RangeRequest::default() }).await.unwrap();
        assert_eq!((found.kvs.len(), found.count as usize), (PAGE_KEYS, keys - page * PAGE_KEYS));
    }
    [
        ("a page of 500 keys, with the count of the rest, ms", started.elapsed().as_secs_f64() * 1e3 / PAGES as f64),
        ("a restart after SIGKILL, ms", restart.as_secs_f64() * 1e3),
        ("peak memory since the restart, MiB", cluster.peak_mebibytes()),
    ]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (few, many) = (measure(100_000).await, measure(1_000_000).await);
    println!("| One member, 1 KiB values | 100,000 keys | 1,000,000 keys | Ratio |\n| --- | --- | --- | --- |");
    for ((name, few), (_, many)) in few.into_iter().zip(many) {
        println!("| {name} | {few:.1} | {many:.1} | {:.1} |", many / few);
    }
}
