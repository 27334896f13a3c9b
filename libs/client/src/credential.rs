//! Bearer tokens: from the kubeconfig, or minted for a service account.

use std::time::Duration;

use http::HeaderValue;
use keelson_api::authentication::TokenRequest;
use keelson_api::core::ServiceAccount;
use keelson_api::meta::ObjectMeta;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Client, Error, Key, Result, ResultExt, Token};

const TOKEN_FILE_REREAD: Duration = Duration::from_secs(60);
const MINTED_LIFETIME: Duration = Duration::from_secs(3600);

pub enum Issuer {
    Given(Token),
    ServiceAccount { minter: Client, account: Key },
}

pub struct Credential {
    issuer: Issuer,
    /// The header, and when to get another.
    current: Mutex<Option<(HeaderValue, Instant)>>,
}

impl Credential {
    pub fn new(issuer: Issuer) -> Self {
        Self { issuer, current: Mutex::default() }
    }

    pub async fn header(&self) -> Result<HeaderValue> {
        let mut current = self.current.lock().await;
        if let Some((header, _)) = current.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(header.clone());
        }
        let (token, good_for) = match &self.issuer {
            Issuer::Given(token) => {
                (token.read().map_err(|error| Error::NotSent(error.to_string()))?, TOKEN_FILE_REREAD)
            }
            Issuer::ServiceAccount { minter, account } => {
                let failed = |error| Error::NotSent(format!("cannot get a token for {account}: {error}"));
                (mint(minter, account).await.map_err(failed)?, MINTED_LIFETIME / 2)
            }
        };
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Error::NotSent("the token holds a character that a header cannot".to_owned()))?;
        header.set_sensitive(true);
        *current = Some((header.clone(), Instant::now() + good_for));
        Ok(header)
    }

    /// Drops a token that the server has refused: its account may have been made anew.
    pub async fn forget(&self) {
        *self.current.lock().await = None;
    }
}

async fn mint(minter: &Client, account: &Key) -> Result<String> {
    let accounts = minter.api::<ServiceAccount>();
    let mut request = TokenRequest::default();
    request.spec.expiration_seconds = Some(MINTED_LIFETIME.as_secs() as i64);
    let ask = || accounts.create_subresource::<TokenRequest>(account, "token", &request);
    if let Some(answer) = ask().await.optional()? {
        return Ok(answer.status.token);
    }
    let metadata = ObjectMeta::named(&account.namespace, &account.name);
    accounts.ensure(&ServiceAccount { metadata, ..ServiceAccount::default() }).await?;
    Ok(ask().await?.status.token)
}
