//! Rolls a workload that asks for it when a ConfigMap or a Secret that it uses changes.
//!
//! No content is cached. The inventory tells of a change, and only the sources of such workloads are then read.

mod plan;

use keelson_api::Resource;
use keelson_api::apps::{DaemonSet, Deployment, StatefulSet};
use keelson_api::core::{ConfigMap, PodSpec, Secret};
use keelson_client::{Change, Client, Index, Key, Patch, Queue, Recorder, Result, ResultExt, Subscription};

pub use self::plan::SEEN;
use self::plan::{Reading, Source, WANTED};
use crate::controller::{Context, Controller, Outcome};
use crate::inventory::{GroupKind, Inventory, Metadata};
use crate::writer::Writer;

const ACCOUNT: &str = "keelson-config-rollout";

pub trait Rolling: Resource {
    const CONTROLLER: &'static str;

    fn pod_spec(&self) -> &PodSpec;

    /// None unless it asks to be rolled.
    fn sources(&self) -> Vec<(Source, bool)> {
        let asks = self.metadata().annotation(WANTED) == Some("true") && !self.metadata().is_deleting();
        if asks { plan::sources(self.pod_spec()).into_iter().collect() } else { Vec::new() }
    }
}

macro_rules! rolling {
    ($($kind:ty: $name:literal),*) => {$(
        impl Rolling for $kind {
            const CONTROLLER: &'static str = $name;

            fn pod_spec(&self) -> &PodSpec {
                &self.spec.template.spec
            }
        }
    )*};
}

rolling!(DaemonSet: "daemonset-config", Deployment: "deployment-config", StatefulSet: "statefulset-config");

fn place(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind}/{namespace}/{name}")
}

pub struct ConfigRollout<W> {
    workloads: Writer<W>,
    by_source: Index<W>,
    inventory: Inventory,
    /// The manager itself may read any ConfigMap and Secret, so the account needs no such right.
    reader: Client,
    recorder: Recorder,
}

impl<W: Rolling> ConfigRollout<W> {
    pub fn new(context: &Context) -> Self {
        let workloads = context.writer::<W>(&context.acting_as(ACCOUNT));
        let by_source = workloads.cache.index("source", |workload| {
            let namespace = &workload.metadata().namespace;
            workload.sources().iter().map(|(source, _)| place(source.kind, namespace, &source.name)).collect()
        });
        let (reader, recorder) = (context.client.clone(), Recorder::new(&context.client, ACCOUNT, ""));
        Self { workloads, by_source, inventory: context.inventory.clone(), reader, recorder }
    }

    async fn digest(&self, namespace: &str, source: &Source) -> Result<Option<String>> {
        let key = Key::new(namespace, &source.name);
        if source.kind == Secret::TYPE.kind {
            self.reader.api::<Secret>().get(&key).await.map(plan::of_secret).optional()
        } else {
            self.reader.api::<ConfigMap>().get(&key).await.map(plan::of_config_map).optional()
        }
    }
}

impl<W: Rolling> Controller for ConfigRollout<W> {
    type Key = Key;

    const NAME: &'static str = W::CONTROLLER;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let queue = queue.clone();
        vec![self.workloads.cache.subscribe(move |change| match change {
            Change::Modified { old, new }
                if old.metadata().generation == new.metadata().generation
                    && old.metadata().annotations == new.metadata().annotations => {}
            Change::Added(workload) | Change::Modified { new: workload, .. } => queue.add(Key::of(&**workload)),
            Change::Deleted(_) => {}
        })]
    }

    async fn follow(&self, queue: &Queue<Key>) {
        let (by_source, queue) = (self.by_source.clone(), queue.clone());
        let is_source = |kind: &GroupKind| kind.group.is_empty() && matches!(&*kind.kind, "ConfigMap" | "Secret");
        let on_change = move |kind: &GroupKind, change: &Change<Metadata>| {
            let Some(Metadata { metadata }) = change.versions().next().map(|source| &**source) else { return };
            let users = by_source.get(&place(&kind.kind, &metadata.namespace, &metadata.name));
            users.iter().for_each(|workload| queue.add(Key::of(&**workload)));
        };
        self.inventory.follow(is_source, on_change).await;
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(workload) = self.workloads.cache.get(key) else { return Ok(None) };
        let mut readings = Vec::new();
        for (source, is_optional) in workload.sources() {
            readings.push(Reading { digest: self.digest(&key.namespace, &source).await?, source, is_optional });
        }
        let Some((patch, changed)) = plan::plan(&*workload, readings) else { return Ok(None) };
        let (outcome, about) =
            (self.workloads.patch(&workload, &Patch::Merge(patch)).await, workload.object_reference());
        match &outcome {
            Ok(_) if changed.is_empty() => {}
            Ok(_) => self.recorder.normal(about, "ConfigChanged", format!("Rolling out for {changed}")),
            Err(error) if error.is_conflict() => {}
            Err(error) => self.recorder.warning(about, "ConfigRolloutFailed", error.to_string()),
        }
        Ok(outcome.map(|_| None)?)
    }
}
