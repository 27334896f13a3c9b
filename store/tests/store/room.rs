//! Members that run out of disk, or of quota.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use keelson_proto_etcd::etcdserverpb::{CompactionRequest, DeleteRangeRequest};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use tonic::Code;

use crate::client::{Client, assert_fails, bytes};
use crate::cluster::{Cluster, eventually};

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some("size=400m")).expect("this test needs root");
        Self(path)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}

async fn write_until_refused(client: &Client) {
    let value = "x".repeat(1 << 20);
    let refusal = eventually("a refusal", async || client.try_put("large", &value).await.err()).await;
    assert_fails::<()>(Err(refusal), Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded");
    let is_alarm = |error: &String| error.ends_with("alarm:NOSPACE");
    eventually("the alarm", async || client.status().await.errors.into_iter().find(is_alarm)).await;
}

#[tokio::test]
async fn a_disk_that_fills_at_once_refuses_values_until_there_is_room() {
    let mut cluster = Cluster::prepare(1, &[]);
    let disk = SmallDisk::mount(cluster.data_dir(0));
    cluster.run_all([0]).await;
    let (client, ballast) = (cluster.client(0), disk.0.join("ballast"));
    client.put("key", "1").await;
    let full = io::copy(&mut io::repeat(0), &mut File::create(&ballast).unwrap()).unwrap_err();
    assert_eq!(full.kind(), io::ErrorKind::StorageFull);
    write_until_refused(&client).await;
    assert_eq!(client.get("key").await.unwrap(), "1");

    cluster.kill(0).await;
    cluster.run_all([0]).await;
    write_until_refused(&client).await;
    assert_eq!(client.get("key").await.unwrap(), "1");
    fs::remove_file(ballast).unwrap();
    eventually("the alarm to end", async || client.try_put("key", "2").await.ok()).await;
}

#[tokio::test]
async fn deleting_and_compacting_gets_a_member_back_under_its_quota() {
    // The Raft log alone may take 64 MiB.
    let cluster = Cluster::start(1, &["--quota-backend-bytes=130000000"]).await;
    let client = cluster.client(0);
    for _ in 0..130 {
        client.try_put("large", &"x".repeat(1 << 20)).await.ok();
    }
    write_until_refused(&client).await;
    let deleted = client.kv().delete_range(DeleteRangeRequest { key: bytes("large"), ..Default::default() }).await;
    let revision = deleted.unwrap().into_inner().header.unwrap().revision;
    client.kv().compact(CompactionRequest { revision, physical: false }).await.unwrap();
    eventually("the alarm to end", async || client.try_put("key", "1").await.ok()).await;
}
