//! The cluster's Services, where the API server has that kind and lets us read it.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::core::Service;
use keelson_api::{Message, Object};
use keelson_client::{Api, Backoff, Cache, Client, Error, Query};
use tokio::sync::watch;

use crate::agent::persist;

const ASK_AGAIN: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    Withheld,
    Cached(Cache<Service>),
}

#[derive(Default)]
pub struct Services(watch::Sender<State>);

impl Services {
    pub async fn follow(&self, client: &Client) {
        let api = client.api::<Service>();
        await_access(&api, |error| {
            tracing::warn!("pods get no variables for Services, and no traffic is carried for them: {error}");
            self.0.send_replace(State::Withheld);
        })
        .await;
        let cache = Cache::start_trimmed(api, Query::all(), |service| service.metadata.annotations.clear());
        cache.synced().await;
        self.0.send_replace(State::Cached(cache));
    }

    /// It is worth waiting for the first list, since a container's environment cannot be corrected later.
    pub async fn all(&self, may_wait: bool) -> Vec<Arc<Service>> {
        match self.0.subscribe().wait_for(|state| !may_wait || !matches!(state, State::Unknown)).await.as_deref() {
            Ok(State::Cached(cache)) => cache.all(),
            _ => Vec::new(),
        }
    }

    /// Waits for as long as they are withheld.
    pub async fn cache(&self) -> Cache<Service> {
        let mut states = self.0.subscribe();
        loop {
            if let State::Cached(cache) = &*states.borrow_and_update() {
                return cache.clone();
            }
            states.changed().await.expect("we hold the sender");
        }
    }
}

/// Returns once the API server lets us list a kind. `withheld` hears if at first it lacks the kind, or forbids it.
pub async fn await_access<K: Object + Message>(api: &Api<K>, withheld: impl Fn(&Error)) {
    let (what, query) = (format!("list {}", api.resource()), Query::all().field("metadata.name", "kubernetes"));
    let refusal = || async {
        match api.list(&query).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(Some(error)),
            outcome => Ok(outcome.map(|_| None)?),
        }
    };
    let mut refusals = 0_u32;
    while let Some(error) = persist(&what, refusal).await {
        if refusals == 0 {
            withheld(&error);
        }
        refusals = refusals.saturating_add(1);
        tokio::time::sleep(ASK_AGAIN.after(refusals)).await;
    }
}
