//! Why an object is not as it should be: a look at its namespace, and then pure rules that follow it to the cause.

mod deletion;
mod pods;
mod scene;
mod services;
#[cfg(test)]
mod tests;
mod workloads;

use std::fmt;

use keelson_api::Resource;
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::Job;
use keelson_api::core::{PersistentVolumeClaim, Pod, Service};
use keelson_api::meta::ObjectMeta;

pub use self::scene::{Item, Scene};

/// What is wrong with one object, and the findings that explain it.
#[derive(Debug, Default)]
pub struct Finding {
    subject: String,
    problem: String,
    remedy: Option<String>,
    causes: Vec<Finding>,
    /// A pod that only the scheduler can say more about.
    unplaced: Option<String>,
}

impl Finding {
    fn new(kind: &str, of: &ObjectMeta, problem: impl Into<String>) -> Self {
        Self { subject: format!("{}/{}", kind.to_lowercase(), of.name), problem: problem.into(), ..Self::default() }
    }

    fn of<K: Resource>(object: &K, problem: impl Into<String>) -> Self {
        Self::new(K::TYPE.kind, object.metadata(), problem)
    }

    fn mend(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Replicas mostly share their fault, so only the first few are told.
    fn because(self, causes: impl IntoIterator<Item = Self>) -> Self {
        Self { causes: causes.into_iter().take(MAX_CAUSES).collect(), ..self }
    }

    pub fn unplaced_pod(&self) -> Option<&str> {
        self.unplaced.as_deref().or_else(|| self.causes.iter().find_map(Self::unplaced_pod))
    }

    fn write(&self, depth: usize, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Messages come from containers and controllers, and must not steer the terminal.
        let plain = |text: &str| text.trim().trim_end_matches('.').replace(char::is_control, " ");
        let indent = "  ".repeat(depth);
        writeln!(out, "{indent}{} {}.", plain(&self.subject), plain(&self.problem))?;
        self.causes.iter().try_for_each(|cause| cause.write(depth + 1, out))?;
        self.remedy.iter().try_for_each(|remedy| writeln!(out, "{indent}  To do: {}.", plain(remedy)))
    }
}

const MAX_CAUSES: usize = 3;

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(0, out)
    }
}

impl Scene {
    /// `None` if nothing is known to be wrong with it.
    pub fn explain(&self, item: &Item) -> Option<Finding> {
        fn find<'a, K: Resource>(all: &'a [K], item: &Item) -> Option<&'a K> {
            all.iter().find(|it| item.kind == K::TYPE.kind && it.metadata().uid == item.metadata.uid)
        }
        if item.metadata.is_deleting() {
            return Some(self.deletion(item, 0));
        }
        (find::<Pod>(&self.pods, item).and_then(|it| self.pod(it)))
            .or_else(|| self.claim(find::<PersistentVolumeClaim>(&self.claims, item)?))
            .or_else(|| self.service(find::<Service>(&self.services, item)?))
            .or_else(|| self.deployment(find::<Deployment>(&self.deployments, item)?))
            .or_else(|| self.replica_set(find::<ReplicaSet>(&self.replica_sets, item)?))
            .or_else(|| self.stateful_set(find::<StatefulSet>(&self.stateful_sets, item)?))
            .or_else(|| self.daemon_set(find::<DaemonSet>(&self.daemon_sets, item)?))
            .or_else(|| self.job(find::<Job>(&self.jobs, item)?))
    }

    /// Whether there are rules for it, beyond those of deletion.
    pub fn knows(item: &Item) -> bool {
        let kinds = [
            Pod::TYPE,
            PersistentVolumeClaim::TYPE,
            Service::TYPE,
            Deployment::TYPE,
            ReplicaSet::TYPE,
            StatefulSet::TYPE,
            DaemonSet::TYPE,
            Job::TYPE,
        ];
        kinds.iter().any(|known| known.kind == item.kind)
    }
}
