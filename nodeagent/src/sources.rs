//! The ConfigMaps and Secrets that pods use. Each is watched once, for as long as some pod uses it, so a container can
//! restart while the API server is away.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelson_api::core::{ConfigMap, Container, Secret};
use keelson_client::{Cache, Client, Key, Query, Subscription};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const FIRST_READ_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    ConfigMap(String),
    Secret(String),
}

impl Source {
    pub fn config_map(name: &str) -> Self {
        Self::ConfigMap(name.to_owned())
    }

    pub fn secret(name: &str) -> Self {
        Self::Secret(name.to_owned())
    }

    pub fn of_environment(container: &Container) -> Vec<Self> {
        let mut sources = Vec::new();
        for from in &container.env_from {
            sources.extend(from.config_map_ref.iter().map(|it| Self::config_map(&it.name)));
            sources.extend(from.secret_ref.iter().map(|it| Self::secret(&it.name)));
        }
        for from in container.env.iter().filter_map(|variable| variable.value_from.as_ref()) {
            sources.extend(from.config_map_key_ref.iter().map(|it| Self::config_map(&it.name)));
            sources.extend(from.secret_key_ref.iter().map(|it| Self::secret(&it.name)));
        }
        sources
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConfigMap(name) => write!(out, "configmap {name:?}"),
            Self::Secret(name) => write!(out, "secret {name:?}"),
        }
    }
}

#[derive(Default)]
pub struct Data {
    pub values: BTreeMap<String, Vec<u8>>,
    /// A ConfigMap's `binaryData`, which is for volumes only.
    pub binary: BTreeMap<String, Vec<u8>>,
}

/// Some sources at one moment. `None` is one that does not exist; one that could not be read is left out.
#[derive(Default)]
pub struct Contents(BTreeMap<Source, Option<Data>>);

impl Contents {
    pub fn get(&self, source: &Source, optional: Option<bool>) -> Result<Option<&Data>> {
        match self.0.get(source).with_context(|| format!("{source} cannot be read from the API server"))? {
            None if optional != Some(true) => bail!("{source} not found"),
            found => Ok(found.as_ref()),
        }
    }

    /// With `None` for the secrets "absent" and "login".
    #[cfg(test)]
    pub fn with<const N: usize>(sources: [(Source, &[(&str, &str)]); N]) -> Self {
        let data = |pairs: &[(&str, &str)]| Data {
            values: pairs.iter().map(|(key, value)| ((*key).to_owned(), value.as_bytes().to_vec())).collect(),
            ..Data::default()
        };
        let missing = ["absent", "login"].map(|name| (Source::secret(name), None));
        Self(missing.into_iter().chain(sources.map(|(source, pairs)| (source, Some(data(pairs))))).collect())
    }
}

enum Watched {
    ConfigMap(Cache<ConfigMap>),
    Secret(Cache<Secret>),
}

impl Watched {
    async fn read(&self) -> Option<Data> {
        let bytes =
            |map: &BTreeMap<String, keelson_api::Bytes>| map.iter().map(|(k, v)| (k.clone(), v.0.clone())).collect();
        match self {
            Self::ConfigMap(cache) => {
                cache.synced().await;
                let found = cache.all().pop()?;
                let values = found.data.iter().map(|(key, text)| (key.clone(), text.clone().into_bytes())).collect();
                Some(Data { values, binary: bytes(&found.binary_data) })
            }
            Self::Secret(cache) => {
                cache.synced().await;
                Some(Data { values: bytes(&cache.all().pop()?.data), ..Data::default() })
            }
        }
    }
}

/// By namespace and source.
type Watches = HashMap<(String, Source), Weak<Watched>>;

#[derive(Clone)]
pub struct Sources {
    client: Client,
    watches: Arc<Mutex<Watches>>,
}

impl Sources {
    pub fn new(client: Client) -> Self {
        Self { client, watches: Arc::default() }
    }

    pub fn for_pod(&self, namespace: &str) -> PodSources {
        PodSources {
            all: self.clone(),
            namespace: namespace.to_owned(),
            held: Mutex::default(),
            changed: Arc::default(),
        }
    }

    fn watch(&self, namespace: &str, source: &Source) -> Arc<Watched> {
        let (mut watches, key) = (self.watches.lock(), (namespace.to_owned(), source.clone()));
        if let Some(watched) = watches.get(&key).and_then(Weak::upgrade) {
            return watched;
        }
        let only = |name| Query::only(&Key::new(namespace, name));
        let watched = Arc::new(match source {
            Source::ConfigMap(name) => Watched::ConfigMap(Cache::start(self.client.api(), only(name))),
            Source::Secret(name) => Watched::Secret(Cache::start(self.client.api(), only(name))),
        });
        watches.retain(|_, watched| watched.strong_count() > 0);
        watches.insert(key, Arc::downgrade(&watched));
        watched
    }
}

/// One pod's hold on its sources.
pub struct PodSources {
    all: Sources,
    namespace: String,
    held: Mutex<BTreeMap<Source, (Arc<Watched>, Subscription)>>,
    changed: Arc<Notify>,
}

impl PodSources {
    fn hold(&self, source: &Source) -> Arc<Watched> {
        let mut held = self.held.lock();
        let (watched, _) = held.entry(source.clone()).or_insert_with(|| {
            let (watched, changed) = (self.all.watch(&self.namespace, source), self.changed.clone());
            let subscription = match &*watched {
                Watched::ConfigMap(cache) => cache.subscribe(move |_| changed.notify_one()),
                Watched::Secret(cache) => cache.subscribe(move |_| changed.notify_one()),
            };
            (watched, subscription)
        });
        watched.clone()
    }

    /// Starts to watch what will be read later.
    pub fn prefetch(&self, sources: &[Source]) {
        sources.iter().for_each(|source| drop(self.hold(source)));
    }

    pub async fn read(&self, sources: Vec<Source>) -> Contents {
        self.prefetch(&sources);
        let (mut contents, deadline) = (Contents::default(), Instant::now() + FIRST_READ_LIMIT);
        for source in sources {
            if let Ok(data) = timeout_at(deadline, self.hold(&source).read()).await {
                contents.0.insert(source, data);
            }
        }
        contents
    }

    /// For one waiter.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// A node may read a source only while a pod of its own needs it.
    pub fn release(&self) {
        self.held.lock().clear();
    }
}
