//! Fills a Secret that asks for a lasting token of a ServiceAccount, and deletes it when that account goes.
//!
//! The API server signs the token, and binds it to the Secret. So this program needs no signing key.

use std::path::{Path, PathBuf};

use keelson_api::Bytes;
use keelson_api::authentication::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use keelson_api::core::{Secret, ServiceAccount};
use keelson_api::credential::ACCOUNT_TOKEN;
use keelson_client::{Api, Cache, Key, Query, Queue, ResultExt, Subscription, delete_exactly};

use crate::controller::{Context, Controller, Outcome};
use crate::root_ca;
use crate::writer::Writer;

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
const CENTURY_SECONDS: i64 = 100 * 365 * 24 * 3600;

pub struct AccountTokens {
    secrets: Writer<Secret>,
    accounts: Cache<ServiceAccount>,
    api: Api<ServiceAccount>,
    root_ca: PathBuf,
}

impl AccountTokens {
    pub fn new(context: &Context, root_ca: &Path) -> Self {
        let cache = Cache::start(context.client.api(), Query::all().field("type", ACCOUNT_TOKEN));
        let secrets = Writer { cache, api: context.client.api() };
        Self { secrets, accounts: context.caches.of(), api: context.client.api(), root_ca: root_ca.to_owned() }
    }

    async fn token(&self, account: &Key, secret: &Secret) -> anyhow::Result<String> {
        let (name, uid) = (secret.metadata.name.clone(), secret.metadata.uid.clone());
        let bound = BoundObjectReference { api_version: "v1".to_owned(), kind: "Secret".to_owned(), name, uid };
        let spec = TokenRequestSpec {
            bound_object_ref: Some(bound.into()),
            expiration_seconds: Some(CENTURY_SECONDS),
            ..Default::default()
        };
        let answer: TokenRequest =
            self.api.create_subresource(account, "token", &TokenRequest { spec, ..Default::default() }).await?;
        Ok(answer.status.token)
    }
}

impl Controller for AccountTokens {
    type Key = Key;

    const NAME: &'static str = "serviceaccount-token";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let secrets = self.secrets.cache.clone();
        let of_account = move |ServiceAccount { metadata, .. }: &ServiceAccount| {
            let all = secrets.in_namespace(&metadata.namespace).into_iter();
            let own = all.filter(|secret| secret.metadata.annotation(ACCOUNT_NAME) == Some(&metadata.name));
            Vec::from_iter(own.map(|secret| Key::of(&*secret)))
        };
        vec![self.secrets.cache.feed(queue, |secret| [Key::of(secret)]), self.accounts.feed(queue, of_account)]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(held) = self.secrets.cache.get(key).filter(|secret| !secret.metadata.is_deleting()) else {
            return Ok(None);
        };
        let owner = Key::new(&key.namespace, held.metadata.annotation(ACCOUNT_NAME).unwrap_or_default());
        let is_meant = |uid: &String| {
            held.metadata.annotation(ACCOUNT_UID).is_none_or(|stated| stated.is_empty() || stated == uid)
        };
        // The cache may not have seen the account yet.
        let Some(uid) = self.api.get(&owner).await.optional()?.map(|account| account.metadata.uid).filter(is_meant)
        else {
            self.secrets.delete(&held, &delete_exactly(&held.metadata)).await?;
            return Ok(None);
        };
        let mut secret = Secret::clone(&held);
        if secret.text("token").is_empty() {
            secret.data.insert("token".to_owned(), Bytes(self.token(&owner, &held).await?.into()));
        }
        secret.data.insert("ca.crt".to_owned(), Bytes(root_ca::read(&self.root_ca)?.into()));
        secret.data.insert("namespace".to_owned(), Bytes(key.namespace.clone().into()));
        secret.metadata.annotations.insert(ACCOUNT_UID.to_owned(), uid);
        if secret != *held {
            self.secrets.update(&secret).await?;
        }
        Ok(None)
    }
}
