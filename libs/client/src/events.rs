//! Events, written in the background. They are advice: under pressure they are dropped, and never slow the caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::StreamExt;
use keelson_api::Time;
use keelson_api::core::{Event, EventSource, ObjectReference};
use keelson_api::meta::ObjectMeta;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::{Api, Backoff, Client, Key, Patch, Result, ResultExt};

/// Beyond this many unwritten Events, new ones are dropped.
const MAX_PENDING: usize = 1024;
const MAX_CONCURRENT_WRITES: usize = 4;
/// At this many remembered topics, the older half is forgotten.
const MAX_TOPICS: usize = 2048;
const MAX_MESSAGE_BYTES: usize = 1024;
/// One object gets this many Events of one reason at once, and then one for each `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(60);
const MAX_ATTEMPTS: u32 = 5;
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(5) };
/// Leaves room for the suffix within the 253 characters of a name.
const MAX_NAME_PREFIX: usize = 230;

/// Cheap to clone. A repeated Event raises the count of the first.
#[derive(Clone)]
pub struct Recorder {
    source: EventSource,
    history: Arc<Mutex<History>>,
    pending: mpsc::Sender<Event>,
}

impl Recorder {
    /// `host` is the node's name, or empty for a component of the control plane.
    pub fn new(client: &Client, component: &str, host: &str) -> Self {
        let (pending, mut unwritten) = mpsc::channel(MAX_PENDING);
        let api = client.api::<Event>();
        let events = futures::stream::poll_fn(move |context| unwritten.poll_recv(context));
        tokio::spawn(events.for_each_concurrent(MAX_CONCURRENT_WRITES, move |event| deliver(api.clone(), event)));
        let source = EventSource { component: component.to_owned(), host: host.to_owned() };
        Self { source, history: Arc::default(), pending }
    }

    pub fn normal(&self, about: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record("Normal", about, reason, message.into());
    }

    pub fn warning(&self, about: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record("Warning", about, reason, message.into());
    }

    fn record(&self, severity: &str, about: ObjectReference, reason: &str, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let now = Some(Time::now());
        let mut event = Event {
            metadata: ObjectMeta::named(
                if about.namespace.is_empty() { "default" } else { &about.namespace },
                &name(&about),
            ),
            involved_object: about,
            reason: reason.to_owned(),
            message,
            r#type: severity.to_owned(),
            count: 1,
            first_timestamp: now,
            last_timestamp: now,
            reporting_component: self.source.component.clone(),
            reporting_instance: self.source.host.clone(),
            source: self.source.clone(),
            ..Event::default()
        };
        if self.history.lock().admit(&mut event, Instant::now()) && self.pending.try_send(event).is_err() {
            tracing::debug!(reason, "dropped an Event: too many are waiting");
        }
    }
}

/// Unique, and valid even where the object's own name, such as `system:node`, would not be.
fn name(about: &ObjectReference) -> String {
    let valid = about.name.len() <= MAX_NAME_PREFIX && keelson_api::names::dns_subdomain(&about.name).is_ok();
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{}.{nanos:x}", if valid { &about.name } else { "event" })
}

async fn deliver(api: Api<Event>, event: Event) {
    for attempt in 1..=MAX_ATTEMPTS {
        match write(&api, &event).await {
            Ok(()) => return,
            Err(error) if error.is_already_exists() || error.is_not_found() || error.is_namespace_terminating() => {
                return;
            }
            Err(error) if attempt == MAX_ATTEMPTS || error.code().is_some_and(|code| code < 500) => {
                return tracing::warn!(reason = event.reason, %error, "cannot write an Event");
            }
            Err(_) => sleep(RETRY.spread_after(attempt)).await,
        }
    }
}

async fn write(api: &Api<Event>, event: &Event) -> Result<()> {
    if event.count > 1 {
        let patch = json!({"count": event.count, "lastTimestamp": event.last_timestamp.map(|time| time.to_string())});
        if api.patch(&Key::of(event), &Patch::Merge(patch)).await.optional()?.is_some() {
            return Ok(());
        }
    }
    api.create(event).await.map(drop)
}

/// What was said lately, for each part of an object and reason.
#[derive(Default)]
struct History {
    topics: HashMap<String, Topic>,
    older: HashMap<String, Topic>,
}

struct Topic {
    /// Each Event moves this on by `REFILL`. While it lies a whole burst ahead, Events are dropped.
    rested_at: Instant,
    message: String,
    name: String,
    first: Option<Time>,
    count: i32,
}

impl History {
    /// Says whether to write the Event, and makes a repetition continue the earlier one.
    fn admit(&mut self, event: &mut Event, now: Instant) -> bool {
        let ObjectReference { uid, kind, namespace, name, field_path, .. } = &event.involved_object;
        let key = format!("{uid}/{kind}/{namespace}/{name}/{field_path}/{}/{}", event.r#type, event.reason);
        if self.topics.len() >= MAX_TOPICS / 2 {
            self.older = std::mem::take(&mut self.topics);
        }
        let fresh = |rested_at| Topic {
            rested_at,
            message: event.message.clone(),
            name: event.metadata.name.clone(),
            first: event.first_timestamp,
            count: 0,
        };
        let topic =
            self.topics.entry(key).or_insert_with_key(|key| self.older.remove(key).unwrap_or_else(|| fresh(now)));
        if topic.message != event.message {
            *topic = fresh(topic.rested_at);
        }
        topic.count = topic.count.saturating_add(1);
        if topic.rested_at.saturating_duration_since(now) > REFILL * (BURST - 1) {
            return false;
        }
        topic.rested_at = topic.rested_at.max(now) + REFILL;
        (event.metadata.name, event.first_timestamp, event.count) = (topic.name.clone(), topic.first, topic.count);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn say(history: &mut History, name: &str, message: &str, now: Instant) -> Option<(String, i32)> {
        let mut event = Event { metadata: ObjectMeta::named("", name), message: message.into(), ..Event::default() };
        history.admit(&mut event, now).then_some((event.metadata.name, event.count))
    }

    #[test]
    fn a_repetition_continues_the_first_event() {
        let (mut history, now) = (History::default(), Instant::now());
        assert_eq!(say(&mut history, "a", "full", now), Some(("a".into(), 1)));
        assert_eq!(say(&mut history, "b", "full", now), Some(("a".into(), 2)));
        assert_eq!(say(&mut history, "c", "tainted", now), Some(("c".into(), 1)));
    }

    #[test]
    fn a_flood_is_cut_off_but_counted() {
        let (mut history, now) = (History::default(), Instant::now());
        assert_eq!((0..100).filter_map(|_| say(&mut history, "a", "full", now)).count(), BURST as usize);
        assert_eq!(say(&mut history, "b", "full", now + REFILL), Some(("a".into(), 101)));
    }

    #[test]
    fn any_object_gives_a_valid_name() {
        for object in ["web", "system:node", &"a".repeat(253)] {
            let name = name(&ObjectReference { name: object.into(), ..ObjectReference::default() });
            assert_eq!(keelson_api::names::dns_subdomain(&name), Ok(()));
        }
    }
}
