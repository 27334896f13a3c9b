//! Moving keys between clusters through the etcd API.

use keelson_proto_etcd::etcdserverpb::{LeaseGrantRequest, LeaseRevokeRequest, PutRequest};

use crate::client::{bytes, everything};
use crate::cluster::{Cluster, assert_says, program, run};

/// Imports from `source`, restores that, and exports the same file to `target`. Both have one member, and no keys.
pub async fn move_in_and_out(source: Cluster, target: Cluster) {
    let client = source.client(0);
    for number in 0..300 {
        client.put(&format!("key-{}", number % 280), &"x".repeat(if number % 100 == 99 { 1 << 20 } else { 9 })).await;
    }
    client.leases().lease_grant(LeaseGrantRequest { id: 7, ttl: 3600 }).await.unwrap();
    client.kv().put(PutRequest { key: bytes("leased"), lease: 7, ..PutRequest::default() }).await.unwrap();
    let original = client.range(everything()).await.unwrap().kvs;

    let mut restored = Cluster::prepare(1, &[]);
    let file = restored.path("backup");
    let migrate = |verb: &str, cluster: &Cluster, name: &str| {
        let mut command = program();
        command.arg(verb).arg(&file).arg(format!("--endpoint=https://{}", cluster.members[0].client));
        command.args([format!("--cert-file={name}.crt"), format!("--key-file={name}.key")]);
        run(command.arg("--trusted-ca-file=ca.crt").current_dir(cluster.path("")))
    };
    assert_says(migrate("import", &source, "stranger"), false, "cannot read https://");
    assert_says(migrate("import", &source, "client"), true, "Saved 281 keys of revision 302");
    assert_says(migrate("import", &source, "client"), false, "File exists");
    assert_says(run(program().arg("restore").arg(&file).args(restored.place(0))), true, "Restored 281 keys");
    restored.run_all([0]).await;
    assert!(restored.client(0).range(everything()).await.unwrap().kvs == original);

    assert_says(migrate("export", &source, "client"), false, "holds 281 keys already");
    assert_says(migrate("export", &target, "client"), true, "Copied 281 keys");
    let exported = target.client(0).range(everything()).await.unwrap().kvs;
    assert!(exported.iter().map(|kv| (&kv.key, &kv.value)).eq(original.iter().map(|kv| (&kv.key, &kv.value))));

    for client in [restored.client(0), target.client(0)] {
        client.leases().lease_revoke(LeaseRevokeRequest { id: 7 }).await.unwrap();
        assert_eq!(client.get("leased").await, None);
    }
}

#[tokio::test]
async fn keys_and_leases_move_in_and_out() {
    move_in_and_out(Cluster::start(1, &[]).await, Cluster::start(1, &[]).await).await;
}
