//! Reads one metric from the API that serves it, and says how many replicas it calls for.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use keelson_api::autoscaling_v2::*;
use keelson_api::core::Pod;
use keelson_api::metrics::PodMetrics;
use keelson_api::{Quantity, Selector, Time, wire};
use keelson_client::{Client, Query, Request};
use serde_json::Value;

use super::replicas::{self, Reading, Share, Tolerance};
use crate::inventory::Inventory;

const CUSTOM: &str = "custom.metrics.k8s.io";
const EXTERNAL: &str = "external.metrics.k8s.io";

/// The workload at this moment.
pub struct Subject<'a> {
    pub client: &'a Client,
    pub inventory: &'a Inventory,
    pub namespace: &'a str,
    pub selector: &'a Selector,
    /// Those that have not ended and are not being deleted.
    pub pods: Vec<Arc<Pod>>,
    /// The replicas that it asks for, and those that it has.
    pub current: i32,
    pub existing: i32,
    pub tolerance: Tolerance,
    pub now: Time,
}

type Verdict = (i32, MetricValueStatus);

impl Subject<'_> {
    pub async fn judge(&self, metric: &MetricSpec) -> Result<(i32, MetricStatus)> {
        let mut status = MetricStatus { r#type: metric.r#type.clone(), ..MetricStatus::default() };
        let replicas = if let Some(ResourceMetricSource { name, target }) = metric.resource.as_deref().cloned() {
            let (replicas, current) = self.by_resource(&name, None, &target).await?;
            status.resource = Some(Box::new(ResourceMetricStatus { name, current }));
            replicas
        } else if let Some(it) = metric.container_resource.as_deref().cloned() {
            let (replicas, current) = self.by_resource(&it.name, Some(&it.container), &it.target).await?;
            let (name, container) = (it.name, it.container);
            status.container_resource = Some(Box::new(ContainerResourceMetricStatus { name, current, container }));
            replicas
        } else if let Some(PodsMetricSource { metric, target }) = metric.pods.as_deref().cloned() {
            let values = self.custom(&["namespaces", self.namespace, "pods", "*"], &metric, self.selector).await?;
            let (replicas, current) = self.by_pods(&values.into_iter().collect(), false, &target, |_| Ok(0))?;
            status.pods = Some(Box::new(PodsMetricStatus { metric, current }));
            replicas
        } else if let Some(ObjectMetricSource { described_object, target, metric }) = metric.object.as_deref().cloned()
        {
            let (replicas, current) = self.by_total(&self.of_object(&described_object, &metric).await?, &target)?;
            status.object = Some(Box::new(ObjectMetricStatus { metric, current, described_object }));
            replicas
        } else if let Some(ExternalMetricSource { metric, target }) = metric.external.as_deref().cloned() {
            let path = Request::get("/apis").segment(EXTERNAL).segment("v1beta1").segment("namespaces");
            let request = path.segment(self.namespace).segment(&metric.name).query("labelSelector", labels(&metric)?);
            let (replicas, current) = self.by_total(&self.values(request).await?, &target)?;
            status.external = Some(Box::new(ExternalMetricStatus { metric, current }));
            replicas
        } else {
            bail!("the metric names no source");
        };
        Ok((replicas, status))
    }

    async fn by_resource(&self, resource: &str, only: Option<&str>, target: &MetricTarget) -> Result<Verdict> {
        let counts = |container: &str| only.is_none_or(|only| only == container);
        let listed =
            self.client.api::<PodMetrics>().list(&Query::namespace(self.namespace).labels(self.selector)).await;
        let usage = listed.context("cannot read metrics.k8s.io")?.items.into_iter().filter_map(|pod| {
            let parts = pod.containers.iter().filter(|it| counts(&it.name)).map(|it| it.usage.get(resource).copied());
            let total = parts.collect::<Option<Vec<_>>>()?.into_iter().reduce(|one, other| one + other)?;
            Some((pod.metadata.name, total.milli_value()))
        });
        let request = |Pod { metadata, spec, .. }: &Pod| {
            if let Some(whole) =
                spec.resources.as_ref().and_then(|it| it.requests.get(resource)).filter(|_| only.is_none())
            {
                return Ok(whole.milli_value());
            }
            let lasting = spec.init_containers.iter().filter(|it| it.is_sidecar()).chain(&spec.containers);
            lasting.filter(|it| counts(&it.name)).try_fold(0_i64, |sum, it| {
                let missing =
                    || format!("missing request for {resource} in container {} of Pod {}", it.name, metadata.name);
                Ok(sum.saturating_add(it.resources.requests.get(resource).with_context(missing)?.milli_value()))
            })
        };
        self.by_pods(&usage.collect(), resource == "cpu", target, request)
    }

    fn by_pods(
        &self,
        values: &HashMap<String, i64>,
        is_cpu: bool,
        target: &MetricTarget,
        request: impl Fn(&Pod) -> Result<i64>,
    ) -> Result<Verdict> {
        let (mut shares, mut used, mut requested, mut measured) = (Vec::new(), 0.0, 0.0, 0.0);
        for pod in &self.pods {
            let reading = replicas::reading(pod, values.get(&pod.metadata.name).copied(), is_cpu, self.now);
            let (request, goal) = match (target.average_utilization, target.average_value) {
                (Some(percent), None) => request(pod).map(|it| (it as f64, it as f64 * f64::from(percent) / 100.0))?,
                (_, each) => (0.0, each.context("the target is no average")?.milli_value() as f64),
            };
            if let Reading::Value(value) = reading {
                (used, requested, measured) = (used + value as f64, requested + request, measured + 1.0);
            }
            shares.push(Share { reading, goal, at_worst: goal.max(request) });
        }
        let replicas =
            replicas::from_pods(&shares, self.current, self.tolerance).context("no ready pod has a reading yet")?;
        let average_value = Some(Quantity::from_milli((used / measured) as i64));
        let average_utilization = (requested > 0.0).then(|| (used * 100.0 / requested) as i32);
        Ok((replicas, MetricValueStatus { value: None, average_value, average_utilization }))
    }

    fn by_total(&self, values: &[(String, i64)], target: &MetricTarget) -> Result<Verdict> {
        ensure!(!values.is_empty(), "the metric has no value");
        let total = values.iter().fold(0_i64, |sum, (_, value)| sum.saturating_add(*value));
        let mut status = MetricValueStatus::default();
        let replicas = if let Some(each) = target.average_value {
            status.average_value = Some(Quantity::from_milli(total / i64::from(self.existing.max(1))));
            replicas::from_total(total, each.milli_value(), self.existing, self.tolerance)
        } else {
            status.value = Some(Quantity::from_milli(total));
            let (goal, ready) =
                (target.value.context("the target has no value")?, self.pods.iter().filter(|it| it.is_ready()));
            replicas::from_value(total, goal.milli_value(), ready.count(), self.current, self.tolerance)
        };
        Ok((replicas, status))
    }

    async fn of_object(
        &self,
        object: &CrossVersionObjectReference,
        metric: &MetricIdentifier,
    ) -> Result<Vec<(String, i64)>> {
        let resource = self.inventory.resource(&object.api_version, &object.kind)?.to_string();
        let place: &[&str] = if resource == "namespaces" { &["metrics"] } else { &[&resource, &object.name] };
        self.custom(&[&["namespaces", self.namespace], place].concat(), metric, &Selector::default()).await
    }

    /// An adapter serves either version, and their values look alike.
    async fn custom(
        &self,
        place: &[&str],
        metric: &MetricIdentifier,
        objects: &Selector,
    ) -> Result<Vec<(String, i64)>> {
        let group = Request::get("/apis").segment(CUSTOM);
        let served = self.json(group.clone()).await.with_context(|| format!("cannot read {CUSTOM}"))?;
        let version = served["preferredVersion"]["version"].as_str().unwrap_or_default();
        let request = place.iter().fold(group.segment(version), |path, step| path.segment(step)).segment(&metric.name);
        self.values(request.query("labelSelector", objects).query("metricLabelSelector", labels(metric)?)).await
    }

    /// Each with the name of the object that it describes.
    async fn values(&self, request: Request) -> Result<Vec<(String, i64)>> {
        let one = |item: &Value| {
            let value: Quantity = item["value"].as_str().context("a metric has no value")?.parse()?;
            Ok((item["describedObject"]["name"].as_str().unwrap_or_default().to_owned(), value.milli_value()))
        };
        self.json(request).await?["items"].as_array().into_iter().flatten().map(one).collect()
    }

    async fn json(&self, request: Request) -> Result<Value> {
        Ok(serde_json::from_slice(&self.client.send(&request.accept(wire::JSON)).await?)?)
    }
}

fn labels(metric: &MetricIdentifier) -> Result<Selector> {
    Ok(metric.selector.as_deref().map_or(Ok(Selector::default()), Selector::try_from)?)
}
