//! Certificates and TLS configuration.
//!
//! [`Authority`] issues certificates, [`Signer`] answers requests for them, [`ServerTls`] and [`client_config`] turn PEM into rustls settings, and
//! [`Identity`] is what a verified client certificate says about its holder.
//!
//! Invariants:
//! - `ring` is the only cryptography, and every key made here is ECDSA P-256.
//! - An [`Identity`] comes only from a chain that was verified against an authority.
//! - Files are read again when they change. A change that does not parse leaves the last good version in use.

mod authority;
mod client;
mod identity;
mod pem;
mod reload;
mod server;
mod signer;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;

pub use authority::{Authority, Issued, Subject, generate_key, signing_request};
pub use client::{Protocol, client_config, public_client_config, unverified_client_config};
pub use identity::{Identity, sha256};
pub use pem::{KeyPair, Pem, certificate_text};
pub use reload::{Reloading, follow_list};
pub use server::{ClientAuth, ClientAuthority, ServerTls};
pub use signer::{Purposes, Signer, SigningRequest};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds anywhere")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    use rustls::crypto::ring::{default_provider, kx_group};
    // rustls puts P-384 first, which costs more than the rest of a handshake. A failover is many handshakes at once.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..default_provider() })
});

/// The cryptography of every TLS connection.
pub fn provider() -> Arc<CryptoProvider> {
    PROVIDER.clone()
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("{origin}: {problem}")]
    Content { origin: String, problem: String },
    #[error("cannot make a certificate: {0}")]
    Issue(rcgen::Error),
    #[error("the request {0}")]
    Request(&'static str),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}
