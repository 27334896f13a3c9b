//! All that is read from the cluster.

use anyhow::{Context, Result};
use futures::future::join_all;
use keelson_api::Resource;
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::Job;
use keelson_api::core::{Event, Node, PersistentVolume, PersistentVolumeClaim, Pod, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::meta::ObjectMeta;
use keelson_client::{ApiResource, Client, Discovery, Key, Query};

const SHORT_NAMES: [(&str, &str); 10] = [
    ("po", "pods"),
    ("deploy", "deployments"),
    ("rs", "replicasets"),
    ("sts", "statefulsets"),
    ("ds", "daemonsets"),
    ("svc", "services"),
    ("pvc", "persistentvolumeclaims"),
    ("pv", "persistentvolumes"),
    ("ns", "namespaces"),
    ("crd", "customresourcedefinitions"),
];

/// An object of any kind.
#[derive(Clone, Default)]
pub struct Item {
    pub kind: String,
    /// As kubectl takes it, with its group.
    pub resource: String,
    pub metadata: ObjectMeta,
}

/// One namespace at one moment, and the nodes.
#[derive(Default)]
pub struct Scene {
    pub pods: Vec<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub volumes: Vec<PersistentVolume>,
    pub services: Vec<Service>,
    pub slices: Vec<EndpointSlice>,
    pub deployments: Vec<Deployment>,
    pub replica_sets: Vec<ReplicaSet>,
    pub stateful_sets: Vec<StatefulSet>,
    pub daemon_sets: Vec<DaemonSet>,
    pub jobs: Vec<Job>,
    pub events: Vec<Event>,
    pub nodes: Vec<Node>,
    /// The objects of every kind, if the subject is being deleted.
    pub items: Vec<Item>,
    /// The group versions whose server does not answer.
    pub unavailable: Vec<String>,
}

impl Item {
    /// `asked` is `KIND/NAME`, or the name of a pod. Also says whether the kind has namespaces.
    pub async fn read(client: &Client, served: &Discovery, namespace: &str, asked: &str) -> Result<(Self, bool)> {
        let (kind, name) = asked.split_once('/').unwrap_or(("pod", asked));
        let resource = resource(served, kind).with_context(|| format!("the cluster has no kind {kind:?}"))?;
        let metadata = client.metadata(resource.clone()).get(&Key::new(namespace, name)).await?.metadata;
        Ok((Self { kind: resource.kind.clone(), resource: resource.to_string(), metadata }, resource.namespaced))
    }
}

impl Scene {
    pub async fn read(client: &Client, namespace: &str, asked: &str) -> Result<(Self, Item)> {
        let discovery = client.discover().await?;
        let (subject, is_namespaced) = Item::read(client, &discovery, namespace, asked).await?;
        let within = &match subject.resource.as_str() {
            "namespaces" => Query::namespace(&subject.metadata.name),
            _ if is_namespaced => Query::namespace(namespace),
            _ => Query::all(),
        };
        let scene = Self {
            pods: list(client, within).await?,
            claims: list(client, within).await?,
            volumes: list(client, within).await?,
            services: list(client, within).await?,
            slices: list(client, within).await?,
            deployments: list(client, within).await?,
            replica_sets: list(client, within).await?,
            stateful_sets: list(client, within).await?,
            daemon_sets: list(client, within).await?,
            jobs: list(client, within).await?,
            events: list(client, within).await?,
            nodes: list(client, within).await?,
            items: if subject.metadata.is_deleting() {
                everything(client, &discovery, within).await?
            } else {
                Vec::new()
            },
            unavailable: discovery.unavailable,
        };
        Ok((scene, subject))
    }

    /// The last Event about an object that has one of these reasons.
    pub fn last_event(&self, about: &ObjectMeta, reasons: &[&str]) -> Option<&Event> {
        let all = self.events.iter().filter(|it| it.involved_object.uid == about.uid && reasons.contains(&&*it.reason));
        all.max_by_key(|it| (it.last_timestamp, it.metadata.resource_version.parse::<u64>().ok()))
    }
}

fn resource(discovery: &Discovery, word: &str) -> Option<ApiResource> {
    let word = word.to_lowercase();
    let word = SHORT_NAMES.iter().find(|(short, _)| *short == word).map_or(word.as_str(), |(_, long)| long);
    let (name, group) = word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
    let mut all = discovery.resources.iter().map(|served| &served.resource);
    all.find(|it| {
        (it.plural == name || it.kind.eq_ignore_ascii_case(name)) && group.is_none_or(|group| it.group == group)
    })
    .cloned()
}

async fn list<K: Resource>(client: &Client, within: &Query) -> Result<Vec<K>> {
    Ok(client.api().list(within).await.with_context(|| format!("cannot list {}", K::TYPE.plural))?.items)
}

async fn everything(client: &Client, discovery: &Discovery, within: &Query) -> Result<Vec<Item>> {
    let kinds = discovery.resources.iter().filter(|it| it.allows(&["list", "delete"]) && it.resource.kind != "Event");
    let lists = kinds.map(|served| async move {
        let (kind, resource) = (&served.resource.kind, served.resource.to_string());
        let listed = client.metadata(served.resource.clone()).list(within).await;
        let objects = listed.with_context(|| format!("cannot list {resource}"))?.items.into_iter();
        Ok(Vec::from_iter(objects.map(|it| Item {
            kind: kind.clone(),
            resource: resource.clone(),
            metadata: it.metadata,
        })))
    });
    Ok(join_all(lists).await.into_iter().collect::<Result<Vec<_>>>()?.concat())
}
