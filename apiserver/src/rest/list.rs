//! List: from the cache, or from the store when the revision asked for is older than the cache remembers.

use std::sync::Arc;

use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use keelson_api::meta::ListMeta;
use keelson_proto_etcd::etcdserverpb::RangeRequest;
use serde::{Deserialize, Serialize};

use super::{Presenter, Request, Source, options};
use crate::cache::{Entry, Filter, Shelf, Span};
use crate::http::Query;
use crate::server::Server;
use crate::status::{Error, Result};
use crate::storage::{ROOT, bytes};

const STORE_PAGE: i64 = 1000;

/// Where the next page begins. The form is upstream's, so a list may go on at either kind of server.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Cursor {
    v: String,
    rv: i64,
    /// A key, without the folder that the request names.
    start: String,
}

impl Cursor {
    const VERSION: &str = "meta.k8s.io/v1";

    fn write(rv: i64, start: &str) -> String {
        let cursor = Self { v: Self::VERSION.to_owned(), rv, start: start.to_owned() };
        BASE64.encode(serde_json::to_vec(&cursor).unwrap_or_default())
    }

    fn read(token: &str) -> Result<Self> {
        let cursor = BASE64.decode(token).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        let cursor = cursor.filter(|cursor| cursor.v == Self::VERSION && cursor.rv != 0);
        cursor.ok_or_else(|| Error::bad_request("invalid continue token"))
    }
}

#[derive(Debug, PartialEq)]
enum Moment {
    Now,
    NotBefore(i64),
    Exactly(i64),
}

#[derive(Debug, PartialEq)]
struct Paging {
    moment: Moment,
    start: String,
    limit: usize,
}

impl Paging {
    fn read(query: &Query) -> Result<Self> {
        let (version, rule, token) =
            (options::version(query)?, query.text("resourceVersionMatch"), query.text("continue"));
        options::check("ListOptions", |at| {
            if query.get("sendInitialEvents").is_some() {
                at.field("sendInitialEvents").forbidden("sendInitialEvents is forbidden for list");
            }
            let at = at.field("resourceVersionMatch");
            match (rule, version) {
                ("", _) => {}
                (_, None) => at.forbidden("resourceVersionMatch is forbidden unless resourceVersion is provided"),
                _ if !token.is_empty() => at.forbidden("resourceVersionMatch is forbidden when continue is provided"),
                ("Exact", Some(0)) => {
                    at.forbidden(r#"resourceVersionMatch "exact" is forbidden for resourceVersion "0""#)
                }
                _ => at.one_of(rule, &["Exact", "NotOlderThan"]),
            }
        })?;
        let limit =
            query.number::<i64>("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
        if !token.is_empty() {
            if version.is_some_and(|version| version > 0) {
                return Err(Error::bad_request("specifying resource version is not allowed when using continue"));
            }
            let Cursor { rv, start, .. } = Cursor::read(token)?;
            let moment = if rv < 0 { Moment::Now } else { Moment::Exactly(rv) };
            return Ok(Self { moment, start, limit: limit.unwrap_or(usize::MAX) });
        }
        let (moment, limit) = match version {
            None => (Moment::Now, limit),
            // A client that takes any version is filling a cache, and is best served in one piece.
            Some(0) => (Moment::NotBefore(0), None),
            Some(version) if rule == "Exact" || (rule.is_empty() && limit.is_some()) => {
                (Moment::Exactly(version), limit)
            }
            Some(version) => (Moment::NotBefore(version), limit),
        };
        Ok(Self { moment, start: String::new(), limit: limit.unwrap_or(usize::MAX) })
    }
}

/// The matches up to the limit, and how many objects come after them.
#[derive(Default)]
struct Page {
    entries: Vec<Arc<Entry>>,
    remaining: i64,
}

pub async fn list(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    select(request).await.map(|(metadata, entries)| presenter.list(metadata, &entries))
}

pub async fn select(request: Request<'_>) -> Result<(ListMeta, Vec<Arc<Entry>>)> {
    let (server, source @ Source { shelf, .. }) = (&request.call.server, &request.objects.source);
    let ((filter, late), Paging { moment, start, limit: wanted }) =
        (request.filters()?, Paging::read(&request.call.query)?);
    let limit = if late.is_empty() { wanted } else { usize::MAX };
    match moment {
        Moment::Now => server.cache.catch_up(&server.store).await?,
        Moment::NotBefore(revision) | Moment::Exactly(revision) => server.cache.reach(revision).await?,
    }
    if let Moment::Exactly(revision) = moment {
        check_kept(server, revision).await.map_err(|error| explain(error, &start))?;
    }
    let folder = shelf.span(request.namespace);
    let span = Span { start: format!("{}{start}", folder.start), end: folder.end };
    let (revision, cached) = {
        let objects = shelf.objects.read();
        let revision =
            if let Moment::Exactly(revision) = moment { revision } else { server.cache.revision_of(&objects) };
        let page = objects.at(revision, &span, filter.node(&*shelf.kind)).map(|mut all| {
            let entries = all.by_ref().filter(|entry| filter.matches(entry)).take(limit).cloned().collect();
            Page { entries, remaining: all.count() as i64 }
        });
        (revision, page)
    };
    let mut page = match cached {
        Some(page) => page,
        None => {
            from_store(server, shelf, &span, revision, &filter, limit).await.map_err(|error| explain(error, &start))?
        }
    };

    page.entries = source.show(server, page.entries).await?;
    page.entries.retain(|entry| late.matches(entry));
    page.remaining += page.entries.drain(wanted.min(page.entries.len())..).len() as i64;

    let mut metadata = ListMeta { resource_version: revision.to_string(), ..ListMeta::default() };
    if let Some(last) = page.entries.last().filter(|_| page.remaining > 0) {
        let key = shelf.key(&last.namespace, &last.name);
        metadata.r#continue = Cursor::write(revision, &format!("{}\0", &key[folder.start.len()..]));
        metadata.remaining_item_count = (filter.is_empty() && late.is_empty()).then_some(page.remaining);
    }
    Ok((metadata, page.entries))
}

/// A revision ends when the store compacts it, also for a kind so quiet that the cache could still serve it.
async fn check_kept(server: &Server, revision: i64) -> Result<()> {
    let probe = RangeRequest { key: bytes(ROOT), revision, count_only: true, serializable: true, ..Default::default() };
    server.store.range(probe).await.err().filter(|error| error.code() == 410).map_or(Ok(()), Err)
}

async fn from_store(
    server: &Server,
    shelf: &Shelf,
    span: &Span,
    revision: i64,
    filter: &Filter,
    limit: usize,
) -> Result<Page> {
    let (key, range_end) = (bytes(&span.start), bytes(&span.end));
    let mut request = RangeRequest { key, range_end, revision, limit: STORE_PAGE, ..Default::default() };
    let mut page = Page::default();
    loop {
        let range = server.store.range(request.clone()).await?;
        page.remaining = range.count;
        for stored in &range.kvs {
            page.remaining -= 1;
            page.entries.extend(server.entry_of(shelf, stored).ok().filter(|entry| filter.matches(entry)));
            if page.entries.len() == limit {
                return Ok(page);
            }
        }
        let Some(last) = range.kvs.last().filter(|_| range.more) else { return Ok(page) };
        request.key = [&last.key[..], b"\0"].concat().into();
    }
}

/// A list whose revision was compacted midway may go on at the present one.
fn explain(error: Error, start: &str) -> Error {
    if error.code() != 410 || start.is_empty() {
        return error;
    }
    let mut error = Error::expired(
        "the continue token is too old for a consistent list: start again, or use the token in this answer to get the rest as it is now",
    );
    error.0.metadata.r#continue = Cursor::write(-1, start);
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_choose_a_moment() {
        let all = usize::MAX;
        for (query, expected) in [
            ("limit=2".to_owned(), Ok((Moment::Now, 2))),
            ("resourceVersion=0&limit=2".to_owned(), Ok((Moment::NotBefore(0), all))),
            ("resourceVersion=7".to_owned(), Ok((Moment::NotBefore(7), all))),
            ("resourceVersion=7&limit=2".to_owned(), Ok((Moment::Exactly(7), 2))),
            ("resourceVersion=7&limit=2&resourceVersionMatch=NotOlderThan".to_owned(), Ok((Moment::NotBefore(7), 2))),
            ("resourceVersion=7&resourceVersionMatch=Exact".to_owned(), Ok((Moment::Exactly(7), all))),
            (format!("continue={}", Cursor::write(9, "a")), Ok((Moment::Exactly(9), all))),
            (format!("continue={}", Cursor::write(-1, "a")), Ok((Moment::Now, all))),
            (format!("continue={}&resourceVersion=7", Cursor::write(9, "a")), Err(400)),
            ("continue=x".to_owned(), Err(400)),
            ("resourceVersion=-1".to_owned(), Err(400)),
            ("resourceVersionMatch=Exact".to_owned(), Err(422)),
        ] {
            let paging = Paging::read(&Query::of(&format!("/?{query}").parse().unwrap()));
            assert_eq!(
                paging.map(|paging| (paging.moment, paging.limit)).map_err(|error| error.code()),
                expected,
                "{query}"
            );
        }
    }
}
