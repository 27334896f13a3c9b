//! Reading certificates and keys.

use std::fmt::{self, Display};
use std::path::PathBuf;

use base64::prelude::*;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::reload::Reloading;
use crate::{Error, PROVIDER};

/// PEM text: in a file, which is followed as it changes, or given once, as in a kubeconfig.
#[derive(Clone)]
pub enum Pem {
    File(PathBuf),
    Data(Vec<u8>),
}

/// A certificate, followed by any intermediates, and its key (PKCS#8, PKCS#1 or SEC1).
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub certificate: Pem,
    pub key: Pem,
}

impl Pem {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::File(path.into())
    }

    pub fn text(text: &str) -> Self {
        Self::Data(text.into())
    }

    /// Each of its certificates by itself, in PEM.
    pub fn split(&self) -> Result<Vec<String>, Error> {
        Ok(self.certificates()?.iter().map(|der| certificate_text(der)).collect())
    }

    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let text = match self {
            Self::File(path) => std::fs::read(path).map_err(|cause| Error::Read { path: path.clone(), cause })?,
            Self::Data(data) => data.clone(),
        };
        Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
    }

    pub fn invalid(&self, problem: impl Display) -> Error {
        Error::Content { origin: format!("{self:?}"), problem: problem.to_string() }
    }

    pub(crate) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        match found {
            Ok(found) if found.is_empty() => Err(self.invalid("holds no PEM certificate")),
            found => found.map_err(|error| self.invalid(error)),
        }
    }

    pub(crate) fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.invalid(error))?;
        }
        Ok(roots)
    }
}

/// From DER to PEM.
pub fn certificate_text(der: &[u8]) -> String {
    let text = BASE64_STANDARD.encode(der);
    let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// Names the origin only, because the text may be a key.
impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Data(_) => f.write_str("inline PEM data"),
        }
    }
}

impl KeyPair {
    pub fn files(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Pem::file(certificate), key: Pem::file(key) }
    }

    pub(crate) fn follow(self) -> Result<Reloading<CertifiedKey>, Error> {
        Reloading::new(vec![self.certificate.clone(), self.key.clone()], move || self.load())
    }

    fn load(&self) -> Result<CertifiedKey, Error> {
        let chain = self.certificate.certificates()?;
        let key = PrivateKeyDer::from_pem_slice(&self.key.read()?)
            .map_err(|_| self.key.invalid("holds no unencrypted PEM private key"))?;
        CertifiedKey::from_der(chain, key, &PROVIDER)
            .map_err(|error| self.key.invalid(format_args!("cannot be used with {:?}: {error}", self.certificate)))
    }
}
