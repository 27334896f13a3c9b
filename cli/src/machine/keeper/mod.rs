//! The service that keeps a machine's certificates fresh. On a control plane it also serves the others, and makes backups.

mod duties;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use keelson_api::core::{ConfigMap, Node};
use keelson_api::meta::PartialObjectMetadata;
use keelson_api::{Message, Object, Resource};
use keelson_client::{Cache, Change, Client, Key, Query};
use keelson_pki::{Identity, Pem, sha256};
use keelson_process::{Process, ServingArgs, TelemetryArgs, for_observers};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Machine;
use super::charter::{self, Charter};
use super::credentials::pki;
use super::monitoring::STORE_METRICS;
use super::report::{RELEASE, Report};
use super::units::{KEEPER_PORT, Unit};
use crate::lab::programs::Role;
use crate::system;

const RETRY: keelson_client::Backoff =
    keelson_client::Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(15) };
/// The clock may be set, or the machine suspended.
const LONGEST_PAUSE: i64 = 600;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// It changes with the settings, so that `keelson upgrade` restarts the keeper
    #[arg(long)]
    settings_digest: Option<String>,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    telemetry: TelemetryArgs,
}

struct Keeper {
    machine: Machine,
    client: Client,
    charters: Cache<ConfigMap>,
    /// All of them on a control plane, and otherwise this machine's.
    nodes: Cache<PartialObjectMetadata>,
    certificates_expire: Gauge,
    renewal_due: Gauge,
    authority_expires: Gauge,
}

pub fn run(args: &Args) -> ExitCode {
    keelson_process::run(Unit::Keeper.name(), &args.telemetry, async |process| {
        let (machine, gauge) = (Machine::open()?, |name, help| process.register(name, help, Gauge::default()));
        let (listener, client) = (args.serving.bind(KEEPER_PORT).await?, machine.client()?);
        let nodes = if machine.is_control_plane { Query::all() } else { Query::only(&Key::cluster(&machine.name)) };
        let keeper = Keeper {
            charters: Cache::start(client.api(), Query::only(&charter::key())),
            nodes: Cache::start(client.metadata(Node::TYPE.into()), nodes),
            certificates_expire: gauge(
                "keelson_certificate_expiration_timestamp_seconds",
                "When this machine's certificates end",
            ),
            renewal_due: gauge("keelson_certificate_renewal_timestamp_seconds", "When they are to be renewed"),
            authority_expires: gauge(
                "keelson_authority_expiration_timestamp_seconds",
                "When the signing authority ends",
            ),
            machine,
            client,
        };
        let own =
            repeat("renew this machine's credentials", keeper.own_changes(), async || keeper.keep_own(&process).await);
        let shutdown = process.shutdown();
        let work = shutdown.run_until_cancelled(async { tokio::join!(own, keeper.serve_cluster(&process)) });
        tokio::join!(listener.serve(process.routes().merge(store_metrics(&keeper.machine)), process.shutdown()), work);
        Ok(())
    })
}

fn store_metrics(machine: &Machine) -> Router {
    let machine = machine.clone();
    let relay = get(async move || match machine.ask(machine.address, Unit::Of(Role::Store), "/metrics").await {
        Ok(text) => Ok(([(CONTENT_TYPE, Process::METRICS_TYPE)], text + "\n")),
        Err(error) => Err((StatusCode::BAD_GATEWAY, format!("{error:#}"))),
    });
    for_observers(Router::new().route(STORE_METRICS, relay))
}

/// Wakes one loop.
#[derive(Default)]
struct Changes(Arc<Notify>, Vec<keelson_client::Subscription>);

impl Changes {
    fn of<K: Object + Message>(self, cache: &Cache<K>) -> Self {
        self.some_of(cache, |_| true)
    }

    fn some_of<K: Object + Message>(
        mut self,
        cache: &Cache<K>,
        matters: impl Fn(&Change<K>) -> bool + Send + 'static,
    ) -> Self {
        let changed = self.0.clone();
        self.1.push(cache.subscribe(move |change| {
            if matters(change) {
                changed.notify_one();
            }
        }));
        self
    }
}

/// Most changes of a Node are to its status, which is nothing to a keeper.
fn bears_on_report(change: &Change<PartialObjectMetadata>) -> bool {
    match change {
        Change::Modified { old, new } => Report::on(&old.metadata) != Report::on(&new.metadata),
        Change::Added(_) | Change::Deleted(_) => true,
    }
}

/// Does `work` now, after each change, and at the Unix time that it gives.
async fn repeat(what: &str, changes: Changes, work: impl AsyncFn() -> Result<i64>) {
    let mut failures = 0_u32;
    loop {
        match work().await {
            Ok(due) => {
                let pause = due.saturating_sub(system::now()).clamp(1, LONGEST_PAUSE).unsigned_abs();
                (failures, _) = (0, timeout(Duration::from_secs(pause), changes.0.notified()).await);
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures > 1 && failures.is_power_of_two() {
                    tracing::warn!("cannot {what}: {error:#}");
                }
                sleep(RETRY.after(failures)).await;
            }
        }
    }
}

impl Keeper {
    fn own_changes(&self) -> Changes {
        let name = self.machine.name.clone();
        Changes::default().of(&self.charters).some_of(&self.nodes, move |change| {
            change.versions().any(|node| node.metadata.name == name) && bears_on_report(change)
        })
    }

    /// Nothing, while the API server is away.
    fn seen(&self) -> Result<Option<Charter>> {
        self.charters.get(&charter::key()).map(|map| Charter::held_in(&map)).transpose()
    }

    async fn keep_own(&self, process: &Process) -> Result<i64> {
        let machine = &self.machine;
        let (charter, issue) = match async { machine.follow(self.seen()?, None).await }.await {
            Ok(followed) => followed,
            // A charter that somebody has damaged must not let the certificates end.
            Err(error) => return machine.follow(None, None).await.and(Err(error)),
        };
        self.certificates_expire.set(issue.expires);
        self.renewal_due.set(issue.renew_at);
        let signer = Identity::claimed_in(&Pem::text(&charter.authorities))?;
        self.authority_expires.set(jiff::Timestamp::try_from(signer.expires)?.as_second());
        process.set_ready(true);

        let units = machine.units().map(|unit| unit.name().to_owned()).collect();
        let report = Report {
            release: RELEASE.into(),
            generation: charter.generation,
            expires: issue.expires,
            units,
            is_leaving: false,
        };
        if self
            .nodes
            .get(&Key::cluster(&machine.name))
            .is_some_and(|node| Report::on(&node.metadata).as_ref() != Some(&report))
        {
            if machine.is_control_plane {
                let digest = sha256(&std::fs::read(pki("encryption.yaml"))?);
                let shown = machine.ask(machine.address, Unit::Of(Role::ApiServer), "/metrics").await?;
                ensure!(shown.contains(&digest), "the API server has not taken the keys for Secrets");
            }
            report.publish(machine, &self.client).await?;
            tracing::info!(report.generation, report.expires, "this machine's credentials are current");
        }
        Ok(issue.renew_at)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_wakes_the_keeper_when_it_comes_or_its_report_changes() {
        let node = |version: &str, report: &str| {
            let metadata = json!({"resourceVersion": version, "annotations": {"keelson.dev/machine": report}});
            Arc::new(PartialObjectMetadata::from_value(&json!({"metadata": metadata})).unwrap())
        };
        let wakes = |report: &str| bears_on_report(&Change::Modified { old: node("1", "{}"), new: node("2", report) });
        assert_eq!(["{}", r#"{"is_leaving": true}"#, "damaged"].map(wakes), [false, true, true]);
        assert!(bears_on_report(&Change::Added(node("1", ""))));
    }
}
