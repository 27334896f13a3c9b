use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::{Config, ConfigError, Source};

/// Reads the certificates as they are now. Each connection does, so a replaced file needs no restart.
pub fn connector(config: &Config) -> Result<TlsConnector, ConfigError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates("certificate authority", &config.authority)? {
        roots.add(certificate).map_err(|error| unusable("certificate authority", &config.authority, error))?;
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| ConfigError::Invalid(error.to_string()))?
        .with_root_certificates(roots);
    let mut tls = match &config.identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let chain = certificates("client certificate", certificate)?;
            let secret =
                PrivateKeyDer::from_pem_slice(&key.read()?).map_err(|error| unusable("client key", key, error))?;
            builder.with_client_auth_cert(chain, secret).map_err(|error| unusable("client key", key, error))?
        }
    };
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(TlsConnector::from(Arc::new(tls)))
}

fn certificates(what: &str, source: &Source) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    match CertificateDer::pem_slice_iter(&source.read()?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(what, source, "it holds no PEM certificate")),
        found => found.map_err(|error| unusable(what, source, error)),
    }
}

fn unusable(what: &str, source: &Source, why: impl std::fmt::Display) -> ConfigError {
    ConfigError::Invalid(format!("the {what} {source:?} is unusable: {why}"))
}
