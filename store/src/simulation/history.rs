//! What the clients saw, and whether one store that does one thing at a time could have shown it.
//!
//! Every answer names a revision, so the order of the calls need not be searched for, only checked.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use keelson_proto_etcd::mvccpb::event::EventType;
use keelson_proto_etcd::mvccpb::{Event, KeyValue};

/// A call reads a key and, in the same transaction, may write it.
#[derive(Clone, Debug)]
pub struct Call {
    pub key: Bytes,
    /// No two calls have the same.
    pub value: Option<Bytes>,
    /// It writes only if the key was last changed at this revision.
    pub guard: Option<i64>,
    /// The newest revision that anyone had been told of when the call began.
    pub floor: i64,
}

#[derive(Debug)]
pub enum Answer {
    Done {
        revision: i64,
        wrote: bool,
        found: Option<KeyValue>,
    },
    /// `etcdserver: no leader`.
    Refused,
    Unknown,
}

#[derive(Default)]
pub struct History {
    calls: Vec<(Call, Answer)>,
    /// Those of revision 2, 3 and so on, as the first watch to get there saw them.
    events: Vec<Event>,
    newest_answer: i64,
}

fn kv(event: &Event) -> &KeyValue {
    event.kv.as_ref().unwrap()
}

impl History {
    /// The newest revision that a watch has seen.
    pub fn watched(&self) -> i64 {
        self.events.len() as i64 + 1
    }

    pub fn floor(&self) -> i64 {
        self.newest_answer.max(self.watched())
    }

    pub fn note_answer(&mut self, call: Call, answer: Answer) {
        if let Answer::Done { revision, .. } = answer {
            assert!(revision >= call.floor, "an answer from the past: {call:?} {answer:?}");
            self.newest_answer = self.newest_answer.max(revision);
        }
        self.calls.push((call, answer));
    }

    /// Each revision has one event, so a watch of all keys must get exactly the one that is `due`.
    pub fn note_event(&mut self, due: i64, event: Event) {
        assert_eq!(kv(&event).mod_revision, due, "a watch skipped or repeated an event");
        match self.events.get(due as usize - 2) {
            Some(first) => assert_eq!(event, *first, "two watches differ"),
            None => self.events.push(event),
        }
    }

    fn key_at(&self, key: &Bytes, revision: i64) -> Option<&KeyValue> {
        self.events[..revision as usize - 1].iter().map(kv).rfind(|kv| kv.key == key)
    }

    /// Call this once all calls have ended, and a watch has seen the last write. Returns a summary.
    pub fn check(&self) -> String {
        let mut written = BTreeMap::new();
        for event in &self.events {
            let KeyValue { key, value, mod_revision, .. } = kv(event);
            assert_eq!(event.r#type(), EventType::Put);
            assert_eq!(event.prev_kv.as_ref(), self.key_at(key, mod_revision - 1), "a wrong previous value");
            assert_eq!(written.insert(value, *mod_revision), None, "{value:?} was written twice");
        }
        for (call, answer) in &self.calls {
            self.check_call(call, answer, call.value.as_ref().and_then(|value| written.remove(value)));
        }
        assert!(written.is_empty(), "nobody wrote {written:?}");

        let mut digest = DefaultHasher::new();
        format!("{:?}", self.calls).hash(&mut digest);
        let unknown = self.calls.iter().filter(|(_, answer)| matches!(answer, Answer::Unknown)).count();
        let (calls, writes) = (self.calls.len(), self.events.len());
        format!("{calls} calls, {writes} writes, {unknown} of unknown outcome, digest {:x}", digest.finish())
    }

    fn check_call(&self, call: &Call, answer: &Answer, written_at: Option<i64>) {
        let would_write = |revision| {
            let changed = self.key_at(&call.key, revision).map_or(0, |kv| kv.mod_revision);
            call.value.is_some() && call.guard.is_none_or(|guard| guard == changed)
        };
        if let Some(revision) = written_at {
            assert!(revision > call.floor, "a write into the past: {call:?}");
            assert!(would_write(revision - 1), "a write in spite of its guard: {call:?}");
        }
        match *answer {
            Answer::Done { revision, wrote, ref found } => {
                assert_eq!(written_at, wrote.then_some(revision), "a write is not where its answer says: {call:?}");
                let before = revision - i64::from(wrote);
                assert_eq!(wrote, would_write(before), "{call:?}");
                assert_eq!(found.as_ref(), self.key_at(&call.key, before), "a wrong read: {call:?}");
            }
            Answer::Refused => assert_eq!(written_at, None, "a refused write took effect: {call:?}"),
            Answer::Unknown => {}
        }
    }
}
