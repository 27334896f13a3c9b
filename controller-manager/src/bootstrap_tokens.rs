//! Deletes bootstrap tokens that have expired, and signs `cluster-info` with the others, so that a machine which holds
//! one can tell that it has found the right cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use keelson_api::core::{ConfigMap, Secret};
use keelson_api::credential::BOOTSTRAP_TOKEN;
use keelson_client::{Cache, Key, Query, Queue, Subscription, delete_unchanged};
use ring::hmac;

use crate::clock::{Clock, remaining, sooner};
use crate::controller::{Context, Controller, Outcome};
use crate::writer::Writer;

const SIGNATURE: &str = "jws-kubeconfig-";

pub struct BootstrapTokens {
    tokens: Writer<Secret>,
    info: Writer<ConfigMap>,
    now: Clock,
}

fn info_key() -> Key {
    Key::new("kube-public", "cluster-info")
}

impl BootstrapTokens {
    pub fn new(context: &Context) -> Self {
        let tokens = Cache::start(context.client.api(), Query::namespace("kube-system").field("type", BOOTSTRAP_TOKEN));
        let info = Cache::start(context.client.api(), Query::only(&info_key()));
        Self {
            tokens: Writer { cache: tokens, api: context.acting_as("token-cleaner").api() },
            info: Writer { cache: info, api: context.acting_as("bootstrap-signer").api() },
            now: context.now,
        }
    }
}

fn signed(data: &BTreeMap<String, String>, secrets: &[Arc<Secret>], now: Timestamp) -> BTreeMap<String, String> {
    let mut signed = data.clone();
    let Some(content) = data.get("kubeconfig") else { return signed };
    signed.retain(|key, _| !key.starts_with(SIGNATURE));
    for token in
        secrets.iter().filter_map(|secret| secret.bootstrap_token()).filter(|it| it.is_good_for("signing", now))
    {
        // kubeadm makes the same text, and compares.
        let header = BASE64.encode(format!(r#"{{"alg":"HS256","kid":{}}}"#, serde_json::Value::from(token.id)));
        let key = hmac::Key::new(hmac::HMAC_SHA256, token.secret.as_bytes());
        let signature = hmac::sign(&key, format!("{header}.{}", BASE64.encode(content)).as_bytes());
        signed.insert(format!("{SIGNATURE}{}", token.id), format!("{header}..{}", BASE64.encode(signature)));
    }
    signed
}

impl Controller for BootstrapTokens {
    type Key = Key;

    const NAME: &'static str = "bootstrap-tokens";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.tokens.cache.feed(queue, |_| [info_key()]), self.info.cache.feed(queue, |_| [info_key()])]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        self.tokens.cache.synced().await;
        let (secrets, now, mut next) = (self.tokens.cache.all(), (self.now)(), None);
        for secret in &secrets {
            match secret.bootstrap_token().and_then(|token| token.expires).map(|end| remaining(end.into(), 0, now)) {
                Some(None) => self.tokens.delete(secret, &delete_unchanged(&secret.metadata)).await?,
                left => next = sooner(next, left.flatten()),
            }
        }
        if let Some(info) = self.info.cache.get(key) {
            let data = signed(&info.data, &secrets, now.timestamp());
            if data != info.data {
                self.info.update(&ConfigMap { data, ..ConfigMap::clone(&info) }).await?;
            }
        }
        Ok(next)
    }
}
