//! What an operator does: changing members, backing up, restoring and recovering.

use std::fs;

use futures::TryStreamExt;
use keelson_proto_etcd::etcdserverpb::{
    MemberAddRequest, MemberPromoteRequest, MemberRemoveRequest, MemberUpdateRequest, MoveLeaderRequest,
    SnapshotRequest,
};
use tonic::Code;

use crate::client::{Client, assert_fails, everything, patiently};
use crate::cluster::{Cluster, assert_says, eventually, program, run};
use crate::load::Load;

async fn add(client: &Client, url: String, is_learner: bool) -> u64 {
    let request = MemberAddRequest { peer_ur_ls: vec![url], is_learner };
    let added = patiently(async || client.cluster().member_add(request.clone()).await).await;
    added.unwrap().into_inner().member.unwrap().id
}

async fn await_voters(client: &Client, count: usize) {
    let voters = async || client.members().await.iter().filter(|member| !member.is_learner).count();
    eventually("the voters to change", async || (voters().await == count).then_some(())).await;
}

/// Removes a member, as soon as the leader finds the others healthy.
async fn remove(client: &Client, id: u64) {
    eventually("a removal", async || {
        client.cluster().member_remove(MemberRemoveRequest { id }).await.ok();
        client.members().await.iter().all(|member| member.id != id).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_member_that_lost_its_disk_is_replaced_under_load() {
    let mut cluster = Cluster::start(3, &[]).await;
    let (client, id) = (cluster.client(0), cluster.client(2).id().await);
    let load = Load::start([client.clone(), cluster.client(1)]);
    cluster.kill(2).await;
    load.make_progress().await;
    fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    cluster.assert_refuses(2, "has run before, but its data folder is empty").await;
    remove(&client, id).await;
    cluster.assert_refuses(2, "add it with `etcdctl member add` first").await;

    let new_id = add(&client, cluster.peer_url(2), false).await;
    cluster.flags.push("--initial-cluster-state=existing");
    cluster.run_all([2]).await;
    assert_eq!(cluster.client(2).id().await, new_id);
    await_voters(&client, 3).await;
    cluster.kill(1).await;
    load.make_progress().await;
    load.verify(&cluster).await;
}

#[tokio::test]
async fn a_cluster_moves_to_other_members() {
    let mut cluster = Cluster::start(1, &[]).await;
    let (first, first_id) = (cluster.client(0), cluster.client(0).id().await);
    first.put("key", "1").await;
    let (unused, second) = (cluster.reserve(), cluster.reserve());
    let id = add(&first, cluster.peer_url(unused), true).await;
    let promote = async || first.cluster().member_promote(MemberPromoteRequest { id }).await;
    let not_yet = "etcdserver: can only promote a learner member which is in sync with leader";
    assert_fails(promote().await, Code::FailedPrecondition, not_yet);
    let move_to = async |target_id| first.maintenance().move_leader(MoveLeaderRequest { target_id }).await;
    assert_fails(move_to(id).await, Code::FailedPrecondition, "etcdserver: bad leader transferee");

    let update = MemberUpdateRequest { id, peer_ur_ls: vec![cluster.peer_url(second)] };
    first.cluster().member_update(update).await.unwrap();
    cluster.flags.push("--initial-cluster-state=existing");
    cluster.run_all([second]).await;
    let client = cluster.client(second);
    assert!(client.status().await.is_learner);
    eventually("the promotion", async || promote().await.ok()).await;
    eventually("the hand-over", async || (move_to(id).await.is_ok() || client.leads().await).then_some(())).await;

    // The leader itself is removed.
    let back = async || client.maintenance().move_leader(MoveLeaderRequest { target_id: first_id }).await;
    eventually("the hand-back", async || (back().await.is_ok() || first.leads().await).then_some(())).await;
    remove(&client, first_id).await;
    assert_eq!(cluster.exit_of(0).await.code(), Some(1));
    assert!(cluster.log(0).contains("this member has been removed"));
    client.put("other", "2").await;
    assert_eq!(client.get("key").await.unwrap(), "1");
}

#[tokio::test]
async fn a_backup_is_restored_as_a_new_cluster() {
    let old = Cluster::start(1, &[]).await;
    let source = old.client(0);
    for number in 0..10 {
        source.put(&format!("key-{number}"), &"x".repeat(100_000)).await;
    }
    let pieces = source.maintenance().snapshot(SnapshotRequest {}).await.unwrap().into_inner();
    let backup = pieces.map_ok(|piece| piece.blob.to_vec()).try_concat().await.unwrap();
    assert_eq!(backup.len() % 512, 32, "etcdctl looks for a checksum by the length");
    let saved = source.range(everything()).await.unwrap().kvs;
    let seen = source.put("after", "the backup").await;

    let mut new = Cluster::prepare(3, &[]);
    let restore = |content: &[u8], member| {
        fs::write(new.path("backup"), content).unwrap();
        run(program().arg("restore").arg(new.path("backup")).args(new.place(member)))
    };
    let mut damaged = backup.clone();
    damaged[5000] ^= 1;
    assert_says(restore(&damaged, 0), false, "its checksum is wrong");
    assert_says(restore(&backup[..backup.len() / 2], 0), false, "its checksum is wrong");
    assert_says(restore(b"", 0), false, "it was not made by keelson-store");
    assert!(!new.data_dir(0).exists());
    (0..3).for_each(|member| assert_says(restore(&backup, member), true, "Restored 10 keys of revision 11"));
    assert_says(restore(&backup, 0), false, "already holds a member's data");

    new.run_all(0..3).await;
    assert!(new.client(1).range(everything()).await.unwrap().kvs == saved);
    assert!(new.client(2).watch(seen + 1, false).await.next().await.unwrap().compact_revision > seen);
    assert!(new.client(0).put("key-0", "new").await > seen);
}

#[tokio::test]
async fn a_last_survivor_becomes_a_new_cluster() {
    let mut cluster = Cluster::start(3, &[]).await;
    let client = cluster.client(0);
    let seen = client.put("key", "1").await;
    let recover = |cluster: &Cluster| run(program().arg("recover").arg("--data-dir").arg(cluster.data_dir(0)));
    assert_says(recover(&cluster), false, "LOCK");
    for member in 0..3 {
        cluster.kill(member).await;
    }
    assert_says(recover(&cluster), true, &format!("Kept: all writes up to revision {seen}"));

    // A member of the old cluster that comes back has no say in the new one.
    cluster.spawn(1);
    cluster.run_all([0]).await;
    assert_eq!(client.get("key").await.unwrap(), "1");
    assert!(client.watch(seen + 1, false).await.next().await.unwrap().compact_revision > seen);
    eventually("a warning", async || cluster.log(1).contains("of another cluster").then_some(())).await;
    cluster.kill(1).await;

    fs::remove_dir_all(cluster.data_dir(1)).unwrap();
    add(&client, cluster.peer_url(1), false).await;
    cluster.flags.push("--initial-cluster-state=existing");
    cluster.run_all([1]).await;
    await_voters(&client, 2).await;
    assert_eq!(cluster.client(1).get("key").await.unwrap(), "1");
}
