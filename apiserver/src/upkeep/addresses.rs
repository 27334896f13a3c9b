//! People can delete an IPAddress by hand, and a kube-apiserver that crashes can leave one behind.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use keelson_api::core::Service;
use keelson_api::networking::IPAddress;

use crate::allocation::{MANAGED_BY, addresses_of, record};
use crate::rest::amend;
use crate::server::Server;
use crate::status::Result;

/// kube-apiserver writes the address first, and its Service within this time.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);

pub async fn repair(server: &Server) -> Result<()> {
    server.cache.catch_up(&server.store).await?;
    let mut wanted = HashMap::new();
    for service in server.cache.of::<Service>().all("").iter().map(|entry| entry.owned::<Service>()) {
        wanted.extend(addresses_of(&service).map(|address| (address.to_string(), record(address, &service))));
    }
    for (name, record) in &wanted {
        amend(server, "", name, |held| held.or_else(|| Some(record.clone()))).await?;
    }
    let is_recent = |held: &IPAddress| {
        held.metadata.creation_timestamp.is_some_and(|made| made.timestamp() > Timestamp::now() - PATIENCE)
    };
    for entry in server.cache.of::<IPAddress>().all("") {
        if entry.label(MANAGED_BY.0) == Some(MANAGED_BY.1) && !wanted.contains_key(&*entry.name) {
            amend(server, "", &entry.name, |held| held.filter(is_recent)).await?;
        }
    }
    Ok(())
}
