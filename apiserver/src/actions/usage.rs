//! `metrics.k8s.io`. A node's agent is asked only when somebody wants its figures, so a cluster at rest pays nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use axum::response::Response;
use futures::future::join_all;
use http::StatusCode;
use jiff::Timestamp;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::{ListMeta, ObjectMeta};
use keelson_api::metrics::{ContainerMetrics, NodeMetrics, PodMetrics};
use keelson_api::pod::{self, Resources};
use keelson_api::{Quantity, Resource, Time};
use keelson_kinds::table::{Column, NAME};
use keelson_kinds::{Info, Strategy, erase};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::cache::{Entry, Filter, Shelf};
use crate::catalog::{Endpoint, Handler};
use crate::http::Call;
use crate::outgoing::{Peer, Trust, agent_address};
use crate::rest::{Presenter, Source};
use crate::server::Server;
use crate::status::{Result, Subject};

/// How long a reading answers for its node, or a failure does.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// An agent's rates cover the time since it was last asked. After longer than this, it is asked twice.
const LONGEST_WINDOW: Duration = Duration::from_secs(90);
const SHORTEST_WINDOW: Duration = Duration::from_millis(1100);
const ANSWER_LIMIT: Duration = Duration::from_secs(3);
const MAX_SUMMARY_BYTES: usize = 8 << 20;

/// By the node's name. Those who ask at once share one reading.
#[derive(Default)]
pub struct Readings(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Last>>>>);

type Last = Option<(Instant, Option<Arc<Reading>>)>;

#[derive(Debug, PartialEq)]
struct Reading {
    at: Time,
    window: String,
    node: Option<Resources>,
    /// By the pod's namespace and name.
    pods: HashMap<(String, String), Vec<ContainerMetrics>>,
}

pub fn endpoints() -> Vec<Endpoint> {
    fn endpoint<K: Resource>(handler: Handler) -> Endpoint {
        let (body, verbs) = ((K::TYPE, K::schema()), &["get", "list"]);
        Endpoint { resource: K::TYPE, subresource: "", body, verbs, short_names: &[], handler }
    }
    vec![
        endpoint::<NodeMetrics>(Handler::Action(|call| Box::pin(of_nodes(call)))),
        endpoint::<PodMetrics>(Handler::Action(|call| Box::pin(of_pods(call)))),
    ]
}

async fn of_nodes(call: &Call) -> Result<Response> {
    let nodes = selected::<Node>(call)?;
    let readings = read_all(&call.server, nodes.iter().map(|node| &*node.metadata.name).collect()).await;
    let measured = nodes.iter().filter_map(|Node { metadata, .. }| {
        let Reading { at, window, node, .. } = &**readings.get(&*metadata.name)?;
        let (metadata, timestamp) = (identity(metadata), Some(*at));
        Some(NodeMetrics { metadata, timestamp, window: window.clone(), usage: node.clone()? })
    });
    present::<Nodes>(call, measured)
}

async fn of_pods(call: &Call) -> Result<Response> {
    let mut pods = selected::<Pod>(call)?;
    pods.retain(|pod| !pod.is_finished());
    let readings = read_all(&call.server, pods.iter().map(|pod| &*pod.spec.node_name).collect()).await;
    let measured = pods.iter().filter_map(|Pod { metadata, spec, .. }| {
        let Reading { at, window, pods, .. } = &**readings.get(&*spec.node_name)?;
        let containers = pods.get(&(metadata.namespace.clone(), metadata.name.clone()))?.clone();
        Some(PodMetrics { metadata: identity(metadata), timestamp: Some(*at), window: window.clone(), containers })
    });
    present::<Pods>(call, measured)
}

fn selected<K: Resource>(Call { server, access, query, .. }: &Call) -> Result<Vec<K>> {
    let shelf = server.cache.of::<K>();
    let filter = Filter::parse(&*shelf.kind, query.text("labelSelector"), query.text("fieldSelector"), |name| name)?;
    let filter = if access.verb == "get" { filter.named(&access.name) } else { filter };
    Ok(shelf.all(&access.namespace).iter().filter(|entry| filter.matches(entry)).map(|entry| entry.owned()).collect())
}

fn identity(of: &ObjectMeta) -> ObjectMeta {
    let (labels, creation_timestamp) = (of.labels.clone(), Some(Time::now()));
    ObjectMeta { labels, creation_timestamp, ..ObjectMeta::named(&of.namespace, &of.name) }
}

fn present<S: Strategy>(call: &Call, measured: impl Iterator<Item = S::Object>) -> Result<Response> {
    let source = Source::from(&Shelf::new(S::Object::TYPE.plural, erase::<S>(), 0));
    let presenter = Presenter::negotiate(call, &source.clone().into())?;
    let entries = Vec::from_iter(measured.map(|mut one| Arc::new(Entry::new(&source.kind, &mut one, 0))));
    match (call.access.verb.as_str(), entries.first()) {
        ("list", _) => Ok(presenter.list(ListMeta::default(), &entries)),
        (_, Some(entry)) => Ok(presenter.reply(StatusCode::OK, entry)),
        (_, None) => Err(Subject::new(S::Object::TYPE, &call.access.name).not_found()),
    }
}

/// A node that does not answer is left out.
async fn read_all<'a>(server: &Server, names: BTreeSet<&'a str>) -> HashMap<&'a str, Arc<Reading>> {
    let (nodes, readings) = (server.cache.of::<Node>(), &server.readings.0);
    readings.lock().retain(|name, _| nodes.get("", name).is_some());
    let one = async |name: &'a str| {
        let node = nodes.get("", name)?;
        let last = readings.lock().entry(name.to_owned()).or_default().clone();
        let mut last = last.lock().await;
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() > FRESH_FOR) {
            let since = last.as_ref().filter(|(_, reading)| reading.is_some()).map(|(at, _)| at.elapsed());
            let reading = read(server, &node.owned(), since.filter(|since| *since < LONGEST_WINDOW)).await;
            let reading = reading.inspect_err(|error| tracing::debug!(name, "cannot read a node's usage: {error:#}"));
            *last = Some((Instant::now(), reading.ok().map(Arc::new)));
        }
        Some((name, last.as_ref()?.1.clone()?))
    };
    join_all(Vec::from_iter(names.into_iter().map(one))).await.into_iter().flatten().collect()
}

async fn read(server: &Server, node: &Node, window: Option<Duration>) -> anyhow::Result<Reading> {
    if window.is_none() {
        summary(server, node).await?;
        sleep(SHORTEST_WINDOW).await;
    }
    Ok(Reading::of(&summary(server, node).await?, window.unwrap_or(SHORTEST_WINDOW), Time::now()))
}

async fn summary(server: &Server, node: &Node) -> anyhow::Result<Value> {
    let address = agent_address(node, None).context("it has no address")?;
    let request = http::Request::get(format!("https://{address}/stats/summary?only_cpu_and_memory=true"));
    let agents = Peer::at_url(Trust::Agents);
    let answer = server.outgoing.fetch(&agents, request.body(Body::empty())?, MAX_SUMMARY_BYTES);
    Ok(serde_json::from_slice(&timeout(ANSWER_LIMIT, answer).await??)?)
}

impl Reading {
    /// A pod counts only if each of its containers has both figures.
    fn of(summary: &Value, window: Duration, at: Time) -> Self {
        let usage = |of: &Value| {
            let cpu = format!("{}n", of["cpu"]["usageNanoCores"].as_u64()?).parse().ok()?;
            let memory = Quantity::from_bytes(of["memory"]["workingSetBytes"].as_i64()?);
            Some(Resources::from([("cpu".to_owned(), cpu), ("memory".to_owned(), memory)]))
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let pod = |pod: &Value| {
            let container = |it: &Value| Some(ContainerMetrics { name: text(&it["name"])?, usage: usage(it)? });
            let containers = pod["containers"].as_array().filter(|all| !all.is_empty())?;
            let key = (text(&pod["podRef"]["namespace"])?, text(&pod["podRef"]["name"])?);
            Some((key, containers.iter().map(container).collect::<Option<_>>()?))
        };
        let pods = summary["pods"].as_array().into_iter().flatten().filter_map(pod).collect();
        Self { at, window: format!("{}s", window.as_secs()), node: usage(&summary["node"]), pods }
    }
}

/// Like custom kinds, these have no protobuf.
const INFO: Info = Info { is_custom: true, ..Info::PLAIN };
const COLUMNS: &[Column] = &[
    NAME,
    Column::text("CPU", "The cores that it uses."),
    Column::text("Memory", "Its working set."),
    Column::text("Window", "The time that the CPU figure covers."),
];

fn row(metadata: &ObjectMeta, usage: &Resources, window: &str) -> Vec<Value> {
    let [cpu, memory] = ["cpu", "memory"].map(|name| usage.get(name).copied().unwrap_or_default().to_string());
    [&metadata.name, &cpu, &memory, window].map(Value::from).into()
}

struct Nodes;

impl Strategy for Nodes {
    type Object = NodeMetrics;
    const INFO: Info = INFO;
    const COLUMNS: &'static [Column] = COLUMNS;

    fn row(node: &NodeMetrics, _now: Timestamp) -> Vec<Value> {
        row(&node.metadata, &node.usage, &node.window)
    }
}

struct Pods;

impl Strategy for Pods {
    type Object = PodMetrics;
    const INFO: Info = INFO;
    const COLUMNS: &'static [Column] = COLUMNS;

    fn row(pod: &PodMetrics, _now: Timestamp) -> Vec<Value> {
        let mut total = Resources::new();
        pod.containers.iter().for_each(|container| pod::add(&mut total, &container.usage));
        row(&pod.metadata, &total, &pod.window)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_with_a_figure_missing_is_left_out() {
        let whole = json!({"name": "a", "cpu": {"usageNanoCores": 2_000_000}, "memory": {"workingSetBytes": 2048}});
        let pod = |name, containers| json!({"podRef": {"namespace": "n", "name": name}, "containers": containers});
        let pods = [pod("whole", json!([whole])), pod("part", json!([whole, {"name": "b"}])), pod("new", json!([]))];
        let reading = Reading::of(&json!({"node": whole, "pods": pods}), FRESH_FOR, Time::default());
        assert_eq!(Vec::from_iter(reading.pods.keys().map(|(_, name)| name)), ["whole"]);
        assert_eq!(Vec::from_iter(reading.node.unwrap().values().map(Quantity::to_string)), ["2m", "2Ki"]);
    }
}
