//! Service account tokens: JSON Web Tokens signed with ES256, which die with the objects that they name.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use keelson_api::authentication::UserInfo;
use keelson_api::core::{Node, Pod, Secret, ServiceAccount};
use keelson_api::{Resource, ResourceType};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use super::{ACCOUNT_PREFIX, account_groups, user};
use crate::server::Server;
use crate::status::{Error, Result};

/// For clocks that differ between API servers, and for a pod that is still stopping.
const LEEWAY_SECONDS: i64 = 60;
/// The memory of good signatures is emptied at this size.
const MAX_REMEMBERED: usize = 4096;

pub struct Tokens {
    pub issuer: String,
    key: EcdsaKeyPair,
    verified: Mutex<HashMap<String, Arc<Claims>>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    pub aud: Vec<String>,
    pub iat: i64,
    pub nbf: i64,
    pub exp: i64,
    pub jti: String,
    #[serde(rename = "kubernetes.io")]
    pub scope: Scope,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub namespace: String,
    pub serviceaccount: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Reference>,
    /// Beside a pod, it only says where the pod runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    #[serde(default)]
    pub uid: String,
}

/// The holder and the audiences that were accepted, or why not.
type Verdict = Result<(UserInfo, Vec<String>), &'static str>;

impl Tokens {
    pub fn load(issuer: &str, key_file: &Path) -> anyhow::Result<Self> {
        let load = || Self::new(issuer, &std::fs::read(key_file)?);
        load().with_context(|| format!("cannot use the signing key {}", key_file.display()))
    }

    fn new(issuer: &str, pem: &[u8]) -> anyhow::Result<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem).context("it is not a PKCS#8 key in PEM")?;
        let key =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_pkcs8_der(), &SystemRandom::new());
        Ok(Self {
            issuer: issuer.to_owned(),
            key: key.map_err(|_| anyhow!("it is not a P-256 key"))?,
            verified: Mutex::default(),
        })
    }

    pub fn claims(&self, scope: Scope, audiences: Vec<String>, seconds: i64) -> Claims {
        let now = Timestamp::now().as_second();
        Claims {
            iss: self.issuer.clone(),
            sub: format!("{ACCOUNT_PREFIX}{}:{}", scope.namespace, scope.serviceaccount.name),
            aud: audiences,
            iat: now,
            nbf: now,
            exp: now + seconds,
            jti: uuid::Uuid::new_v4().to_string(),
            scope,
        }
    }

    pub fn sign(&self, claims: &Claims) -> Result<String> {
        let payload = serde_json::to_vec(claims).map_err(Error::internal)?;
        let signed = format!("{}.{}", BASE64.encode(r#"{"alg":"ES256"}"#), BASE64.encode(payload));
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).map_err(Error::internal)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    /// The header is never read: there is one key and one algorithm.
    fn verify(&self, token: &str) -> Option<Arc<Claims>> {
        if let Some(claims) = self.verified.lock().get(token) {
            return Some(claims.clone());
        }
        let (signed, signature) = token.rsplit_once('.')?;
        let public = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.key.public_key());
        public.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        let claims: Arc<Claims> =
            Arc::new(serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()?);
        let mut verified = self.verified.lock();
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(token.to_owned(), claims.clone());
        Some(claims)
    }

    /// All that can be judged without the cluster's objects. No audience means the API server itself.
    fn check(&self, token: &str, audiences: &[String], now: i64) -> Result<(Arc<Claims>, Vec<String>), &'static str> {
        let claims = self.verify(token).filter(|claims| claims.iss == self.issuer).ok_or("invalid bearer token")?;
        if !(claims.nbf - LEEWAY_SECONDS..claims.exp + LEEWAY_SECONDS).contains(&now) {
            return Err("the token has expired, or is not valid yet");
        }
        let wanted = if audiences.is_empty() { std::slice::from_ref(&self.issuer) } else { audiences };
        let shared: Vec<_> = wanted.iter().filter(|audience| claims.aud.contains(audience)).cloned().collect();
        if shared.is_empty() { Err("the token is for another audience") } else { Ok((claims, shared)) }
    }

    pub async fn review(&self, server: &Server, token: &str, audiences: &[String]) -> Result<Verdict> {
        let now = Timestamp::now().as_second();
        let (claims, audiences) = match self.check(token, audiences, now) {
            Ok(checked) => checked,
            Err(why) => return Ok(Err(why)),
        };
        let scope = &claims.scope;
        let bound = [
            (ServiceAccount::TYPE, Some(&scope.serviceaccount)),
            (Pod::TYPE, scope.pod.as_ref()),
            (Secret::TYPE, scope.secret.as_ref()),
            (Node::TYPE, scope.node.as_ref().filter(|_| scope.pod.is_none())),
        ];
        for (resource, reference) in bound {
            if let Some(reference) = reference
                && !lives(server, resource, &scope.namespace, reference, now).await?
            {
                return Ok(Err("an object that the token is bound to has been deleted"));
            }
        }
        Ok(Ok((holder(&claims), audiences)))
    }
}

async fn lives(
    server: &Server,
    resource: &ResourceType,
    namespace: &str,
    reference: &Reference,
    now: i64,
) -> Result<bool> {
    let is_it = |entry: &crate::cache::Entry| {
        let object = entry.object();
        let deleted = object.metadata().deletion_timestamp.map(|time| time.timestamp().as_second());
        object.metadata().uid == reference.uid && deleted.is_none_or(|deleted| now < deleted + LEEWAY_SECONDS)
    };
    let (shelf, namespace) = (server.cache.shelf(resource), if resource.namespaced { namespace } else { "" });
    if shelf.get(namespace, &reference.name).is_some_and(|entry| is_it(&entry)) {
        return Ok(true);
    }
    Ok(server.read(shelf, namespace, &reference.name).await?.is_some_and(|entry| is_it(&entry)))
}

fn holder(Claims { sub, jti, scope, .. }: &Claims) -> UserInfo {
    let mut extra = BTreeMap::new();
    let mut note = |key: &str, value: String| extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value]);
    note("credential-id", format!("JTI={jti}"));
    for (kind, reference) in [("pod", &scope.pod), ("node", &scope.node)] {
        if let Some(Reference { name, uid }) = reference {
            note(&format!("{kind}-name"), name.clone());
            note(&format!("{kind}-uid"), uid.clone());
        }
    }
    UserInfo { uid: scope.serviceaccount.uid.clone(), extra, ..user(sub, account_groups(&scope.namespace)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_key_audience_and_time() {
        let new = || Tokens::new("https://issuer", keelson_pki::generate_key().unwrap().as_bytes()).unwrap();
        let (tokens, audience) = (new(), ["vault".to_owned()]);
        let claims = tokens.claims(Scope::default(), audience.to_vec(), 600);
        let (token, now) = (tokens.sign(&claims).unwrap(), claims.iat);
        assert_eq!(*tokens.check(&token, &audience, now).unwrap().0, claims);
        assert!(tokens.check(&token, &audience, now + 700).unwrap_err().contains("expired"));
        assert!(tokens.check(&token, &[], now).unwrap_err().contains("audience"));
        assert!(new().check(&token, &audience, now).unwrap_err().contains("invalid"));

        let other = tokens.sign(&Claims { sub: "admin".to_owned(), ..claims }).unwrap();
        let spliced = format!("{}.{}", other.rsplit_once('.').unwrap().0, token.rsplit_once('.').unwrap().1);
        assert!(tokens.check(&spliced, &audience, now).unwrap_err().contains("invalid"));
    }
}
