//! Follows the cluster, gives the proxy each new table, and has the cluster told.

mod install;
mod presence;
mod view;

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use keelson_api::Time;
use keelson_api::core::ObjectReference;
use keelson_client::{Backoff, Client, Patch, Recorder, ResultExt};
use keelson_process::Process;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::presence::Presence;
use self::view::View;
use crate::plan::{Plan, Status};
use crate::proxy::Proxy;

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
/// Changes that come closer together than this share the next table.
const SPACING: Duration = Duration::from_millis(20);
const TIDY_PERIOD: Duration = Duration::from_secs(30);
/// Each instance leaves this long to each one before it to write what all would write.
const TURN: Duration = Duration::from_secs(1);

/// What the cluster has yet to be told.
#[derive(Clone, Default)]
struct News {
    statuses: Vec<Status>,
    warnings: Vec<(ObjectReference, String)>,
    presence: Presence,
}

pub async fn run(process: &Process, client: Client, node: &str, address: Ipv4Addr) -> Result<()> {
    let answers = Family::<[(&str, &str); 1], Counter>::default();
    let answers = process.register("gateway_responses", "Answers, by the class of their status", answers);
    let answers = ["1xx", "2xx", "3xx", "4xx", "5xx"].map(|class| answers.get_or_create(&[("code", class)]).clone());
    let (mut proxy, mut failures) = (Proxy::new(address, answers), 0);
    while let Err(error) = install::install(&client).await {
        pause("install the definitions and classes", &error, &mut failures).await;
    }
    let (mut view, (news, listener)) = (View::start(client.clone()).await, watch::channel(News::default()));
    let follow = async {
        loop {
            let objects = view.objects().await;
            let Plan { table, statuses, warnings, services } = objects.plan(&view, Time::now());
            view.rely_on(services);
            let presence = Presence::of(&view, node, address, &proxy.serve(table).await?);
            news.send_replace(News { statuses, warnings, presence });
            process.set_ready(true);
            sleep(SPACING).await;
            while timeout(TIDY_PERIOD, view.changed()).await.is_err() {
                proxy.tidy();
            }
            proxy.tidy();
        }
    };
    tokio::select! {
        outcome = follow => outcome,
        () = tell(&client, node, listener) => Ok(()),
    }
}

/// Apart from the loop above, so that an API server which is slow to take a write delays no table.
async fn tell(client: &Client, node: &str, mut news: watch::Receiver<News>) {
    let (recorder, mut warned) = (Recorder::new(client, crate::PROGRAM, node), HashSet::new());
    let (mut failures, mut pending_since) = (0, None);
    loop {
        let News { statuses, warnings, presence } = news.borrow_and_update().clone();
        let known = std::mem::take(&mut warned);
        for (about, message) in warnings {
            let topic = (about.uid.clone(), message.clone());
            if warned.insert(topic.clone()) && !known.contains(&topic) && presence.turn == 0 {
                recorder.warning(about, "NotServed", message);
            }
        }
        let is_pending = !statuses.is_empty() || !presence.shared.is_empty();
        pending_since = is_pending.then(|| pending_since.unwrap_or_else(Instant::now));
        let due = pending_since.map(|since| since + TURN * presence.turn);
        let is_due = due.is_some_and(|due| due <= Instant::now());

        let mut outcomes = Vec::new();
        for write in presence.own.iter().chain(presence.shared.iter().filter(|_| is_due)) {
            outcomes.push(write.send(client).await);
        }
        for Status { resource, key, resource_version, value } in statuses.into_iter().filter(|_| is_due) {
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": resource_version}, "status": value}));
            outcomes.push(client.metadata(resource).patch_status(&key, &patch).await.optional().map(drop));
        }
        // Another instance was first, and the watch will show it.
        let mut errors =
            outcomes.into_iter().filter_map(Result::err).filter(|it| !it.is_conflict() && !it.is_already_exists());
        if let Some(error) = errors.next() {
            pause("tell the cluster what is served", &error.into(), &mut failures).await;
            continue;
        }
        failures = 0;
        match due.filter(|_| !is_due) {
            Some(due) => _ = timeout_at(due, news.changed()).await,
            None => _ = news.changed().await,
        }
    }
}

async fn pause(what: &str, error: &anyhow::Error, failures: &mut u32) {
    *failures = failures.saturating_add(1);
    if *failures >= 4 && failures.is_power_of_two() {
        tracing::warn!("cannot {what}: {error:#}");
    }
    sleep(RETRY.spread_after(*failures)).await;
}
