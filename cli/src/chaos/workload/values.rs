//! ConfigMaps: a few that callers read and swap in rivalry, and many that are each written once.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use keelson_api::core::ConfigMap;
use keelson_api::meta::ObjectMeta;
use keelson_client::{Api, Client, Key, ResultExt, WatchEvent};
use keelson_process::CancellationToken;
use tokio::time::sleep;

use super::{News, REQUEST_LIMIT, Workload, version};
use crate::chaos::history::{Call, Outcome, Stream, Value};

const REGISTERS: [&str; 3] = ["register-a", "register-b", "register-c"];
const CALLERS_PER_SERVER: usize = 3;
const PAUSE_MILLISECONDS: std::ops::Range<u64> = 0..200;

struct Caller<'a> {
    workload: &'a Workload<'a>,
    server: &'a str,
    api: Api<ConfigMap>,
}

fn value_of(object: &ConfigMap) -> Value {
    let field = |name| object.data.get(name).cloned().unwrap_or_default();
    Value { count: field("count").parse().unwrap_or(0), by: field("by") }
}

impl Workload<'_> {
    fn callers(&self) -> impl Iterator<Item = Caller<'_>> + Clone {
        let api = |client: &Client| client.api().with_timeout(REQUEST_LIMIT);
        self.pinned.iter().map(move |(server, client)| Caller { workload: self, server, api: api(client) })
    }

    pub(super) async fn create_registers(&self) -> Result<()> {
        for (key, caller) in REGISTERS.into_iter().zip(self.callers().cycle()) {
            let outcome = caller.create(key, "the start".into()).await;
            ensure!(matches!(outcome, Outcome::Written(_)), "{} takes no writes: {outcome:?}", caller.server);
        }
        Ok(())
    }

    pub(super) async fn run_callers(&self, stop: &CancellationToken) {
        let callers = self.callers().cycle().take(CALLERS_PER_SERVER * self.pinned.len());
        join_all(callers.enumerate().map(|(number, caller)| caller.run(number + 1, stop))).await;
    }

    pub(super) async fn watch_values(&self, server: &str, client: &Client) {
        let mut own = 0;
        let note = |news: News<ConfigMap>| {
            let streams = &mut self.journal.open().streams;
            match news {
                News::Listed(after, _) => {
                    own = streams.len();
                    streams.push(Stream { server: server.into(), after, through: after, events: Vec::new() });
                }
                News::Event(WatchEvent::Bookmark(reached)) => streams[own].through = version(&reached),
                News::Event(WatchEvent::Applied(object) | WatchEvent::Deleted(object)) => {
                    let reached = version(&object.metadata.resource_version);
                    streams[own].events.push((reached, object.metadata.name));
                    streams[own].through = reached;
                }
            }
        };
        self.follow(client, note).await;
    }

    pub(super) fn lagging_watches(&self) -> Vec<String> {
        let history = self.journal.open();
        let newest = history.calls.iter().filter_map(Call::version).max().unwrap_or(0);
        let lag = |(server, _): &(String, _)| {
            let reached =
                history.streams.iter().rfind(|stream| stream.server == *server).map_or(0, |last| last.through);
            (reached < newest).then(|| format!("the watch on {server} is at version {reached}, not yet at {newest}"))
        };
        self.pinned.iter().filter_map(lag).collect()
    }

    /// Reads each register through each server once more, so that every write which landed has a witness.
    pub async fn last_values(&self) -> Option<BTreeMap<String, Value>> {
        for caller in self.callers() {
            join_all(REGISTERS.map(|key| caller.read(key))).await;
        }
        let all = self.any.api::<ConfigMap>().list(&self.own()).await.ok()?.items;
        Some(all.iter().map(|object| (object.metadata.name.clone(), value_of(object))).collect())
    }
}

impl Caller<'_> {
    async fn run(self, caller: usize, stop: &CancellationToken) {
        let mut seen: BTreeMap<&str, ConfigMap> = BTreeMap::new();
        for number in (0..).take_while(|_| !stop.is_cancelled()) {
            let (key, by) =
                (REGISTERS[rand::random_range(0..REGISTERS.len())], format!("caller {caller}, call {number}"));
            match (rand::random_range(0..12), seen.remove(key)) {
                (0, _) => drop(self.create(&format!("item-{caller}-{number}"), by).await),
                // What it saw a while ago is often stale, and what it has just read seldom is.
                (1..4, Some(stale)) => drop(self.write(stale, by).await),
                (4..8, _) => {
                    if let Some(fresh) = self.read(key).await {
                        self.write(fresh, by).await;
                    }
                }
                _ => seen.extend(self.read(key).await.map(|object| (key, object))),
            }
            sleep(Duration::from_millis(rand::random_range(PAUSE_MILLISECONDS))).await;
        }
    }

    async fn read(&self, key: &str) -> Option<ConfigMap> {
        let start = self.workload.journal.now();
        let answer = self.api.get(&Key::new(&self.workload.namespace, key)).await.optional();
        let outcome = match &answer {
            Ok(found) => Outcome::Read(found.as_ref().map(value_of).unwrap_or_default()),
            Err(error) => Outcome::Failed(error.to_string()),
        };
        self.note(start, key, None, outcome);
        answer.ok()?
    }

    async fn create(&self, key: &str, by: String) -> Outcome {
        self.write(ConfigMap { metadata: ObjectMeta::named(&self.workload.namespace, key), ..ConfigMap::default() }, by)
            .await
    }

    /// The object's resource version is the condition.
    async fn write(&self, mut object: ConfigMap, by: String) -> Outcome {
        let value = Value { count: value_of(&object).count + 1, by };
        object.data = [("count".into(), value.count.to_string()), ("by".into(), value.by.clone())].into();
        let start = self.workload.journal.now();
        let answer = if value.count == 1 { self.api.create(&object).await } else { self.api.update(&object).await };
        let outcome = match answer {
            Ok(stored) => Outcome::Written(version(&stored.metadata.resource_version)),
            Err(error) if error.code() == Some(409) => Outcome::Conflict,
            Err(error) if error.may_have_applied() => Outcome::Unknown(error.to_string()),
            Err(error) => Outcome::Failed(error.to_string()),
        };
        self.note(start, &object.metadata.name, Some(value), outcome.clone());
        outcome
    }

    fn note(&self, start: f64, key: &str, writes: Option<Value>, outcome: Outcome) {
        let (journal, server) = (self.workload.journal, self.server.into());
        let call = Call { server, start, end: journal.now(), key: key.into(), writes, outcome };
        journal.open().calls.push(call);
    }
}
