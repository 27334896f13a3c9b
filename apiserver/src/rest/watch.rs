//! Watch: what there is, what has happened since a revision, and then what happens.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::stream;
use http::header::CONTENT_TYPE;
use keelson_api::meta::ObjectMeta;
use keelson_api::wire;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Presenter, Request, Source, options};
use crate::cache::{Event, Filter};
use crate::http::{Encoding, Query};
use crate::server::Server;
use crate::status::{Error, Result};

/// How many events are sent in one piece, at most.
const BATCH: usize = 64;
/// A write to a socket costs far more than the event in it. So a watch that has just written lets events gather: for this
/// long, and longer for each watch on the same kind. An event after a quiet time is sent at once.
const GATHER: Duration = Duration::from_millis(4);
const GATHER_PER_WATCH: Duration = Duration::from_micros(150);
const MAX_GATHER: Duration = Duration::from_millis(40);
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
/// Without `timeoutSeconds`, watches end at scattered times, so that their clients do not all return at once.
const USUAL_SECONDS: std::ops::Range<u32> = 1800..3600;

struct Stream {
    server: Arc<Server>,
    source: Source,
    /// For objects that the source has shown.
    late: Filter,
    presenter: Presenter,
    /// Ends it with its caller's other streams, or when the kind is defined anew.
    over: [CancellationToken; 2],
    /// What is due before anything from `events`.
    backlog: VecDeque<Event>,
    /// Whether the end of the backlog is marked by a bookmark.
    marks_backlog: bool,
    events: Receiver<Event>,
    /// The client has been sent every change up to here, but for the backlog.
    revision: i64,
    wants_bookmarks: bool,
    audience: Arc<()>,
    gathers_until: Instant,
    next_bookmark: Instant,
    deadline: Instant,
    has_ended: bool,
}

pub async fn watch(request: Request<'_>, presenter: Presenter) -> Result<Response> {
    let (server, query, source @ Source { shelf, .. }) =
        (&request.call.server, &request.call.query, &request.objects.source);
    let media_type = match presenter.encoding() {
        Encoding::Json => wire::JSON.to_owned(),
        Encoding::Protobuf => format!("{};stream=watch", wire::PROTOBUF),
        Encoding::Yaml => return Err(Error::new(406, "NotAcceptable", "a watch is served as JSON or protobuf")),
    };
    // A watch that can show nothing would keep its client from a server that can.
    if server.store.members.is_lost() {
        return Err(Error::unavailable("the store is out of reach"));
    }
    let respond = |body: Body| ([(CONTENT_TYPE, media_type)], body).into_response();
    let (filter, late) = request.filters()?;
    let filter = filter.within(request.namespace);
    let filter = if request.name.is_empty() { filter } else { filter.named(request.name) };
    let seconds = query.number::<u64>("timeoutSeconds")?.map(|seconds| u32::try_from(seconds).unwrap_or(u32::MAX));
    let seconds = seconds.filter(|seconds| *seconds > 0).unwrap_or_else(|| rand::random_range(USUAL_SECONDS));

    let (version, asks_for_state) = (options::version(query)?, initial_events(query)?);
    let resumes_at = version.filter(|version| *version > 0 && asks_for_state != Some(true));
    match (resumes_at, version) {
        (Some(_), _) => {}
        (None, Some(oldest)) => server.cache.reach(oldest).await?,
        (None, None) => server.cache.catch_up(&server.store).await?,
    }

    let mut objects = shelf.objects.write();
    let revision = resumes_at.unwrap_or_else(|| server.cache.revision_of(&objects));
    let mut backlog = VecDeque::new();
    if resumes_at.is_none() && asks_for_state != Some(false) {
        let present =
            objects.at(revision, &shelf.span(request.namespace), filter.node(&*shelf.kind)).into_iter().flatten();
        backlog.extend(present.filter(|entry| filter.matches(entry)).map(|entry| Event {
            change: "ADDED",
            entry: entry.clone(),
            old: None,
        }));
    }
    let Some((missed, events)) = objects.watch(revision, filter) else {
        let error = Error::expired(format!("too old resource version: {revision} ({})", objects.floor()));
        return Ok(respond(wire::watch_frame("ERROR", &presenter.encoding().encode(&*error.0)).into()));
    };
    drop(objects);

    // Changes that reached the shelf just now count as part of the state.
    let revision = missed.last().map_or(revision, |last| last.entry.revision);
    backlog.extend(missed);
    let (now, wants_bookmarks) = (Instant::now(), query.flag("allowWatchBookmarks"));
    let stream = Stream {
        server: server.clone(),
        source: source.clone(),
        late,
        presenter,
        over: [request.call.ended.clone(), source.lens.as_ref().map(|lens| lens.retired()).unwrap_or_default()],
        backlog,
        marks_backlog: wants_bookmarks && asks_for_state == Some(true),
        events,
        revision,
        wants_bookmarks,
        audience: shelf.audience.clone(),
        gathers_until: now,
        next_bookmark: now + BOOKMARK_EVERY,
        deadline: now + Duration::from_secs(seconds.into()),
        has_ended: false,
    };
    let chunks =
        stream::unfold(stream, |mut stream| async { Some((Ok::<_, Infallible>(stream.next().await?), stream)) });
    Ok(respond(Body::from_stream(chunks)))
}

fn initial_events(query: &Query) -> Result<Option<bool>> {
    let choice = query.choice("sendInitialEvents");
    options::check("ListOptions", |at| {
        at.field("resourceVersionMatch").one_of(query.text("resourceVersionMatch"), &["", "NotOlderThan"]);
        let why = match (choice, query.text("resourceVersionMatch")) {
            (None, "") | (Some(_), "NotOlderThan") => return,
            (None, _) => "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
            (Some(_), _) => "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
        };
        at.field("resourceVersionMatch").forbidden(why);
    })?;
    Ok(choice)
}

impl Stream {
    /// As many frames as are ready, in one piece.
    async fn next(&mut self) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        // A busy watch would never wait, and so never see that it is over.
        self.has_ended |= self.over[0].is_cancelled();
        while chunk.is_empty() && !self.has_ended {
            let mut batch: Vec<_> = self.backlog.drain(..BATCH.min(self.backlog.len())).collect();
            let reached = if batch.is_empty() && !self.marks_backlog { self.wait(&mut batch).await } else { None };
            if let Err(error) = self.send(batch, &mut chunk).await {
                self.has_ended = true;
                wire::put_watch_frame(&mut chunk, "ERROR", &self.presenter.encoding().encode(&*error.0));
            } else if self.backlog.is_empty() && std::mem::take(&mut self.marks_backlog) {
                self.bookmark(&[("k8s.io/initial-events-end", "true")], &mut chunk);
            } else if let Some(reached) = reached.filter(|_| self.wants_bookmarks) {
                self.revision = self.revision.max(reached);
                self.bookmark(&[], &mut chunk);
            }
        }
        let watches = u32::try_from(Arc::strong_count(&self.audience)).unwrap_or(u32::MAX);
        self.gathers_until = Instant::now() + MAX_GATHER.min(GATHER + GATHER_PER_WATCH * watches);
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }

    /// Waits for events, for the time of a bookmark, or for the end. After the last two, it returns a revision up to
    /// which nothing is left to send.
    async fn wait(&mut self, batch: &mut Vec<Event>) -> Option<i64> {
        if self.events.len() < BATCH && Instant::now() < self.gathers_until {
            sleep_until(self.gathers_until).await;
        }
        let [stopped, retired] = &self.over;
        let (is_late, ends) = (Instant::now() >= self.deadline, self.deadline <= self.next_bookmark);
        tokio::select! {
            biased;
            count = self.events.recv_many(batch, BATCH), if !is_late => {
                self.has_ended = count == 0;
                return None;
            }
            () = sleep_until(self.next_bookmark.min(self.deadline)) => {
                (self.has_ended, self.next_bookmark) = (ends, Instant::now() + BOOKMARK_EVERY);
            }
            () = stopped.cancelled() => self.has_ended = true,
            () = retired.cancelled() => self.has_ended = true,
            () = self.server.store.members.lost() => self.has_ended = true,
        }
        // Read first: if the channel is then empty, nothing up to this revision is unsent.
        let reached = self.server.cache.revision();
        (self.events.is_empty() && !self.events.is_closed()).then_some(reached)
    }

    async fn send(&mut self, batch: Vec<Event>, chunk: &mut Vec<u8>) -> Result<()> {
        let (server, is_narrowed) = (&self.server, !self.late.is_empty());
        let shown = self.source.show(server, batch.iter().map(|event| event.entry.clone()).collect()).await?;
        for (Event { mut change, old, .. }, entry) in batch.into_iter().zip(shown) {
            self.revision = self.revision.max(entry.revision);
            let did_match = match old.filter(|_| is_narrowed) {
                Some(old) => Some(self.late.matches(&*self.source.show_one(server, old).await?)),
                None => None,
            };
            match (did_match, self.late.matches(&entry)) {
                (Some(true), false) => change = "DELETED",
                (Some(false), true) => change = "ADDED",
                (_, true) => {}
                (_, false) => continue,
            }
            wire::put_watch_frame(chunk, change, &self.presenter.body(&entry));
            self.presenter.omit_columns();
        }
        Ok(())
    }

    fn bookmark(&self, annotations: &[(&str, &str)], chunk: &mut Vec<u8>) {
        let annotations = annotations.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        let metadata = ObjectMeta { resource_version: self.revision.to_string(), annotations, ..ObjectMeta::default() };
        wire::put_watch_frame(chunk, "BOOKMARK", &self.presenter.hollow(metadata));
    }
}
