//! A cluster's secret keys, and the steps in which they are replaced.
//!
//! New keys are first believed, then sign, and only then are the old ones given an end. Each step is taken once every
//! machine has the one before.

use anyhow::{Context, Result};
use base64::prelude::*;
use keelson_pki::{Authority, Identity, Pem};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::charter::Charter;
use crate::lab::keyring::{self, Keyring};
use crate::system;

pub const SEAL: &str = "/etc/keelson/pki/seal.key";
/// Verifiers refuse long chains.
const MAX_LINKS: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    pub current: Set,
    /// Believed already. With it comes the key that will encrypt Secrets.
    next: Option<(Set, Value)>,
    /// Believed still, and until when, once that is settled.
    former: Vec<(Set, Option<i64>)>,
    /// From the newest authority back, each is vouched for by the one before. So a pod that read the authorities once,
    /// long ago, still believes the API server.
    links: Vec<String>,
    /// An EncryptionConfiguration.
    pub keyring: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Set {
    pub cluster: Pair,
    pub store: Pair,
    pub front_proxy: Pair,
    pub token: String,
}

/// An authority, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Settled,
    Introduced,
    Switched,
}

impl Pair {
    pub fn authority(&self) -> Result<Authority> {
        Ok(Authority::load(&Pem::text(&self.certificate), &Pem::text(&self.key))?)
    }
}

impl Set {
    fn generate() -> Result<Self> {
        // Authorities of one name would be mistaken for each other.
        let pair = |purpose| {
            let made = Authority::generate(&format!("keelson-{purpose}-{:08x}", rand::random::<u32>()))?;
            anyhow::Ok(Pair { certificate: made.certificate_pem().to_owned(), key: made.key_pem() })
        };
        let token = keelson_pki::generate_key()?;
        Ok(Self { cluster: pair("ca")?, store: pair("store-ca")?, front_proxy: pair("front-proxy-ca")?, token })
    }
}

impl Keys {
    pub fn generate(keyring: &Keyring) -> Result<Self> {
        Ok(Self {
            current: Set::generate()?,
            next: None,
            former: Vec::new(),
            links: Vec::new(),
            keyring: keyring.text()?,
        })
    }

    pub fn believed(&self) -> impl Iterator<Item = &Set> {
        [&self.current].into_iter().chain(self.next.iter().map(|it| &it.0)).chain(self.former.iter().map(|it| &it.0))
    }

    pub fn bundle(&self, pair: fn(&Set) -> &Pair) -> String {
        self.believed().map(|set| pair(set).certificate.as_str()).collect()
    }

    /// What an API server shows after its own certificate. A machine that joins finds the authority in it.
    pub fn chain(&self) -> String {
        if self.links.is_empty() { self.current.cluster.certificate.clone() } else { self.links.concat() }
    }

    pub fn stage(&self) -> Stage {
        match (&self.next, self.former.iter().any(|(_, end)| end.is_none())) {
            (Some(_), _) => Stage::Introduced,
            (None, true) => Stage::Switched,
            (None, false) => Stage::Settled,
        }
    }

    /// Takes the step that follows `from`, unless somebody has. The last lets no former key outlast `end`.
    pub fn advance(&mut self, from: Stage, end: i64) -> Result<()> {
        if self.stage() != from {
            return Ok(());
        }
        let mut keyring = Keyring::parse(self.keyring.as_bytes())?;
        if let Some((next, provider)) = self.next.take() {
            keyring.write_with(&provider);
            self.links.insert(0, self.current.cluster.authority()?.vouch_for(&next.cluster.authority()?)?);
            self.links.truncate(MAX_LINKS);
            self.former.push((std::mem::replace(&mut self.current, next), None));
        } else if from == Stage::Switched {
            self.former.iter_mut().for_each(|(_, own)| *own = Some(end.min(own.unwrap_or(end))));
        } else {
            keyring.read_with(&self.next.insert((Set::generate()?, keyring::new_provider())).1);
        }
        keyring.text().map(|text| self.keyring = text)
    }

    pub fn next_end(&self) -> Option<i64> {
        self.former.iter().filter_map(|(_, end)| *end).min()
    }

    pub fn retire(&mut self, now: i64) {
        self.former.retain(|(_, end)| end.is_none_or(|end| now < end));
    }
}

/// A key that encrypts. The control planes share one, so nobody who reads the API learns the cluster's keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Seal([u8; 32]);

impl Seal {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let bytes = hex::decode(text.trim_ascii()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).context("a key is not 64 hexadecimal digits")
    }

    pub fn text(&self) -> String {
        hex::encode(self.0)
    }

    pub fn saved() -> Result<Self> {
        Self::parse(&std::fs::read(SEAL).context(SEAL)?).context(SEAL)
    }

    pub fn save(&self) -> Result<()> {
        system::update(SEAL, self.text(), 0o600)
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.0).expect("it has the right length"))
    }

    pub fn close(&self, mut content: Vec<u8>) -> Result<String> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let sealed =
            self.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut content);
        sealed.ok().context("too much to seal").map(|()| BASE64_STANDARD.encode([&nonce[..], &content].concat()))
    }

    pub fn open(&self, sealed: &str) -> Result<Vec<u8>> {
        let attempt = || {
            let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
            let (nonce, content) = bytes.split_first_chunk_mut()?;
            Some(
                self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), content).ok()?.to_vec(),
            )
        };
        attempt().context("the cluster's keys are damaged, or were sealed with another key")
    }
}

impl Charter {
    pub fn keys(&self, seal: &Seal) -> Result<Keys> {
        Ok(serde_json::from_slice(&seal.open(&self.sealed_keys)?)?)
    }

    pub fn set_keys(&mut self, seal: &Seal, keys: &Keys) -> Result<()> {
        self.generation += 1;
        self.authorities = keys.bundle(|set| &set.cluster);
        self.signer = Identity::claimed_in(&Pem::text(&keys.current.cluster.certificate))?.key_digest;
        seal.close(serde_json::to_vec(keys)?).map(|sealed| self.sealed_keys = sealed)
    }

    /// Drops the former keys whose end has come.
    pub fn retire_keys(&mut self, seal: &Seal) -> Result<()> {
        self.change_keys(seal, |keys| {
            keys.retire(system::now());
            Ok(())
        })
    }

    /// A change that changes nothing makes no new generation.
    pub fn change_keys(&mut self, seal: &Seal, change: impl FnOnce(&mut Keys) -> Result<()>) -> Result<()> {
        let mut keys = self.keys(seal)?;
        let before = serde_json::to_vec(&keys)?;
        change(&mut keys)?;
        if serde_json::to_vec(&keys)? == before { Ok(()) } else { self.set_keys(seal, &keys) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_one_step_apart_believe_each_other_and_old_keys_end() {
        let (mut keys, signer) =
            (Keys::generate(&Keyring::generate()).unwrap(), |keys: &Keys| keys.current.token.clone());
        let (first, believes) = (signer(&keys), |keys: &Keys, key: &str| keys.believed().any(|set| set.token == key));
        for (stage, end) in [100, 50]
            .into_iter()
            .flat_map(|end| [Stage::Settled, Stage::Introduced, Stage::Switched].map(|it| (it, end)))
        {
            let before = keys.clone();
            assert_eq!(before.stage(), stage);
            (0..2).for_each(|_| keys.advance(stage, end).unwrap());
            keys.retire(49);
            assert!(believes(&before, &signer(&keys)) && believes(&keys, &signer(&before)) && believes(&keys, &first));
        }
        keys.retire(50);
        assert_eq!((keys.believed().count(), keys.links.len(), believes(&keys, &first)), (1, 2, false));
    }

    #[test]
    fn only_its_seal_opens_what_is_sealed() {
        let seal = Seal::generate();
        let sealed = seal.close(b"secret".to_vec()).unwrap();
        assert_eq!(Seal::parse(seal.text().as_bytes()).unwrap().open(&sealed).unwrap(), b"secret");
        assert!(Seal::generate().open(&sealed).is_err() && seal.open("").is_err());
    }
}
