//! The flags that components get in a lab and on machines alike. Upstream's programs take all of them too.

use std::path::PathBuf;

use crate::subjects::{AGENT_CLIENT, FRONT_PROXY_CA, FRONT_PROXY_CLIENT};

/// A member's data may take this much. A full disk, as a fault, uses it up.
pub const STORE_QUOTA_BYTES: u64 = 8 << 30;
/// Of service accounts' tokens.
const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

pub type Flags = Vec<(&'static str, String)>;

/// As a command line has them.
pub fn words(flags: Flags) -> impl Iterator<Item = String> {
    flags.into_iter().map(|(flag, value)| format!("--{flag}={value}"))
}

/// Where the certificates and keys are.
pub struct Pki {
    pub folder: PathBuf,
    /// A machine's certificates are all of one key. In a lab, each has its own beside it.
    pub only_key: Option<&'static str>,
}

impl Pki {
    fn file(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    fn certificate(&self, name: &str) -> String {
        self.file(&format!("{name}.crt"))
    }

    fn key(&self, name: &str) -> String {
        self.only_key.map_or_else(|| self.file(&format!("{name}.key")), String::from)
    }

    /// For any component but the store.
    pub fn serving(&self, certificate: &str) -> Flags {
        vec![
            ("tls-cert-file", self.certificate(certificate)),
            ("tls-private-key-file", self.key(certificate)),
            ("client-ca-file", self.certificate("ca")),
        ]
    }

    pub fn store(&self, certificate: &str) -> Flags {
        vec![
            ("cert-file", self.certificate(certificate)),
            ("key-file", self.key(certificate)),
            ("trusted-ca-file", self.certificate("store-ca")),
            ("quota-backend-bytes", STORE_QUOTA_BYTES.to_string()),
        ]
    }

    /// `store_client` is the certificate that it shows to the store.
    pub fn api_server(&self, store_client: &str, service_range: &str) -> Flags {
        vec![
            ("etcd-cafile", self.certificate("store-ca")),
            ("etcd-certfile", self.certificate(store_client)),
            ("etcd-keyfile", self.key(store_client)),
            ("kubelet-certificate-authority", self.certificate("ca")),
            ("kubelet-client-certificate", self.certificate(AGENT_CLIENT)),
            ("kubelet-client-key", self.key(AGENT_CLIENT)),
            ("service-account-signing-key-file", self.file("service-accounts.key")),
            ("service-account-issuer", ISSUER.into()),
            ("service-cluster-ip-range", service_range.into()),
            ("requestheader-client-ca-file", self.certificate(FRONT_PROXY_CA)),
            ("requestheader-allowed-names", FRONT_PROXY_CLIENT.into()),
            ("proxy-client-cert-file", self.certificate(FRONT_PROXY_CLIENT)),
            ("proxy-client-key-file", self.key(FRONT_PROXY_CLIENT)),
            ("encryption-provider-config", self.file("encryption.yaml")),
            ("encryption-provider-config-automatic-reload", "true".into()),
            ("enable-bootstrap-token-auth", "true".into()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_one_key_stands_for_each_certificates_but_signs_no_token() {
        let keys = |only_key| {
            let flags = Pki { folder: "/pki".into(), only_key }.api_server("store", "10.96.0.0/16");
            Vec::from_iter(flags.into_iter().map(|(_, value)| value).filter(|value| value.ends_with(".key")))
        };
        let tokens = "/pki/service-accounts.key";
        assert_eq!(keys(None), ["/pki/store.key", "/pki/agent-client.key", tokens, "/pki/front-proxy-client.key"]);
        assert_eq!(keys(Some("/one.key")), ["/one.key", "/one.key", tokens, "/one.key"]);
    }
}
