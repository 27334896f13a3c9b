//! Credentials that live in the API's objects, and that several programs read.

use jiff::Timestamp;

use crate::core::Secret;

/// The ConfigMap, in `kube-system`, whose keys are the digests of the public keys that have been revoked.
pub const REVOKED_KEYS: &str = "keelson-revoked-keys";
/// In a review of access, the `extra` that names such a digest.
pub const KEY_DIGEST: &str = "keelson.dev/key-digest";

pub const ACCOUNT_TOKEN: &str = "kubernetes.io/service-account-token";
pub const BOOTSTRAP_TOKEN: &str = "bootstrap.kubernetes.io/token";

/// What a Secret in `kube-system` says of a token with which a machine joins.
pub struct BootstrapToken<'a> {
    pub id: &'a str,
    pub secret: &'a str,
    pub expires: Option<Timestamp>,
    source: &'a Secret,
}

impl Secret {
    /// Empty if the key is absent, or holds no text.
    pub fn text(&self, key: &str) -> &str {
        self.data.get(key).and_then(|value| str::from_utf8(&value.0).ok()).unwrap_or_default()
    }

    pub fn bootstrap_token(&self) -> Option<BootstrapToken<'_>> {
        let (id, secret) = (self.text("token-id"), self.text("token-secret"));
        // A time that cannot be read must not make a token last for ever.
        let expires = Some(self.text("expiration")).filter(|text| !text.is_empty());
        let expires = expires.map(|text| text.parse().unwrap_or(Timestamp::UNIX_EPOCH));
        let is_one = self.r#type == BOOTSTRAP_TOKEN && self.metadata.name.strip_prefix("bootstrap-token-") == Some(id);
        (is_one && !secret.is_empty()).then_some(BootstrapToken { id, secret, expires, source: self })
    }
}

impl BootstrapToken<'_> {
    /// `usage` is `authentication` or `signing`.
    pub fn is_good_for(&self, usage: &str, now: Timestamp) -> bool {
        self.source.text(&format!("usage-bootstrap-{usage}")) == "true"
            && !self.source.metadata.is_deleting()
            && self.expires.is_none_or(|end| now < end)
    }
}
