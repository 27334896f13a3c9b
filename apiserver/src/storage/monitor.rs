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
/// Members may have been replaced meanwhile.
const LIST_AGAIN: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// A member is left only for one that does better, so a store that is merely slow causes little moving about.
pub async fn monitor(members: &Members) -> ! {
    loop {
        tokio::select! {
            () = members.slow_call.notified() => {}
            () = until_quiet(members) => {}
        }
        let mut search = pin!(first_to_serve(members));
        let (current, found) = match timeout(LOST_AFTER, &mut search).await {
            Ok(found) => found,
            Err(_) => {
                tracing::warn!("no member of the store serves; ending watches, so that their clients move on");
                members.is_lost.send_replace(true);
                let found = search.await;
                tracing::info!("the store serves again");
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

/// The member that was in use, and the one that serves.
async fn first_to_serve(members: &Members) -> (usize, usize) {
    loop {
        let all = Vec::from_iter(members.all());
        let current = all[0].0;
        let asks = all.into_iter().map(|(index, channel)| {
            Box::pin(async move {
                if index != current {
                    sleep(HEAD_START).await;
                }
                while !serves(channel.clone()).await {
                    sleep(PAUSE).await;
                }
                index
            })
        });
        if let Ok((found, ..)) = timeout(LIST_AGAIN, select_all(asks)).await {
            return (current, found);
        }
    }
}

/// The read is linearizable, so it takes a quorum.
async fn serves(channel: Channel) -> bool {
    let request = RangeRequest { key: bytes(ROOT), count_only: true, ..Default::default() };
    matches!(timeout(ATTEMPT_TIMEOUT, kv(channel).range(request)).await, Ok(Ok(_)))
}
