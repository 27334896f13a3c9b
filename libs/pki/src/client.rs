//! The calling side of TLS.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, crypto};
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

use crate::reload::Reloading;
use crate::{Error, KeyPair, PROVIDER, Pem};

/// The version of HTTP that the caller will speak, which the handshake announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    pub fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }
}

/// Trusts servers that one of `authorities` certified, and shows `credential` when asked.
pub fn client_config(
    authorities: Pem,
    credential: Option<KeyPair>,
    protocol: Protocol,
) -> Result<Arc<ClientConfig>, Error> {
    let verifier = Reloading::new(vec![authorities.clone()], move || {
        let checks = WebPkiServerVerifier::builder_with_provider(authorities.roots()?.into(), PROVIDER.clone());
        Ok(Checks {
            chain: checks.build().map_err(|error| authorities.invalid(error))?,
            pinned: authorities.certificates()?,
        })
    })?;
    config(Verifier(Some(verifier)), credential, protocol)
}

/// Trusts servers that one of the system's authorities certified.
pub fn public_client_config(credential: Option<KeyPair>, protocol: Protocol) -> Result<Arc<ClientConfig>, Error> {
    let verifier = Reloading::new(Vec::new(), || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let chain = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build();
        let unusable = |error: VerifierBuilderError| Error::Content {
            origin: "the system's authorities".to_owned(),
            problem: error.to_string(),
        };
        Ok(Checks { chain: chain.map_err(unusable)?, pinned: Vec::new() })
    })?;
    config(Verifier(Some(verifier)), credential, protocol)
}

/// Encrypts, but trusts any server. It is for those who ask for just that.
pub fn unverified_client_config(credential: Option<KeyPair>, protocol: Protocol) -> Result<Arc<ClientConfig>, Error> {
    config(Verifier(None), credential, protocol)
}

struct Checks {
    chain: Arc<WebPkiServerVerifier>,
    /// A server may show one of the trusted certificates itself, as one that is self-signed does.
    pinned: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier(Option<Reloading<Checks>>);

fn config(verifier: Verifier, credential: Option<KeyPair>, protocol: Protocol) -> Result<Arc<ClientConfig>, Error> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match credential {
        Some(credential) => builder.with_client_cert_resolver(Arc::new(credential.follow()?)),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.alpn().to_vec()];
    // A resumed session would carry on with certificates that have since been replaced.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

impl ResolvesClientCert for Reloading<CertifiedKey> {
    fn resolve(&self, _hints: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(checks) = self.0.as_ref().map(Reloading::current) else { return Ok(ServerCertVerified::assertion()) };
        let moment = ASN1Time::from_timestamp(now.as_secs() as i64).ok();
        let is_current = || {
            parse_x509_certificate(leaf).ok().zip(moment).is_some_and(|((_, it), now)| it.validity().is_valid_at(now))
        };
        if checks.pinned.contains(leaf) && is_current() {
            return verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        checks.chain.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
