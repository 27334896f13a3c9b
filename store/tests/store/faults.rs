//! Members that are killed, frozen or left behind.

use keelson_proto_etcd::etcdserverpb::{CompactionRequest, RangeRequest};
use nix::sys::signal::Signal;
use tonic::Code;

use crate::client::{assert_fails, everything, patiently};
use crate::cluster::Cluster;
use crate::load::Load;

#[tokio::test]
async fn no_acknowledged_write_is_lost_to_sigkill() {
    for size in [1, 3] {
        let mut cluster = Cluster::start(size, &[]).await;
        let load = Load::start((0..size).map(|member| cluster.client(member)));
        for _ in 0..3 {
            load.make_progress().await;
            let leader = cluster.by_rank().await[0];
            cluster.kill(leader).await;
            if size > 1 {
                load.make_progress().await;
            }
            cluster.run_all([leader]).await;
        }
        for member in 0..size {
            cluster.kill(member).await;
        }
        cluster.run_all(0..size).await;
        load.make_progress().await;
        load.verify(&cluster).await;

        let (revisions, last) = cluster.client(0).watch(1, false).await.drain().await;
        assert!(revisions.into_iter().eq(2..=last), "a watch replays each revision once");
    }
}

#[tokio::test]
async fn a_frozen_leader_delays_writes_and_serves_no_stale_read() {
    let cluster = Cluster::start(3, &[]).await;
    let members = cluster.by_rank().await;
    let (old, other) = (cluster.client(members[0]), cluster.client(members[1]));
    old.put("key", "old").await;
    // Batches are on their way to it when it freezes, and it proposes them when it wakes.
    let load = Load::start(members.iter().map(|member| cluster.client(*member)));
    load.make_progress().await;
    cluster.signal(members[0], Signal::SIGSTOP);
    other.put("key", "new").await;

    let wake = async {
        load.make_progress().await;
        cluster.signal(members[0], Signal::SIGCONT);
    };
    assert_eq!(tokio::join!(old.get("key"), wake).0.unwrap(), "new");
    load.make_progress().await;
    load.verify(&cluster).await;
}

#[tokio::test]
async fn a_member_without_a_quorum_says_so() {
    for rank in [0, 1] {
        let mut cluster = Cluster::start(3, &[]).await;
        let mut others = cluster.by_rank().await;
        let client = cluster.client(others.remove(rank));
        client.put("key", "1").await;
        let (mut strict, mut lenient) = (client.watch(0, true).await, client.watch(0, false).await);
        for member in &others {
            cluster.kill(*member).await;
        }
        assert_fails(strict.next().await, Code::Unavailable, "etcdserver: no leader");
        assert_fails(client.try_put("key", "2").await, Code::Unavailable, "etcdserver: no leader");
        assert_fails(client.kv().range(everything()).await, Code::Unavailable, "etcdserver: no leader");
        assert_eq!(client.range(RangeRequest { serializable: true, ..everything() }).await.unwrap().count, 1);
        assert_eq!((client.status().await.leader, client.http("/readyz").await.unwrap().0), (0, 503));

        cluster.run_all(others).await;
        assert_eq!(client.get("key").await.unwrap(), "1");
        client.put("key", "3").await;
        assert_eq!(lenient.next().await.unwrap().events[0].prev_kv.as_ref().unwrap().value, "1");
    }
}

#[tokio::test]
async fn a_leader_that_is_stopped_hands_over() {
    // Nobody would stand for election within this test's patience.
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.flags.push("--election-timeout=1h");
    let members = cluster.by_rank().await;
    for member in &members[1..] {
        cluster.kill(*member).await;
        cluster.run_all([*member]).await;
    }
    let mut watch = cluster.client(members[0]).watch(0, false).await;
    cluster.signal(members[0], Signal::SIGTERM);
    assert_fails(watch.next().await, Code::Unavailable, "etcdserver: server stopped");
    assert!(cluster.exit_of(members[0]).await.success());
    cluster.client(members[1]).put("key", "1").await;
}

#[tokio::test]
async fn a_member_left_behind_gets_a_snapshot_and_its_watches_go_on() {
    let mut cluster = Cluster::start(3, &[]).await;
    let members = cluster.by_rank().await;
    let (leader, laggard) = (cluster.client(members[0]), cluster.client(members[2]));
    let mut watch = laggard.watch(2, false).await;
    let load = Load::start([leader.clone()]);
    load.make_progress().await;
    load.verify(&cluster).await;

    cluster.signal(members[2], Signal::SIGSTOP);
    let (large, behind) = ("x".repeat(1 << 20), leader.status().await.header.unwrap().revision);
    let mut revision = 0;
    // Until both of the others have purged what it lacks, and a little more that was on its way. Each put is one
    // entry. The gauges lag, but are set together.
    for other in [&leader, &cluster.client(members[1])] {
        while other.metric("revision").await < behind.unsigned_abs() + 10 + other.metric("log_entries").await {
            revision = leader.put("large", &large).await;
        }
    }
    cluster.signal(members[2], Signal::SIGCONT);
    assert_eq!(laggard.get("large").await.unwrap(), large);
    assert!(laggard.metric("snapshots_received_total").await > 0);
    assert_eq!(watch.drain().await, ((2..=revision).collect(), revision));

    patiently(async || laggard.kv().compact(CompactionRequest { revision, physical: true }).await).await.unwrap();
    cluster.kill(members[2]).await;
    cluster.run_all([members[2]]).await;
    assert_eq!(laggard.range(everything()).await.unwrap().kvs, leader.range(everything()).await.unwrap().kvs);
}
