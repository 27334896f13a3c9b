//! What a run asks of the cluster, through its public API alone, in a namespace of its own.

mod jobs;
mod pods;
mod replica_sets;
mod traffic;
mod values;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use keelson_api::Resource;
use keelson_api::core::Namespace;
use keelson_api::meta::{DeleteOptions, ObjectMeta};
use keelson_client::{Api, Client, Key, Query, ResultExt, WatchEvent};
use keelson_process::CancellationToken;
use tokio::time::{sleep, timeout};

use crate::chaos::history::Journal;
use crate::lab::inspect::Inspector;
use crate::lab::programs::Role;

/// Long enough for a request to sit out one change of the store's leader.
const REQUEST_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(30);

pub struct Workload<'a> {
    journal: &'a Journal,
    namespace: String,
    nodes: Vec<String>,
    /// Whether the lab has load balancers and a gateway.
    has_site: bool,
    /// By each of the ways, once it is open.
    site: Vec<Ipv4Addr>,
    /// Uses whichever API server answers.
    any: Client,
    /// A client that stays with each API server, so that one which is cut off is heard too.
    pinned: Vec<(String, Client)>,
}

/// What a watch that is kept going tells.
enum News<K> {
    Listed(u64, Vec<K>),
    Event(WatchEvent<K>),
}

impl<'a> Workload<'a> {
    pub fn new(inspector: &Inspector, journal: &'a Journal) -> Result<Self> {
        let shape = &inspector.lab.layout.shape;
        let pin = |host| Ok((Role::ApiServer.on(host).name(), inspector.client([host])?));
        Ok(Self {
            journal,
            namespace: format!("chaos-{:06x}", rand::random_range(0..1 << 24)),
            nodes: shape.node_hosts().map(|host| host.to_string()).collect(),
            has_site: shape.programs_of(Role::Gateway).next().is_some()
                && !shape.programs_of(Role::ControllerManager).any(|it| shape.is_upstream(it)),
            site: Vec::new(),
            any: inspector.client(shape.control_hosts())?,
            pinned: shape.control_hosts().map(pin).collect::<Result<_>>()?,
        })
    }

    pub async fn set_up(&mut self) -> Result<()> {
        for name in self.namespaces() {
            let namespace = Namespace { metadata: ObjectMeta::named("", &name), ..Namespace::default() };
            self.any.api().create(&namespace).await.context("cannot make a namespace")?;
        }
        if self.has_site {
            self.site = self.open_site().await.context("cannot open a site behind a Service and an Ingress")?.into();
            self.journal.restart();
        }
        self.offer_slots(true).await.context("cannot mark the nodes")?;
        self.create_stateful_set().await.context("cannot make a StatefulSet")?;
        self.create_registers().await
    }

    /// Returns soon after `stop`, with no call under way.
    pub async fn act(&self, stop: &CancellationToken) {
        tokio::join!(self.run_callers(stop), stop.run_until_cancelled(self.churn_pods()));
    }

    /// Never returns.
    pub async fn observe(&self) {
        let watches = self.pinned.iter().map(|(server, client)| self.watch_values(server, client));
        let visits = self.site.iter().enumerate().map(|(way, address)| self.keep_visiting(way, *address));
        tokio::join!(join_all(watches), self.watch_pods(), join_all(visits));
    }

    /// What has not settled yet.
    pub async fn obstacles(&self) -> Vec<String> {
        let pods =
            self.unsettled_pods().await.unwrap_or_else(|error| vec![format!("the API does not answer: {error}")]);
        [pods, self.lagging_watches()].concat()
    }

    /// What is asked of a cluster that has settled, and is not done yet.
    pub async fn last_trial(&self) -> Option<String> {
        self.has_site.then_some(())?;
        self.roll_site().await.unwrap_or_else(|error| Some(format!("the API does not answer: {error}")))
    }

    pub async fn clean_up(&self) -> Result<()> {
        let api = self.api::<Namespace>();
        let attempt = async || {
            let mut is_left = false;
            for key in self.namespaces().map(|name| Key::cluster(&name)) {
                api.delete(&key, &DeleteOptions::default()).await.optional()?;
                is_left |= api.get(&key).await.optional()?.is_some();
            }
            self.offer_slots(false).await.map(|()| is_left)
        };
        let gone = async {
            while !matches!(attempt().await, Ok(false)) {
                sleep(5 * RETRY_PAUSE).await;
            }
        };
        timeout(CLEAN_UP_LIMIT, gone)
            .await
            .ok()
            .with_context(|| format!("the namespace {} is not gone yet", self.namespace))
    }

    fn namespaces(&self) -> impl Iterator<Item = String> {
        [self.namespace.clone()].into_iter().chain(self.has_site.then(|| self.site_namespace()))
    }

    fn api<K: Resource>(&self) -> Api<K> {
        self.any.api().with_timeout(REQUEST_LIMIT)
    }

    fn own(&self) -> Query {
        Query::namespace(&self.namespace)
    }

    /// Resumes a broken watch where it was, and lists again only if the server has lost that history.
    async fn follow<K: Resource>(&self, client: &Client, mut tell: impl FnMut(News<K>)) {
        let (api, mut position) = (client.api::<K>().with_timeout(REQUEST_LIMIT), None::<String>);
        loop {
            let attempt = async {
                if position.is_none() {
                    let list = api.list(&self.own()).await?;
                    tell(News::Listed(version(&list.metadata.resource_version), list.items));
                    position = Some(list.metadata.resource_version);
                }
                let mut watch = api.watch(&self.own(), position.as_deref().unwrap_or_default()).await?;
                while let Some(event) = watch.next().await? {
                    position = Some(match &event {
                        WatchEvent::Applied(object) | WatchEvent::Deleted(object) => {
                            object.metadata().resource_version.clone()
                        }
                        WatchEvent::Bookmark(version) => version.clone(),
                    });
                    tell(News::Event(event));
                }
                Ok::<_, keelson_client::Error>(())
            };
            if attempt.await.is_err_and(|error| error.is_expired()) {
                position = None;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// One that is no number comes out as 0, which the checks find out of order.
fn version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}
