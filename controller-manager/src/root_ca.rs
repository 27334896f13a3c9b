//! Publishes the cluster's authorities in each namespace, where pods read them to trust the API server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use keelson_api::core::{ConfigMap, Namespace};
use keelson_api::meta::ObjectMeta;
use keelson_client::{Api, Cache, Key, Query, Queue, Subscription};
use parking_lot::Mutex;

use crate::controller::{Context, Controller, Outcome, unless_namespace_ends};

const NAME: &str = "kube-root-ca.crt";
const REREAD_EVERY: Duration = Duration::from_secs(30);

pub struct RootCa {
    file: PathBuf,
    bundle: Mutex<String>,
    namespaces: Cache<Namespace>,
    published: Cache<ConfigMap>,
    api: Api<ConfigMap>,
}

impl RootCa {
    pub fn new(context: &Context, file: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            file: file.to_owned(),
            bundle: Mutex::new(read(file)?),
            namespaces: context.caches.of(),
            published: Cache::start(context.client.api(), Query::all().field("metadata.name", NAME)),
            api: context.acting_as("root-ca-cert-publisher").api(),
        })
    }
}

impl Controller for RootCa {
    type Key = Key;

    const NAME: &'static str = "root-ca";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        // The file may have changed while we stood by, and what we last read must not replace the newer one.
        self.reread();
        vec![
            self.namespaces.feed(queue, |namespace| [key_in(namespace)]),
            self.published.feed(queue, |map| [Key::of(map)]),
        ]
    }

    async fn follow(&self, queue: &Queue<Key>) {
        loop {
            tokio::time::sleep(REREAD_EVERY).await;
            if self.reread() {
                self.namespaces.all().iter().for_each(|namespace| queue.add(key_in(namespace)));
            }
        }
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        self.published.synced().await;
        if self.namespaces.get(&Key::cluster(&key.namespace)).is_none_or(|namespace| namespace.metadata.is_deleting()) {
            return Ok(None);
        }
        let data = BTreeMap::from([("ca.crt".to_owned(), self.bundle.lock().clone())]);
        let written = match self.published.get(key) {
            Some(map) if map.data == data => return Ok(None),
            Some(map) => self.api.update(&ConfigMap { data, ..ConfigMap::clone(&map) }).await,
            None => {
                let metadata = ObjectMeta::named(&key.namespace, NAME);
                self.api.create(&ConfigMap { metadata, data, ..ConfigMap::default() }).await
            }
        };
        unless_namespace_ends(self.published.settle(written).await)?;
        Ok(None)
    }
}

impl RootCa {
    /// Says whether the bundle changed.
    fn reread(&self) -> bool {
        match read(&self.file) {
            Ok(bundle) => std::mem::replace(&mut *self.bundle.lock(), bundle.clone()) != bundle,
            Err(error) => {
                tracing::warn!("keeping the last authorities: {error:#}");
                false
            }
        }
    }
}

fn key_in(namespace: &Namespace) -> Key {
    Key::new(&namespace.metadata.name, NAME)
}

pub fn read(file: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file).map_err(anyhow::Error::from);
    text.and_then(|text| publishable(&text)).with_context(|| format!("--root-ca-file {}", file.display()))
}

fn publishable(text: &str) -> anyhow::Result<String> {
    ensure!(!text.contains("PRIVATE KEY-----"), "it holds a private key, which every pod could read");
    ensure!(text.contains("-----END CERTIFICATE-----"), "it holds no PEM certificate");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_published() {
        let certificate = "-----BEGIN CERTIFICATE-----\r\nAA==\r\n-----END CERTIFICATE-----\r\n";
        assert_eq!(publishable(&format!("\u{feff}{certificate}")).unwrap(), certificate);
        let with_key = publishable(&format!("{certificate}-----BEGIN EC PRIVATE KEY-----"));
        assert!(with_key.unwrap_err().to_string().contains("private key"));
        assert!(publishable("").unwrap_err().to_string().contains("no PEM certificate"));
    }
}
