//! Keeps one pod of each DaemonSet on each node that it belongs on.

mod plan;
mod site;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use keelson_api::Object;
use keelson_api::apps::{ControllerRevision, DaemonSet};
use keelson_api::core::Node;
use keelson_client::{Cache, Change, Key, Queue, Subscription};

use self::plan::Observed;
use crate::clock::{Clock, sooner};
use crate::controller::{Context, Controller, Outcome};
use crate::history::{History, REVISION_LABEL};
use crate::notice::announce;
use crate::pods::Pods;
use crate::writer::Writer;

pub struct DaemonSets {
    sets: Writer<DaemonSet>,
    nodes: Cache<Node>,
    history: History,
    pods: Pods,
    now: Clock,
}

impl DaemonSets {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as("daemon-set-controller");
        Self {
            sets: context.writer(&client),
            nodes: context.caches.of(),
            history: History::new(context.writer(&client)),
            pods: Pods::new(context, &client, "daemonset-controller"),
            now: context.now,
        }
    }
}

impl Controller for DaemonSets {
    type Key = Key;

    const NAME: &'static str = "daemonset";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (sets, for_nodes, woken) = (&self.sets.cache, self.sets.cache.clone(), queue.clone());
        let on_node_change = move |change: &Change<Node>| match change {
            Change::Modified { old, new }
                if (&old.metadata.labels, &old.spec.taints) == (&new.metadata.labels, &new.spec.taints) => {}
            _ => for_nodes.all().iter().for_each(|set| woken.add(Key::of(&**set))),
        };
        vec![
            sets.feed(queue, |set| [Key::of(set)]),
            self.history.feed(queue, sets),
            self.pods.owned.feed(queue, sets),
            self.nodes.subscribe(on_node_change),
        ]
    }

    fn cause(&self, key: &Key) -> Option<Arc<dyn Object>> {
        Some(self.sets.cache.get(key)?)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(set) = self.sets.cache.get(key) else { return Ok(None) };
        let set = &*set;
        let pods = self.pods.owned.claim(set, &self.sets.api, |_| true).await?;
        let Some(revisions) = self.history.record(set, &self.sets).await? else { return Ok(None) };
        let same = revisions.all.iter().filter(|revision| revision.data == revisions.newest.data);
        let hashes: Vec<&str> = same.map(|revision| hash_of(revision)).collect();
        let (model, nodes) = (site::model(set, hash_of(&revisions.newest)), self.nodes.all());
        let observed = Observed { set, sites: &site::sites(&model, &nodes, &pods), hashes: &hashes, now: (self.now)() };
        let plan = plan::plan(&observed);

        announce(&self.pods.recorder, set, plan.notices);
        let created: Vec<_> = plan.create.iter().map(|node| site::tie(&model, node)).collect();
        let outcome = self.pods.delete(set, &plan.delete).await.and(self.pods.create(set, &created).await);

        let pods = self.pods.owned.of(&set.metadata);
        let (status, ripens_in) = Observed { sites: &site::sites(&model, &nodes, &pods), ..observed }.status();
        self.sets.report(set, &DaemonSet { status, ..set.clone() }).await?;
        let is_used = |hash: &str| pods.iter().any(|pod| pod.metadata.label(REVISION_LABEL) == Some(hash));
        self.history.trim(set, &revisions, |revision| is_used(hash_of(revision))).await?;
        Ok(outcome.map(|()| sooner(plan.again, ripens_in))?)
    }
}

/// A revision that has lost its label still stands for one template.
fn hash_of(revision: &ControllerRevision) -> &str {
    revision.metadata.label(REVISION_LABEL).unwrap_or(&revision.metadata.uid)
}
