//! Certificates whose keys are listed in a ConfigMap hold no longer, and what they have open ends.

use std::collections::HashMap;

use keelson_api::core::ConfigMap;
use keelson_api::credential::REVOKED_KEYS;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::server::Server;

/// For each key that has been seen, what ends its streams. Only an authority can add to them.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, CancellationToken>>);

pub fn is_revoked(cache: &Cache, key_digest: &str) -> bool {
    let list = cache.of::<ConfigMap>().get("kube-system", REVOKED_KEYS);
    list.is_some_and(|list| list.shared::<ConfigMap>().data.contains_key(key_digest))
}

impl Sessions {
    /// `None` for a key that is revoked. The token is also cancelled when the server stops.
    pub fn open(&self, server: &Server, key_digest: &str) -> Option<CancellationToken> {
        // Under the lock, so that no revocation passes between the look and the entry.
        let mut open = self.0.lock();
        let new = || server.process.shutdown().child_token();
        (!is_revoked(&server.cache, key_digest)).then(|| open.entry(key_digest.to_owned()).or_insert_with(new).clone())
    }

    pub fn end_revoked(&self, cache: &Cache) {
        let mut open = self.0.lock();
        if cache.of::<ConfigMap>().get("kube-system", REVOKED_KEYS).is_some() {
            open.extract_if(|key, _| is_revoked(cache, key)).for_each(|(_, streams)| streams.cancel());
        }
    }
}
