//! The command line. Its flags have the names that upstream's API server gives them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Uri;
use keelson_pki::{KeyPair, Pem, Protocol, client_config};
use keelson_process::{Connector, ServingArgs, TelemetryArgs};

use crate::admission::Tolerance;
use crate::auth::Tokens;
use crate::storage::{Members, Store};

/// keelson's Kubernetes API server
#[derive(clap::Parser)]
#[command(name = "keelson-apiserver", version)]
pub struct Flags {
    /// The store's members, each as https://HOST:PORT
    #[arg(long, value_name = "URL,...", value_delimiter = ',', required = true, help_heading = "Store")]
    etcd_servers: Vec<Uri>,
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

    #[command(flatten)]
    pub(crate) tolerance: Tolerance,
    #[command(flatten)]
    pub(crate) serving: ServingArgs,
    #[command(flatten)]
    pub telemetry: TelemetryArgs,
}

impl Flags {
    pub(crate) fn store(&self) -> anyhow::Result<Store> {
        let tls = tls([&self.etcd_cafile, &self.etcd_certfile, &self.etcd_keyfile], Protocol::Http2)?;
        Ok(Store::new(Members::new(&self.etcd_servers, tls)?))
    }

    pub(crate) fn agents(&self) -> anyhow::Result<Connector> {
        let files = [&*self.kubelet_certificate_authority, &self.kubelet_client_certificate, &self.kubelet_client_key];
        Ok(Connector::new(tls(files, Protocol::Http1)?))
    }

    pub(crate) fn tokens(&self) -> anyhow::Result<Tokens> {
        Tokens::load(&self.service_account_issuer, &self.service_account_signing_key_file)
    }
}

fn tls([authority, certificate, key]: [&Path; 3], protocol: Protocol) -> anyhow::Result<Arc<rustls::ClientConfig>> {
    Ok(client_config(Pem::file(authority), Some(KeyPair::files(certificate, key)), protocol)?)
}
