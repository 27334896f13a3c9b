//! Adding a control plane to the store, and removing any machine from the cluster.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use keelson_api::Resource;
use keelson_api::core::{ConfigMap, Node};
use keelson_api::credential::REVOKED_KEYS;
use keelson_api::meta::{DeleteOptions, ObjectMeta};
use keelson_client::{Client, Key, Patch, ResultExt};
use serde_json::json;

use super::Machine;
use super::charter::Charter;
use super::units::Unit;
use crate::lab::layout::{STORE_PEER_PORT, STORE_PORT};
use crate::lab::programs::Role;
use crate::remote::store::Member;
use crate::system;

/// The leader refuses a change of members until it has heard from the others.
const CHANGE_LIMIT: Duration = Duration::from_secs(60);

pub fn peer_url(address: Ipv4Addr) -> String {
    format!("https://{address}:{STORE_PEER_PORT}")
}

/// As `--initial-cluster` takes them.
pub fn peers(charter: &Charter) -> String {
    Vec::from_iter(charter.control_planes().map(|(name, address)| format!("{name}={}", peer_url(address)))).join(",")
}

/// From now on, API servers refuse every certificate of the key with this digest.
pub async fn revoke(client: &Client, key: &str, note: &str) -> Result<()> {
    let list = ConfigMap { metadata: ObjectMeta::named("kube-system", REVOKED_KEYS), ..ConfigMap::default() };
    client.api().ensure(&list).await?;
    client.api::<ConfigMap>().patch(&Key::of(&list), &Patch::Merge(json!({"data": {key: note}}))).await?;
    Ok(())
}

pub async fn delete_node(client: &Client, name: &str) -> Result<()> {
    client.metadata(Node::TYPE.into()).delete(&Key::cluster(name), &DeleteOptions::default()).await.optional()?;
    Ok(())
}

impl Machine {
    pub async fn store_at(&self, address: Ipv4Addr) -> Result<Member> {
        let connected = Member::connect(&self.connector(Unit::Of(Role::Store))?, (address, STORE_PORT).into()).await;
        connected.with_context(|| format!("cannot reach the store at {address}"))
    }

    /// Does `work` through any member but the one that it is about, and gives that one's peer URL to it.
    pub async fn about_member(
        &self,
        charter: &Charter,
        subject: Ipv4Addr,
        work: impl AsyncFn(Member, &str) -> Result<()>,
    ) -> Result<()> {
        system::persist(CHANGE_LIMIT, async || {
            let mut outcome = Err(anyhow!("there is no other control plane"));
            for (_, address) in charter.control_planes().filter(|(_, address)| *address != subject) {
                if outcome.is_err() {
                    outcome = async { work(self.store_at(address).await?, &peer_url(subject)).await }.await;
                }
            }
            outcome
        })
        .await
    }

    pub async fn expel(&self, client: &Client, name: &str) -> Result<()> {
        let charter = Charter::read(client).await?;
        let seat = charter.machines.get(name).with_context(|| format!("the cluster has no machine called {name}"))?;
        if seat.is_control_plane {
            ensure!(charter.control_planes().count() > 1, "{name} is the only control plane");
            self.about_member(&charter, seat.address, async |member, url| member.remove_peer(url).await).await?;
        }
        // A machine that removes itself needs its key to the end, and then deletes it.
        self.unseat(client, name, (name != self.name).then_some(&seat.key)).await
    }

    /// The seat goes last, so that a removal which was cut short can be repeated.
    pub async fn unseat(&self, client: &Client, name: &str, revoked: Option<&String>) -> Result<()> {
        if let Some(key) = revoked {
            revoke(client, key, &format!("the machine {name}")).await?;
        }
        delete_node(client, name).await?;
        let vacate = |charter: &mut Charter| {
            charter.machines.remove(name);
            Ok(())
        };
        Charter::amend(client, vacate).await.map(drop)
    }
}
