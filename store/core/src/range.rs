//! Reads. The index picks the keys; their values are fetched afterwards, and only for those that are returned.

use std::io;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::range_request::{SortOrder, SortTarget};
use keelson_proto_etcd::etcdserverpb::{RangeRequest, RangeResponse};
use keelson_proto_etcd::mvccpb::KeyValue;
use prost::Message;

use crate::disk::Position;
use crate::index::Version;
use crate::span::Span;
use crate::{Disk, Error, Refusal, Store, header};

/// The answer to a read, but for its values.
pub struct Selection {
    response: RangeResponse,
    /// Where the values lie; empty if they are not wanted.
    positions: Vec<Position>,
}

impl Selection {
    /// Needs no access to the store, so a long list delays no write. Fails with [`io::ErrorKind::NotFound`] if a
    /// compaction has removed a value since.
    pub fn fetch(self, disk: &impl Disk) -> io::Result<RangeResponse> {
        self.fill(|position| Ok(KeyValue::decode(disk.get(&position.key())?.ok_or_else(|| position.missing())?)?))
    }

    fn fill(mut self, load: impl Fn(Position) -> io::Result<KeyValue>) -> io::Result<RangeResponse> {
        for (kv, position) in self.response.kvs.iter_mut().zip(self.positions) {
            *kv = load(position)?;
        }
        Ok(self.response)
    }
}

impl<D: Disk> Store<D> {
    pub fn range(&self, request: &RangeRequest) -> Result<RangeResponse, Error> {
        Ok(self.select(request)?.fill(|position| self.load(position))?)
    }

    pub fn select(&self, request: &RangeRequest) -> Result<Selection, Error> {
        let revision = self.readable(request.revision)?;
        let span = Span::new(&request.key, &request.range_end);
        let count = self.index.count(&span, revision) as i64;
        let mut found = if request.count_only { Vec::new() } else { self.in_order(request, &span, revision)? };
        let more = found.len() > limit(request);
        found.truncate(limit(request));

        let positions = found.iter().filter(|_| !request.keys_only).map(|(_, version)| version.position()).collect();
        let kvs = found.into_iter().map(|(key, version)| without_value(key, version)).collect();
        Ok(Selection { response: RangeResponse { header: header(self.revision()), kvs, more, count }, positions })
    }

    /// The revision that a read asks for, if it can be served.
    pub fn readable(&self, revision: i64) -> Result<i64, Refusal> {
        match revision {
            ..=0 => Ok(self.revision()),
            _ if revision > self.revision() => Err(Refusal::FutureRevision),
            _ if revision < self.compacted() => Err(Refusal::Compacted),
            _ => Ok(revision),
        }
    }

    /// The matching keys as the request sorts them: at least one more than its limit, if there are so many.
    fn in_order(&self, request: &RangeRequest, span: &Span, revision: i64) -> io::Result<Vec<(&[u8], Version)>> {
        let matching = self.index.range(span, revision).filter(|(_, version)| {
            within(version.modified, request.min_mod_revision, request.max_mod_revision)
                && within(version.created, request.min_create_revision, request.max_create_revision)
        });
        let enough = limit(request).saturating_add(1);
        let descend = request.sort_order() == SortOrder::Descend;
        match request.sort_target() {
            SortTarget::Key if descend => Ok(matching.rev().take(enough).collect()),
            SortTarget::Key => Ok(matching.take(enough).collect()),
            SortTarget::Version => sorted(matching, descend, |version| Ok(version.number)),
            SortTarget::Create => sorted(matching, descend, |version| Ok(version.created)),
            SortTarget::Mod => sorted(matching, descend, |version| Ok(version.modified)),
            SortTarget::Value => sorted(matching, descend, |version| Ok(self.load(version.position())?.value)),
        }
    }
}

fn limit(request: &RangeRequest) -> usize {
    usize::try_from(request.limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX)
}

fn within(revision: i64, min: i64, max: i64) -> bool {
    revision >= min && (max == 0 || revision <= max)
}

/// Keys of equal rank keep their order.
fn sorted<'a, R: Ord>(
    keys: impl Iterator<Item = (&'a [u8], Version)>,
    descend: bool,
    rank: impl Fn(&Version) -> io::Result<R>,
) -> io::Result<Vec<(&'a [u8], Version)>> {
    let mut ranked = keys.map(|key| Ok((rank(&key.1)?, key))).collect::<io::Result<Vec<_>>>()?;
    ranked.sort_by(|(a, _), (b, _)| if descend { b.cmp(a) } else { a.cmp(b) });
    Ok(ranked.into_iter().map(|(_, key)| key).collect())
}

fn without_value(key: &[u8], version: Version) -> KeyValue {
    KeyValue {
        key: Bytes::copy_from_slice(key),
        create_revision: version.created,
        mod_revision: version.modified,
        version: version.number,
        value: Bytes::new(),
        lease: version.lease,
    }
}
