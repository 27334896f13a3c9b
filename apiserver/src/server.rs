//! What all requests share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Resource;
use keelson_pki::Pem;
use keelson_process::Process;
use keelson_proto_etcd::mvccpb::KeyValue;
use prometheus_client::metrics::counter::Counter;

use crate::actions::usage::Readings;
use crate::admission::Admission;
use crate::audit::Auditor;
use crate::auth::Authenticator;
use crate::cache::{Cache, Entry, Shelf};
use crate::catalog::{Catalog, Edition};
use crate::fairness::Fairness;
use crate::flags::{FrontProxyFlags, ServiceFlags};
use crate::outgoing::Outgoing;
use crate::status::{Error, Result};
use crate::storage::Store;

/// Discovery waits this long for the store, and then answers without it.
const BRIEFLY: Duration = Duration::from_secs(1);

pub struct Server {
    pub process: Process,
    pub store: Store,
    pub cache: Cache,
    pub catalog: Catalog,
    pub authenticator: Authenticator,
    pub admission: Admission,
    pub fairness: Fairness,
    pub auditor: Option<Arc<Auditor>>,
    pub outgoing: Outgoing,
    pub readings: Readings,
    pub services: ServiceFlags,
    pub front_proxy: FrontProxyFlags,
    pub client_authority: Pem,
    /// Where pods reach this server, if it knows.
    pub advertised: Option<SocketAddr>,
    /// Where outsiders find the keys of tokens, if that is not here.
    pub jwks_uri: Option<String>,
    pub fenced_writes: Counter,
}

impl Server {
    pub fn edition(&self) -> Arc<Edition> {
        self.catalog.edition(&self.cache)
    }

    /// With every definition that any server has acknowledged.
    pub async fn fresh_edition(&self) -> Arc<Edition> {
        if !self.store.members.is_lost() {
            _ = tokio::time::timeout(BRIEFLY, self.cache.catch_up(&self.store)).await;
        }
        self.edition()
    }

    /// The object as the store has it now.
    pub async fn read(&self, shelf: &Shelf, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        self.store.get(&shelf.key(namespace, name)).await?.map(|stored| self.entry_of(shelf, &stored)).transpose()
    }

    /// The cached object. Only its absence is checked with the store, since it may be new.
    pub async fn look_up<T: Resource>(&self, namespace: &str, name: &str) -> Result<Option<Arc<Entry>>> {
        let shelf = self.cache.of::<T>();
        match shelf.get(namespace, name) {
            None => self.read(shelf, namespace, name).await,
            cached => Ok(cached),
        }
    }

    /// Decodes a value of the store, unless the cache already has.
    pub fn entry_of(&self, shelf: &Shelf, stored: &KeyValue) -> Result<Arc<Entry>> {
        let key = String::from_utf8_lossy(&stored.key);
        if let Some(cached) = shelf.objects.read().get(&key).filter(|cached| cached.revision == stored.mod_revision) {
            return Ok(cached.clone());
        }
        let entry = self.cache.decode(shelf, &key, stored);
        entry.map_err(|error| Error::internal(format!("the stored value of {key} cannot be read: {error}")))
    }
}
