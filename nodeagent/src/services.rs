//! The cluster's Services, where the API server has that kind.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::core::Service;
use keelson_client::{Cache, Client, Key, Query, ResultExt};
use tokio::sync::watch;

use crate::agent::persist;

const ASK_AGAIN: Duration = Duration::from_secs(60);

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    NotServed,
    Cached(Cache<Service>),
}

#[derive(Default)]
pub struct Services(watch::Sender<State>);

impl Services {
    pub async fn follow(&self, client: &Client) {
        let (api, query) = (client.api::<Service>(), Query::only(&Key::new("default", "kubernetes")));
        while persist("list Services", || async { Ok(api.list(&query).await.optional()?) }).await.is_none() {
            self.0.send_replace(State::NotServed);
            tokio::time::sleep(ASK_AGAIN).await;
        }
        let cache = Cache::start_trimmed(api, Query::all(), |service| service.metadata.annotations.clear());
        cache.synced().await;
        self.0.send_replace(State::Cached(cache));
    }

    /// Waits for the first list, since a container's environment cannot be corrected later.
    pub async fn all(&self) -> Vec<Arc<Service>> {
        match self.0.subscribe().wait_for(|state| !matches!(state, State::Unknown)).await.as_deref() {
            Ok(State::Cached(cache)) => cache.all(),
            _ => Vec::new(),
        }
    }
}
