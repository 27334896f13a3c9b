//! What clients see of a healthy cluster. The meaning of each request is tested in `keelson-store-core`.

use std::time::Duration;

use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{
    CompactionRequest, DeleteRangeRequest, LeaseGrantRequest, LeaseKeepAliveRequest, LeaseRevokeRequest,
    LeaseTimeToLiveRequest, PutRequest, RangeRequest, WatchCreateRequest,
};
use keelson_proto_peer::Empty;
use keelson_proto_peer::peer_client::PeerClient;
use tonic::Code;

use crate::client::{Client, assert_fails, bytes, everything, patiently};
use crate::cluster::{Cluster, eventually};

#[tokio::test]
async fn each_of_five_members_sees_the_others_writes_at_once() {
    let cluster = Cluster::start(5, &[]).await;
    let clients: Vec<_> = (0..5).map(|member| cluster.client(member)).collect();
    let mut watch = clients[4].watch(0, false).await;
    let mut revision = 1;
    for round in 0..25 {
        revision = clients[round % 5].put("key", &round.to_string()).await;
        assert_eq!(clients[(round + 1 + round / 5) % 5].get("key").await.unwrap(), round.to_string());
    }
    clients[4].get("key").await;
    assert_eq!(watch.drain().await, ((2..=revision).collect(), revision));

    let mut listed = clients[0].members().await;
    listed.sort_by(|a, b| a.name.cmp(&b.name));
    for (number, member) in listed.iter().enumerate() {
        assert_eq!((&member.name, member.id), (&format!("m{number}"), clients[number].id().await));
        assert_eq!(member.client_ur_ls, [format!("https://{}", cluster.members[number].client)]);
    }
    assert_eq!(listed.len(), 5);
}

#[tokio::test]
async fn limits_and_errors_are_those_of_etcd() {
    let cluster = Cluster::start(1, &[]).await;
    let client = cluster.client(0);
    for size in [1536 << 10, 5 << 20] {
        let outcome = client.try_put("large", &"x".repeat(size)).await;
        assert_fails(outcome, Code::InvalidArgument, "etcdserver: request is too large");
    }
    for key in ["a", "b", "c", "d"] {
        client.put(key, &"x".repeat(1500 << 10)).await;
    }
    assert_eq!(client.range(everything()).await.unwrap().kvs.len(), 4, "a reply may be larger than any request");
    let delete = DeleteRangeRequest { key: bytes("a"), range_end: bytes("c"), prev_kv: false };
    assert_eq!(client.kv().delete_range(delete).await.unwrap().into_inner().deleted, 2);

    client.kv().compact(CompactionRequest { revision: 4, physical: true }).await.unwrap();
    let at = async |revision| client.range(RangeRequest { revision, ..everything() }).await;
    assert_fails(at(3).await, Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted");
    assert_fails(at(99).await, Code::OutOfRange, "etcdserver: mvcc: required revision is a future revision");
    let revoked = client.leases().lease_revoke(LeaseRevokeRequest { id: 1 }).await;
    assert_fails(revoked, Code::NotFound, "etcdserver: requested lease not found");
    let lost = client.watch(3, true).await.next().await.unwrap();
    assert_eq!((lost.canceled, lost.compact_revision), (true, 4));
}

#[tokio::test]
async fn only_probes_are_served_without_a_certificate() {
    let cluster = Cluster::start(1, &[]).await;
    for name in [None, Some("stranger")] {
        let client = cluster.client_as(name, cluster.members[0].client);
        assert_eq!(client.try_put("a", "1").await.unwrap_err().code(), Code::Unauthenticated);
        assert_eq!(client.kv().range(everything()).await.unwrap_err().code(), Code::Unauthenticated);
        assert_eq!(client.http("/metrics").await.unwrap().0, 401);
        assert_eq!(client.http("/livez").await.unwrap().0, 200);
        let mut peer = PeerClient::new(cluster.client_as(name, cluster.members[0].peer).channel);
        peer.describe(Empty {}).await.unwrap_err();
    }
    let mut peer = PeerClient::new(cluster.client_as(Some("member"), cluster.members[0].peer).channel);
    peer.describe(Empty {}).await.unwrap();
    assert_eq!(peer.read_index(Empty {}).await.unwrap_err().code(), Code::Aborted, "it names no cluster");
}

async fn leased_put(client: &Client, key: &str, ttl: i64) -> i64 {
    let grant = patiently(async || client.leases().lease_grant(LeaseGrantRequest { ttl, id: 0 }).await);
    let lease = grant.await.unwrap().into_inner().id;
    let put = PutRequest { key: bytes(key), lease, ..PutRequest::default() };
    patiently(async || client.kv().put(put.clone()).await).await.unwrap();
    lease
}

async fn renew(client: &Client, id: i64) -> i64 {
    let renew = async || {
        let answers = client.leases().lease_keep_alive(tokio_stream::once(LeaseKeepAliveRequest { id })).await?;
        answers.into_inner().message().await
    };
    patiently(renew).await.unwrap().unwrap().ttl
}

#[tokio::test]
async fn a_lease_ends_unless_it_is_renewed_even_across_a_failover() {
    let mut cluster = Cluster::start(3, &[]).await;
    let members = cluster.by_rank().await;
    let client = cluster.client(members[1]);
    let (kept, dropped) = (leased_put(&client, "kept", 6).await, leased_put(&client, "dropped", 6).await);
    cluster.kill(members[0]).await;
    while client.get("dropped").await.is_some() {
        assert_eq!(renew(&client, kept).await, 6);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(renew(&client, dropped).await, 0);
    let time = async |id| {
        let ask = async || client.leases().lease_time_to_live(LeaseTimeToLiveRequest { id, keys: true }).await;
        patiently(ask).await.unwrap().into_inner()
    };
    assert_eq!(time(kept).await.keys, ["kept"]);
    assert_eq!(time(dropped).await.ttl, -1);
}

#[tokio::test]
async fn old_history_is_compacted_and_quiet_watches_hear_of_progress() {
    let cluster =
        Cluster::start(1, &["--auto-compaction-retention=1s", "--watch-progress-notify-interval=100ms"]).await;
    let client = cluster.client(0);
    let (first, second) = (client.put("a", "1").await, client.put("a", "2").await);
    let at = async |revision| client.range(RangeRequest { revision, ..everything() }).await;
    assert_eq!(eventually("a compaction", async || at(first).await.err()).await.code(), Code::OutOfRange);
    assert_eq!(at(second).await.unwrap().count, 1);

    let mut watch = client.watch(0, true).await;
    let quiet = WatchCreateRequest { key: bytes("b"), progress_notify: true, ..WatchCreateRequest::default() };
    watch.send(RequestUnion::CreateRequest(quiet)).await;
    assert!(watch.next().await.unwrap().created);
    let notice = watch.next().await.unwrap();
    assert_eq!((notice.watch_id, notice.header.unwrap().revision, notice.events.len()), (1, second, 0));
}
