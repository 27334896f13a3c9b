//! Service account tokens: JSON Web Tokens signed with ES256, which die with the objects that they name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use keelson_api::authentication::UserInfo;
use keelson_api::core::{Node, Pod, Secret, ServiceAccount};
use keelson_api::{Resource, ResourceType};
use keelson_pki::{Pem, Reloading};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer, alg_id};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::jwt::{Jwk, Jwt};
use super::{ACCOUNT_PREFIX, LEEWAY_SECONDS, account_user, is_same_secret};
use crate::server::Server;
use crate::status::{Error, Result};

pub const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";
/// Upstream's controller manager signs the token in a Secret itself, under this name and with claims of an older form.
const OLDER_ISSUER: &str = "kubernetes/serviceaccount";
/// The memory of good signatures is emptied at this size.
const MAX_REMEMBERED: usize = 4096;

pub struct Tokens {
    pub issuer: String,
    keys: Reloading<Keys>,
}

struct Keys {
    signing: EcdsaKeyPair,
    /// The first is that of `signing`.
    public: Vec<Jwk>,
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
    #[serde(default)]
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
pub type Verdict = Result<(UserInfo, Vec<String>), &'static str>;

impl Keys {
    fn signing_with(pem: &[u8]) -> anyhow::Result<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem).context("it is not a PKCS#8 key in PEM")?;
        let signing =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_pkcs8_der(), &SystemRandom::new());
        let signing = signing.map_err(|_| anyhow!("it is not a P-256 key"))?;
        let public = Jwk::from_der(&rustls::sign::public_key_to_spki(&alg_id::ECDSA_P256, signing.public_key()))?;
        Ok(Self { signing, public: vec![public], verified: Mutex::default() })
    }

    fn add_public(&mut self, pem: &[u8]) -> anyhow::Result<()> {
        let all: Vec<_> = SubjectPublicKeyInfoDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
        ensure!(!all.is_empty(), "it holds no PEM block of the type PUBLIC KEY");
        for key in all.iter().map(|der| Jwk::from_der(der)) {
            self.public.extend(Some(key?).filter(|key| !self.public.contains(key)));
        }
        Ok(())
    }
}

impl Tokens {
    pub fn new(issuer: &str, signing: Pem, public: Vec<Pem>) -> anyhow::Result<Self> {
        let keys = Reloading::new([std::slice::from_ref(&signing), &public].concat(), move || {
            let mut keys = Keys::signing_with(&signing.read()?).map_err(|error| signing.invalid(error))?;
            public.iter().try_for_each(|pem| keys.add_public(&pem.read()?).map_err(|error| pem.invalid(error)))?;
            Ok(keys)
        });
        Ok(Self { issuer: issuer.to_owned(), keys: keys.context("cannot use the keys of service accounts")? })
    }

    pub fn public_keys(&self) -> Vec<Jwk> {
        self.keys.current().public.clone()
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
        let keys = self.keys.current();
        let header = json!({"alg": "ES256", "kid": keys.public[0].kid}).to_string();
        let signed = format!("{}.{}", BASE64.encode(header), BASE64.encode(payload));
        let signature = keys.signing.sign(&SystemRandom::new(), signed.as_bytes()).map_err(Error::internal)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }

    fn verify(&self, token: &str) -> Option<Arc<Claims>> {
        let keys = self.keys.current();
        if let Some(claims) = keys.verified.lock().get(token) {
            return Some(claims.clone());
        }
        let jwt = Jwt::parse(token).filter(|jwt| keys.public.iter().any(|key| key.verifies(jwt)))?;
        let claims = Arc::new(match jwt.claims["iss"].as_str()? {
            OLDER_ISSUER => self.read_older(&jwt.claims)?,
            issuer => serde_json::from_value(jwt.claims.clone()).ok().filter(|_| issuer == self.issuer)?,
        });
        let mut verified = keys.verified.lock();
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.insert(token.to_owned(), claims.clone());
        Some(claims)
    }

    fn read_older(&self, claims: &Value) -> Option<Claims> {
        let text = |name| claims[format!("kubernetes.io/serviceaccount/{name}")].as_str().map(str::to_owned);
        let scope = Scope {
            namespace: text("namespace")?,
            serviceaccount: Reference { name: text("service-account.name")?, uid: text("service-account.uid")? },
            secret: Some(Reference { name: text("secret.name")?, uid: String::new() }),
            ..Scope::default()
        };
        let lasting = self.claims(scope, vec![self.issuer.clone()], u32::MAX.into());
        Some(Claims { iss: OLDER_ISSUER.to_owned(), jti: String::new(), ..lasting })
    }

    pub fn shared_audiences(&self, wanted: &[String], held: &[String]) -> Result<Vec<String>, &'static str> {
        let wanted = if wanted.is_empty() { std::slice::from_ref(&self.issuer) } else { wanted };
        let shared: Vec<_> = wanted.iter().filter(|audience| held.contains(audience)).cloned().collect();
        if shared.is_empty() { Err("the token is for another audience") } else { Ok(shared) }
    }

    /// All that can be judged without the cluster's objects. No audience means the API server itself.
    fn check(&self, token: &str, audiences: &[String], now: i64) -> Result<(Arc<Claims>, Vec<String>), &'static str> {
        let claims = self.verify(token).ok_or("invalid bearer token")?;
        if !(claims.nbf - LEEWAY_SECONDS..claims.exp.saturating_add(LEEWAY_SECONDS)).contains(&now) {
            return Err("the token has expired, or is not valid yet");
        }
        self.shared_audiences(audiences, &claims.aud).map(|shared| (claims, shared))
    }

    pub async fn review(&self, server: &Server, token: &str, audiences: &[String]) -> Result<Verdict> {
        let now = Timestamp::now().as_second();
        let (claims, audiences) = match self.check(token, audiences, now) {
            Ok(checked) => checked,
            Err(why) => return Ok(Err(why)),
        };
        let scope = &claims.scope;
        // An older token knows its Secret only by name, and holds for as long as it is in there.
        let kept_in = scope.secret.as_ref().filter(|_| claims.iss == OLDER_ISSUER);
        if let Some(Reference { name, .. }) = kept_in {
            let secret = server.look_up::<Secret>(&scope.namespace, name).await?.map(|entry| entry.owned::<Secret>());
            if !secret
                .is_some_and(|secret| !secret.metadata.is_deleting() && is_same_secret(secret.text("token"), token))
            {
                return Ok(Err("the token is no longer in its Secret"));
            }
        }
        let bound = [
            (ServiceAccount::TYPE, Some(&scope.serviceaccount)),
            (Pod::TYPE, scope.pod.as_ref()),
            (Secret::TYPE, scope.secret.as_ref().filter(|_| kept_in.is_none())),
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

fn holder(Claims { jti, scope, .. }: &Claims) -> UserInfo {
    let id = (!jti.is_empty()).then(|| (CREDENTIAL_ID.to_owned(), vec![format!("JTI={jti}")]));
    let mut extra = BTreeMap::from_iter(id);
    let mut note = |key: &str, value: String| extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value]);
    for (kind, reference) in [("pod", &scope.pod), ("node", &scope.node)] {
        if let Some(Reference { name, uid }) = reference {
            note(&format!("{kind}-name"), name.clone());
            note(&format!("{kind}-uid"), uid.clone());
        }
    }
    UserInfo {
        uid: scope.serviceaccount.uid.clone(),
        extra,
        ..account_user(&scope.namespace, &scope.serviceaccount.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_key_audience_and_time() {
        let new =
            || Tokens::new("https://issuer", Pem::text(&keelson_pki::generate_key().unwrap()), Vec::new()).unwrap();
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
