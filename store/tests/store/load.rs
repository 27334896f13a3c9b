//! Writers that remember what they were told, to hold the cluster to it afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keelson_process::CancellationToken;
use keelson_proto_etcd::etcdserverpb::HashKvRequest;
use tokio::task::JoinSet;
use tonic::Status;

use crate::client::{Client, bytes, everything};
use crate::cluster::{Cluster, eventually};

const WRITERS_PER_MEMBER: usize = 3;

pub struct Load {
    /// Each puts new keys, and returns them with their answers.
    writers: JoinSet<Vec<(String, Result<i64, Status>)>>,
    acknowledged: Arc<AtomicUsize>,
    stop: CancellationToken,
}

impl Load {
    pub fn start(clients: impl IntoIterator<Item = Client>) -> Self {
        let mut load = Self { writers: JoinSet::new(), acknowledged: Arc::default(), stop: CancellationToken::new() };
        let clients = clients.into_iter().flat_map(|client| std::iter::repeat_n(client, WRITERS_PER_MEMBER));
        for (writer, client) in clients.enumerate() {
            let (acknowledged, stop) = (load.acknowledged.clone(), load.stop.clone());
            load.writers.spawn(async move {
                let mut answers = Vec::new();
                while !stop.is_cancelled() {
                    let key = format!("load/{writer}/{}", answers.len());
                    let answer = client.try_put(&key, "value").await;
                    match answer {
                        Ok(_) => _ = acknowledged.fetch_add(1, Ordering::Relaxed),
                        Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                    }
                    answers.push((key, answer));
                }
                answers
            });
        }
        load
    }

    pub async fn make_progress(&self) {
        let goal = self.acknowledged.load(Ordering::Relaxed) + 50;
        eventually("more writes", async || (self.acknowledged.load(Ordering::Relaxed) >= goal).then_some(())).await;
    }

    /// Checks that every acknowledged write is there at its revision, that none is there twice, that none which met
    /// `no leader` is, and that the running members agree.
    pub async fn verify(self, cluster: &Cluster) {
        self.stop.cancel();
        let answers = self.writers.join_all().await;
        let clients: Vec<_> = cluster.running().into_iter().map(|member| cluster.client(member)).collect();
        let all = clients[0].range(everything()).await.unwrap();
        let stored: BTreeMap<_, _> = all.kvs.into_iter().map(|kv| (kv.key, (kv.mod_revision, kv.version))).collect();
        for (key, answer) in answers.into_iter().flatten() {
            let found = stored.get(&bytes(&key)).copied();
            match answer {
                Ok(revision) => assert_eq!(found, Some((revision, 1)), "{key}"),
                Err(status) if status.message() == "etcdserver: no leader" => assert_eq!(found, None, "{key}"),
                Err(_) => assert!(found.is_none_or(|(_, version)| version == 1), "{key}"),
            }
        }
        let (revision, mut hashes) = (all.header.unwrap().revision, Vec::new());
        for client in clients {
            client.get("any").await;
            hashes.push(client.maintenance().hash_kv(HashKvRequest { revision }).await.unwrap().into_inner().hash);
        }
        assert!(hashes.iter().all(|hash| *hash == hashes[0]), "{hashes:?}");
    }
}
