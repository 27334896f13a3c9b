//! Finds out who is asking: from a front proxy, a certificate or a token, in that order.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::HeaderMap;
use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use keelson_api::authentication::UserInfo;
use keelson_process::{Credential, Peer};
use tokio_util::sync::CancellationToken;

use super::front_proxy::FrontProxy;
use super::jwt::Jwt;
use super::oidc::Provider;
use super::revocation::Sessions;
use super::tokens::{CREDENTIAL_ID, Verdict};
use super::{ANONYMOUS, Tokens, bootstrap_token, user};
use crate::flags::Flags;
use crate::server::Server;
use crate::status::{Error, Result};

/// A browser cannot set the headers of a WebSocket, so it offers its token as a protocol.
const WEBSOCKET_BEARER: &str = "base64url.bearer.authorization.k8s.io.";

pub struct Authenticator {
    pub tokens: Tokens,
    pub sessions: Sessions,
    front_proxy: Option<FrontProxy>,
    provider: Option<Provider>,
    takes_bootstrap_tokens: bool,
}

#[derive(Clone)]
pub struct Caller {
    pub user: UserInfo,
    /// Ends its streams: when the server stops, or its certificate is revoked.
    pub ended: CancellationToken,
}

impl Authenticator {
    pub fn new(flags: &Flags) -> anyhow::Result<Self> {
        Ok(Self {
            tokens: flags.tokens()?,
            sessions: Sessions::default(),
            front_proxy: FrontProxy::new(&flags.front_proxy)?,
            provider: Provider::new(&flags.oidc)?,
            takes_bootstrap_tokens: flags.enable_bootstrap_token_auth,
        })
    }

    /// A credential that is offered and does not hold is an error. Only a client that offers none is anonymous.
    pub async fn authenticate(&self, server: &Server, peer: &Peer, headers: &HeaderMap) -> Result<Caller> {
        let vouched = self.front_proxy.as_ref().and_then(|proxy| proxy.review(peer, headers));
        if let Some((user, key)) = vouched.or_else(|| certified(peer)) {
            return Ok(Caller { user, ended: self.sessions.open(server, &key).ok_or_else(Error::unauthorized)? });
        }
        let user = match (bearer(headers), &peer.credential) {
            (Some(token), _) => {
                let verdict = self.review(server, &token, &[]).await?;
                verdict.inspect_err(|why| tracing::debug!(why, "a token was refused")).or(Err(Error::unauthorized()))?.0
            }
            (None, Credential::Absent) => user(ANONYMOUS, Vec::new()),
            (None, _) => return Err(Error::unauthorized()),
        };
        Ok(Caller { user, ended: server.process.shutdown() })
    }

    /// No audience means the API server itself.
    pub async fn review(&self, server: &Server, token: &str, audiences: &[String]) -> Result<Verdict> {
        let from_provider = |provider: &Provider| Jwt::parse(token).filter(|jwt| jwt.claims["iss"] == *provider.issuer);
        let holder = if let Some((provider, jwt)) = self.provider.as_ref().and_then(|it| Some((it, from_provider(it)?)))
        {
            provider.review(&server.outgoing, &jwt).await
        } else if let Some(user) =
            self.takes_bootstrap_tokens.then(|| bootstrap_token::review(&server.cache, token)).flatten()
        {
            Ok(user)
        } else {
            return self.tokens.review(server, token, audiences).await;
        };
        let shared = self.tokens.shared_audiences(audiences, std::slice::from_ref(&self.tokens.issuer));
        Ok(holder.and_then(|user| Ok((user, shared?))))
    }
}

fn certified(peer: &Peer) -> Option<(UserInfo, String)> {
    let identity = peer.identity().filter(|identity| !identity.name.is_empty())?;
    let extra = [(CREDENTIAL_ID.to_owned(), vec![format!("X509SHA256={}", identity.fingerprint)])].into();
    Some((UserInfo { extra, ..user(&identity.name, identity.groups.clone()) }, identity.key_digest.clone()))
}

fn bearer(headers: &HeaderMap) -> Option<String> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let stated = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.to_owned());
    stated.or_else(|| {
        let protocols = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
        let encoded =
            protocols.flat_map(|all| all.split(',')).find_map(|one| one.trim().strip_prefix(WEBSOCKET_BEARER))?;
        String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_comes_in_either_header() {
        for (name, value, expected) in [
            (AUTHORIZATION, "bearer abc", Some("abc")),
            (AUTHORIZATION, "Basic abc", None),
            (SEC_WEBSOCKET_PROTOCOL, "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.YWJj", Some("abc")),
        ] {
            assert_eq!(bearer(&HeaderMap::from_iter([(name, value.parse().unwrap())])).as_deref(), expected);
        }
    }
}
