//! The keys with which a lab's API servers encrypt Secrets, kept as an EncryptionConfiguration.

use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::*;
use keelson_api::yaml;
use serde_json::{Value, json};

use crate::lab::Lab;
use crate::lab::containers::Docker;
use crate::system::write_private;

pub const KEYRING: &str = "pki/encryption.yaml";

/// The providers of one rule, of which the first is written with. The user may have edited the rest of the file.
pub struct Keyring {
    whole: Value,
    rule: usize,
}

pub fn new_provider() -> Value {
    let name = format!("{}-{:04x}", jiff::Timestamp::now().strftime("%Y%m%d"), rand::random::<u16>());
    json!({"aesgcm": {"keys": [{"name": name, "secret": BASE64_STANDARD.encode(rand::random::<[u8; 32]>())}]}})
}

impl Keyring {
    /// It still reads what an earlier release or an import has stored unencrypted.
    pub fn generate() -> Self {
        let rule = json!({"resources": ["secrets"], "providers": [new_provider(), {"identity": {}}]});
        let whole =
            json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [rule]});
        Self { whole, rule: 0 }
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let whole = yaml::document(text).ok().context("it is not one YAML document")?;
        let is_for_secrets = |rule: &Value| {
            let names = |name: &Value| ["secrets", "*.", "*.*"].iter().any(|one| name == one);
            rule["providers"].is_array() && rule["resources"].as_array().is_some_and(|all| all.iter().any(names))
        };
        let rule = whole["resources"].as_array().and_then(|rules| rules.iter().position(is_for_secrets));
        Ok(Self { rule: rule.context("it has no providers for secrets")?, whole })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let read = || Self::parse(&std::fs::read(path)?);
        read().with_context(|| format!("cannot use the keys in {}", path.display()))
    }

    pub fn text(&self) -> Result<String> {
        Ok(serde_saphyr::to_string(&self.whole)?)
    }

    fn providers(&mut self) -> &mut Vec<Value> {
        self.whole["resources"][self.rule]["providers"].as_array_mut().expect("parsing saw the list")
    }

    pub fn read_with(&mut self, provider: &Value) {
        if !self.providers().contains(provider) {
            self.providers().push(provider.clone());
        }
    }

    pub fn write_with(&mut self, provider: &Value) {
        self.providers().retain(|other| other != provider);
        self.providers().insert(0, provider.clone());
    }

    pub fn read_with_all_of(&mut self, mut other: Self) {
        other.providers().iter().for_each(|provider| self.read_with(provider));
    }
}

impl Lab {
    pub fn keyring(&self) -> Result<Keyring> {
        if self.is_compose() {
            Keyring::parse(Docker(self).read_original(KEYRING)?.as_bytes())
        } else {
            crate::lab::credentials::complete(self).and_then(|()| Keyring::open(self.path(KEYRING).as_ref()))
        }
    }

    /// Returns the file's digest, by which each API server tells that it has read it.
    pub fn save_keyring(&self, keyring: &Keyring) -> Result<String> {
        let text = keyring.text()?;
        if self.is_compose() {
            Docker(self).replace_original(KEYRING, &text)?;
        } else {
            write_private(self.path(KEYRING).as_ref(), &text)?;
        }
        Ok(keelson_pki::sha256(text.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_with_before_it_is_written_with_and_none_is_lost() {
        let (mut keyring, new) = (Keyring::generate(), new_provider());
        let before = keyring.providers().clone();
        keyring.read_with(&new);
        assert_eq!(*keyring.providers(), [&before[..], std::slice::from_ref(&new)].concat());
        keyring.write_with(&new);
        keyring.read_with_all_of(Keyring::parse(keyring.text().unwrap().as_bytes()).unwrap());
        assert_eq!(*keyring.providers(), [&[new], &before[..]].concat());
    }
}
