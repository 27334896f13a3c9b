//! A web site behind a LoadBalancer Service and an Ingress, asked for a page all through the run.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, ensure};
use keelson_api::Resource;
use keelson_api::apps::Deployment;
use keelson_api::core::Service;
use keelson_api::networking::Ingress;
use keelson_client::{Key, Patch, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::Workload;
use crate::chaos::history::{Probe, WAYS};
use crate::lab::pause;
use crate::system;

const NAME: &str = "site";
const REPLICAS: i32 = 2;
const VISIT_PAUSE: Duration = Duration::from_millis(200);
const VISIT_LIMIT: Duration = Duration::from_secs(5);
const OPENING_LIMIT: Duration = Duration::from_secs(90);
/// After this many good visits in a row by each way, no dead endpoint is likely to be left.
const STEADY: usize = 10;

impl Workload<'_> {
    /// The site has a namespace of its own, since the checks count every pod of the other.
    pub(super) fn site_namespace(&self) -> String {
        format!("{}-{NAME}", self.namespace)
    }

    /// Returns its address by each of the [`WAYS`], once both serve.
    pub(super) async fn open_site(&self) -> anyhow::Result<[Ipv4Addr; 2]> {
        let (labels, key) = (json!({"app": NAME}), self.site_key());
        let container = json!({
            "name": NAME, "image": pause::NAME, "command": ["/busybox", "httpd", "-f", "-p", "8080", "-h", "/etc"],
            "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        });
        let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 5, "automountServiceAccountToken": false});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        self.add::<Deployment>(
            json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template}),
        )
        .await?;
        self.add::<Service>(
            json!({"type": "LoadBalancer", "selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}),
        )
        .await?;
        let path =
            json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": NAME, "port": {"number": 80}}}});
        self.add::<Ingress>(
            json!({"ingressClassName": "keelson", "rules": [{"host": self.host(), "http": {"paths": [path]}}]}),
        )
        .await?;

        let attempt = async || {
            let (service, ingress) = (self.api::<Service>().get(&key).await?, self.api::<Ingress>().get(&key).await?);
            let front = ingress.status.load_balancer.ingress.first().and_then(|it| it.ip.parse().ok());
            let addresses = <[_; 2]>::from(service.own_balancer().zip(front).context("it has no address")?);
            ensure!(self.is_rolled_out().await?, "its pods are not ready");
            for address in addresses.repeat(STEADY) {
                self.visit(address).await?;
            }
            Ok(addresses)
        };
        system::persist(OPENING_LIMIT, attempt).await
    }

    /// Never returns.
    pub(super) async fn keep_visiting(&self, way: usize, address: Ipv4Addr) {
        loop {
            let (start, failure) =
                (self.journal.now(), self.visit(address).await.err().map(|error| format!("{error:#}")));
            let visit = Probe { start, end: self.journal.now(), failure };
            self.journal.open().traffic.visits[way].push(visit);
            sleep(VISIT_PAUSE).await;
        }
    }

    /// Once all else has settled and the site serves steadily, it is rolled. Says what is still to come.
    pub(super) async fn roll_site(&self) -> Result<Option<String>> {
        if !self.is_rolled_out().await? {
            return Ok(Some("the site's pods are not all new and ready".to_owned()));
        } else if self.journal.open().traffic.rolled_from.is_some() {
            return Ok(None);
        }
        let is_steady = |visits: &[Probe]| visits.iter().rev().take_while(|it| it.failure.is_none()).count() >= STEADY;
        if let Some(way) = self.journal.open().traffic.visits.iter().position(|visits| !is_steady(visits)) {
            return Ok(Some(format!("{} does not serve steadily", WAYS[way])));
        }
        let (start, patch) =
            (self.journal.now(), json!({"spec": {"template": {"metadata": {"labels": {"rolled": "true"}}}}}));
        self.api::<Deployment>().patch(&self.site_key(), &Patch::Merge(patch)).await?;
        self.journal.open().traffic.rolled_from = Some(start);
        Ok(Some("the site is being rolled".to_owned()))
    }

    /// With the old pods gone, too.
    async fn is_rolled_out(&self) -> Result<bool> {
        let Deployment { metadata, status, .. } = self.api().get(&self.site_key()).await?;
        let pods = self
            .api::<keelson_api::core::Pod>()
            .list(&keelson_client::Query::namespace(&self.site_namespace()))
            .await?
            .items;
        let counts = [status.updated_replicas, status.ready_replicas, pods.len() as i32];
        Ok(status.observed_generation == metadata.generation && counts == [REPLICAS; 3])
    }

    async fn add<K: Resource>(&self, spec: Value) -> Result<()> {
        let object =
            K::from_value(&json!({"metadata": {"namespace": self.site_namespace(), "name": NAME}, "spec": spec}));
        self.api().create(&object?).await.map(drop)
    }

    fn site_key(&self) -> Key {
        Key::new(&self.site_namespace(), NAME)
    }

    fn host(&self) -> String {
        format!("{}.test", self.namespace)
    }

    async fn visit(&self, address: Ipv4Addr) -> anyhow::Result<()> {
        let exchange = async {
            let (mut stream, mut answer) = (TcpStream::connect((address, 80)).await?, String::new());
            stream.write_all(format!("GET /hostname HTTP/1.0\r\nHost: {}\r\n\r\n", self.host()).as_bytes()).await?;
            stream.read_to_string(&mut answer).await?;
            let status = answer.lines().next().unwrap_or_default();
            ensure!(status.contains(" 200 "), "it answers {status:?}");
            Ok(())
        };
        timeout(VISIT_LIMIT, exchange).await.context("no answer")?
    }
}
