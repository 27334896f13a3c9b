//! Our store beside etcd 3.5, which must be in `PATH`: `cargo test -p keelson-store --test etcd`.

#[expect(dead_code)]
#[path = "../store/client.rs"]
mod client;
#[expect(dead_code)]
#[path = "../store/cluster.rs"]
mod cluster;
#[path = "../store/migration.rs"]
mod migration;

mod differential;
mod etcd;
mod questions;

#[tokio::test]
async fn keys_and_leases_move_from_etcd_and_back() {
    migration::move_in_and_out(etcd::start(1).await, etcd::start(1).await).await;
}
