//! What all machines of a cluster agree on. It is one ConfigMap, so each change to it is atomic.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelson_api::core::ConfigMap;
use keelson_api::meta::ObjectMeta;
use keelson_api::names;
use keelson_client::{Client, Key, ResultExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::system;

/// As this machine last saw it.
pub const COPY: &str = "/etc/keelson/cluster.json";
pub const NAME: &str = "keelson-cluster";
const ENTRY: &str = "cluster.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    pub format: u32,
    pub id: String,
    pub pod_range: Ipv4Net,
    pub service_range: Ipv4Net,
    pub load_balancer_addresses: String,
    pub certificate_seconds: i64,
    pub machines: BTreeMap<String, Seat>,
    /// It rises with each change to the keys.
    pub generation: u64,
    /// The cluster's authorities that are believed, in PEM.
    pub authorities: String,
    /// The digest of the one that signs.
    pub signer: String,
    /// Only control planes can open it.
    pub sealed_keys: String,
    /// What a later release has added survives a change by this one.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub address: Ipv4Addr,
    /// The digest of the machine's public key.
    pub key: String,
    pub is_control_plane: bool,
}

/// Asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Objection(pub String);

pub fn key() -> Key {
    Key::new("kube-system", NAME)
}

impl Charter {
    pub fn control_planes(&self) -> impl Iterator<Item = (&String, Ipv4Addr)> {
        self.machines.iter().filter(|(_, seat)| seat.is_control_plane).map(|(name, seat)| (name, seat.address))
    }

    /// A certificate speaks for a name and an address, so nobody gets those of another.
    pub fn admit(&mut self, name: &str, seat: Seat, is_invited: bool) -> Result<(), Objection> {
        let address = seat.address;
        let sharer = self.machines.iter().find(|(_, other)| other.address == address || other.key == seat.key);
        let range = [self.pod_range, self.service_range].into_iter().find(|range| range.contains(&address));
        let objection = match (self.machines.get(name), sharer, range, names::dns_subdomain(name)) {
            (Some(held), ..) if *held == seat => return Ok(()),
            _ if !is_invited => format!("{name} is no machine of this cluster; join it with a token"),
            (Some(_), ..) => {
                format!("another machine is called {name}; if it is gone, run `keelson cluster remove {name}`")
            }
            (_, Some((other, _)), ..) => {
                format!("{other} has this address or key; if it is gone, run `keelson cluster remove {other}`")
            }
            (_, _, Some(range), _) => format!("{address} is in {range}, which the cluster uses for pods or Services"),
            (.., Err(why)) => format!("{name:?} cannot be a machine's name: {why}"),
            _ if address.is_loopback() || address.is_unspecified() => format!("no other machine can reach {address}"),
            _ => {
                self.machines.insert(name.to_owned(), seat);
                return Ok(());
            }
        };
        Err(Objection(objection))
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        super::parse_record(text).context("cannot use the cluster's charter")
    }

    pub fn text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }

    pub fn saved() -> Result<Self> {
        Self::parse(&std::fs::read(COPY).context(COPY)?)
    }

    pub fn save(&self) -> Result<()> {
        system::update(COPY, self.text()?, 0o600)
    }

    pub fn held_in(map: &ConfigMap) -> Result<Self> {
        Self::parse(map.data.get(ENTRY).map_or(&[][..], String::as_bytes))
    }

    pub fn to_map(&self) -> Result<ConfigMap> {
        let (metadata, data) = (ObjectMeta::named("kube-system", NAME), [(ENTRY.to_owned(), self.text()?)].into());
        Ok(ConfigMap { metadata, data, ..ConfigMap::default() })
    }

    pub async fn read(client: &Client) -> Result<Self> {
        Self::held_in(&client.api().get(&key()).await?)
    }

    /// Replaces any that the cluster has.
    pub async fn publish(&self, client: &Client) -> Result<()> {
        let (api, map) = (client.api(), self.to_map()?);
        if api.update(&map).await.optional()?.is_none() {
            api.create(&map).await?;
        }
        Ok(())
    }

    /// Returns it as it is afterwards.
    pub async fn amend(client: &Client, change: impl Fn(&mut Self) -> Result<()>) -> Result<Self> {
        loop {
            let held: ConfigMap = client.api().get(&key()).await?;
            let before = Self::held_in(&held)?;
            let mut charter = before.clone();
            change(&mut charter)?;
            if charter == before {
                return Ok(charter);
            }
            match client.api().update(&ConfigMap { data: charter.to_map()?.data, ..held }).await {
                Err(error) if error.is_conflict() => {}
                outcome => return Ok(outcome.map(|_| charter)?),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_gets_only_a_name_and_an_address_that_are_free_or_its_own() {
        let [pod_range, service_range] = ["10.244.0.0/16", "10.96.0.0/16"].map(|range| range.parse().unwrap());
        let mut charter = Charter { pod_range, service_range, ..Charter::default() };
        for (name, address, key, is_control_plane, is_invited, expected) in [
            ("a", "192.0.2.1", "A", true, true, ""),
            ("a", "192.0.2.1", "A", true, false, ""),
            ("a", "192.0.2.1", "A", false, true, "another machine is called a"),
            ("a", "192.0.2.1", "B", true, true, "another machine is called a"),
            ("b", "192.0.2.1", "B", false, true, "a has this address"),
            ("b", "192.0.2.2", "A", false, true, "a has this address or key"),
            ("b", "10.96.0.1", "B", false, true, "is in 10.96.0.0/16"),
            ("b", "127.0.0.1", "B", false, true, "no other machine can reach"),
            ("B/", "192.0.2.2", "B", false, true, "cannot be a machine's name"),
            ("b", "192.0.2.2", "B", false, false, "join it with a token"),
            ("b", "192.0.2.2", "B", false, true, ""),
            ("b", "192.0.2.3", "B", false, false, "join it with a token"),
        ] {
            let seat = Seat { address: address.parse().unwrap(), key: key.to_owned(), is_control_plane };
            let objection = charter.admit(name, seat, is_invited).err().map(|it| it.0).unwrap_or_default();
            assert!(
                objection.contains(expected) && objection.is_empty() == expected.is_empty(),
                "{name} {address}: {objection}"
            );
        }
        assert_eq!(Vec::from_iter(charter.machines.keys()), ["a", "b"]);
    }

    #[test]
    fn a_later_releases_fields_are_kept_and_its_format_is_refused() {
        let text = Charter { format: 1, ..Charter::default() }.text().unwrap().replacen('{', r#"{"new": 7,"#, 1);
        assert!(Charter::parse(text.as_bytes()).unwrap().text().unwrap().contains(r#""new": 7"#));
        assert!(format!("{:#}", Charter::parse(br#"{"format": 2}"#).unwrap_err()).contains("format 2"));
    }
}
