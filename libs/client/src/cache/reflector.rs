//! Keeps a cache current: list, then watch from there, and list again only when history is lost or someone asks.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::{Message, Object};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Change, Shared};
use crate::{Api, Backoff, Error, Key, Query, Result, WatchEvent};

const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };
/// A list is costly, so requests for one that come closer together than this share the next.
const LIST_SPACING: Duration = Duration::from_millis(500);
/// A watch that lasted this long was healthy, however it ended.
const HEALTHY_WATCH: Duration = Duration::from_secs(1);

pub struct Reflector<K> {
    pub api: Api<K>,
    pub query: Query,
    pub trim: fn(&mut K),
    pub shared: Arc<Shared<K>>,
}

impl<K: Object + Message> Reflector<K> {
    pub async fn run(self) {
        let mut asked = self.shared.lists_asked.subscribe();
        let mut failures = 0;
        loop {
            let (ticket, started) = (*asked.borrow_and_update(), Instant::now());
            match self.list(ticket).await {
                Ok(version) => {
                    failures = 0;
                    let asked_again = async {
                        _ = asked.changed().await;
                        sleep_until(started + LIST_SPACING).await;
                    };
                    tokio::select! {
                        biased;
                        () = self.follow(version) => sleep_until(started + LIST_SPACING).await,
                        () = asked_again => {}
                    }
                }
                Err(error) => self.pause(&mut failures, Some(error)).await,
            }
        }
    }

    async fn list(&self, ticket: u64) -> Result<String> {
        let list = self.api.list_with(&self.query, |object| self.slim(object)).await?;
        let version = list.metadata.resource_version;
        self.shared.change(&version, |store, changes| store.replace(list.items, changes));
        self.shared.progress.send_modify(|progress| progress.listed = Some(ticket));
        Ok(version)
    }

    /// Returns when no watch can continue from where we are.
    async fn follow(&self, mut version: String) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let error = self.watch(&mut version).await.err();
            // "Too large" means that the store was restored to an earlier state.
            let lost = |error: &Error| {
                error.is_expired()
                    || error.has_cause("ResourceVersionTooLarge")
                    || matches!(error, Error::Unreadable(_))
            };
            if error.as_ref().is_some_and(lost) {
                return;
            } else if started.elapsed() >= HEALTHY_WATCH {
                failures = 0;
            }
            self.pause(&mut failures, error).await;
        }
    }

    async fn watch(&self, version: &mut String) -> Result<()> {
        let mut watch = self.api.watch(&self.query, version).await?;
        while let Some(event) = watch.next().await? {
            match event {
                WatchEvent::Applied(mut object) => {
                    version.clone_from(&object.metadata().resource_version);
                    self.slim(&mut object);
                    self.shared.change(version, |store, changes| store.apply(object, changes));
                }
                WatchEvent::Deleted(object) => {
                    version.clone_from(&object.metadata().resource_version);
                    let key = Key::of(&object);
                    self.shared
                        .change(version, |store, changes| changes.extend(store.remove(&key).map(Change::Deleted)));
                }
                WatchEvent::Bookmark(reached) => {
                    *version = reached;
                    self.shared.change(version, |_, _| {});
                }
            }
        }
        Ok(())
    }

    /// Field ownership is often half of an object, and an update without it leaves the server's as it is.
    fn slim(&self, object: &mut K) {
        object.metadata_mut().managed_fields = Vec::new();
        (self.trim)(object);
    }

    async fn pause(&self, failures: &mut u32, error: Option<Error>) {
        *failures = failures.saturating_add(1);
        // Ever more rarely, so that a long outage does not fill the log.
        if let Some(error) = error.filter(|_| *failures >= 4 && failures.is_power_of_two()) {
            tracing::warn!(resource = %self.api.resource(), %error, "cannot keep the cache current");
        }
        sleep(RETRY.spread_after(*failures)).await;
    }
}
