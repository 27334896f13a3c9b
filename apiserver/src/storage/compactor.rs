//! Drops the store's old history. Any number of API servers take turns through one key, as upstream's do.

use std::time::Duration;

use keelson_proto_etcd::etcdserverpb::compare::{CompareTarget, TargetUnion};
use keelson_proto_etcd::etcdserverpb::request_op::Request as Op;
use keelson_proto_etcd::etcdserverpb::{CompactionRequest, PutRequest};

use super::{Store, bytes, found_instead, guarded, kv};
use crate::status::Result;

const KEY: &str = "compact_rev_key";
/// History is kept for at least this long.
const INTERVAL: Duration = Duration::from_secs(300);

/// What the last round saw: the key's version, and the store's revision.
#[derive(Clone, Copy, Default)]
struct Seen {
    version: i64,
    revision: i64,
}

pub async fn compact_regularly(store: &Store) -> ! {
    let mut seen = Seen::default();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = take_turn(store, &mut seen).await {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}

/// Whoever finds the key as it was a round ago compacts up to the revision of that time.
async fn take_turn(store: &Store, seen: &mut Seen) -> Result<()> {
    let Seen { version, revision } = *seen;
    let claim =
        Op::RequestPut(PutRequest { key: bytes(KEY), value: revision.to_string().into(), ..Default::default() });
    let response =
        store.txn(guarded(&bytes(KEY), CompareTarget::Version, TargetUnion::Version(version), claim)).await?.value;
    seen.revision = response.header.unwrap_or_default().revision;
    if !response.succeeded {
        seen.version = found_instead(response).next().flatten().map_or(0, |found| found.version);
        return Ok(());
    }
    seen.version += 1;
    if revision > 0 {
        let request = CompactionRequest { revision, physical: false };
        store.members.call(|channel| async move { kv(channel).compact(request).await }).await?;
    }
    Ok(())
}
