//! The watches of one stream. Each is a cursor that [`Watches::poll`] moves through the history.

use std::collections::BTreeMap;
use std::io;

use keelson_proto_etcd::etcdserverpb::watch_create_request::FilterType;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{WatchCreateRequest, WatchResponse};
use keelson_proto_etcd::mvccpb::Event;
use prost::Message;

use crate::history::{Change, Page};
use crate::span::Span;
use crate::{Disk, Error, MAX_REQUEST_BYTES, Store, header};

/// A stream that has this many watches is refused more.
const MAX_WATCHES: usize = 100_000;
/// Stands for the whole stream in a progress notice, and for no watch in a refusal.
const NO_WATCH: i64 = -1;

struct Watch {
    span: Span,
    /// Every event before this revision has been sent.
    next: i64,
    puts: bool,
    deletes: bool,
    prev_kv: bool,
    fragment: bool,
    progress_notify: bool,
    /// Nothing was sent since the last round of progress notices.
    quiet: bool,
}

impl Watch {
    fn wants(&self, change: &Change) -> bool {
        let kind = if change.is_delete() { self.deletes } else { self.puts };
        kind && change.kv.mod_revision >= self.next && self.span.contains(&change.kv.key)
    }

    fn advance(&mut self, id: i64, page: &Page<'_>, responses: &mut Vec<WatchResponse>) {
        let wanted = page.changes.iter().filter(|change| self.wants(change));
        let events: Vec<_> = wanted.map(|change| change.event(self.prev_kv)).collect();
        self.next = page.through + 1;
        if events.is_empty() {
            return;
        }
        self.quiet = false;
        let mut parts = if self.fragment { fragments(events) } else { vec![events] }.into_iter().peekable();
        while let Some(events) = parts.next() {
            responses.push(WatchResponse { events, fragment: parts.peek().is_some(), ..response(id, page.through) });
        }
    }
}

#[derive(Default)]
pub struct Watches {
    watches: BTreeMap<i64, Watch>,
    next_id: i64,
    progress_requested: bool,
}

impl Watches {
    /// Takes a client's request, and returns what can be answered at once. Poll afterwards.
    pub fn request(&mut self, request: RequestUnion, store: &Store<impl Disk>) -> Vec<WatchResponse> {
        match request {
            RequestUnion::CreateRequest(create) => self.create(&create, store),
            RequestUnion::CancelRequest(cancel) => {
                let canceled = WatchResponse { canceled: true, ..response(cancel.watch_id, store.revision()) };
                self.watches.remove(&cancel.watch_id).map(|_| canceled).into_iter().collect()
            }
            RequestUnion::ProgressRequest(_) => {
                self.progress_requested = true;
                Vec::new()
            }
        }
    }

    /// Whether [`Self::poll`] has history left to read.
    pub fn is_behind(&self, revision: i64) -> bool {
        self.watches.values().any(|watch| watch.next <= revision)
    }

    /// Reads at most two pages of history: for the watch that is least behind, so that one which replays the past
    /// stalls no other, and for the one that is most.
    pub fn poll(&mut self, store: &Store<impl Disk>) -> io::Result<Vec<WatchResponse>> {
        let revision = store.revision();
        let mut responses = Vec::new();
        if let Some(from) = self.cursors_behind(revision).max() {
            self.advance(from, store, &mut responses)?;
        }
        if let Some(from) = self.cursors_behind(revision).min() {
            self.advance(from, store, &mut responses)?;
        }
        if self.progress_requested && self.watches.values().all(|watch| watch.next == revision + 1) {
            self.progress_requested = false;
            responses.push(response(NO_WATCH, revision));
        }
        Ok(responses)
    }

    /// Notices for the watches that asked for them, are current, and have had no event since the last call.
    pub fn progress_notices(&mut self, revision: i64) -> Vec<WatchResponse> {
        let notice = |(id, watch): (&i64, &mut Watch)| {
            let quiet = std::mem::replace(&mut watch.quiet, true);
            (quiet && watch.progress_notify && watch.next == revision + 1).then(|| response(*id, revision))
        };
        self.watches.iter_mut().filter_map(notice).collect()
    }

    fn cursors_behind(&self, revision: i64) -> impl Iterator<Item = i64> {
        self.watches.values().map(|watch| watch.next).filter(move |next| *next <= revision)
    }

    fn advance(&mut self, from: i64, store: &Store<impl Disk>, responses: &mut Vec<WatchResponse>) -> io::Result<()> {
        match store.changes_from(from) {
            Ok(page) => {
                let on_page = self.watches.iter_mut().filter(|(_, watch)| (from..=page.through).contains(&watch.next));
                on_page.for_each(|(id, watch)| watch.advance(*id, &page, responses));
            }
            Err(Error::Refused(_)) => {
                let lost = self.watches.extract_if(.., |_, watch| watch.next == from);
                responses.extend(lost.map(|(id, _)| compacted(id, store)));
            }
            Err(Error::Disk(error)) => return Err(error),
        }
        Ok(())
    }

    fn create(&mut self, request: &WatchCreateRequest, store: &Store<impl Disk>) -> Vec<WatchResponse> {
        let created = |id| WatchResponse { created: true, ..response(id, store.revision()) };
        let span = Span::new(if request.key.is_empty() { &[0] } else { &request.key }, &request.range_end);
        let id = match self.admit(request.watch_id, &span) {
            Ok(id) => id,
            Err(why) => return vec![WatchResponse { canceled: true, cancel_reason: why.into(), ..created(NO_WATCH) }],
        };
        let next = if request.start_revision > 0 { request.start_revision } else { store.revision() + 1 };
        if next < store.compacted() {
            return vec![created(id), compacted(id, store)];
        }
        let watch = Watch {
            span,
            next,
            puts: !request.filters().any(|filter| filter == FilterType::Noput),
            deletes: !request.filters().any(|filter| filter == FilterType::Nodelete),
            prev_kv: request.prev_kv,
            fragment: request.fragment,
            progress_notify: request.progress_notify,
            quiet: true,
        };
        self.watches.insert(id, watch);
        vec![created(id)]
    }

    /// The ID of a new watch, or why there cannot be one.
    fn admit(&mut self, id: i64, span: &Span) -> Result<i64, &'static str> {
        if span.is_empty() {
            return Err("mvcc: watcher range is empty");
        }
        if self.watches.len() >= MAX_WATCHES {
            return Err("too many watches on one stream");
        }
        match id {
            ..0 => Err("a watch ID cannot be negative"),
            0 => {
                while self.watches.contains_key(&self.next_id) {
                    self.next_id += 1;
                }
                self.next_id += 1;
                Ok(self.next_id - 1)
            }
            _ if self.watches.contains_key(&id) => Err("mvcc: duplicate watch ID provided on the WatchStream"),
            _ => Ok(id),
        }
    }
}

fn response(watch_id: i64, revision: i64) -> WatchResponse {
    WatchResponse { header: header(revision), watch_id, ..WatchResponse::default() }
}

/// The header names no revision, lest a client take it for progress.
fn compacted(id: i64, store: &Store<impl Disk>) -> WatchResponse {
    WatchResponse { canceled: true, compact_revision: store.compacted(), ..response(id, 0) }
}

/// Splits events into parts no larger than a request, or of one event.
fn fragments(events: Vec<Event>) -> Vec<Vec<Event>> {
    let mut parts: Vec<Vec<Event>> = Vec::new();
    let mut bytes = 0;
    for event in events {
        let size = event.encoded_len();
        bytes += size;
        match parts.last_mut() {
            Some(part) if bytes <= MAX_REQUEST_BYTES => part.push(event),
            _ => {
                parts.push(vec![event]);
                bytes = size;
            }
        }
    }
    parts
}
