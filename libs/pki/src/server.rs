//! The serving side of TLS.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme, crypto};

use crate::reload::Reloading;
use crate::{Error, Identity, KeyPair, PROVIDER, Pem, Protocol};

/// What becomes of a client without a good certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    /// The handshake fails.
    Required,
    /// It connects and has no identity, so that it can use a token, or be refused in words that it understands.
    Optional,
}

/// A server's certificate, and the authorities of its clients.
#[derive(Clone, Debug)]
pub struct ServerTls {
    config: Arc<ServerConfig>,
    clients: Arc<Clients>,
}

#[derive(Debug)]
struct Clients {
    auth: ClientAuth,
    authority: ClientAuthority,
}

/// Those whose client certificates are believed.
#[derive(Debug)]
pub struct ClientAuthority(Reloading<Arc<dyn ClientCertVerifier>>);

impl ClientAuthority {
    pub fn new(authorities: Pem) -> Result<Self, Error> {
        let verifier = Reloading::new(vec![authorities.clone()], move || {
            WebPkiClientVerifier::builder_with_provider(authorities.roots()?.into(), PROVIDER.clone())
                .build()
                .map_err(|error| authorities.invalid(error))
        });
        verifier.map(Self)
    }

    /// Verifies the chain that a client showed in a finished handshake, which proved that it holds the key.
    pub fn identify(&self, chain: &[CertificateDer<'_>]) -> Result<Identity, rustls::Error> {
        let (leaf, intermediates) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.0.current().verify_client_cert(leaf, intermediates, UnixTime::now())?;
        Ok(Identity::of(leaf)?)
    }
}

impl ServerTls {
    pub fn new(credential: KeyPair, client_authorities: Pem, auth: ClientAuth) -> Result<Self, Error> {
        let clients = Arc::new(Clients { auth, authority: ClientAuthority::new(client_authorities)? });
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(Arc::new(credential.follow()?));
        config.alpn_protocols = [Protocol::Http2, Protocol::Http1].map(|protocol| protocol.alpn().to_vec()).into();
        // Connections are long-lived, so sessions would only take memory.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), clients })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.config.clone()
    }

    pub fn identify(&self, chain: &[CertificateDer<'_>]) -> Result<Identity, rustls::Error> {
        self.clients.authority.identify(chain)
    }

    /// Gives a function that says whether the clients' authorities have changed since it was last asked.
    pub fn follow_authorities(&self) -> impl FnMut() -> bool + Send {
        let authorities = &self.clients.authority.0;
        let mut known = authorities.current();
        move || !Arc::ptr_eq(&std::mem::replace(&mut known, authorities.current()), &known)
    }
}

impl ResolvesServerCert for Reloading<CertifiedKey> {
    fn resolve(&self, _hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.auth == ClientAuth::Required
    }

    /// Without hints a client shows whatever certificate it has, also while the authorities change.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match self.auth {
            ClientAuth::Required => self.authority.0.current().verify_client_cert(leaf, intermediates, now),
            // The chain grants nothing until `ServerTls::identify` has verified it.
            ClientAuth::Optional => Ok(ClientCertVerified::assertion()),
        }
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
