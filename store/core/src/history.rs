//! The changes of each revision, as watches read them: from memory while they are recent, else from the disk.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;

use keelson_proto_etcd::mvccpb::event::EventType;
use keelson_proto_etcd::mvccpb::{Event, KeyValue};
use prost::Message;

use crate::disk::Position;
use crate::{Disk, Error, Refusal, Store};

/// Beyond this, the oldest changes leave memory.
const RECENT_BYTES: usize = 4 << 20;
/// A page ends with the revision that takes it past this.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Change {
    pub kv: KeyValue,
    pub previous: Option<KeyValue>,
}

impl Change {
    fn bytes(&self) -> usize {
        let bytes = |kv: &KeyValue| kv.key.len() + kv.value.len();
        size_of::<Self>() + bytes(&self.kv) + self.previous.as_ref().map_or(0, bytes)
    }

    pub fn is_delete(&self) -> bool {
        self.kv.version == 0
    }

    pub fn event(&self, with_previous: bool) -> Event {
        let kind = if self.is_delete() { EventType::Delete } else { EventType::Put };
        let prev_kv = self.previous.as_ref().filter(|_| with_previous).cloned();
        Event { r#type: kind.into(), kv: Some(self.kv.clone()), prev_kv }
    }
}

pub(crate) struct Recent {
    changes: VecDeque<Change>,
    bytes: usize,
    /// Every change of this revision and of all later ones is here.
    complete_from: i64,
}

impl Recent {
    pub fn after(revision: i64) -> Self {
        Self { changes: VecDeque::new(), bytes: 0, complete_from: revision + 1 }
    }

    pub fn push(&mut self, change: Change) {
        self.bytes += change.bytes();
        self.changes.push_back(change);
        while self.bytes > RECENT_BYTES
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.complete_from = oldest.kv.mod_revision + 1;
        }
    }
}

/// All changes of some consecutive revisions.
pub(crate) struct Page<'a> {
    pub changes: Vec<Cow<'a, Change>>,
    /// The last revision that the page covers.
    pub through: i64,
    bytes: usize,
}

impl<'a> Page<'a> {
    /// Ends the page, if it is full and `revision` is a new one.
    fn ends_before(&mut self, revision: i64) -> bool {
        let ends = self.bytes > PAGE_BYTES && self.changes.last().is_some_and(|last| last.kv.mod_revision < revision);
        if ends {
            self.through = revision - 1;
        }
        ends
    }

    fn push(&mut self, change: Cow<'a, Change>) {
        self.bytes += change.bytes();
        self.changes.push(change);
    }
}

impl<D: Disk> Store<D> {
    /// What memory still holds is served even if it is compacted, so that a watch which keeps up is never cancelled.
    pub(crate) fn changes_from(&self, revision: i64) -> Result<Page<'_>, Error> {
        let mut page = Page { changes: Vec::new(), through: self.revision(), bytes: 0 };
        if revision >= self.recent.complete_from {
            let first = self.recent.changes.partition_point(|change| change.kv.mod_revision < revision);
            for change in self.recent.changes.range(first..) {
                if page.ends_before(change.kv.mod_revision) {
                    break;
                }
                page.push(Cow::Borrowed(change));
            }
        } else if revision < self.compacted() {
            return Err(Refusal::Compacted.into());
        } else {
            self.disk().scan(&Position { revision, ordinal: 0 }.key(), |key, value| {
                if Position::from_key(key).is_none_or(|position| page.ends_before(position.revision)) {
                    return Ok(ControlFlow::Break(()));
                }
                page.push(Cow::Owned(self.with_previous(KeyValue::decode(value)?)?));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(page)
    }

    fn with_previous(&self, kv: KeyValue) -> io::Result<Change> {
        let previous = self.index.get(&kv.key, kv.mod_revision - 1);
        Ok(Change { previous: previous.map(|version| self.load(version.position())).transpose()?, kv })
    }
}
