//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use keelson_pki::Identity;
use rustls::pki_types::CertificateDer;

/// Found in the extensions of every request.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub credential: Credential,
    /// The certificates that it showed, for a server that knows a second authority.
    pub chain: Arc<[CertificateDer<'static>]>,
}

/// The verdict on a client's certificate, as of this request.
#[derive(Clone, Debug)]
pub enum Credential {
    Absent,
    Verified(Arc<Identity>),
    /// Expired, or from another authority.
    Rejected,
}

impl Peer {
    pub fn identity(&self) -> Option<&Identity> {
        match &self.credential {
            Credential::Verified(identity) => Some(identity),
            Credential::Absent | Credential::Rejected => None,
        }
    }

    pub(crate) fn as_of(&self, now: SystemTime) -> Self {
        match self.identity() {
            Some(identity) if identity.expires < now => Self { credential: Credential::Rejected, ..self.clone() },
            _ => self.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_identity_lapses_on_an_open_connection() {
        let expires = SystemTime::UNIX_EPOCH + Duration::from_secs(100);
        let identity = Arc::new(Identity {
            name: "ada".into(),
            groups: Vec::new(),
            expires,
            fingerprint: String::new(),
            key_digest: String::new(),
        });
        let peer = Peer {
            address: ([127, 0, 0, 1], 1).into(),
            credential: Credential::Verified(identity),
            chain: Arc::default(),
        };
        assert!(peer.as_of(expires).identity().is_some());
        assert!(matches!(peer.as_of(expires + Duration::from_secs(1)).credential, Credential::Rejected));
    }
}
