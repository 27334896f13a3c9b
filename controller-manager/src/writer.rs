//! Writes that return only once the cache shows them, so that the next plan counts them.

use keelson_api::Resource;
use keelson_api::meta::DeleteOptions;
use keelson_client::{Api, Cache, Key, Patch, Result, ResultExt};

/// One kind, as one controller reads and writes it. Only for a create is "not found" an error.
#[derive(Clone)]
pub struct Writer<K> {
    pub cache: Cache<K>,
    pub api: Api<K>,
}

impl<K: Resource> Writer<K> {
    pub async fn create(&self, object: &K) -> Result<K> {
        self.cache.settle(self.api.create(object).await).await
    }

    pub async fn update(&self, object: &K) -> Result<Option<K>> {
        self.cache.settle(self.api.update(object).await).await.optional()
    }

    pub async fn patch(&self, object: &K, patch: &Patch) -> Result<Option<K>> {
        self.cache.settle(self.api.patch(&Key::of(object), patch).await).await.optional()
    }

    /// Writes the status of `new`, if it is news.
    pub async fn report(&self, old: &K, new: &K) -> Result<()> {
        if new == old { Ok(()) } else { self.update_status(new).await }
    }

    pub async fn update_status(&self, object: &K) -> Result<()> {
        self.cache.settle(self.api.update_status(object).await).await.optional().map(drop)
    }

    pub async fn delete(&self, object: &K, options: &DeleteOptions) -> Result<()> {
        let outcome = self.api.delete(&Key::of(object), options).await.optional().map(drop);
        self.cache.settle_deletion(object, outcome).await
    }
}
