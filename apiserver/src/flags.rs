//! The command line. Its flags have the names that upstream's API server gives them.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ipnet::IpNet;
use keelson_pki::{KeyPair, Pem, Protocol, client_config};
use keelson_process::{ServingArgs, TelemetryArgs};

use crate::admission::Tolerance;
use crate::audit::AuditFlags;
use crate::auth::{OidcFlags, Tokens};
use crate::encryption::Encryption;
use crate::fairness::FairnessFlags;
use crate::outgoing::Outgoing;
use crate::storage::{Members, Store};

/// keelson's Kubernetes API server
#[derive(clap::Parser)]
#[command(name = "keelson-apiserver", version, args_override_self = true)]
pub struct Flags {
    /// The store's members, each as https://HOST:PORT
    #[arg(long, value_name = "URL,...", value_delimiter = ',', help_heading = "Store")]
    #[arg(required_unless_present = "etcd_servers_file")]
    etcd_servers: Vec<String>,
    /// The same, a URL on each line of a file that is followed as it changes
    #[arg(long, value_name = "FILE", overrides_with = "etcd_servers", help_heading = "Store")]
    etcd_servers_file: Option<PathBuf>,
    /// The authority of the store's certificates
    #[arg(long, value_name = "FILE", help_heading = "Store")]
    etcd_cafile: PathBuf,
    /// The client certificate for the store
    #[arg(long, value_name = "FILE", help_heading = "Store")]
    etcd_certfile: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE", help_heading = "Store")]
    etcd_keyfile: PathBuf,

    /// The authority of node agents' serving certificates
    #[arg(long, value_name = "FILE", help_heading = "Node agents")]
    kubelet_certificate_authority: PathBuf,
    /// The client certificate for node agents
    #[arg(long, value_name = "FILE", help_heading = "Node agents")]
    kubelet_client_certificate: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE", help_heading = "Node agents")]
    kubelet_client_key: PathBuf,
    /// Serve metrics.k8s.io from the agents' figures, unless an APIService names another server for it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, help_heading = "Node agents")]
    #[arg(default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    pub(crate) serve_resource_metrics: bool,

    /// The key that signs tokens: P-256 in PKCS#8, and the same for all API servers
    #[arg(long, value_name = "FILE", help_heading = "Service accounts")]
    service_account_signing_key_file: PathBuf,
    /// The tokens' issuer, and their audience unless they ask for another
    #[arg(
        long,
        value_name = "URL",
        default_value = "https://kubernetes.default.svc",
        help_heading = "Service accounts"
    )]
    service_account_issuer: String,

    /// More public keys that tokens may be signed with, such as those of an earlier signing key
    #[arg(long, value_name = "FILE", help_heading = "Service accounts")]
    service_account_key_file: Vec<PathBuf>,
    /// Where outsiders find the public keys [default: at this server]
    #[arg(long, value_name = "URL", help_heading = "Service accounts")]
    pub(crate) service_account_jwks_uri: Option<String>,
    /// Believe the bootstrap tokens in kube-system
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, help_heading = "Service accounts")]
    #[arg(default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    pub(crate) enable_bootstrap_token_auth: bool,

    /// The EncryptionConfiguration that says what is encrypted in the store, and with which keys
    #[arg(long, value_name = "FILE", help_heading = "Store")]
    encryption_provider_config: Option<PathBuf>,
    /// Follow that file as it changes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, help_heading = "Store")]
    #[arg(default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    encryption_provider_config_automatic_reload: bool,

    #[command(flatten)]
    pub(crate) tolerance: Tolerance,
    #[command(flatten)]
    pub(crate) serving: ServingArgs,
    #[command(flatten)]
    pub telemetry: TelemetryArgs,
    #[command(flatten)]
    pub services: ServiceFlags,
    #[command(flatten)]
    pub front_proxy: FrontProxyFlags,
    #[command(flatten)]
    pub(crate) oidc: OidcFlags,
    #[command(flatten)]
    pub(crate) audit: AuditFlags,
    #[command(flatten)]
    pub(crate) fairness: FairnessFlags,
}

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Services")]
pub struct ServiceFlags {
    /// The first range of cluster IPs, or one of each family. ServiceCIDR objects add more
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',', default_value = "10.96.0.0/16")]
    pub service_cluster_ip_range: Vec<IpNet>,
    /// The ports that a Service may open on every node
    #[arg(long, value_name = "FIRST-LAST", default_value = "30000-32767", value_parser = port_range)]
    pub service_node_port_range: RangeInclusive<u16>,
    /// This server's address behind the `kubernetes` Service [default: --bind-address]
    #[arg(long, value_name = "IP")]
    pub advertise_address: Option<IpAddr>,
}

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Aggregated APIs")]
pub struct FrontProxyFlags {
    /// The client certificate with which this server vouches for a user to an aggregated API
    #[arg(long, value_name = "FILE", requires = "proxy_client_key_file")]
    pub proxy_client_cert_file: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    pub proxy_client_key_file: Option<PathBuf>,
    /// That certificate's authority, which is published for aggregated APIs. This server believes its proxies too
    #[arg(long, value_name = "FILE")]
    pub requestheader_client_ca_file: Option<PathBuf>,
    /// The common names of the proxies to believe [default: any from that authority]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub requestheader_allowed_names: Vec<String>,
}

pub(crate) fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let range = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    range.filter(|range| !range.is_empty() && *range.start() > 0).ok_or("write it as 30000-32767")
}

impl Flags {
    pub(crate) fn store(&self) -> anyhow::Result<Store> {
        let credential = KeyPair::files(&self.etcd_certfile, &self.etcd_keyfile);
        let tls = client_config(Pem::file(&self.etcd_cafile), Some(credential), Protocol::Http2)?;
        Ok(Store::new(Members::new(self.etcd_servers.clone(), self.etcd_servers_file.as_deref(), tls)?))
    }

    pub(crate) fn outgoing(&self) -> anyhow::Result<Outgoing> {
        let for_agents = KeyPair::files(&self.kubelet_client_certificate, &self.kubelet_client_key);
        let FrontProxyFlags { proxy_client_cert_file: certificate, proxy_client_key_file: key, .. } = &self.front_proxy;
        let front_proxy =
            certificate.as_ref().zip(key.as_ref()).map(|(certificate, key)| KeyPair::files(certificate, key));
        Outgoing::new((Pem::file(&self.kubelet_certificate_authority), for_agents), front_proxy)
    }

    pub(crate) fn tokens(&self) -> anyhow::Result<Tokens> {
        let public = self.service_account_key_file.iter().map(Pem::file).collect();
        Tokens::new(&self.service_account_issuer, Pem::file(&self.service_account_signing_key_file), public)
    }

    pub(crate) fn encryption(&self) -> anyhow::Result<Encryption> {
        let Some(file) = &self.encryption_provider_config else {
            tracing::warn!("Secrets are stored unencrypted; see --encryption-provider-config");
            return Ok(Encryption::default());
        };
        Encryption::load(file, self.encryption_provider_config_automatic_reload)
    }
}
