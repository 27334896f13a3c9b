//! Data folders that are not what they should be.

use std::fs;

use keelson_proto_etcd::etcdserverpb::{AlarmMember, AlarmRequest, AlarmType};
use keelson_proto_etcd::mvccpb::KeyValue;
use nix::sys::signal::Signal;
use prost::Message;
use rocksdb::{DB, IteratorMode, Options};
use tonic::Code;

use crate::client::{assert_fails, bytes, patiently};
use crate::cluster::{Cluster, eventually};

#[tokio::test]
async fn a_folder_that_is_not_this_members_is_refused() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.client(0).put("key", "1").await;
    cluster.kill(0).await;
    let (ours, format) = (cluster.data_dir(0), cluster.data_dir(0).join("FORMAT"));
    assert_eq!(fs::read_to_string(&format).unwrap(), "keelson-store 1\n");

    fs::write(&format, "keelson-store 2\n").unwrap();
    cluster.assert_refuses(0, "it has format 2, and this version reads only format 1").await;
    fs::write(&format, "keelson-store 1\n").unwrap();

    let other = cluster.reserve();
    fs::rename(&ours, cluster.data_dir(other)).unwrap();
    cluster.assert_refuses(other, r#"belongs to member "m0", not to "m1""#).await;

    fs::create_dir_all(ours.join("member")).unwrap();
    cluster.assert_refuses(0, "it holds member, and is not a keelson-store folder").await;
    assert_eq!(fs::read_dir(&ours).unwrap().count(), 1);
    fs::remove_dir_all(&ours).unwrap();

    fs::rename(cluster.data_dir(other), &ours).unwrap();
    cluster.run_all([0]).await;
    assert_eq!(cluster.client(0).get("key").await.unwrap(), "1");
}

#[tokio::test]
async fn a_damaged_log_is_refused_rather_than_cut_short() {
    let mut cluster = Cluster::start(1, &[]).await;
    for _ in 0..20 {
        cluster.client(0).put("key", &"x".repeat(10_000)).await;
    }
    cluster.kill(0).await;
    let files = fs::read_dir(cluster.data_dir(0).join("db")).unwrap().map(|entry| entry.unwrap().path());
    let log = files.filter(|path| path.extension().is_some_and(|extension| extension == "log")).max().unwrap();
    let mut content = fs::read(&log).unwrap();
    content[50_000] ^= 1;
    fs::write(&log, &content).unwrap();
    cluster.assert_refuses(0, "Corruption").await;
    assert!(fs::read(&log).unwrap() == content);
}

#[tokio::test]
async fn a_member_whose_keys_differ_raises_an_alarm() {
    let mut cluster = Cluster::start(3, &["--hash-check-interval=300ms"]).await;
    let (healthy, damaged) = (cluster.client(0), cluster.client(2));
    damaged.put("key", "true").await;
    let member_id = damaged.id().await;
    cluster.signal(2, Signal::SIGTERM);
    assert!(cluster.exit_of(2).await.success());
    {
        let db = DB::open_cf(&Options::default(), cluster.data_dir(2).join("db"), ["log", "state"]).unwrap();
        let state = db.cf_handle("state").unwrap();
        for (key, value) in db.iterator_cf(state, IteratorMode::Start).map(Result::unwrap) {
            if let Some(kv) = KeyValue::decode(&value[..]).ok().filter(|kv| kv.value == "true") {
                db.put_cf(state, key, KeyValue { value: bytes("false"), ..kv }.encode_to_vec()).unwrap();
            }
        }
    }
    cluster.run_all([2]).await;

    let alarms = eventually("the alarm", async || {
        let alarms = healthy.maintenance().alarm(AlarmRequest::default()).await.ok()?.into_inner().alarms;
        (!alarms.is_empty()).then_some(alarms)
    });
    assert!(alarms.await.contains(&AlarmMember { member_id, alarm: AlarmType::Corrupt.into() }));
    assert_fails(
        patiently(async || healthy.try_put("a", "1").await).await,
        Code::DataLoss,
        "etcdserver: corrupt cluster",
    );
}
