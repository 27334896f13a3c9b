//! JSON Web Tokens, and the public keys that verify them.

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::digest::{SHA256, digest};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey;

pub const ALGORITHMS: [&str; 8] = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384"];

/// A token that has been taken apart. Nothing in it is to be believed until a key has verified it.
pub struct Jwt<'a> {
    pub algorithm: String,
    pub claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let json = |part| serde_json::from_slice::<Value>(&BASE64.decode(part).ok()?).ok();
        let algorithm = json(header)?["alg"].as_str()?.to_owned();
        Some(Self { algorithm, claims: json(claims)?, signed, signature: BASE64.decode(signature).ok()? })
    }
}

/// A JSON Web Key.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Jwk {
    r#use: String,
    kty: String,
    pub kid: String,
    pub alg: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    crv: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    x: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    y: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    n: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    e: String,
}

impl Jwk {
    /// From a SubjectPublicKeyInfo. Its ID is the one that upstream gives it.
    pub fn from_der(der: &[u8]) -> Result<Self> {
        let (_, info) = SubjectPublicKeyInfo::from_der(der).ok().context("it is no public key")?;
        let number = |bytes: &[u8]| BASE64.encode(bytes.strip_prefix(&[0]).unwrap_or(bytes));
        let key = Self { r#use: "sig".into(), kid: BASE64.encode(digest(&SHA256, der)), ..Self::default() };
        Ok(match info.parsed() {
            Ok(PublicKey::RSA(rsa)) => {
                Self { kty: "RSA".into(), alg: "RS256".into(), n: number(rsa.modulus), e: number(rsa.exponent), ..key }
            }
            Ok(PublicKey::EC(point)) if [65, 97].contains(&point.data().len()) => {
                let (x, y) = point.data()[1..].split_at(point.data().len() / 2);
                let (alg, crv) = (format!("ES{}", 8 * x.len()), format!("P-{}", 8 * x.len()));
                Self { kty: "EC".into(), alg, crv, x: BASE64.encode(x), y: BASE64.encode(y), ..key }
            }
            _ => bail!("it is none of RSA, P-256 and P-384"),
        })
    }

    pub fn verifies(&self, token: &Jwt<'_>) -> bool {
        let bytes = |text: &str| BASE64.decode(text).unwrap_or_default();
        let (message, signature) = (token.signed.as_bytes(), &token.signature);
        let rsa =
            |scheme| RsaPublicKeyComponents { n: bytes(&self.n), e: bytes(&self.e) }.verify(scheme, message, signature);
        let curve = |scheme| {
            UnparsedPublicKey::new(scheme, [vec![4], bytes(&self.x), bytes(&self.y)].concat())
                .verify(message, signature)
        };
        let verdict = match (self.kty.as_str(), token.algorithm.as_str()) {
            ("RSA", "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("RSA", "PS384") => rsa(&signature::RSA_PSS_2048_8192_SHA384),
            ("RSA", "PS512") => rsa(&signature::RSA_PSS_2048_8192_SHA512),
            ("EC", "ES256") => curve(&signature::ECDSA_P256_SHA256_FIXED),
            ("EC", "ES384") => curve(&signature::ECDSA_P384_SHA384_FIXED),
            _ => return false,
        };
        verdict.is_ok()
    }
}

/// A claim that may be one text or a list of them.
pub fn texts(claim: &Value) -> Vec<String> {
    let all = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    all.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}
