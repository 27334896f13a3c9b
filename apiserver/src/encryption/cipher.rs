//! Upstream's three ciphers, in its layouts: a random nonce, and then the sealed value.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockDecryptMut, BlockEncryptMut, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

pub enum Cipher {
    /// Only this one ties a value to its key in the store.
    AesGcm(Box<LessSafeKey>),
    AesCbc(Vec<u8>),
    SecretBox(XSalsa20Poly1305),
}

/// Does the same with whichever AES fits the key.
macro_rules! with_aes {
    ($key:expr, $aes:ident => $work:expr) => {
        match $key.len() {
            16 => {
                type $aes = Aes128;
                $work
            }
            24 => {
                type $aes = Aes192;
                $work
            }
            _ => {
                type $aes = Aes256;
                $work
            }
        }
    };
}

impl Cipher {
    pub fn new(provider: &str, key: &[u8]) -> Result<Self, &'static str> {
        match provider {
            "aesgcm" => {
                let key = UnboundKey::new(if key.len() == 16 { &AES_128_GCM } else { &AES_256_GCM }, key);
                key.map(|key| Self::AesGcm(LessSafeKey::new(key).into())).or(Err("must have 16 or 32 bytes"))
            }
            "aescbc" if [16, 24, 32].contains(&key.len()) => Ok(Self::AesCbc(key.to_vec())),
            "aescbc" => Err("must have 16, 24 or 32 bytes"),
            _ => XSalsa20Poly1305::new_from_slice(key).map(Self::SecretBox).or(Err("must have 32 bytes")),
        }
    }

    fn nonce_bytes(&self) -> usize {
        match self {
            Self::AesGcm(_) => 12,
            Self::AesCbc(_) => 16,
            Self::SecretBox(_) => 24,
        }
    }

    pub fn seal(&self, place: &str, plain: &[u8]) -> Option<Vec<u8>> {
        let nonce = &rand::random::<[u8; 24]>()[..self.nonce_bytes()];
        let sealed = match self {
            Self::AesGcm(key) => {
                let (mut value, nonce) = (plain.to_vec(), Nonce::try_assume_unique_for_key(nonce).ok()?);
                key.seal_in_place_append_tag(nonce, Aad::from(place), &mut value).ok().map(|()| value)?
            }
            Self::AesCbc(key) => with_aes!(key, Aes => {
                cbc::Encryptor::<Aes>::new_from_slices(key, nonce).ok()?.encrypt_padded_vec_mut::<Pkcs7>(plain)
            }),
            Self::SecretBox(key) => key.encrypt(nonce.into(), plain).ok()?,
        };
        Some([nonce, &sealed].concat())
    }

    pub fn open(&self, place: &str, value: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = value.split_at_checked(self.nonce_bytes())?;
        match self {
            Self::AesGcm(key) => {
                let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
                key.open_in_place(nonce, Aad::from(place), &mut sealed.to_vec()).ok().map(|plain| plain.to_vec())
            }
            Self::AesCbc(key) => with_aes!(key, Aes => {
                cbc::Decryptor::<Aes>::new_from_slices(key, nonce).ok()?.decrypt_padded_vec_mut::<Pkcs7>(sealed).ok()
            }),
            Self::SecretBox(key) => key.decrypt(nonce.into(), sealed).ok(),
        }
    }
}
