//! A pod's service account tokens.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use keelson_api::authentication::{BoundObjectReference, TokenRequest, TokenRequestSpec, TokenRequestStatus};
use keelson_api::core::{Pod, ServiceAccount, ServiceAccountTokenProjection};
use keelson_client::{Client, Key};
use tokio::time::Instant;

const DEFAULT_SECONDS: i64 = 3600;
const SHORTEST_USE: Duration = Duration::from_secs(10);
const LONGEST_USE: Duration = Duration::from_hours(24);

/// By audience and lifetime: each token, and when to ask for the next.
#[derive(Default)]
pub struct Tokens(HashMap<(String, Option<i64>), (TokenRequestStatus, Instant)>);

impl Tokens {
    pub fn get(&self, asked: &ServiceAccountTokenProjection) -> Option<String> {
        self.0.get(&(asked.audience.clone(), asked.expiration_seconds)).map(|(issued, _)| issued.token.clone())
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.0.values().map(|(_, renew_at)| *renew_at).min()
    }

    /// Asks for a token if there is none, or four fifths of its life are over.
    pub async fn renew(
        &mut self,
        client: &Client,
        pod: &Pod,
        asked: &ServiceAccountTokenProjection,
    ) -> Result<TokenRequestStatus> {
        let key = (asked.audience.clone(), asked.expiration_seconds);
        if let Some((issued, _)) = self.0.get(&key).filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(issued.clone());
        }
        let (name, uid) = (pod.metadata.name.clone(), pod.metadata.uid.clone());
        let spec = TokenRequestSpec {
            audiences: Vec::from_iter(Some(asked.audience.clone()).filter(|audience| !audience.is_empty())),
            expiration_seconds: asked.expiration_seconds,
            bound_object_ref: Some(Box::new(BoundObjectReference {
                kind: "Pod".into(),
                api_version: "v1".into(),
                name,
                uid,
            })),
        };
        let account = Key::new(&pod.metadata.namespace, &pod.spec.service_account_name);
        let (api, request) = (client.api::<ServiceAccount>(), TokenRequest { spec, ..TokenRequest::default() });
        let issued: TokenRequest = (api.create_subresource(&account, "token", &request).await)
            .with_context(|| format!("get a token for the service account {account}"))?;
        // The server may grant less than was asked for.
        let seconds = issued.spec.expiration_seconds.or(asked.expiration_seconds).unwrap_or(DEFAULT_SECONDS);
        let usable = Duration::from_secs(seconds.unsigned_abs() / 5 * 4).clamp(SHORTEST_USE, LONGEST_USE);
        self.0.insert(key, (issued.status.clone(), Instant::now() + usable));
        Ok(issued.status)
    }
}
