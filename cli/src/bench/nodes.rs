//! Nodes that are only clients: each renews its Lease and watches its pods, and says that they run.

use std::time::Duration;

use anyhow::Result;
use keelson_api::coordination::Lease;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::{DeleteOptions, ObjectMeta};
use keelson_api::{Message, MicroTime};
use keelson_client::{Client, Key, Query, ResultExt, WatchEvent, delete_exactly};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};

/// A kubelet's.
const RENEW_EVERY: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u32 = 40;
const RETRY: Duration = Duration::from_secs(1);
pub const PODS_EACH: u32 = 110;

pub struct Simulated {
    client: Client,
    name: String,
    lease: Lease,
}

impl Simulated {
    pub async fn register(client: Client, number: u16) -> Result<Self> {
        let (name, [high, low]) = (format!("bench-{number}"), number.to_be_bytes());
        let spec = json!({"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS});
        let lease =
            Lease::from_value(&json!({"metadata": {"namespace": "kube-node-lease", "name": name}, "spec": spec}))?;
        let room = json!({"cpu": "32", "memory": "128Gi", "pods": PODS_EACH.to_string()});
        let node = Node::from_value(&json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": format!("z{}", number % 5)}},
            // A lab's own range has room for few nodes.
            "spec": {"podCIDR": format!("11.{high}.{low}.0/24")},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }))?;
        let (lease, _) = (client.api().create(&lease).await?, client.api().create(&node).await?);
        Ok(Self { client, name, lease })
    }

    pub async fn run(self) {
        let pods = async {
            while self.follow_pods(&mut String::new()).await.is_err() {
                sleep(RETRY).await;
            }
        };
        tokio::join!(self.renew(), pods);
    }

    async fn renew(&self) {
        sleep(RENEW_EVERY.mul_f64(rand::random())).await;
        let (mut lease, mut turns) = (self.lease.clone(), interval(RENEW_EVERY));
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            turns.tick().await;
            lease.spec.renew_time = Some(MicroTime::now());
            lease = match self.client.api().update(&lease).await {
                Ok(renewed) => renewed,
                Err(_) => self.client.api().get(&Key::of(&lease)).await.unwrap_or(lease),
            };
        }
    }

    /// A watch without a version begins with what there is.
    async fn follow_pods(&self, version: &mut String) -> Result<()> {
        let (api, own) = (self.client.api::<Pod>(), Query::all().field("spec.nodeName", &self.name));
        let mut watch = api.watch(&own, version).await?;
        loop {
            let mut pod = match watch.next().await? {
                None => {
                    watch = api.watch(&own, version).await?;
                    continue;
                }
                Some(
                    WatchEvent::Bookmark(seen)
                    | WatchEvent::Deleted(Pod { metadata: ObjectMeta { resource_version: seen, .. }, .. }),
                ) => {
                    *version = seen;
                    continue;
                }
                Some(WatchEvent::Applied(pod)) => pod,
            };
            version.clone_from(&pod.metadata.resource_version);
            if pod.metadata.is_deleting() {
                let at_once = DeleteOptions { grace_period_seconds: Some(0), ..delete_exactly(&pod.metadata) };
                api.delete(&Key::of(&pod), &at_once).await.optional()?;
            } else if pod.status.phase != "Running" {
                let container =
                    json!({"name": "app", "image": "app", "ready": true, "started": true, "state": {"running": {}}});
                let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
                    .map(|it| json!({"type": it, "status": "True"}));
                let running =
                    json!({"status": {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}});
                let qos_class = std::mem::replace(&mut pod.status, Pod::from_value(&running)?.status).qos_class;
                pod.status.qos_class = qos_class;
                api.update_status(&pod).await.optional()?;
            }
        }
    }
}
