//! Fills a control plane with simulated nodes and their pods, and says what each step costs it.

pub mod meter;
pub mod nodes;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use keelson_api::apps::Deployment;
use keelson_api::core::{Namespace, Pod};
use keelson_api::{Message, wire};
use keelson_client::{Cache, Client, Key, Patch, Query, Request};
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::meter::{Meter, Reading};
use self::nodes::Simulated;
use crate::commands::print;

const NAMESPACE: &str = "bench";
pub const REPLICAS: u32 = 50;
const STEPS: u32 = 10;
const AT_ONCE: usize = 8;
const ROLLOUT_LIMIT: Duration = Duration::from_mins(10);
/// While it churns, a Deployment gets a new template this often.
const CHURN_EVERY: Duration = Duration::from_secs(2);

pub struct Bench {
    pub client: Client,
    pub meter: Meter,
    /// For how long a cluster at rest is measured.
    pub rest: Duration,
}

impl Bench {
    pub async fn run(&self, nodes: u16, deployments: u32, churn: Duration) -> Result<()> {
        self.client.api().create(&Namespace::from_value(&json!({"metadata": {"name": NAMESPACE}}))?).await?;
        print("STEP                  SECONDS  CPU %  CPU ms EACH  MEMORY MiB  FILES  DISK MiB\n")?;
        self.measure("idle", 0.0, self.stand_by()).await?;
        let register = |number| async move {
            Simulated::register(self.client.clone(), number).await.map(|node| drop(tokio::spawn(node.run())))
        };
        let registered = stream::iter(0..nodes).map(Ok).try_for_each_concurrent(AT_ONCE, register);
        self.measure(&format!("{nodes} nodes"), 0.0, async { registered.await.map(|()| nodes.into()) }).await?;
        self.stand_by().await?;
        let heartbeats = self.measure("their heartbeats", 0.0, self.stand_by()).await?;

        let cache = Cache::start(self.client.api(), Query::namespace(NAMESPACE));
        let ends = Vec::from_iter((0..=STEPS).map(|step| step * deployments / STEPS));
        for (first, end) in ends.iter().zip(&ends[1..]).filter(|(first, end)| first < end) {
            let made = stream::iter(*first..*end)
                .map(Ok)
                .try_for_each_concurrent(AT_ONCE, |number| self.roll_out(&cache, number, 0));
            self.measure(&format!("{} pods", end * REPLICAS), heartbeats, async {
                made.await.map(|()| (end - first) * REPLICAS)
            })
            .await?;
        }
        let list = Request::get("/api/v1/pods").accept(wire::PROTOBUF).timeout(ROLLOUT_LIMIT);
        self.measure("a list of them", heartbeats, async { Ok(self.client.send(&list).await.map(|_| 1)?) }).await?;

        let mut turns = 0..;
        for step in (1..=STEPS).filter(|_| !churn.is_zero() && deployments > 0) {
            let replaced = async {
                let (end, mut pods) = (Instant::now() + churn / STEPS, 0);
                while let Some(turn) = turns.next().filter(|_| Instant::now() < end) {
                    tokio::join!(sleep(CHURN_EVERY), self.roll_out(&cache, turn % deployments, turn + 1)).1?;
                    pods += REPLICAS;
                }
                Ok(pods)
            };
            self.measure(&format!("churn, {step} of {STEPS}"), heartbeats, replaced).await?;
        }
        let unready =
            self.client.api::<Pod>().list(&Query::namespace(NAMESPACE).field_not("status.phase", "Running")).await?;
        ensure!(unready.items.is_empty(), "{} pods do not run", unready.items.len());
        Ok(())
    }

    async fn stand_by(&self) -> Result<u32> {
        sleep(self.rest).await;
        Ok(0)
    }

    /// Prints a row, and returns the share of a core that was used. `work` gives how many things it did, and the cost
    /// of each leaves out the share that is used `anyway`.
    async fn measure(&self, step: &str, anyway: f64, work: impl Future<Output = Result<u32>>) -> Result<f64> {
        let (before, count, Reading { at, cpu, memory_mib, files, disk_mib }) =
            (self.meter.read()?, work.await?, self.meter.read()?);
        let (seconds, used) = ((at - before.at).as_secs_f64(), (cpu - before.cpu).as_secs_f64());
        let each = 1000.0 * (used - anyway * seconds).max(0.0) / f64::from(count);
        let (percent, each) = (100.0 * used / seconds, if count == 0 { "-".to_owned() } else { format!("{each:.2}") });
        print(&format!(
            "{step:<20}  {seconds:>7.1}  {percent:>5.1}  {each:>11}  {memory_mib:>10}  {files:>5}  {disk_mib:>8}\n"
        ))?;
        Ok(used / seconds)
    }

    /// Returns once all its pods are of this version, and run.
    async fn roll_out(&self, cache: &Cache<Deployment>, number: u32, version: u32) -> Result<()> {
        let (key, labels) = (Key::new(NAMESPACE, &format!("app-{number}")), json!({"app": format!("app-{number}")}));
        let container = json!({"name": "app", "image": format!("app:{version}"), "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}});
        let spec = json!({
            "replicas": REPLICAS, "revisionHistoryLimit": 0, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        });
        let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec});
        let applied: Deployment = self.client.api().patch(&key, &Patch::Apply { manager: "keelson", object }).await?;
        let is_done = |Deployment { status, .. }: &Deployment| {
            let counts = [status.replicas, status.updated_replicas, status.available_replicas];
            status.observed_generation >= applied.metadata.generation && counts == [REPLICAS.cast_signed(); 3]
        };
        let done = timeout(ROLLOUT_LIMIT, cache.until(&key, |found| found.is_some_and(is_done))).await;
        ensure!(done.is_ok(), "{key} has not rolled out within {ROLLOUT_LIMIT:?}");
        Ok(())
    }
}
