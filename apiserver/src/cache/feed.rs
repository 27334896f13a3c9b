//! Fills the cache from the store, and follows every change after that.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use keelson_proto_etcd::etcdserverpb::watch_client::WatchClient;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{
    RangeRequest, WatchCreateRequest, WatchProgressRequest, WatchRequest, WatchResponse,
};
use keelson_proto_etcd::mvccpb::KeyValue;
use keelson_proto_etcd::mvccpb::event::EventType;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataValue;

use super::{Cache, Entry, Shelf};
use crate::storage::{Channel, Members, ROOT, Store, bytes, end_of};

const PAGE: i64 = 1000;
/// A quiet watch is asked for its progress this often, and is given up after `MAX_SILENT_BEATS` without a word. The
/// store's monitor notices a failed member sooner.
const BEAT: Duration = Duration::from_secs(1);
const MAX_SILENT_BEATS: u32 = 3;
const TIDY_EVERY: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

pub async fn follow(cache: &Cache, store: &Store) -> ! {
    loop {
        if let Err(error) = load(cache, store).await {
            tracing::warn!("cannot read the store: {error:#}");
            sleep(PAUSE).await;
            continue;
        }
        let mut warned_at = 0;
        let cause = loop {
            let (member, channel) = store.members.current();
            let error = tokio::select! {
                outcome = watch(cache, &store.members, channel) => match outcome {
                    Ok(cause) => break cause,
                    Err(error) => error,
                },
                () = store.members.left(member) => continue,
            };
            // Once for each outage.
            if std::mem::replace(&mut warned_at, cache.revision()) != cache.revision() {
                tracing::warn!(member, "the watch on the store ended: {error:#}");
            }
            store.members.leave(member);
            sleep(PAUSE).await;
        };
        tracing::warn!("{cause}; reading everything again");
    }
}

async fn load(cache: &Cache, store: &Store) -> anyhow::Result<()> {
    let mut request =
        RangeRequest { key: bytes(ROOT), range_end: end_of(ROOT).into(), limit: PAGE, ..Default::default() };
    let mut loaded: HashMap<_, BTreeMap<_, _>> = HashMap::new();
    loop {
        let page = store.range(request.clone()).await?;
        if request.revision == 0 {
            request.revision = page.header.unwrap_or_default().revision;
        }
        for stored in &page.kvs {
            if let Some((shelf, key)) = place(cache, stored)
                && let Some(entry) = decode(cache, &shelf, &key, stored)
            {
                loaded.entry(shelf.folder.clone()).or_default().insert(key, entry);
            }
        }
        let Some(last) = page.kvs.last().filter(|_| page.more) else { break };
        request.key = [&last.key[..], b"\0"].concat().into();
    }
    cache.reset(loaded, request.revision);
    Ok(())
}

/// Returns `Ok`, with the cause, only when all must be read again.
async fn watch(cache: &Cache, members: &Members, channel: Channel) -> anyhow::Result<&'static str> {
    let (requests, outgoing) = mpsc::channel(2);
    // A full channel already holds a request for progress.
    let ask = |request| _ = requests.try_send(WatchRequest { request_union: Some(request) });
    // The revision before the first one wanted: a watch that starts in the future gets no reports of progress.
    let (key, range_end, start_revision) = (bytes(ROOT), end_of(ROOT).into(), cache.revision());
    ask(RequestUnion::CreateRequest(WatchCreateRequest { key, range_end, start_revision, ..Default::default() }));
    let mut request = tonic::Request::new(ReceiverStream::new(outgoing));
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    let mut client = WatchClient::new(channel).max_decoding_message_size(usize::MAX);
    let mut responses = timeout(BEAT * MAX_SILENT_BEATS, client.watch(request)).await??.into_inner();

    let (mut beat, mut tidy, mut silent_beats) = (interval(BEAT), interval(TIDY_EVERY), 0);
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = tidy.tick() => {
                cache.tidy(Instant::now());
                if cache.has_new_keys() {
                    return Ok("the keys for encryption have changed");
                }
            }
            response = responses.message() => {
                let response = response?.context("the member closed it")?;
                match (response.compact_revision, response.canceled) {
                    (1.., _) => return Ok("the store has compacted changes that were not seen yet"),
                    (_, true) => bail!("the member cancelled it: {}", response.cancel_reason),
                    _ => apply(cache, &response),
                }
                // A member without a quorum still reports progress, but has no news.
                if !response.events.is_empty() {
                    members.note_proof();
                }
                silent_beats = 0;
            }
            () = cache.wants_progress.notified() => ask(RequestUnion::ProgressRequest(WatchProgressRequest {})),
            _ = beat.tick() => {
                silent_beats += 1;
                match silent_beats {
                    1 => {}
                    ..=MAX_SILENT_BEATS => cache.wants_progress.notify_one(),
                    _ => bail!("the member fell silent"),
                }
            }
        }
    }
}

fn apply(cache: &Cache, response: &WatchResponse) {
    let (known, now) = (cache.revision(), Instant::now());
    *cache.heard.lock() = now;
    let is_progress = response.events.is_empty() && !response.created;
    let mut reached = if is_progress { response.header.unwrap_or_default().revision } else { known };
    for event in &response.events {
        let Some(stored) = event.kv.as_ref().filter(|stored| stored.mod_revision > known) else { continue };
        reached = stored.mod_revision;
        if let Some((shelf, key)) = place(cache, stored) {
            let entry = (event.r#type() == EventType::Put).then(|| decode(cache, &shelf, &key, stored)).flatten();
            shelf.objects.write().apply(key, stored.mod_revision, entry, now);
            shelf.changed.send_replace(stored.mod_revision);
        }
    }
    if reached > known {
        cache.revision.send_replace(reached);
    }
}

/// `None` for a kind that this server does not know.
fn place(cache: &Cache, stored: &KeyValue) -> Option<(Arc<Shelf>, Arc<str>)> {
    let key = str::from_utf8(&stored.key).ok()?;
    Some((cache.shelf_of_key(key)?, key.into()))
}

/// One damaged value must not take its whole kind away. A get of it still reports the error.
fn decode(cache: &Cache, shelf: &Shelf, key: &str, stored: &KeyValue) -> Option<Arc<Entry>> {
    let entry = cache.decode(shelf, key, stored);
    entry.inspect_err(|error| tracing::error!(key, %error, "lists leave out a value that cannot be read")).ok()
}
