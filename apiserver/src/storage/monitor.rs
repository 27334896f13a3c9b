//! Notices a member that hangs or is cut off from its quorum, and a store of which no member serves.

use std::pin::pin;
use std::time::Duration;

use futures::future::select_all;
use keelson_proto_etcd::etcdserverpb::RangeRequest;
use tokio::time::{sleep, sleep_until, timeout};

use super::{Channel, Members, ROOT, bytes, kv};

/// With no proof for this long that the member serves, it is asked for one.
const QUIET: Duration = Duration::from_secs(1);
/// How long the member in use has to answer before the others are asked too.
const HEAD_START: Duration = Duration::from_millis(200);
/// An election among the members is over sooner.
const LOST_AFTER: Duration = Duration::from_millis(1500);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

/// A member is left only for one that does better, so a store that is merely slow causes little moving about.
pub async fn monitor(members: &Members) -> ! {
    loop {
        tokio::select! {
            () = members.slow_call.notified() => {}
            () = until_quiet(members) => {}
        }
        let (current, _) = members.current();
        let mut search = pin!(first_to_serve(members.all(), current));
        let found = match timeout(LOST_AFTER, &mut search).await {
            Ok(found) => found,
            Err(_) => {
                tracing::warn!("no member of the store serves; ending watches, so that their clients move on");
                members.is_lost.send_replace(true);
                let found = search.await;
                tracing::info!(member = found, "the store serves again");
                members.is_lost.send_replace(false);
                found
            }
        };
        members.switch(current, found);
        members.note_proof();
    }
}

async fn until_quiet(members: &Members) {
    while members.last_proof().elapsed() < QUIET {
        sleep_until(members.last_proof() + QUIET).await;
    }
}

async fn first_to_serve(channels: &[Channel], current: usize) -> usize {
    let asks = channels.iter().enumerate().map(|(index, channel)| {
        Box::pin(async move {
            if index != current {
                sleep(HEAD_START).await;
            }
            while !serves(channel.clone()).await {
                sleep(PAUSE).await;
            }
        })
    });
    select_all(asks).await.1
}

/// The read is linearizable, so it takes a quorum.
async fn serves(channel: Channel) -> bool {
    let request = RangeRequest { key: bytes(ROOT), count_only: true, ..Default::default() };
    matches!(timeout(ATTEMPT_TIMEOUT, kv(channel).range(request)).await, Ok(Ok(_)))
}
