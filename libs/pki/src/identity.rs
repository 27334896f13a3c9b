//! What a client certificate says about its holder.

use std::time::{Duration, SystemTime};

use ring::digest::{SHA256, digest};
use rustls::CertificateError;
use rustls::pki_types::CertificateDer;
use x509_parser::x509::AttributeTypeAndValue;

use crate::{Error, Pem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The subject's common name, which may be empty.
    pub name: String,
    /// The subject's organizations.
    pub groups: Vec<String>,
    /// A connection can outlive this, so it is checked for each request.
    pub expires: SystemTime,
    /// The SHA-256 of the certificate, in hex.
    pub fingerprint: String,
    /// The SHA-256 of its public key, in hex. A holder can alter a signature, and so the fingerprint, but not this.
    pub key_digest: String,
}

impl Identity {
    /// What the first certificate in `pem` claims. Nothing is verified.
    pub fn claimed_in(pem: &Pem) -> Result<Self, Error> {
        Self::of(&pem.certificates()?[0]).map_err(|_| pem.invalid("holds a damaged certificate"))
    }

    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).or(Err(CertificateError::BadEncoding))?;
        let text = |value: &AttributeTypeAndValue<'_>| {
            value.as_str().map(str::to_owned).or(Err(CertificateError::BadEncoding))
        };
        let not_after = u64::try_from(parsed.validity().not_after.timestamp()).unwrap_or(0);
        Ok(Self {
            name: parsed.subject().iter_common_name().last().map(text).transpose()?.unwrap_or_default(),
            groups: parsed.subject().iter_organization().map(text).collect::<Result<_, _>>()?,
            expires: SystemTime::UNIX_EPOCH + Duration::from_secs(not_after),
            fingerprint: sha256(certificate),
            key_digest: sha256(parsed.public_key().raw),
        })
    }
}

/// In hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
