//! The Kubernetes API server: the only client of the store.
//!
//! A request passes the layers of `http`, is routed by `catalog`, and ends in one of the verbs of `rest`, or in one of
//! `actions`. What a kind adds is in `keelson-kinds`.
//!
//! Invariants:
//! - Each verb is written once, and every write goes through the compare-and-swap loop of `rest::change`.
//! - Keys and values in the store are upstream's.
//! - All state is in the store, so any number of servers can run at once.

mod actions;
mod admission;
mod allocation;
mod audit;
mod auth;
mod bootstrap;
mod cache;
mod catalog;
mod custom;
mod discovery;
mod encryption;
mod fairness;
mod flags;
mod http;
mod openapi;
mod outgoing;
mod rest;
mod server;
mod status;
mod storage;
mod upkeep;

use std::sync::Arc;

use keelson_process::Process;

pub use flags::Flags;

const VERSION: &str = concat!("v1.34.3+keelson.", env!("CARGO_PKG_VERSION"));
const DEFAULT_PORT: u16 = 6443;

/// Serves until the process is told to stop.
pub async fn run(flags: &Flags, process: Process) -> anyhow::Result<()> {
    let kinds = [keelson_kinds::stored(), vec![keelson_custom::definitions()]].concat();
    let cache = cache::Cache::new(kinds, flags.encryption()?);
    process.register_collector(encryption::Report(cache.encryption.clone()));
    let listener = flags.serving.bind(DEFAULT_PORT).await?;
    let address = flags.services.advertise_address.unwrap_or(listener.address().ip());
    let server = Arc::new(server::Server {
        process: process.clone(),
        store: flags.store()?,
        catalog: catalog::Catalog::new(&cache, flags.serve_resource_metrics),
        cache,
        authenticator: auth::Authenticator::new(flags)?,
        admission: admission::Admission::new(flags.tolerance),
        fairness: fairness::Fairness::new(flags.fairness, &process),
        auditor: audit::Auditor::new(&flags.audit, &process)?,
        outgoing: flags.outgoing()?,
        readings: Default::default(),
        services: flags.services.clone(),
        front_proxy: flags.front_proxy.clone(),
        client_authority: keelson_pki::Pem::file(&flags.serving.client_ca_file),
        advertised: (!address.is_unspecified()).then(|| (address, listener.address().port()).into()),
        jwks_uri: flags.service_account_jwks_uri.clone(),
        fenced_writes: process.register(
            "apiserver_fenced_writes",
            "Writes refused because the writer no longer leads",
            Default::default(),
        ),
    });

    let shared = server.clone();
    tokio::spawn(async move { storage::monitor(&shared.store.members).await });
    let shared = server.clone();
    tokio::spawn(async move { cache::follow(&shared.cache, &shared.store).await });
    let shared = server.clone();
    tokio::spawn(async move {
        bootstrap::run(&shared).await;
        shared.process.set_ready(true);
        tokio::join!(upkeep::run(&shared), storage::compact_regularly(&shared.store))
    });
    tokio::join!(listener.serve(http::service(server.clone()), process.shutdown()), upkeep::leave(&server));
    Ok(())
}
