//! Gives each namespace the ServiceAccount `default`.

use keelson_api::core::{Namespace, ServiceAccount};
use keelson_api::meta::ObjectMeta;
use keelson_client::{Api, Cache, Key, Query, Queue, Subscription};

use crate::controller::{Context, Controller, Outcome, unless_namespace_ends};

const NAME: &str = "default";

pub struct DefaultAccounts {
    namespaces: Cache<Namespace>,
    accounts: Cache<ServiceAccount>,
    api: Api<ServiceAccount>,
}

impl DefaultAccounts {
    pub fn new(context: &Context) -> Self {
        Self {
            namespaces: context.caches.of(),
            accounts: Cache::start(context.client.api(), Query::all().field("metadata.name", NAME)),
            api: context.acting_as("service-account-controller").api(),
        }
    }
}

impl Controller for DefaultAccounts {
    type Key = Key;

    const NAME: &'static str = "service-account";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![
            self.namespaces.feed(queue, |namespace| [Key::new(&namespace.metadata.name, NAME)]),
            self.accounts.feed(queue, |account| [Key::of(account)]),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        self.accounts.synced().await;
        let namespace = self.namespaces.get(&Key::cluster(&key.namespace));
        if namespace.is_none_or(|namespace| namespace.metadata.is_deleting()) || self.accounts.get(key).is_some() {
            return Ok(None);
        }
        let account = ServiceAccount { metadata: ObjectMeta::named(&key.namespace, NAME), ..ServiceAccount::default() };
        unless_namespace_ends(self.api.ensure(&account).await)?;
        Ok(None)
    }
}
