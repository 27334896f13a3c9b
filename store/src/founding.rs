//! How a data folder comes to belong to a cluster: by founding or joining one, from a backup, or as a last survivor.
//!
//! The founders of a cluster each write the same state, as if they had applied and purged a first entry that lists
//! them. They need not meet for that, and whoever comes later gets a snapshot.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use keelson_proto_peer::peer_client::PeerClient;
use keelson_proto_peer::{Applied, Description, Empty, Identity, LeaderId, LogId, Membership, Seat, Voters};
use keelson_store_core::Store;
use openraft::RaftLogReader;
use prometheus_client::metrics::histogram::Histogram;
use prost::Message;
use ring::digest;
use tokio::time::{sleep, timeout};

use crate::args::{ClusterState, Limits, Place};
use crate::raft::Dial;
use crate::state::apply_entry;
use crate::storage::{Folder, Generation, Log, load, read_backup};

/// A cluster that starts from older data skips more revisions than its clients can have seen since.
const SKIPPED_REVISIONS: i64 = 1_000_000_000;
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const ASK_PAUSE: Duration = Duration::from_secs(1);

/// A cluster about to be founded.
struct Charter {
    identity: Identity,
    seats: BTreeMap<u64, Seat>,
}

impl Charter {
    /// Each founder arrives at the same IDs from the same flags and `salt`.
    fn new(place: &Place, salt: &[u8]) -> anyhow::Result<Self> {
        let id_of = |name: &str, url: &str| {
            digest_of(&[place.initial_cluster_token.as_bytes(), salt, name.as_bytes(), url.as_bytes()])
        };
        let seat = |(name, url): &(String, _)| {
            let peer_url = format!("{url}");
            (id_of(name, &peer_url), Seat { peer_url, wants_vote: false })
        };
        let seats: BTreeMap<_, _> = place.initial_cluster.0.iter().map(seat).collect();
        let cluster = digest_of(&[&seats.keys().flat_map(|id| id.to_be_bytes()).collect::<Vec<_>>()]);
        let member = id_of(&place.name, &place.peer_url()?.to_string());
        Ok(Self { identity: Identity { cluster, member, name: place.name.clone() }, seats })
    }

    fn found(self, folder: &Folder, mut store: Store<Generation>) -> anyhow::Result<Identity> {
        let origin = Some(LogId { leader: Some(LeaderId::default()), index: 0 });
        let voters = vec![Voters { members: self.seats.keys().copied().collect() }];
        let membership = Some(Membership { voters, seats: self.seats });
        store.keep_members(|_| false);
        store.save(Applied { last: origin, membership_id: origin, membership }.encode_to_vec().into())?;
        folder.assign(&self.identity, store.disk(), origin)?;
        Ok(self.identity)
    }
}

fn digest_of(parts: &[&[u8]]) -> u64 {
    let digest = digest::digest(&digest::SHA256, &parts.join(&0));
    u64::from_be_bytes(std::array::from_fn(|i| digest.as_ref()[i]))
}

/// The folder's identity. An empty folder gets one first.
pub async fn identify(folder: &Folder, place: &Place, state: ClusterState, dial: &Dial) -> anyhow::Result<Identity> {
    if let Some(identity) = folder.identity()? {
        let path = place.data_dir.display();
        ensure!(identity.name == place.name, "{path} belongs to member {:?}, not to {:?}", identity.name, place.name);
        return Ok(identity);
    }
    let (charter, url) = (Charter::new(place, &[])?, place.peer_url()?.to_string());
    let empty = folder.current()?.successor()?;
    loop {
        let descriptions = ask_peers(place, dial).await;
        match seat_among(&descriptions, &url)? {
            Some((cluster, member)) if (cluster, member) != (charter.identity.cluster, charter.identity.member) => {
                let identity = Identity { cluster, member, name: place.name.clone() };
                folder.assign(&identity, &empty, None)?;
                return Ok(identity);
            }
            Some(_) => return charter.found(folder, Store::open(empty)?),
            None if state == ClusterState::Existing => tracing::warn!("waiting for a member that knows of {url}"),
            None if descriptions.is_empty() => return charter.found(folder, Store::open(empty)?),
            None => bail!("the cluster is running and has no member at {url}; add it with `etcdctl member add` first"),
        }
        sleep(ASK_PAUSE).await;
    }
}

async fn ask_peers(place: &Place, dial: &Dial) -> Vec<Description> {
    let others = place.initial_cluster.0.iter().filter(|(name, _)| *name != place.name);
    let asked = others.map(async |(_, url)| {
        let answer = timeout(ASK_TIMEOUT, PeerClient::new(dial(url)).describe(Empty {})).await;
        Some(answer.ok()?.ok()?.into_inner())
    });
    futures::future::join_all(asked).await.into_iter().flatten().collect()
}

/// The cluster and member that the best informed of the peers expects at a URL.
fn seat_among(descriptions: &[Description], url: &str) -> anyhow::Result<Option<(u64, u64)>> {
    let newest = descriptions.iter().max_by_key(|description| description.applied.as_ref()?.last.map(|id| id.index));
    let Some(Description { cluster, applied: Some(applied), profiles }) = newest else { return Ok(None) };
    let mut seats = applied.membership.iter().flat_map(|membership| &membership.seats);
    let Some((&member, _)) = seats.find(|(_, seat)| seat.peer_url == url) else { return Ok(None) };
    // It has forgotten its votes and the writes it vouched for, so under its old ID it could undo them.
    ensure!(
        profiles.iter().all(|profile| profile.member != member),
        "member {member:x} has run before, but its data folder is empty; \
         replace it with `etcdctl member remove {member:x}` and `etcdctl member add`"
    );
    Ok(Some((*cluster, member)))
}

/// Returns a report for the operator.
pub fn restore(backup: &Path, place: &Place) -> anyhow::Result<String> {
    let backup = read_backup(backup)?;
    let charter = Charter::new(place, &backup.checksum)?;
    let (folder, path) = (Folder::open(&place.data_dir, Limits::default())?, place.data_dir.display());
    ensure!(folder.identity()?.is_none(), "{path} already holds a member's data; move it away first");
    let mut generation = folder.current()?.successor()?;
    backup.load_into(&mut generation)?;
    let mut store = Store::open(generation)?;
    let (keys, revision) = (store.key_count(), store.revision());
    store.skip_revisions(SKIPPED_REVISIONS);
    let start = store.revision();
    charter.found(&folder, store)?;
    Ok(format!("Restored {keys} keys of revision {revision}. The new cluster starts at revision {start}."))
}

/// Returns a report for the operator.
pub async fn recover(data_dir: &Path) -> anyhow::Result<String> {
    let not_a_member = || format!("{} holds no member's data", data_dir.display());
    ensure!(Folder::exists(data_dir), not_a_member());
    let folder = Folder::open(data_dir, Limits::default())?;
    let old = folder.identity()?.with_context(not_a_member)?;

    // On a copy, so that a recovery which is cut short changes nothing.
    let mut generation = folder.current()?.successor()?;
    let mut dump = folder.current()?.dump().await?;
    while let Some(chunk) = dump.chunks.recv().await {
        load(&mut generation, chunk?)?;
    }
    let (mut store, mut applied) = (Store::open(generation)?, dump.applied);
    let confirmed = store.revision();
    // The leader may have acknowledged these, counting on this member's copy.
    let next = applied.last.context("this member has not received the cluster's data yet")?.index + 1;
    for entry in Log::open(folder.clone(), Histogram::new([]))?.try_get_log_entries(next..).await? {
        apply_entry(&mut store, &mut applied, &entry)?;
    }

    let (keys, revision) = (store.key_count(), store.revision());
    let seat = applied.membership.and_then(|mut membership| membership.seats.remove(&old.member));
    let seat = seat.context("this member had been removed from its cluster")?;
    let identity = Identity { cluster: rand::random(), member: rand::random_range(1..=u64::MAX), name: old.name };
    store.skip_revisions(SKIPPED_REVISIONS);
    let start = store.revision();
    let name = Charter { seats: [(identity.member, seat)].into(), identity }.found(&folder, store)?.name;
    Ok(format!(
        "{name} is now a cluster of one, with {keys} keys. It starts at revision {start}.\n\
         Kept: all writes up to revision {revision}, of which the last {} were not known to be committed.\n\
         Lost: any later write that only the other members had.",
        revision - confirmed
    ))
}
